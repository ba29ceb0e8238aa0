"""The 13 NVML calls of a default snapshot, made through nvidia-ml-py."""

import pynvml

# gpustat replaces this function when it is imported; time nvidia-ml-py's own.
MEMORY_INFO = getattr(pynvml.nvmlDeviceGetMemoryInfo, "__wrapped__", pynvml.nvmlDeviceGetMemoryInfo)
FIELD_IDS = [
    pynvml.NVML_FI_DEV_MEMORY_TEMP,
    pynvml.NVML_FI_DEV_POWER_INSTANT,
    pynvml.NVML_FI_DEV_POWER_AVERAGE,
    pynvml.NVML_FI_DEV_POWER_REQUESTED_LIMIT,
]


def same_calls(handle):
    """The cheapest NVML calls for the default fields, through nvidia-ml-py."""
    pynvml.nvmlDeviceGetFieldValues(handle, FIELD_IDS)
    pynvml.nvmlDeviceGetUtilizationRates(handle)
    MEMORY_INFO(handle, pynvml.nvmlMemory_v2)
    pynvml.nvmlDeviceGetTemperature(handle, pynvml.NVML_TEMPERATURE_GPU)
    pynvml.nvmlDeviceGetClockInfo(handle, pynvml.NVML_CLOCK_GRAPHICS)
    pynvml.nvmlDeviceGetClockInfo(handle, pynvml.NVML_CLOCK_SM)
    pynvml.nvmlDeviceGetClockInfo(handle, pynvml.NVML_CLOCK_MEM)
    pynvml.nvmlDeviceGetClockInfo(handle, pynvml.NVML_CLOCK_VIDEO)
    pynvml.nvmlDeviceGetPerformanceState(handle)
    pynvml.nvmlDeviceGetCurrentClocksEventReasons(handle)
    pynvml.nvmlDeviceGetPersistenceMode(handle)
    pynvml.nvmlDeviceGetCurrPcieLinkGeneration(handle)
    pynvml.nvmlDeviceGetCurrPcieLinkWidth(handle)
