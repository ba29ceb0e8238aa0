"""Is this node fit for work?"""

from collections.abc import Iterable, Iterator, Mapping, Sequence

from gpuctl import host
from gpuctl._support import split_commas, suggest, whole_number
from gpuctl.collect import (
    DEFAULT_TIMEOUT_S,
    NO_GPU,
    Collector,
    Devices,
    list_links,
    named_devices,
    numbered,
)
from gpuctl.errors import GpuError, NotFoundError
from gpuctl.hardware import Device, backends
from gpuctl.health._gpu_rules import CHECK_FIELDS, Observation, judge_leftovers, unchecked_on
from gpuctl.health._kernel_log import BootLog, boot_log
from gpuctl.health._node_rules import concerning, judge_count, judge_driver
from gpuctl.health._peer_rules import EXPECTED_FIELDS, unchecked_expectations
from gpuctl.health._report import (
    HealthFinding,
    HealthReport,
    Ignored,
    Unchecked,
    gravest_first,
    ignoring,
)
from gpuctl.health._verdict import has_log, judge, observe_with_peers

_EXPECTABLE = ("gpus", *EXPECTED_FIELDS)
_IDLE_WAIT_S, _IDLE_INTERVAL_S = 3.0, 0.25
_NO_ADDRESS = "The log has Xids, and names GPUs by a PCI address, which this one did not give"

_Outcome = HealthFinding | Unchecked


def check(
    devices: Devices | None = None,
    *,
    expect: Mapping[str, int] | str | None = None,
    idle: bool = False,
    ignore: Iterable[str] | str = (),
    timeout: float | str = DEFAULT_TIMEOUT_S,
) -> HealthReport:
    """Check whether this node is fit for work. It only reads, and needs no DCGM.

    Args:
        devices: Report on these GPUs alone, and not on the rest of the node. A MIG device or a
            tile stands for its whole GPU.
        expect: What the node should have, as in `{"gpus": 8, "nvlinks": 18}` or "gpus=8". The
            other keys are "pcie_width" and "pcie_generation".
        idle: Fail a GPU that still has processes or memory in use after 3 s, as for an epilog.
        ignore: Kinds of finding to leave out, such as "pcie", or single Xids, such as "xid:63".
        timeout: The seconds after which a GPU that does not answer fails.

    Returns:
        The report. Its `level` is "pass", "warn" or "fail", and its `findings` say why.

    Raises:
        GpuError: Nothing could be checked, as on a machine without GPUs.
        ValueError: `expect` or `ignore` has an unknown name, or `devices` is empty.
    """
    expected, ignored = expectations(expect), ignoring(ignore)
    with Collector(timeout) as collector:
        return check_node(collector, devices, expected, ignored, idle=idle)


def expectations(expect: Mapping[str, int] | str | None) -> dict[str, int]:
    """Return the `expect` of `check` as numbers by name, or raise what is wrong with it."""
    pairs: Iterable[tuple[object, object]]
    if isinstance(expect, str):
        texts = (text.partition("=") for text in split_commas([expect.lower()]) if text)
        pairs = [(key.strip(), int(n) if n.strip().isdecimal() else n) for key, _, n in texts]
    elif isinstance(expect, Mapping) or expect is None:
        pairs = (expect or {}).items()
    else:
        raise TypeError(f'expect is a dict such as {{"gpus": 8}}, not {expect!r}')
    expected: dict[str, int] = {}
    for name, value in pairs:
        if name not in _EXPECTABLE:
            hint = suggest(str(name), _EXPECTABLE) or f" Choose from {', '.join(_EXPECTABLE)}."
            raise ValueError(f"{name!r} is not something to expect.{hint}")
        if (number := whole_number(value)) is None or number < 0:
            raise ValueError(f"{name} must be a whole number, as in {name}=8, not {value!r}")
        if expected.setdefault(str(name), number) != number:
            raise ValueError(f"{name} is expected to be both {expected[str(name)]} and {number}")
    return expected


def check_node(
    collector: Collector,
    devices: Devices | None,
    expected: Mapping[str, int],
    ignored: Ignored,
    *,
    idle: bool,
) -> HealthReport:
    """Do what `check` does, with its arguments read."""
    chosen = None if devices is None else named_devices(collector, devices)
    listed: list[Device] = []
    outcomes: list[_Outcome] = []
    # The rest of the node has no bearing on chosen GPUs, unless the site has counted on it.
    bus = host.current.pci_bus() if chosen is None else host.PciBus({}, [], False)
    if chosen is None or "gpus" in expected:
        drivers = list_links(collector, backends())
        listed = numbered(drivers)
        for backend, error in drivers.missing.items():
            outcomes.append(judge_driver(backend.vendor, error, bus.in_container))
        if not drivers.missing:
            outcomes += judge_count(listed, bus, expected.get("gpus"))
    gpus = listed if chosen is None else [*dict.fromkeys(gpu.parent or gpu for gpu in chosen)]

    node = observe_with_peers(collector, gpus, CHECK_FIELDS)
    own = node[: len(gpus)]
    log = _read_log(collector) if "xid" not in ignored.kinds and has_log(gpus) else BootLog()
    findings = judge(node, concerning(log.uncured, gpus, bus), ignored, expected)
    outcomes += [one for one in findings if one.device is None or one.device in gpus]
    if idle and "leftovers" not in ignored.kinds:
        outcomes += _leftovers(collector, [seen for seen in own if not seen.unreadable])
    for seen in own:
        outcomes += [*unchecked_on(seen), *unchecked_expectations(seen, expected)]
        if log.uncured and has_log([seen.gpu]) and not (seen.gpu.pci_address or seen.unreadable):
            outcomes.append(Unchecked(device=seen.gpu, kind="xid", reason=_NO_ADDRESS))
    if log.gap:
        outcomes.append(Unchecked(kind="xid", reason=log.gap))

    kept = [one for one in dict.fromkeys(outcomes) if one.kind not in ignored.kinds]
    report = HealthReport(
        devices=tuple(gpus),
        findings=tuple(gravest_first(one for one in kept if isinstance(one, HealthFinding))),
        unchecked=tuple(one for one in kept if isinstance(one, Unchecked)),
    )
    if (
        report.level != "fail"
        and all(seen.unreadable for seen in own)
        and expected.get("gpus") != 0
    ):
        reasons = [one.reason for one in report.unchecked if one.kind == "driver" or one.device]
        raise GpuError(reasons[0]) if reasons else NotFoundError(NO_GPU)
    return report


def _read_log(collector: Collector) -> BootLog:
    try:
        return boot_log(collector.timeout or DEFAULT_TIMEOUT_S)
    except GpuError as error:
        return BootLog(gap=str(error))


def _leftovers(collector: Collector, node: Sequence[Observation]) -> Iterator[_Outcome]:
    """A job's processes take a moment to end, and the driver another to free their memory."""
    busy, deadline = {seen.gpu: seen for seen in node}, host.current.monotonic() + _IDLE_WAIT_S

    def look(gpu: Device) -> HealthFinding | None:
        pids = [process.pid for process in gpu.processes()]
        return judge_leftovers(busy[gpu], pids, gpu.snapshot("memory_used_bytes").memory_used_bytes)

    while True:
        found = collector.each(busy, look)
        for gpu, error in found.missing.items():
            yield Unchecked(device=gpu, kind="leftovers", reason=str(error))
        busy = {gpu: busy[gpu] for gpu, finding in found.results.items() if finding}
        if not busy or host.current.monotonic() >= deadline:
            yield from filter(None, found.results.values())
            return
        host.current.sleep(_IDLE_INTERVAL_S)
