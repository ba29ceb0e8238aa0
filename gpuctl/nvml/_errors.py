"""NVML's return codes as exceptions."""

from gpuctl import errors

_TEXTS = {
    0: "Success",
    1: "Uninitialized",
    2: "Invalid Argument",
    3: "Not Supported",
    4: "Insufficient Permissions",
    5: "Already Initialized",
    6: "Not Found",
    7: "Insufficient Size",
    8: "Insufficient External Power",
    9: "Driver Not Loaded",
    10: "Timeout",
    11: "Interrupt Request Issue",
    12: "NVML Shared Library Not Found",
    13: "Function Not Found",
    14: "Corrupted infoROM",
    15: "GPU is lost",
    16: "GPU requires reset",
    17: "GPU access blocked by the operating system",
    18: "Driver/library version mismatch",
    19: "In use by another client",
    20: "Insufficient Memory",
    21: "No data",
    22: "vGPU ECC not supported",
    23: "Insufficient Resources",
    24: "Invalid Frequency",
    25: "Argument version mismatch",
    26: "Requested functionality has been deprecated",
    27: "System is not in ready state",
    28: "No supported GPUs were found",
    29: "Resource not in correct state to perform requested operation",
    30: "Reset type is not supported for given device",
    999: "Unknown Error",
}


def error_string(code: int) -> str:
    """Return the driver's text for a return code, without needing a driver."""
    return _TEXTS.get(code, _TEXTS[999])


class NVMLError(errors.GpuError):
    """An NVML call failed. `NVMLError(code)` gives the subclass for that code.

    Attributes:
        value: The return code.
    """

    value: int

    def __new__(cls, value: int | None = None, *args: object, **kwargs: object) -> "NVMLError":
        """Choose the subclass."""
        return super().__new__(_CLASSES.get(value, cls) if cls is NVMLError else cls)

    def __init__(
        self, value: int | None = None, *, function: str | None = None, detail: str = ""
    ) -> None:
        self.value = getattr(type(self), "value", 999 if value is None else value)
        text = error_string(self.value) if self.value in _TEXTS else f"NVML error {self.value}"
        super().__init__(
            f"{text}: {detail}" if detail else text, code=self.value, function=function
        )

    def __eq__(self, other: object) -> bool:
        return self.value == other.value if isinstance(other, NVMLError) else NotImplemented

    def __hash__(self) -> int:
        return hash(self.value)


class NVMLError_Uninitialized(NVMLError, errors.UninitializedError):
    """nvmlInit has not been called in this process."""

    value = 1


class NVMLError_InvalidArgument(NVMLError, errors.InvalidArgumentError):
    """An argument is wrong, or a handle is dead."""

    value = 2


class NVMLError_NotSupported(NVMLError, errors.NotSupportedError):
    """This device does not have the feature."""

    value = 3


class NVMLError_NoPermission(NVMLError, errors.NoPermissionError):
    """The call needs more privilege, usually root."""

    value = 4


class NVMLError_AlreadyInitialized(NVMLError):
    """NVML is initialised already; current drivers count instead."""

    value = 5


class NVMLError_NotFound(NVMLError, errors.NotFoundError):
    """There is no such object."""

    value = 6


class NVMLError_InsufficientSize(NVMLError, errors.InsufficientSizeError):
    """A buffer is too small."""

    value = 7


class NVMLError_InsufficientPower(NVMLError, errors.InsufficientResourcesError):
    """A power cable of the device is not attached properly."""

    value = 8


class NVMLError_DriverNotLoaded(NVMLError, errors.DriverNotLoadedError):
    """The kernel driver is not running."""

    value = 9


class NVMLError_Timeout(NVMLError, errors.GpuTimeoutError):
    """The wait ended with nothing to report."""

    value = 10


class NVMLError_IrqIssue(NVMLError):
    """The kernel found a problem with the interrupts of a GPU."""

    value = 11


class NVMLError_LibraryNotFound(NVMLError, errors.LibraryNotFoundError):
    """The NVML library could not be loaded."""

    value = 12


class NVMLError_FunctionNotFound(NVMLError, errors.FunctionNotFoundError):
    """The installed NVML is older than this function."""

    value = 13


class NVMLError_CorruptedInforom(NVMLError):
    """The infoROM is damaged."""

    value = 14


class NVMLError_GpuIsLost(NVMLError, errors.DeviceLostError):
    """The GPU has fallen off the bus."""

    value = 15


class NVMLError_ResetRequired(NVMLError, errors.DeviceLostError):
    """The GPU cannot be used until it is reset."""

    value = 16


class NVMLError_OperatingSystem(NVMLError, errors.NoPermissionError):
    """The operating system or a cgroup blocks access to the GPU."""

    value = 17


class NVMLError_LibRmVersionMismatch(NVMLError, errors.DriverMismatchError):
    """The library and the kernel driver differ in version."""

    value = 18


class NVMLError_InUse(NVMLError, errors.BusyError):
    """Something else is using the GPU."""

    value = 19


class NVMLError_Memory(NVMLError, errors.InsufficientResourcesError):
    """There is not enough memory."""

    value = 20


class NVMLError_NoData(NVMLError, errors.NoDataError):
    """There is no data."""

    value = 21


class NVMLError_VgpuEccNotSupported(NVMLError, errors.NotSupportedError):
    """The vGPU operation is not available while ECC is on."""

    value = 22


class NVMLError_InsufficientResources(NVMLError, errors.InsufficientResourcesError):
    """A resource other than memory has run out."""

    value = 23


class NVMLError_FreqNotSupported(NVMLError, errors.NotSupportedError):
    """The device does not have this frequency."""

    value = 24


class NVMLError_ArgumentVersionMismatch(NVMLError, errors.VersionMismatchError):
    """The driver does not take this version of a struct."""

    value = 25


class NVMLError_Deprecated(NVMLError, errors.NotSupportedError):
    """The driver has dropped this feature."""

    value = 26


class NVMLError_NotReady(NVMLError, errors.NoDataError):
    """The system cannot answer yet."""

    value = 27


class NVMLError_GpuNotFound(NVMLError, errors.NotFoundError):
    """No GPU was found."""

    value = 28


class NVMLError_InvalidState(NVMLError):
    """The resource is in the wrong state for this."""

    value = 29


class NVMLError_ResetTypeNotSupported(NVMLError, errors.NotSupportedError):
    """The device does not have this kind of reset."""

    value = 30


class NVMLError_Unknown(NVMLError):
    """The driver failed without saying why."""

    value = 999


class NVMLLibraryMismatchError(errors.GpuError):
    """Never raised: where nvidia-ml-py raises this, gpuctl falls back to the older function."""


_CLASSES: dict[int | None, type[NVMLError]] = {cls.value: cls for cls in NVMLError.__subclasses__()}


def nvmlExceptionClass(nvmlErrorCode: int) -> type[NVMLError]:
    """Return the exception class for a return code."""
    if nvmlErrorCode not in _CLASSES:
        raise ValueError(f"{nvmlErrorCode!r} is not an NVML error code")
    return _CLASSES[nvmlErrorCode]
