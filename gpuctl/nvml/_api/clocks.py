"""Clock speeds, and the reasons for them."""

from ctypes import c_uint, c_ulonglong

from gpuctl.ffi import Out
from gpuctl.nvml._handles import DeviceHandle
from gpuctl.nvml._library import nvml


@nvml.reads(DeviceHandle, c_uint, Out(c_uint))
def nvmlDeviceGetClockInfo(handle: DeviceHandle, type: int) -> int:
    """Current speed of an `NVML_CLOCK_*` domain, in MHz."""


@nvml.reads(DeviceHandle, c_uint, Out(c_uint))
def nvmlDeviceGetMaxClockInfo(handle: DeviceHandle, type: int) -> int:
    """Highest speed of an `NVML_CLOCK_*` domain, in MHz."""


@nvml.reads(DeviceHandle, Out(c_uint))
def nvmlDeviceGetPerformanceState(handle: DeviceHandle) -> int:
    """Performance state, from 0 (fastest) to 15, or `NVML_PSTATE_UNKNOWN`."""


@nvml.reads(
    DeviceHandle,
    Out(c_ulonglong),
    symbol=("nvmlDeviceGetCurrentClocksEventReasons", "nvmlDeviceGetCurrentClocksThrottleReasons"),
)
def nvmlDeviceGetCurrentClocksEventReasons(handle: DeviceHandle) -> int:
    """What holds the clocks down now, as `nvmlClocksEventReason*` bits."""


nvmlDeviceGetCurrentClocksThrottleReasons = nvmlDeviceGetCurrentClocksEventReasons
