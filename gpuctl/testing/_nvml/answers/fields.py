"""Readings by field id."""

import functools
from collections.abc import Callable
from functools import partial
from typing import Any

from gpuctl import nvml
from gpuctl.nvml._library import namespace
from gpuctl.testing._nvml import recorded
from gpuctl.testing._nvml.answers import nvlink
from gpuctl.testing._nvml.answers.memory_errors import ecc_errors, retired_pages, retirement_pending
from gpuctl.testing._nvml.answers.sensors import drawn, milli, reader_of
from gpuctl.testing._nvml.answers.settings import ecc_mode
from gpuctl.testing._nvml.outputs import supported, valid
from gpuctl.testing._readings import SLOWDOWN_TIMES, share_of_nvlink
from gpuctl.testing._registry import serves
from gpuctl.testing._state import DriverState, GpuState
from gpuctl.testing._stored import OLD_LINK_ERRORS, RECOVERY_ACTION

# Driver 580 calls an id that it does not know an invalid argument.
_NEWEST_ID, _GAPS = 302, {274, *range(289, 294), *range(296, 301)}
_JUNK = 0xA5A5A5A5 << 32  # Drivers leave the unused half of a value as it happens to be.
_ALL_LINKS = 2**32 - 1

_Read = Callable[[GpuState], Any]


def _thousandfold(field: str) -> _Read:
    return lambda gpu: milli(gpu.read(field))


def _switch_links(gpu: GpuState) -> int:
    return 0 if "unknown_nvlink_ends" in gpu.spec.quirks else len(gpu.switch_links)


def _common_speed(gpu: GpuState) -> int | None:
    speeds = (nvlink.link_speed(gpu, link) for link in range(len(gpu.spec.nvlinks)))
    return next(filter(None, speeds), None)


def _errors_of_all_links(name: str, gpu: GpuState) -> int:
    links = supported(range(len(gpu.spec.nvlinks)) or None)
    return sum(nvlink.link_errors(name, gpu, link) for link in links)


def _advises(action: int, gpu: GpuState) -> bool:
    return bool(supported(recorded.look_up(gpu.spec.nvml, RECOVERY_ACTION)) == action)


FIELDS: dict[str, _Read] = {
    "NVML_FI_DEV_ECC_CURRENT": lambda gpu: gpu.spec.ecc_mode,
    "NVML_FI_DEV_ECC_PENDING": lambda gpu: ecc_mode(gpu)[1],
    "NVML_FI_DEV_ECC_SBE_VOL_TOTAL": lambda gpu: ecc_errors(gpu, 0, 0),
    "NVML_FI_DEV_ECC_DBE_VOL_TOTAL": lambda gpu: ecc_errors(gpu, 1, 0),
    "NVML_FI_DEV_ECC_SBE_AGG_TOTAL": lambda gpu: ecc_errors(gpu, 0, 1),
    "NVML_FI_DEV_ECC_DBE_AGG_TOTAL": lambda gpu: ecc_errors(gpu, 1, 1),
    "NVML_FI_DEV_RETIRED_SBE": lambda gpu: len(retired_pages(gpu, 0)),
    "NVML_FI_DEV_RETIRED_DBE": lambda gpu: len(retired_pages(gpu, 1)),
    "NVML_FI_DEV_RETIRED_PENDING": retirement_pending,
    "NVML_FI_DEV_REMAPPED_COR": reader_of("remapped_corrected_rows"),
    "NVML_FI_DEV_REMAPPED_UNC": reader_of("remapped_uncorrected_rows"),
    "NVML_FI_DEV_REMAPPED_PENDING": reader_of("remap_pending"),
    "NVML_FI_DEV_REMAPPED_FAILURE": reader_of("remap_failed"),
    "NVML_FI_DEV_PCIE_REPLAY_COUNTER": reader_of("pcie_replays"),
    "NVML_FI_DEV_MEMORY_TEMP": reader_of("memory_temperature_c"),
    "NVML_FI_DEV_TOTAL_ENERGY_CONSUMPTION": _thousandfold("energy_j"),
    "NVML_FI_DEV_NVLINK_LINK_COUNT": lambda gpu: len(gpu.spec.nvlinks) or None,
    "NVML_FI_DEV_NVLINK_SPEED_MBPS_COMMON": _common_speed,
    **{
        f"NVML_FI_DEV_NVLINK_{kind}_ERROR_COUNT_TOTAL": partial(_errors_of_all_links, name)
        for kind, name in zip(("REPLAY", "RECOVERY", "CRC_FLIT"), OLD_LINK_ERRORS, strict=True)
    },
    "NVML_FI_DEV_NVSWITCH_CONNECTED_LINK_COUNT": _switch_links,
    "NVML_FI_DEV_POWER_AVERAGE": lambda gpu: drawn(gpu, gpu.read("power_average_w")),
    "NVML_FI_DEV_POWER_INSTANT": lambda gpu: drawn(gpu, gpu.read("power_w")),
    "NVML_FI_DEV_POWER_MIN_LIMIT": _thousandfold("min_power_limit_w"),
    "NVML_FI_DEV_POWER_MAX_LIMIT": _thousandfold("max_power_limit_w"),
    "NVML_FI_DEV_POWER_DEFAULT_LIMIT": _thousandfold("default_power_limit_w"),
    "NVML_FI_DEV_POWER_CURRENT_LIMIT": _thousandfold("enforced_power_limit_w"),
    "NVML_FI_DEV_ENERGY": _thousandfold("energy_j"),
    "NVML_FI_DEV_POWER_REQUESTED_LIMIT": _thousandfold("power_limit_w"),
    "NVML_FI_DEV_RESET_STATUS": partial(_advises, nvml.NVML_GPU_RECOVERY_ACTION_GPU_RESET),
    "NVML_FI_DEV_DRAIN_AND_RESET_STATUS": partial(
        _advises, nvml.NVML_GPU_RECOVERY_ACTION_DRAIN_AND_RESET
    ),
}
"""The fields of a whole GPU that follow from its state."""

LINK_FIELDS: dict[str, Callable[[GpuState, int], Any]] = {
    "NVML_FI_DEV_NVLINK_GET_SPEED": nvlink.link_speed,
    "NVML_FI_DEV_NVLINK_GET_STATE": nvlink.is_up,
    "NVML_FI_DEV_NVLINK_GET_VERSION": nvlink.link_version,
    **{name: partial(nvlink.link_errors, name) for name in OLD_LINK_ERRORS + nvlink.NEW_ERRORS},
}
"""The fields whose scope is a link."""


def _bytes_moved(name: str, gpu: GpuState) -> int:
    supported(gpu.read(f"{name}_bytes_per_s"))
    return round(gpu.totals.total(f"{name}_bytes_per_s", gpu.node.now_us))


def _time_slowed(id: str, gpu: GpuState) -> int:
    """Return the nanoseconds for which any reason has held, on top of the table's."""
    start = recorded.look_up(gpu.spec.nvml, id) or 0
    return int(start + round(gpu.totals.total("ANY_REASON", gpu.node.now_us) * 1e9))


def _nanoseconds(field: str) -> _Read:
    return lambda gpu: round(float(supported(gpu.read(field))) * 1e9)


SLOWDOWNS: dict[str, _Read] = {
    **{id: _nanoseconds(field) for field, id in SLOWDOWN_TIMES.items()},
    **{
        id: partial(_time_slowed, id)
        for id in (f"NVML_FI_DEV_PERF_POLICY_TOTAL_{kind}_CLOCKS" for kind in ("APP", "BASE"))
    },
}
"""Times of slowdown. They count on from the number in the GPU's table, or else from 0."""

COUNTERS: dict[str, _Read] = {
    "NVML_FI_DEV_PCIE_COUNT_RX_BYTES": lambda gpu: _bytes_moved("pcie_rx", gpu) % 2**32,
    "NVML_FI_DEV_PCIE_COUNT_TX_BYTES": lambda gpu: _bytes_moved("pcie_tx", gpu) % 2**32,
    "NVML_FI_DEV_NVLINK_THROUGHPUT_DATA_RX": lambda gpu: _bytes_moved("nvlink_rx", gpu) >> 10,
    "NVML_FI_DEV_NVLINK_THROUGHPUT_DATA_TX": lambda gpu: _bytes_moved("nvlink_tx", gpu) >> 10,
    **SLOWDOWNS,
}
"""The fields that keep growing on a real GPU."""

_OF_A_GPU = FIELDS | COUNTERS


@functools.cache
def _names() -> dict[int, list[str]]:
    """Return the names of each id. Some have two, and the one that is modelled comes first."""
    found: dict[int, list[str]] = {}
    for name, id in sorted(namespace.constants("NVML_FI_").items()):
        found.setdefault(id, []).append(name)
    return {id: sorted(names, key=lambda n: n not in _OF_A_GPU) for id, names in found.items()}


def _field(gpu: GpuState, id: int, scope: int) -> tuple[str, int]:
    """Return a field's name and value. A field that has no scopes ignores the one it is given."""
    names, table = supported(_names().get(id)), gpu.spec.nvml
    name = names[0]
    # Power has other scopes, such as the module, which the plain name does not stand for.
    elsewhere = scope and name.startswith("NVML_FI_DEV_POWER_")
    scopes = [[scope]] if elsewhere else [[scope], []]
    answers = (recorded.look_up(table, alias, args) for args in scopes for alias in names)
    given = next((answer for answer in answers if answer is not None), None)
    if name in SLOWDOWNS:
        under_other_name = 0 if name in table else given or 0
        return name, min(under_other_name + SLOWDOWNS[name](gpu), 2**64 - 1)
    if given is not None:
        return name, given
    if name in LINK_FIELDS:
        return name, supported(LINK_FIELDS[name](gpu, scope))
    if elsewhere:  # The memory draws power, but has no limits.
        last = nvml.NVML_POWER_SCOPE_MODULE if "LIMIT" in name else nvml.NVML_POWER_SCOPE_MEMORY
        valid(scope <= last)
    value = supported(supported(None if elsewhere else _OF_A_GPU.get(name))(gpu))
    if "THROUGHPUT" in name and scope != _ALL_LINKS:
        value = int(value * supported(share_of_nvlink(gpu, scope)))
    return name, value


def _id_today(driver: DriverState, id: int) -> int | None:
    """Return today's number of the field that this driver means by an id."""
    if not 251 <= id <= 273 or not driver.older_than("580.82"):
        return id
    if driver.older_than("575"):  # It has only power smoothing here, which is not modelled.
        return None
    return id + 18 if id <= 255 else id - 5


@serves("nvmlDeviceGetFieldValues")
def _field_values(gpu: GpuState, count: int, values: Any) -> None:
    valid(values and count > 0)
    newest = nvml.NVML_FI_DEV_IS_RESETLESS_MIG_SUPPORTED  # The last before the power fields.
    newest = newest if gpu.node.driver.older_than("530") else _NEWEST_ID
    for field in values[:count]:
        field.timestamp, field.latencyUsec = gpu.node.epoch_us + gpu.node.now_us, 0
        try:
            valid(0 < field.fieldId <= newest and field.fieldId not in _GAPS)
            id = supported(_id_today(gpu.node.driver, field.fieldId))
            name, value = _field(gpu, id, field.scopeId)
        except nvml.NVMLError as error:
            field.nvmlReturn = error.value
            continue
        field.nvmlReturn, field.valueType = nvml.NVML_SUCCESS, recorded.field_type(name)[0]
        wide = field.valueType == nvml.NVML_VALUE_TYPE_UNSIGNED_LONG_LONG
        field.value.ullVal = value if wide else value % 2**32 | _JUNK
        if _OF_A_GPU.get(name) is _switch_links and not value:
            field.valueType = field.value.ullVal = 0  # The driver leaves even the type unset.


_POLICIES = {
    nvml.NVML_PERF_POLICY_POWER: nvml.NVML_FI_DEV_PERF_POLICY_POWER,
    nvml.NVML_PERF_POLICY_THERMAL: nvml.NVML_FI_DEV_PERF_POLICY_THERMAL,
    nvml.NVML_PERF_POLICY_SYNC_BOOST: nvml.NVML_FI_DEV_PERF_POLICY_SYNC_BOOST,
    nvml.NVML_PERF_POLICY_BOARD_LIMIT: nvml.NVML_FI_DEV_PERF_POLICY_BOARD_LIMIT,
    nvml.NVML_PERF_POLICY_LOW_UTILIZATION: nvml.NVML_FI_DEV_PERF_POLICY_LOW_UTILIZATION,
    nvml.NVML_PERF_POLICY_RELIABILITY: nvml.NVML_FI_DEV_PERF_POLICY_RELIABILITY,
    nvml.NVML_PERF_POLICY_TOTAL_APP_CLOCKS: nvml.NVML_FI_DEV_PERF_POLICY_TOTAL_APP_CLOCKS,
    nvml.NVML_PERF_POLICY_TOTAL_BASE_CLOCKS: nvml.NVML_FI_DEV_PERF_POLICY_TOTAL_BASE_CLOCKS,
}


@serves("nvmlDeviceGetViolationStatus")
def _violation(gpu: GpuState, policy: int) -> dict[str, int]:
    valid(policy in _POLICIES)
    _, nanoseconds = _field(gpu, _POLICIES[policy], 0)
    return {"referenceTime": gpu.node.epoch_us + gpu.node.now_us, "violationTime": nanoseconds}
