"""Which GPUs a measurement is of."""

from collections.abc import Iterable

from gpuctl.errors import NotFoundError
from gpuctl.hardware import Device
from gpuctl.hardware._discovery import Selector, chosen_devices
from gpuctl.hardware._selection import allowed_devices


def named_devices(devices: Iterable[Selector] | None) -> list[Device]:
    """Return those named, each once, or for None all. There is always at least one."""
    if chosen := list(dict.fromkeys(chosen_devices(devices))):
        return chosen
    if devices is None:
        raise NotFoundError("No GPU was found. `gpuctl doctor` says why.")
    raise ValueError("devices is empty; name some, or leave it out")


def watched_devices(devices: Iterable[Selector] | None) -> list[Device]:
    """Return the same, but for None only those that this process may use."""
    if devices is not None:
        return named_devices(devices)
    if allowed := allowed_devices():
        return allowed
    named_devices(None)  # With no GPU at all, the variables are not to blame.
    raise NotFoundError(
        "CUDA_VISIBLE_DEVICES or ZE_AFFINITY_MASK leaves this process no GPU. "
        "To measure others, name them in `devices`."
    )
