"""The GPU memory and time that a process or a tree of them takes."""

from collections.abc import Iterable, Sequence
from functools import partial
from typing import Any, SupportsIndex

from gpuctl import host
from gpuctl._guards import new_lock
from gpuctl._results import Result, rows
from gpuctl._support import EndsWithBlock, Frozen, checked_seconds
from gpuctl.collect import (
    DEFAULT_TIMEOUT_S,
    Collector,
    Devices,
    Round,
    Sampler,
    WorkerCall,
    list_devices,
    named_devices,
)
from gpuctl.errors import GpuError, NoDataError
from gpuctl.hardware import Device, slices_of
from gpuctl.model import Process
from gpuctl.monitor._by_device import ByDevice, PerDevice
from gpuctl.monitor._family import Family

_HIDDEN = "the driver lists processes by PIDs from outside this container"


class Usage(Frozen):
    """How much of the GPUs a job uses. An unknown figure is None, which is not the same as 0.

    Attributes:
        memory_bytes: Device memory, summed over its processes and GPUs.
        utilization_percent: Its share of each GPU, summed: 200 is two busy GPUs.
        by_device: The same for each GPU or MIG device that it was seen on.
        missing: Why a device is not counted.
    """

    memory_bytes: int | None = None
    utilization_percent: int | None = None
    by_device: "PerDevice[Usage]" = ByDevice()
    missing: PerDevice[GpuError] = ByDevice()

    def to_dict(self) -> dict[str, Any]:
        """Return the totals, each GPU's figures in `devices`, and the reasons in `missing`."""
        each = {gpu: used._figures() for gpu, used in self.by_device.items()}
        return self._figures() | {"devices": rows(each), "missing": rows(self.missing)}

    def _figures(self) -> dict[str, int | None]:
        return {"memory_bytes": self.memory_bytes, "utilization_percent": self.utilization_percent}

    def __hash__(self) -> int:
        return hash((self.memory_bytes, self.utilization_percent))


def _sum(values: Iterable[int | None]) -> int | None:
    listed = list(values)
    return None if None in listed else sum(filter(None, listed))


def _on_device(gpu: Device, family: Family) -> Usage | None:
    everyone = seen = gpu.processes()
    if host.current.in_pid_namespace():
        # Only one with a name has been seen to be the process that has its PID here.
        seen = [process for process in everyone if process.name is not None]
    members = family.among(process.pid for process in seen)
    ours = [process for process in seen if process.pid in members]
    if not ours:
        if len(seen) < len(everyone):
            raise NoDataError(_HIDDEN)
        return None
    return Usage(
        memory_bytes=_sum(process.memory_bytes for process in ours),
        utilization_percent=_utilization(gpu, ours, everyone),
    )


def _utilization(gpu: Device, ours: list[Process], everyone: list[Process]) -> int | None:
    """A process without a sample is idle only where the driver is known to give samples."""
    sampled = any(process.utilization_percent is not None for process in everyone)
    if sampled or gpu.snapshot("utilization_percent").utilization_percent == 0:
        return min(sum(process.utilization_percent or 0 for process in ours), 100)
    return None


_Shares = Round[Device, Usage]


def _on_gpu(family: Family, gpu: Device) -> _Shares:
    """Return what the job takes of a GPU, or of each of its MIG devices."""
    shares: _Shares = Round()
    for device in slices_of(gpu) or (gpu,):
        try:
            if used := _on_device(device, family):
                shares.add(device, used)
        except GpuError as error:
            shares.add(device, error.with_traceback(None))
    return shares


def _total(gpus: Round[Device, _Shares]) -> Usage:
    found: ByDevice[Usage] = ByDevice()
    missing = ByDevice(gpus.missing)
    for gpu in sorted(gpus.results, key=lambda gpu: gpu.index):
        found |= gpus.results[gpu].results
        missing |= gpus.results[gpu].missing
    if missing and not found:  # It may be on just those.
        return Usage(missing=missing)
    return Usage(
        memory_bytes=_sum(used.memory_bytes for used in found.values()),
        utilization_percent=_sum(used.utilization_percent for used in found.values()),
        by_device=found,
        missing=missing,
    )


def usage(
    pid: SupportsIndex | None = None, *, tree: bool = True, devices: Devices | None = None
) -> Usage:
    """Return the GPU memory, in bytes, and the utilisation, in percent, of a process right now.

    A GPU that does not answer within 5 s is in `missing`.

    Args:
        pid: The process; by default this one.
        tree: Whether to count its descendants too.
        devices: The GPUs to look at; by default all.

    Raises:
        NotFoundError: There is no such process, or a GPU in `devices` does not exist.
    """
    read = partial(_on_gpu, Family(pid, tree=tree))
    with Collector() as collector:
        gpus = list_devices(collector) if devices is None else named_devices(collector, devices)
        return _total(collector.each(gpus, read))


def _higher(one: Usage, other: Usage) -> Usage:
    def most(name: str) -> int | None:
        values = (getattr(used, name) for used in (one, other))
        return max((value for value in values if value is not None), default=None)

    return Usage(
        memory_bytes=most("memory_bytes"),
        utilization_percent=most("utilization_percent"),
        by_device={
            gpu: _higher(one.by_device.get(gpu, Usage()), other.by_device.get(gpu, Usage()))
            for gpu in {**one.by_device, **other.by_device}
        },
        missing={**one.missing, **other.missing},
    )


class _Peak:
    """The highest figures so far. It is apart from its tracker, which can thus be collected."""

    def __init__(self, timeout: float, only: Sequence[Device] | None) -> None:
        self.usage = Usage()
        self.collector = Collector(timeout)
        self._only, self.listed = only, only or []
        self._listing: WorkerCall[object] | None = None
        self._lock = new_lock()

    def count(self, gpus: Round[Device, _Shares]) -> Usage:
        now = _total(gpus)
        with self._lock:
            self.usage = _higher(self.usage, now)
        return now

    def list_gpus(self, *, quietly: bool = False) -> Sequence[Device]:
        try:
            self.listed = self._only or list_devices(self.collector)
        except GpuError as error:  # Of the whole driver. What has been seen still holds.
            if not quietly:
                raise
            self.count(Round(dict.fromkeys(self.listed, error.with_traceback(None))))
            return []
        return self.listed

    def gpus_for_tick(self) -> Sequence[Device]:
        """Return the GPUs that are known, and have a worker look for others."""
        if not self._only and (self._listing is None or self._listing.ended):
            self._listing = self.collector.start("listing", partial(self.list_gpus, quietly=True))
        return self.listed


class UsageTracker(EndsWithBlock, Result):
    """Samples a job in the background, from `track_usage()`, until it is stopped."""

    _ended_by = "stop"

    def __init__(
        self,
        family: Family,
        interval: float,
        timeout: float = DEFAULT_TIMEOUT_S,
        only: Sequence[Device] | None = None,
    ) -> None:
        self._read = partial(_on_gpu, family)
        self._peak = peak = _Peak(timeout, only)
        if only is None:  # `gpuctl run` names its GPUs, and must not wait while its command runs.
            self.sample()
        self._sampler: Sampler[_Shares] | None = Sampler(
            peak.gpus_for_tick,
            self._read,
            interval=interval,
            timeout=timeout,
            on_round=peak.count,
            owner=self,
        )
        self._sampler.start(at_once=only is not None)

    @property
    def peak(self) -> Usage:
        """The highest figures so far. The totals are of one moment, not sums of separate peaks.

        A device that could not always be read is in `missing`: its peak may have been higher.
        """
        peak = self._peak.usage
        # The zeros from before a job reached its GPUs must not stand in for what was unknown.
        blind = bool(peak.missing) and not peak.by_device
        figures = {
            name: None
            if blind
            or (not value and any(getattr(u, name) is None for u in peak.by_device.values()))
            else value
            for name, value in peak._figures().items()
        }
        # Other people's hidden processes cast no doubt on a GPU where the job was seen.
        missing = {
            gpu: why
            for gpu, why in peak.missing.items()
            if gpu not in peak.by_device or not isinstance(why, NoDataError)
        }
        return Usage(**figures, by_device=ByDevice(peak.by_device), missing=ByDevice(missing))

    def to_dict(self) -> dict[str, Any]:
        """Return `peak.to_dict()`."""
        return self.peak.to_dict()

    def sample(self) -> Usage:
        """Return the job's usage right now, and count it towards the peak.

        Raises:
            GpuError: The driver cannot list the GPUs.
        """
        return self._sample(self._peak.list_gpus())

    def _sample(self, gpus: Sequence[Device]) -> Usage:
        with self._peak.collector as collector:
            return self._peak.count(collector.each(gpus, self._read))

    def stop(self) -> None:
        """Take a last sample, and stop sampling. The end of a `with` block does this."""
        sampler, self._sampler = self._sampler, None
        if sampler:
            sampler.stop()
            self._sample(self._peak.list_gpus(quietly=True))


def track_usage(
    pid: SupportsIndex | None = None,
    *,
    tree: bool = True,
    interval: float | str = 0.1,
    devices: Devices | None = None,
) -> UsageTracker:
    """Start sampling `usage()` in the background, and return the tracker that keeps the peak.

    Args:
        pid: The process; by default this one.
        tree: Whether to count its descendants too.
        interval: The seconds between samples. A shorter peak can be missed.
        devices: The GPUs to look at; by default all.

    Raises:
        NotFoundError: There is no such process, or a GPU in `devices` does not exist.
    """
    family, seconds = Family(pid, tree=tree), checked_seconds(interval, "interval")
    with Collector() as collector:
        only = None if devices is None else named_devices(collector, devices)
    return UsageTracker(family, seconds, only=only)
