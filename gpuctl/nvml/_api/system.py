"""Starting and stopping NVML, and the versions of the driver."""

from ctypes import c_char_p, c_int, c_uint

from gpuctl.ffi import Out, OutText
from gpuctl.nvml._constants import (
    NVML_SYSTEM_DRIVER_VERSION_BUFFER_SIZE,
    NVML_SYSTEM_NVML_VERSION_BUFFER_SIZE,
)
from gpuctl.nvml._errors import NVMLError_DriverNotLoaded
from gpuctl.nvml._library import nvml


@nvml.reads(c_uint, symbol="nvmlInitWithFlags")
def _init_with_flags(flags: int) -> None: ...


@nvml.reads(symbol=("nvmlInit_v2", "nvmlInit"))
def _init() -> None: ...


def nvmlInitWithFlags(flags: int) -> None:
    """Load and initialise NVML with `NVML_INIT_FLAG_*` bits. Each call needs one `nvmlShutdown`."""
    nvml.start(lambda: _init_with_flags(flags), skip=NVMLError_DriverNotLoaded)


def nvmlInit() -> None:
    """Load and initialise NVML. Each call needs one `nvmlShutdown`."""
    nvml.start(
        lambda: _init_with_flags(0) if nvml.has("nvmlInitWithFlags") else _init(),
        skip=NVMLError_DriverNotLoaded,
    )


nvmlInit_v2 = nvmlInit


@nvml.reads()
def nvmlShutdown() -> None:
    """Undo one `nvmlInit`. The last one in the process kills every handle."""


@nvml.reads(c_uint, returns=c_char_p)
def nvmlErrorString(result: int) -> str:
    """The installed driver's text for a return code."""


@nvml.reads(OutText(NVML_SYSTEM_DRIVER_VERSION_BUFFER_SIZE))
def nvmlSystemGetDriverVersion() -> str:
    """Version of the driver, such as "580.178.04"."""


@nvml.reads(OutText(NVML_SYSTEM_NVML_VERSION_BUFFER_SIZE))
def nvmlSystemGetNVMLVersion() -> str:
    """Version of the library, such as "13.580.178.04"."""


@nvml.reads(Out(c_int))
def nvmlSystemGetCudaDriverVersion() -> int:
    """Newest CUDA version that the driver supports, as 1000 * major + 10 * minor."""
