"""Finding GPUs."""

import operator
from collections.abc import Iterable, Sequence
from typing import SupportsIndex

from gpuctl._support import suggest
from gpuctl.errors import NotFoundError
from gpuctl.hardware._catalogue import checked_fields
from gpuctl.hardware._device import Device, all_devices
from gpuctl.hardware._pci import pci_address
from gpuctl.hardware._snapshots import Snapshots

Selector = Device | SupportsIndex | str


def devices() -> list[Device]:
    """Return every GPU, or [] on a machine without a driver. A lost GPU keeps its place.

    Raises:
        GpuError: A driver is installed but broken; the message gives the cause and the cure.
    """
    return all_devices()


def device(which: Selector = 0) -> Device:
    """Return one GPU, by its index, its UUID or a unique start of it, or its PCI address.

    Raises:
        NotFoundError: No GPU matches, or several do; the message names the nearest.
    """
    if isinstance(which, Device):
        return which
    if isinstance(which, bool) or not isinstance(which, (str, SupportsIndex)):
        raise TypeError(f"a GPU is chosen by an int or a str, not by {which!r}")
    text = which.strip() if isinstance(which, str) else str(operator.index(which))
    present = all_devices()
    if not present:
        raise NotFoundError("No GPU was found. `gpuctl doctor` says why.")
    matches = _matching(text, present)
    if len(matches) > 1:
        uuids = ", ".join(str(match.uuid) for match in matches)
        raise NotFoundError(f"{text!r} is the start of several UUIDs: {uuids}.")
    if not matches:
        raise NotFoundError(f"There is no GPU {text!r}.{_hint(text, present)}")
    return matches[0]


def _matching(text: str, present: Sequence[Device]) -> list[Device]:
    # Short numbers are always indices, even where a UUID happens to start with one.
    if text.removeprefix("-").isdecimal() and len(text) < 8:
        return [gpu for gpu in present if gpu.index == int(text)]
    if address := pci_address(text):
        return [gpu for gpu in present if gpu.pci_address == address]
    start = text.lower().removeprefix("gpu-")
    uuids = {gpu: gpu.uuid.lower().removeprefix("gpu-") for gpu in present if gpu.uuid}
    return [gpu for gpu, uuid in uuids.items() if start and uuid.startswith(start)]


def _hint(text: str, present: Sequence[Device]) -> str:
    names = [gpu.pci_address for gpu in present if gpu.pci_address]
    names += [gpu.uuid[: max(len(text), 12)] for gpu in present if gpu.uuid]
    indices = f"an index from 0 to {len(present) - 1}" if len(present) > 1 else "the index 0"
    nearest = "" if text.isdecimal() else suggest(text, names)
    return nearest or f" Give {indices}, a UUID or a PCI address."


def snapshot(*fields: str, devices: Iterable[Selector] | None = None) -> Snapshots:
    """Read the named fields, or the default ones, from every GPU or from `devices`."""
    checked_fields(fields)  # Also where there is no GPU to notice a wrong name.
    if isinstance(devices, str):
        raise TypeError(f"devices is a list of GPUs, such as [{devices!r}]")
    chosen = all_devices() if devices is None else map(device, devices)
    return Snapshots(gpu.snapshot(*fields) for gpu in chosen)
