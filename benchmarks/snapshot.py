"""A default snapshot of GPU 0, beside other ways to read the same. Needs a real GPU."""

import contextlib

import gpustat
import nvitop
import pynvml
from _timing import describe_machine, paced, report, tight_loop

import gpuctl

BASELINE = "nvidia-ml-py, 21 calls"


def exporter_calls(handle):
    """The calls of a typical InfluxDB exporter, through nvidia-ml-py."""
    pynvml.nvmlDeviceGetName(handle)
    pynvml.nvmlDeviceGetPciInfo(handle)
    pynvml.nvmlDeviceGetUUID(handle)
    pynvml.nvmlDeviceGetCurrPcieLinkGeneration(handle)
    pynvml.nvmlDeviceGetMaxPcieLinkGeneration(handle)
    pynvml.nvmlDeviceGetCurrPcieLinkWidth(handle)
    pynvml.nvmlDeviceGetMaxPcieLinkWidth(handle)
    pynvml.nvmlDeviceGetPersistenceMode(handle)
    with contextlib.suppress(pynvml.NVMLError_NotSupported):
        pynvml.nvmlDeviceGetFanSpeed(handle)
    pynvml.nvmlDeviceGetPerformanceState(handle)
    pynvml.nvmlDeviceGetCurrentClocksEventReasons(handle)
    MEMORY_INFO(handle)
    pynvml.nvmlDeviceGetCudaComputeCapability(handle)
    pynvml.nvmlDeviceGetUtilizationRates(handle)
    pynvml.nvmlDeviceGetTemperature(handle, pynvml.NVML_TEMPERATURE_GPU)
    pynvml.nvmlDeviceGetPowerUsage(handle)
    pynvml.nvmlDeviceGetPowerManagementLimit(handle)
    pynvml.nvmlDeviceGetClockInfo(handle, pynvml.NVML_CLOCK_GRAPHICS)
    pynvml.nvmlDeviceGetClockInfo(handle, pynvml.NVML_CLOCK_SM)
    pynvml.nvmlDeviceGetClockInfo(handle, pynvml.NVML_CLOCK_MEM)
    pynvml.nvmlDeviceGetClockInfo(handle, pynvml.NVML_CLOCK_VIDEO)


# gpustat replaces this function when it is imported; time nvidia-ml-py's own.
MEMORY_INFO = getattr(pynvml.nvmlDeviceGetMemoryInfo, "__wrapped__", pynvml.nvmlDeviceGetMemoryInfo)


def main():
    describe_machine("nvidia-ml-py", "nvitop", "gpustat")
    pynvml.nvmlInit()
    handle = pynvml.nvmlDeviceGetHandleByIndex(0)
    close = {BASELINE: lambda: exporter_calls(handle), "gpuctl": gpuctl.device(0).snapshot}
    others = {"nvitop as_snapshot": nvitop.Device(0).as_snapshot, "gpustat": gpustat.new_query}

    times = tight_loop(close, calls=200, rounds=15) | tight_loop(others, calls=3, rounds=5)
    report("Tight loop", times, BASELINE, "us")
    times = paced(close, pause=0.1, rounds=100) | paced(others, pause=0.1, rounds=15)
    report("One read per 100 ms", times, BASELINE, "us")


if __name__ == "__main__":
    main()
