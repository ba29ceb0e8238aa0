"""DCGM's return codes as exceptions. The docstring of each class is its message."""

from typing import Any

from gpuctl import errors


def error_string(code: int) -> str:
    """Return a text for a return code, without needing the library."""
    if code not in _CLASSES:
        return f"DCGM error {code}" if code else "Success"
    cls = _CLASSES[code]
    return (cls.__doc__ or cls.__name__).removesuffix(".")  # python -OO drops docstrings.


class DCGMError(errors.GpuError):
    """A DCGM call failed. `DCGMError(code)` gives the subclass for that code.

    Attributes:
        value: The return code.
        info: What is known beyond the code, or None.
        response: What a diagnostic had found when it failed, or None.
    """

    value: int
    response: Any = None

    def __new__(cls, value: int = -3, *args: object, **kwargs: object) -> "DCGMError":
        """Choose the subclass."""
        return super().__new__(_CLASSES.get(value, cls) if cls is DCGMError else cls)

    def __init__(
        self, value: int = -3, *, function: str | None = None, info: str | None = None
    ) -> None:
        self.value = getattr(type(self), "value", value)
        self.info = info
        super().__init__(error_string(self.value), code=self.value, function=function)

    def __str__(self) -> str:
        return f"{self.args[0]}: {self.info}" if self.info else str(self.args[0])

    def __eq__(self, other: object) -> bool:
        return self.value == other.value if isinstance(other, DCGMError) else NotImplemented

    def __hash__(self) -> int:
        return hash(self.value)


class DCGMError_Badparam(DCGMError, errors.InvalidArgumentError):
    """An argument is wrong."""

    value = -1


class DCGMError_GenericError(DCGMError):
    """DCGM failed without saying why."""

    value = -3


class DCGMError_Memory(DCGMError, errors.InsufficientResourcesError):
    """DCGM ran out of memory."""

    value = -4


class DCGMError_NotConfigured(DCGMError, errors.NotFoundError):
    """The group or setting does not exist."""

    value = -5


class DCGMError_NotSupported(DCGMError, errors.NotSupportedError):
    """The feature is not supported."""

    value = -6


class DCGMError_InitError(DCGMError):
    """DCGM could not start."""

    value = -7


class DCGMError_NvmlError(DCGMError):
    """NVML gave DCGM an error."""

    value = -8


class DCGMError_Pending(DCGMError, errors.NoDataError):
    """The request has not finished yet."""

    value = -9


class DCGMError_Uninitialized(DCGMError, errors.UninitializedError):
    """DCGM is not initialised, or its engine is not running."""

    value = -10


class DCGMError_Timeout(DCGMError, errors.GpuTimeoutError):
    """The engine did not answer in time."""

    value = -11


class DCGMError_VerMismatch(DCGMError, errors.VersionMismatchError):
    """The library or the engine does not take this version of a struct."""

    value = -12


class DCGMError_UnknownField(DCGMError, errors.NotFoundError):
    """There is no field with this id."""

    value = -13


class DCGMError_NoData(DCGMError, errors.NoDataError):
    """There is no sample."""

    value = -14


class DCGMError_StaleData(DCGMError, errors.NoDataError):
    """The sample is too old."""

    value = -15


class DCGMError_NotWatched(DCGMError, errors.NoDataError):
    """The field is not being watched."""

    value = -16


class DCGMError_NoPermission(DCGMError, errors.NoPermissionError):
    """The engine lacks the privilege."""

    value = -17


class DCGMError_GpuIsLost(DCGMError, errors.DeviceLostError):
    """The GPU can no longer be reached."""

    value = -18


class DCGMError_ResetRequired(DCGMError, errors.DeviceLostError):
    """The GPU needs a reset."""

    value = -19


class DCGMError_FunctionNotFound(DCGMError, errors.FunctionNotFoundError):
    """This version of DCGM does not have the function."""

    value = -20


class DCGMError_ConnectionNotValid(DCGMError):
    """There is no connection to the engine."""

    value = -21


class DCGMError_GpuNotSupported(DCGMError, errors.NotSupportedError):
    """DCGM does not support this GPU."""

    value = -22


class DCGMError_GroupIncompatible(DCGMError, errors.InvalidArgumentError):
    """The GPUs of the group are too unlike for this."""

    value = -23


class DCGMError_MaxLimit(DCGMError, errors.InsufficientResourcesError):
    """The engine holds as many of these as it can."""

    value = -24


class DCGMError_LibraryNotFound(DCGMError, errors.LibraryNotFoundError):
    """The DCGM library was not found."""

    value = -25


class DCGMError_DuplicateKey(DCGMError, errors.InvalidArgumentError):
    """The name is taken."""

    value = -26


class DCGMError_GpuInSyncBoostGroup(DCGMError):
    """The GPU is in a sync boost group already."""

    value = -27


class DCGMError_GpuNotInSyncBoostGroup(DCGMError):
    """The GPU is in no sync boost group."""

    value = -28


class DCGMError_RequiresRoot(DCGMError, errors.NoPermissionError):
    """The engine must run as root for this."""

    value = -29


class DCGMError_NvvsError(DCGMError):
    """The diagnostic reported an error."""

    value = -30


class DCGMError_InsufficientSize(DCGMError, errors.InsufficientSizeError):
    """A buffer or struct is too small for the answer."""

    value = -31


class DCGMError_FieldUnsupportedByApi(DCGMError, errors.NotSupportedError):
    """This call cannot be used on this field."""

    value = -32


class DCGMError_ModuleNotLoaded(DCGMError, errors.NotSupportedError):
    """The DCGM module that serves this call is not loaded."""

    value = -33


class DCGMError_InUse(DCGMError, errors.BusyError):
    """Another client is using the resource."""

    value = -34


class DCGMError_GroupIsEmpty(DCGMError, errors.InvalidArgumentError):
    """The group has no members."""

    value = -35


class DCGMError_ProfilingNotSupported(DCGMError, errors.NotSupportedError):
    """These GPUs have no profiling metrics."""

    value = -36


class DCGMError_ProfilingLibraryError(DCGMError):
    """The profiling library failed."""

    value = -37


class DCGMError_ProfilingMultiPass(DCGMError, errors.NotSupportedError):
    """These metrics cannot be collected together."""

    value = -38


class DCGMError_DiagAlreadyRunning(DCGMError, errors.BusyError):
    """Another diagnostic is running."""

    value = -39


class DCGMError_DiagBadJson(DCGMError):
    """The diagnostic's output could not be parsed."""

    value = -40


class DCGMError_DiagBadLaunch(DCGMError):
    """The diagnostic could not be started."""

    value = -41


class DCGMError_DiagUnused(DCGMError):
    """A code that DCGM has retired."""

    value = -42


class DCGMError_DiagThresholdExceeded(DCGMError):
    """A field reached its limit during the diagnostic."""

    value = -43


class DCGMError_InsufficientDriverVersion(DCGMError, errors.NotSupportedError):
    """The driver is too old for this."""

    value = -44


class DCGMError_InstanceNotFound(DCGMError, errors.NotFoundError):
    """There is no such GPU instance."""

    value = -45


class DCGMError_ComputeInstanceNotFound(DCGMError, errors.NotFoundError):
    """There is no such compute instance."""

    value = -46


class DCGMError_ChildNotKilled(DCGMError):
    """A child process of the engine would not end."""

    value = -47


class DCGMError_3rdPartyLibraryError(DCGMError):
    """A library that DCGM uses failed."""

    value = -48


class DCGMError_InsufficientResources(DCGMError, errors.InsufficientResourcesError):
    """Too little capacity is left."""

    value = -49


class DCGMError_PluginException(DCGMError):
    """A diagnostic plugin crashed."""

    value = -50


class DCGMError_NvvsIsolateError(DCGMError):
    """The diagnostic found a fault for which the GPU must be taken out of use."""

    value = -51


class DCGMError_NvvsBinaryNotFound(DCGMError, errors.NotFoundError):
    """The diagnostic's program, nvvs, is not installed."""

    value = -52


class DCGMError_NvvsKilled(DCGMError):
    """A signal ended the diagnostic."""

    value = -53


class DCGMError_Paused(DCGMError, errors.BusyError):
    """The engine is paused."""

    value = -54


class DCGMError_AlreadyInitialized(DCGMError):
    """It is initialised already."""

    value = -55


class DCGMError_NvmlNotLoaded(DCGMError, errors.DriverNotLoadedError):
    """The engine runs without NVML."""

    value = -56


class DCGMError_NvmlDriverTimeout(DCGMError, errors.GpuTimeoutError):
    """The driver did not answer NVML in time."""

    value = -57


class DCGMError_NvvsNoAvailableTest(DCGMError, errors.NotFoundError):
    """No diagnostic test applies."""

    value = -58


class DCGMError_MndiagConnectionNotAvailable(DCGMError):
    """No connection is free for a multi-node diagnostic."""

    value = -59


class DCGMError_MndiagConnectionUnauthorized(DCGMError, errors.NoPermissionError):
    """This connection may not run a multi-node diagnostic."""

    value = -60


class DCGMError_RemoteSshConnectionFailed(DCGMError):
    """SSH to another node failed."""

    value = -61


class DCGMError_ChildSpawnFailed(DCGMError):
    """The engine could not start a child process."""

    value = -62


class DCGMError_FileIoError(DCGMError):
    """The engine could not read or write a file."""

    value = -63


class DCGMError_ChildSignalReceived(DCGMError):
    """A signal ended a child process of the engine."""

    value = -64


class DCGMError_CallerAlreadyStopped(DCGMError):
    """The caller has stopped."""

    value = -65


class DCGMError_DiagStopped(DCGMError):
    """The diagnostic was stopped."""

    value = -66


class DCGMError_GpusDetached(DCGMError, errors.DriverNotLoadedError):
    """The engine is detached from the driver."""

    value = -67


_CLASSES = {cls.value: cls for cls in DCGMError.__subclasses__()}


def dcgmExceptionClass(error_code: int) -> type[DCGMError]:
    """Return the exception class for a return code."""
    if error_code not in _CLASSES:
        raise ValueError(f"{error_code!r} is not a DCGM error code")
    return _CLASSES[error_code]
