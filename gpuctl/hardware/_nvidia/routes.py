"""How NVML reads each field, cheapest way first."""

import functools
from collections.abc import Callable, Mapping
from typing import Any

from gpuctl import nvml
from gpuctl.errors import NoDataError
from gpuctl.hardware._nvidia.sources import Call, FieldValue
from gpuctl.hardware._plan import Route
from gpuctl.hardware._throttle import ThrottleReason
from gpuctl.nvml._library import nvml as library

_MARKERS = (2**32 - 1, 2**64 - 1)


def _number(value: int) -> int:
    if value in _MARKERS:
        raise NoDataError("The driver has no value for it")
    return value


def _thousandths(value: int) -> float:
    return _number(value) / 1000


def _member(name: str, markers: tuple[int, ...] = _MARKERS) -> Callable[[Any], int]:
    def convert(struct: Any) -> int:
        value: int = getattr(struct, name)
        return _number(value) if value in markers else value

    return convert


def _bytes(name: str) -> Callable[[Any], int]:
    return _member(name, _MARKERS[1:])


def _pstate(value: int) -> int:
    if value == nvml.NVML_PSTATE_UNKNOWN:
        raise NoDataError("The driver does not know the performance state")
    return _number(value)


def _memory_temperature(value: int) -> int:
    if value == 0:
        raise NoDataError("The driver reports 0 degrees, as it does for memory without a sensor")
    return _number(value)


_throttle_reasons = functools.lru_cache(maxsize=64)(ThrottleReason)


def _power_getter_is_instant(identity: Mapping[str, Any]) -> bool:
    return bool(identity["compute_capability"] and identity["compute_capability"] <= (8, 0))


def _power_getter_is_average(identity: Mapping[str, Any]) -> bool:
    return bool(identity["compute_capability"] and identity["compute_capability"] > (8, 0))


def _driver_has_no_reserve(identity: Mapping[str, Any]) -> bool:
    # From 510 on, drivers have the second call, and count their reserve as used in the first.
    major = (identity["driver_version"] or "").partition(".")[0]
    return (major.isdecimal() and int(major) < 510) or not library.has("nvmlDeviceGetMemoryInfo_v2")


_UTILIZATION = Call("nvmlDeviceGetUtilizationRates")
_MEMORY = Call("nvmlDeviceGetMemoryInfo_v2")
_OLD_MEMORY = Call("nvmlDeviceGetMemoryInfo")
_POWER = Call("nvmlDeviceGetPowerUsage")


def _memory(name: str) -> list[Route]:
    return [
        Route(_MEMORY, _bytes(name)),
        Route(_OLD_MEMORY, _bytes(name), when=_driver_has_no_reserve),
    ]


def _clock(domain: str) -> list[Route]:
    return [Route(Call("nvmlDeviceGetClockInfo", domain), _number)]


ROUTES: dict[str, list[Route]] = {
    "utilization_percent": [Route(_UTILIZATION, _member("gpu"))],
    "memory_utilization_percent": [Route(_UTILIZATION, _member("memory"))],
    "memory_total_bytes": _memory("total"),
    "memory_used_bytes": _memory("used"),
    "memory_free_bytes": _memory("free"),
    "memory_reserved_bytes": [Route(_MEMORY, _bytes("reserved"))],
    "temperature_c": [
        Route(Call("nvmlDeviceGetTemperature", "NVML_TEMPERATURE_GPU"), _number),
        Route(Call("nvmlDeviceGetTemperatureV", "NVML_TEMPERATURE_GPU"), _number),
    ],
    "memory_temperature_c": [Route(FieldValue("NVML_FI_DEV_MEMORY_TEMP"), _memory_temperature)],
    "fan_percent": [Route(Call("nvmlDeviceGetFanSpeed"), _number)],
    "power_w": [
        Route(FieldValue("NVML_FI_DEV_POWER_INSTANT"), _thousandths),
        Route(_POWER, _thousandths, when=_power_getter_is_instant),
    ],
    "power_average_w": [
        Route(FieldValue("NVML_FI_DEV_POWER_AVERAGE"), _thousandths),
        Route(_POWER, _thousandths, when=_power_getter_is_average),
    ],
    "power_limit_w": [
        Route(FieldValue("NVML_FI_DEV_POWER_REQUESTED_LIMIT"), _thousandths),
        Route(Call("nvmlDeviceGetPowerManagementLimit"), _thousandths),
    ],
    "energy_j": [Route(Call("nvmlDeviceGetTotalEnergyConsumption"), _thousandths)],
    "graphics_clock_mhz": _clock("NVML_CLOCK_GRAPHICS"),
    "sm_clock_mhz": _clock("NVML_CLOCK_SM"),
    "memory_clock_mhz": _clock("NVML_CLOCK_MEM"),
    "video_clock_mhz": _clock("NVML_CLOCK_VIDEO"),
    "pstate": [Route(Call("nvmlDeviceGetPerformanceState"), _pstate)],
    "throttle_reasons": [Route(Call("nvmlDeviceGetCurrentClocksEventReasons"), _throttle_reasons)],
    "persistence_mode": [Route(Call("nvmlDeviceGetPersistenceMode"), bool)],
    "pcie_generation": [Route(Call("nvmlDeviceGetCurrPcieLinkGeneration"), _number)],
    "pcie_width": [Route(Call("nvmlDeviceGetCurrPcieLinkWidth"), _number)],
    "pcie_max_generation": [
        Route(Call("nvmlDeviceGetMaxPcieLinkGeneration"), _number, constant=True)
    ],
    "pcie_max_width": [Route(Call("nvmlDeviceGetMaxPcieLinkWidth"), _number, constant=True)],
}
