"""Choosing GPUs for a job."""

import math
import sys
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from typing import Literal, NamedTuple, SupportsFloat, SupportsIndex

from gpuctl._support import checked_count, parse_bytes, plain_number
from gpuctl.collect import Collector, Devices, allowed_among, by_backend, list_devices, select
from gpuctl.errors import GpuError, InsufficientResourcesError
from gpuctl.hardware import (
    Device,
    DeviceList,
    MigDevice,
    Slice,
    Snapshot,
    ask,
    backend_of,
    label,
    prepare,
    slices_of,
    why_asleep,
)
from gpuctl.health import failures
from gpuctl.model import Backend
from gpuctl.scheduling._ledger import Claimant, claimed_by_others

_MIB, _GIB = 2**20, 2**30
_UNREADABLE = "cannot be read"
_WEIGHED = ("memory_free_bytes", "memory_total_bytes", "utilization_percent")


class PickError(InsufficientResourcesError):
    """Too few GPUs are suitable."""

    @cached_property
    def reasons(self) -> Mapping[Device, str]:
        """Why not, for each that was passed over."""
        return {}


class Wanted(NamedTuple):
    """What a job asks for. `among` has the only devices that it may get, or their GPUs."""

    count: int  # type: ignore[assignment]
    min_free: int
    max_utilization: float
    profile: str | None
    backend: Backend | None
    idle_first: bool
    among: Sequence[Device] | None = None

    def only(self, collector: Collector, devices: Devices | None) -> "Wanted":
        """Return the request kept to some devices. The default vendor is then the first one's."""
        if devices is None:
            return self
        among = select(collector, devices)
        backend = self.backend or (backend_of(among[0].vendor) if among else None)
        return self._replace(among=among, backend=backend)


class Offer:
    """What the machine has for a job, as read now. It ignores claims, and health until `vet`.

    Attributes:
        fit: The devices that will do, the best first.
        possible: Those, and the ones that might do later.
    """

    def __init__(self, collector: Collector, wanted: Wanted) -> None:
        self._collector, self._count = collector, wanted.count
        self._vetted: set[Device] = set()
        groups = by_backend(list_devices(collector))
        gpus = groups.get(wanted.backend, []) if wanted.backend else next(iter(groups.values()), [])
        candidates, self._reasons = _candidates(collector, gpus, wanted)
        if wanted.among is not None:
            others = (gpu for gpu in candidates if {gpu, gpu.parent}.isdisjoint(wanted.among))
            self._reasons |= dict.fromkeys(others, "not among the chosen devices")
            foreign = (gpu for gpu in wanted.among if (gpu.parent or gpu) not in gpus)
            self._reasons |= dict.fromkeys(foreign, "of another vendor")
        self.possible = [gpu for gpu in candidates if gpu not in self._reasons]
        collector.each(self.possible, lambda gpu: prepare(gpu, _WEIGHED))
        found = collector.each(self.possible, lambda gpu: gpu.snapshot(*_WEIGHED))
        self._reasons |= {gpu: _unreadable(error) for gpu, error in found.missing.items()}
        for gpu, now in found.results.items():
            if reason := _shortfall(gpu, now, wanted):
                self._reasons[gpu] = reason
            if (now.memory_total_bytes or math.inf) < wanted.min_free:
                self.possible.remove(gpu)
        fit = (gpu for gpu in found.results if gpu not in self._reasons)
        self.fit = sorted(fit, key=lambda gpu: _rank(found.results[gpu], wanted))

    @property
    def hopeless(self) -> bool:
        """Whether the machine has too few such devices, even if all were free."""
        unknown = any(reason.startswith(_UNREADABLE) for reason in self._reasons.values())
        return len(self.possible) < self._count and not unknown

    def vet(self, gpus: Iterable[Device]) -> bool:
        """Check some devices' health, drop the unfit, and return whether all passed.

        This takes most of the calls, so a claim does it only for devices that it could get.
        """
        if not (new := [gpu for gpu in gpus if gpu not in self._vetted]):
            return True
        self._vetted.update(new)
        unfit = {gpu: one.evidence for gpu, one in failures(self._collector, new).items()}
        found = self._collector.each([gpu for gpu in new if gpu not in unfit], _unfit_reason)
        unfit |= {gpu: _unreadable(error) for gpu, error in found.missing.items()}
        unfit |= {gpu: reason for gpu, reason in found.results.items() if reason}
        self.drop(unfit)
        return not unfit

    def drop(self, unfit: Mapping[Device, str]) -> None:
        """Note why some devices will not do now."""
        self._reasons.update(unfit)
        self.fit = [gpu for gpu in self.fit if gpu not in unfit]

    def shortage(self, taken: Mapping[Device, Claimant], ending: str = "") -> PickError:
        """Return the error that says why there are too few."""
        reasons = self._reasons | {gpu: str(claimant) for gpu, claimant in taken.items()}
        in_order = sorted(reasons, key=lambda gpu: gpu.index)
        lines = "".join(f"\n  GPU {label(gpu):>2}: {reasons[gpu]}" for gpu in in_order)
        free = sum(gpu not in taken for gpu in self.fit)
        error = PickError(f"{self._count} wanted, but {free} suitable{ending}.{lines}")
        error.reasons = reasons
        return error


def pick(
    count: SupportsIndex = 1,
    *,
    min_free: float | str = 0,
    max_utilization: float = 100,
    profile: str | None = None,
    vendor: str | None = None,
    prefer: Literal["memory", "idle"] = "memory",
    devices: Devices | None = None,
) -> list[Device]:
    """Return visible and healthy devices that no other program has claimed, the best first.

    Nothing is reserved: two programs that pick at once can get the same, which `claim` prevents. A
    GPU that does not answer within 5 s is passed over. An AMD GPU that is divided offers its
    partitions.

    Args:
        count: How many.
        min_free: The memory that each must have free, in bytes or as text such as "20GiB".
        max_utilization: How busy each may be, in percent.
        profile: Choose among MIG devices of this size, such as "3g.40gb", instead of whole GPUs.
        vendor: "nvidia", "intel" or "amd". Vendors are never mixed; by default it is GPU 0's.
        prefer: "memory" takes those with the most free memory first, and "idle" the least busy.
        devices: Choose only among these GPUs or MIG devices; by default among all that are visible.

    Raises:
        PickError: There are too few. It gives a reason for each of the others.
        NotFoundError: A GPU in `devices` does not exist.
    """
    wanted = checked_wanted(count, min_free, max_utilization, profile, vendor, prefer)
    with Collector() as collector:
        return pick_for(collector, wanted.only(collector, devices))


def pick_for(collector: Collector, wanted: Wanted) -> list[Device]:
    """Do what `pick` does, for a request that has been checked."""
    offer = Offer(collector, wanted)
    offer.vet(offer.possible)
    claimed = claimed_by_others(offer.possible)
    if len(free := [gpu for gpu in offer.fit if gpu not in claimed]) < wanted.count:
        raise offer.shortage(claimed)
    return DeviceList(free[: wanted.count])


def checked_wanted(
    count: object,
    min_free: object,
    max_utilization: object,
    profile: object,
    vendor: str | None,
    prefer: str,
) -> Wanted:
    """Return the arguments of `pick` as a request, or raise ValueError or TypeError."""
    number, most = checked_count(count), plain_number(max_utilization)
    if not isinstance(most, SupportsFloat):
        raise TypeError(f"max_utilization is a number from 0 to 100, not {most!r}")
    if not 0 <= (most if isinstance(most, int) else float(most)) <= 100:  # An int can overflow.
        raise ValueError(f"max_utilization must be from 0 to 100, not {most!r}")
    if profile is not None and not isinstance(profile, str):
        raise TypeError(f'a profile is text such as "3g.40gb", not {profile!r}')
    if prefer not in ("memory", "idle"):
        raise ValueError(f'prefer must be "memory" or "idle", not {prefer!r}')
    if (least := parse_bytes(min_free)) > sys.float_info.max:
        raise ValueError("min_free is too large to be an amount of memory")
    only = None if vendor is None else backend_of(vendor)
    return Wanted(number, least, float(most), profile, only, idle_first=prefer == "idle")


def _unreadable(error: GpuError) -> str:
    return f"{_UNREADABLE} ({error})"


def _unfit_reason(device: Device) -> str | None:
    return ask(device, lambda link: link.unfit_reason())


def _rank(now: Snapshot, wanted: Wanted) -> tuple[int, int, int]:
    busy = now.utilization_percent or 0
    # In steps of ten, so that a desktop's 1% does not outweigh any amount of memory.
    return busy // 10 if wanted.idle_first else 0, -(now.memory_free_bytes or 0), busy


def _candidates(
    collector: Collector, gpus: list[Device], wanted: Wanted
) -> tuple[list[Device], dict[Device, str]]:
    """Return the devices of the kind that is wanted, and the reason for each other GPU."""
    allowed, profile = allowed_among(collector, gpus), wanted.profile
    shown = {gpu.parent or gpu for gpu in allowed}
    reasons = {gpu: f"not in {backend_of(gpu.vendor).variable}" for gpu in gpus if gpu not in shown}
    divided = collector.each(allowed, slices_of)
    reasons |= {gpu: _unreadable(error) for gpu, error in divided.missing.items()}
    candidates: list[Device] = []
    for gpu, slices in divided.results.items():
        if profile is None and slices is None:
            candidates.append(gpu)
        elif profile is None and slices and not isinstance(slices[0], MigDevice):
            candidates += slices  # Only MIG's differ in size.
        elif profile is None:
            candidates += (named := [part for part in slices or () if part in (wanted.among or ())])
            if not named:
                reasons[gpu] = "in MIG mode; give a profile"
        else:
            parts = [gpu] if isinstance(gpu, Slice) else slices or []
            matching = [part for part in parts if part.profile.lower() == profile.lower()]
            candidates += matching
            if not matching:
                has = ", ".join(part.profile for part in parts) or "no MIG device"
                reasons[gpu] = f"has no {profile}, but {has}"
    return candidates, reasons


def _shortfall(gpu: Device, now: Snapshot, wanted: Wanted) -> str | None:
    free, busy = now.memory_free_bytes, now.utilization_percent
    least, most = wanted.min_free, wanted.max_utilization
    if least and free is None:
        return f"its free memory is unknown ({now.missing['memory_free_bytes']})"
    if free is not None and free < least:
        if least - free < _GIB / 10:  # In tenths of a GiB the two could look the same.
            return f"{free // _MIB} MiB free, not {math.ceil(least / _MIB)}"
        return f"{free / _GIB:.1f} GiB free, not {least / _GIB:.1f}"
    if most < 100 and busy is None and not why_asleep(gpu):  # Only an idle GPU sleeps.
        return f"its utilisation is unknown ({now.missing['utilization_percent']})"
    return f"{busy}% busy" if busy is not None and busy > most else None
