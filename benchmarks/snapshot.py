"""A default snapshot of GPU 0, beside other ways to read the same. Needs a real GPU."""

import contextlib
from functools import partial

import gpustat
import nvitop
import pynvml
from _from_c import build
from _from_pynvml import FIELD_IDS, MEMORY_INFO, same_calls
from _timing import SelfTimed, describe_machine, paced, report, tight_loop

import gpuctl

BASELINE = "C, the same 13 calls"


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


def main():
    describe_machine("nvidia-ml-py", "nvitop", "gpustat")
    pynvml.nvmlInit()
    handle = pynvml.nvmlDeviceGetHandleByIndex(0)
    gpu = gpuctl.device(0)
    sweep = build(FIELD_IDS, gpu.pci_address)
    if sweep(1, False) < 0:
        raise SystemExit("This GPU lacks one of the 13 calls.")
    close = {
        BASELINE: SelfTimed(lambda calls: sweep(calls, False)),
        "gpuctl": gpu.snapshot,
        "nvidia-ml-py, the same 13 calls": partial(same_calls, handle),
    }
    further = {"nvidia-ml-py, a typical 21 calls": partial(exporter_calls, handle)}
    if sweep(1, True) > 0:  # Linux has the dearest of them too.
        further["C, with the PCIe width from sysfs"] = SelfTimed(lambda calls: sweep(calls, True))
    others = {"nvitop as_snapshot": nvitop.Device(0).as_snapshot, "gpustat": gpustat.new_query}

    times = tight_loop(close | further, calls=200, rounds=25)
    report("Tight loop", times | tight_loop(others, calls=3, rounds=3), BASELINE, "us")
    times = paced(close, pause=0.1, rounds=100) | paced(further | others, pause=0.1, rounds=9)
    report("One read per 100 ms", times, BASELINE, "us")

    one = {
        "nvidia-ml-py": partial(pynvml.nvmlDeviceGetPowerUsage, handle),
        "gpuctl": partial(gpu.read, "power_average_w"),
    }
    report("Average power alone", tight_loop(one, calls=20_000, rounds=15), "nvidia-ml-py", "ns")


if __name__ == "__main__":
    main()
