"""Choosing GPUs for a job, and handing them to it."""

import os
from collections.abc import Iterable, Mapping

from gpuctl._support import parse_bytes
from gpuctl.errors import GpuError, InsufficientResourcesError
from gpuctl.hardware._device import Device, MigDevice, all_devices, slices_of
from gpuctl.hardware._discovery import Selector, device, several
from gpuctl.hardware._nvidia import fitness, visibility
from gpuctl.hardware._snapshot import Snapshot

_GIB = 2**30


class PickError(InsufficientResourcesError):
    """Too few GPUs are suitable.

    Attributes:
        reasons: Why not, for each that was passed over.
    """

    reasons: Mapping[Device, str] = {}


def visible_devices(env: Mapping[str, str] | None = None) -> list[Device]:
    """Return what CUDA would give this process, or one with the environment `env`, in its order.

    CUDA is not initialised here. Where only it knows the answer, a child process asks it.

    Raises:
        NotSupportedError: Only CUDA knows, and it cannot be asked.
    """
    return visibility.visible(all_devices(), os.environ if env is None else env)


def environment(
    devices: Iterable[Selector], base: Mapping[str, str] | None = None
) -> dict[str, str]:
    """Return `base`, or this process's environment, for a child that is to see just `devices`.

    They are named by UUID, so the child's "cuda:0" is the first whatever CUDA's own order is.
    """
    chosen = dict.fromkeys(map(device, several(devices)))  # CUDA would show none after a repeat.
    for gpu in chosen:
        if gpu.uuid is None:
            raise GpuError(f"GPU {gpu.index} cannot be handed on, because it cannot be opened.")
    uuids = ",".join(str(gpu.uuid) for gpu in chosen)
    return {**(os.environ if base is None else base), visibility.VARIABLE: uuids}


def pick(
    count: int = 1,
    *,
    min_free: int | str = 0,
    max_utilization: float = 100,
    profile: str | None = None,
) -> list[Device]:
    """Return visible and healthy devices, those with the most free memory first.

    Nothing is reserved: two programs that pick at once can get the same.

    Args:
        count: How many.
        min_free: The memory that each must have free, in bytes or as text such as "20GiB".
        max_utilization: How busy each may be, in percent.
        profile: Choose among MIG devices of this size, such as "3g.40gb", instead of whole GPUs.

    Raises:
        PickError: There are too few. It gives a reason for each of the others.
    """
    if isinstance(count, bool) or not isinstance(count, int) or count < 1:
        raise ValueError(f"count must be a whole number from 1, not {count!r}")
    if not 0 <= max_utilization <= 100:
        raise ValueError(f"max_utilization must be from 0 to 100, not {max_utilization!r}")
    least = parse_bytes(min_free)
    candidates, reasons = _candidates(profile)
    fit: dict[Device, Snapshot] = {}
    for gpu in candidates:
        now = gpu.snapshot("memory_free_bytes", "utilization_percent")
        if reason := fitness.objection(gpu) or _shortfall(now, least, max_utilization):
            reasons[gpu] = reason
        else:
            fit[gpu] = now
    if len(fit) < count:
        lines = [f"\n  {_label(gpu)}: {reasons[gpu]}" for gpu in sorted(reasons, key=_label)]
        error = PickError(f"{count} wanted, but {len(fit)} suitable.{''.join(lines)}")
        error.reasons = reasons
        raise error
    return sorted(fit, key=lambda gpu: _rank(fit[gpu]))[:count]


def _rank(now: Snapshot) -> tuple[int, int]:
    return -(now.memory_free_bytes or 0), now.utilization_percent or 0


def _label(gpu: Device) -> str:
    return f"GPU {gpu.index:2}" + (f" {gpu.uuid}" if gpu.parent else "")


def allowed_devices() -> list[Device]:
    """Return what this process may use. That is known more often than CUDA's order of it is."""
    gpus = all_devices()
    allowed = visibility.named(gpus, os.environ) if visibility.VARIABLE in os.environ else gpus
    return visible_devices() if allowed is None else allowed


def _candidates(profile: str | None) -> tuple[list[Device], dict[Device, str]]:
    gpus, allowed = all_devices(), allowed_devices()
    shown = {gpu.parent or gpu for gpu in allowed}
    reasons = {gpu: f"not in {visibility.VARIABLE}" for gpu in gpus if gpu not in shown}
    candidates: list[Device] = []
    for gpu in allowed:
        slices = slices_of(gpu)
        if profile is None and slices is None:
            candidates.append(gpu)
        elif profile is None:
            reasons[gpu] = "in MIG mode; give a profile"
        else:
            parts = [gpu] if isinstance(gpu, MigDevice) else slices or []
            candidates += (matching := [part for part in parts if part.profile == profile])
            if not matching:
                has = ", ".join(part.profile for part in parts) or "no MIG device"
                reasons[gpu] = f"has no {profile}, but {has}"
    return candidates, reasons


def _shortfall(now: Snapshot, least: int, most: float) -> str | None:
    free, busy = now.memory_free_bytes, now.utilization_percent
    if least and free is None:
        return f"its free memory is unknown ({now.missing['memory_free_bytes']})"
    if free is not None and free < least:
        return f"{free / _GIB:.1f} GiB free, not {least / _GIB:.1f}"
    if most < 100 and busy is None:
        return f"its utilisation is unknown ({now.missing['utilization_percent']})"
    return f"{busy}% busy" if busy is not None and busy > most else None
