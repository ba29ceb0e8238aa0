"""Power, energy and their limits."""

from ctypes import c_uint, c_ulonglong

from gpuctl.ffi import Out
from gpuctl.nvml._handles import DeviceHandle
from gpuctl.nvml._library import nvml


@nvml.reads(DeviceHandle, Out(c_uint))
def nvmlDeviceGetPowerUsage(handle: DeviceHandle) -> int:
    """Board power, in mW: instant up to the A100, and a one-second average on later GPUs."""


@nvml.reads(DeviceHandle, Out(c_uint))
def nvmlDeviceGetPowerManagementLimit(handle: DeviceHandle) -> int:
    """Power limit that software has set, in mW."""


@nvml.reads(DeviceHandle, Out(c_uint))
def nvmlDeviceGetEnforcedPowerLimit(handle: DeviceHandle) -> int:
    """Power limit in force, counting limits set out of band, in mW."""


@nvml.reads(DeviceHandle, Out(c_ulonglong))
def nvmlDeviceGetTotalEnergyConsumption(handle: DeviceHandle) -> int:
    """Energy used since the driver was loaded, in mJ."""
