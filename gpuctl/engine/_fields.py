"""Fields of the catalogue, and DCGM's own, as DCGM reads them."""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from gpuctl import dcgm
from gpuctl._support import suggest
from gpuctl.dcgm import _field_ids
from gpuctl.errors import GpuError, NoDataError
from gpuctl.hardware import ThrottleReason
from gpuctl.hardware._catalogue import CATALOGUE

FieldName = str | int
_UNKNOWN_PSTATE = 32


class Route(NamedTuple):
    """A DCGM field, and what makes the catalogue's value from its number."""

    id: int
    convert: Callable[[Any], object] | None = None


def _from_mib(size: int) -> int:
    return size << 20


def _unless(marker: int, reason: str) -> Callable[[int], int | GpuError]:
    return lambda value: NoDataError(reason) if value == marker else value


ROUTES = {
    "utilization_percent": Route(dcgm.DCGM_FI_DEV_GPU_UTIL),
    "memory_utilization_percent": Route(dcgm.DCGM_FI_DEV_MEM_COPY_UTIL),
    "memory_total_bytes": Route(dcgm.DCGM_FI_DEV_FB_TOTAL, _from_mib),
    "memory_used_bytes": Route(dcgm.DCGM_FI_DEV_FB_USED, _from_mib),
    "memory_free_bytes": Route(dcgm.DCGM_FI_DEV_FB_FREE, _from_mib),
    "memory_reserved_bytes": Route(dcgm.DCGM_FI_DEV_FB_RESERVED, _from_mib),
    "temperature_c": Route(dcgm.DCGM_FI_DEV_GPU_TEMP),
    "memory_temperature_c": Route(
        dcgm.DCGM_FI_DEV_MEMORY_TEMP, _unless(0, "DCGM reports 0 degrees where there is no sensor")
    ),
    "fan_percent": Route(dcgm.DCGM_FI_DEV_FAN_SPEED),
    "power_w": Route(dcgm.DCGM_FI_DEV_POWER_USAGE_INSTANT),
    "power_average_w": Route(dcgm.DCGM_FI_DEV_POWER_USAGE),
    "power_limit_w": Route(dcgm.DCGM_FI_DEV_POWER_MGMT_LIMIT),
    "energy_j": Route(dcgm.DCGM_FI_DEV_TOTAL_ENERGY_CONSUMPTION, lambda mj: mj / 1000),
    "sm_clock_mhz": Route(dcgm.DCGM_FI_DEV_SM_CLOCK),
    "memory_clock_mhz": Route(dcgm.DCGM_FI_DEV_MEM_CLOCK),
    "video_clock_mhz": Route(dcgm.DCGM_FI_DEV_VIDEO_CLOCK),
    "pstate": Route(dcgm.DCGM_FI_DEV_PSTATE, _unless(_UNKNOWN_PSTATE, "The state is unknown")),
    "throttle_reasons": Route(dcgm.DCGM_FI_DEV_CLOCKS_EVENT_REASONS, ThrottleReason),
    "persistence_mode": Route(dcgm.DCGM_FI_DEV_PERSISTENCE_MODE, bool),
    "pcie_generation": Route(dcgm.DCGM_FI_DEV_PCIE_LINK_GEN),
    "pcie_width": Route(dcgm.DCGM_FI_DEV_PCIE_LINK_WIDTH),
    "pcie_max_generation": Route(dcgm.DCGM_FI_DEV_PCIE_MAX_LINK_GEN),
    "pcie_max_width": Route(dcgm.DCGM_FI_DEV_PCIE_MAX_LINK_WIDTH),
}
DEFAULT_FIELDS = tuple(
    name for name, field in CATALOGUE.items() if field.default and name in ROUTES
)

_IDS = {name: number for name, number in vars(_field_ids).items() if name.startswith("DCGM_FI_")}


def is_profiling(field_id: int) -> bool:
    """Whether a field needs the GPU's counters, which have one owner at a time."""
    return dcgm.DCGM_FI_PROF_GR_ENGINE_ACTIVE <= field_id < 1100


def name_of(field_id: int) -> str:
    """Return a `DCGM_FI_*` name for an id, or the number where there is none."""
    return next((name for name, number in _IDS.items() if number == field_id), str(field_id))


def routes_of(fields: Iterable[FieldName]) -> dict[FieldName, Route]:
    """Return the route of each catalogue name, `DCGM_FI_*` name or id, or else the defaults."""
    return {field: _route(field) for field in fields} or {
        name: ROUTES[name] for name in DEFAULT_FIELDS
    }


def _route(field: FieldName) -> Route:
    if isinstance(field, bool) or not isinstance(field, (str, int)):
        raise TypeError(f"a field is a name or a DCGM id, one to an argument; got {field!r}")
    if isinstance(field, int):
        number = field
    elif field in ROUTES:
        return ROUTES[field]
    elif field in CATALOGUE:
        raise ValueError(f"DCGM has no field for {field!r}; `Device.read` has it.")
    elif field in _IDS:
        number = _IDS[field]
    else:
        raise ValueError(f"There is no field {field!r}.{suggest(field, [*ROUTES, *_IDS])}")
    if not 0 < number < 2**16 or dcgm.DcgmFieldGetById(number) is None:
        raise ValueError(f"This version of DCGM has no field {field!r}.")
    return Route(number)
