"""One cheap getter through each binding. Needs a real GPU."""

from functools import partial

import pynvml
from _timing import describe_machine, report, tight_loop
from cuda.bindings import nvml as cuda_nvml

from gpuctl import nvml
from gpuctl.nvml import nvmlDeviceGetClockInfo, nvmlDeviceGetPowerUsage

BASELINE = "nvidia-ml-py"


def main():
    # The names were imported before their first use, and are bound here before it too.
    pynvml.nvmlInit()
    nvml.nvmlInit()
    cuda_nvml.init_v2()
    theirs = pynvml.nvmlDeviceGetHandleByIndex(0)
    ours = nvml.nvmlDeviceGetHandleByIndex(0)
    compiled = cuda_nvml.device_get_handle_by_index_v2(0)
    calls = {
        "nvmlDeviceGetPowerUsage": {
            BASELINE: partial(pynvml.nvmlDeviceGetPowerUsage, theirs),
            "gpuctl": partial(nvmlDeviceGetPowerUsage, ours),
            "cuda.bindings": partial(cuda_nvml.device_get_power_usage, compiled),
        },
        "nvmlDeviceGetClockInfo": {
            BASELINE: partial(pynvml.nvmlDeviceGetClockInfo, theirs, 0),
            "gpuctl": partial(nvmlDeviceGetClockInfo, ours, 0),
            "cuda.bindings": partial(cuda_nvml.device_get_clock_info, compiled, 0),
        },
    }
    describe_machine("nvidia-ml-py", "cuda-bindings")
    for title, contenders in calls.items():
        report(title, tight_loop(contenders, calls=20_000, rounds=25), BASELINE, "ns")


if __name__ == "__main__":
    main()
