"""Finding the GPUs that a user names."""

import operator
import sys
from collections.abc import Iterable, Sequence
from typing import Protocol, SupportsIndex

from gpuctl._support import one_or_several, suggest
from gpuctl.collect._collector import Collector, subject_of
from gpuctl.collect._listing import count_places, list_devices, open_places
from gpuctl.errors import GpuTimeoutError, NotFoundError
from gpuctl.hardware import (
    Device,
    DeviceList,
    as_index,
    backend_of_type,
    backends,
    check_unambiguous,
    connected,
    is_name_of,
    parts_of,
)
from gpuctl.model import Backend, Link

NO_GPU = "No GPU was found. `gpuctl doctor` says why."
ALL = "all"


class _TorchDevice(Protocol):
    @property
    def type(self) -> str: ...


Selector = Device | SupportsIndex | str | _TorchDevice
Devices = Selector | Iterable[Selector]
"""One GPU as `device()` takes it, several, or "all"."""


def devices(*, timeout: float | str | None = None) -> list[Device]:
    """Return every GPU, or [] on a machine without a driver. A lost GPU keeps its place.

    Args:
        timeout: The seconds that each GPU gets to say what it is. One that misses them keeps its
            place without a name, and its readings are missing for as long as it hangs. With None,
            no thread is started, and a GPU that hangs blocks the call.

    Raises:
        GpuError: A driver is installed but broken; the message gives the cause and the cure.
    """
    with Collector(timeout) as collector:
        return DeviceList(list_devices(collector))


def device(which: Selector = 0) -> Device:
    """Return one GPU, by its index, its UUID or a unique start of it, or its PCI address.

    "cuda:N", "xpu:N", "hip:N" and a `torch.device` count as that vendor's runtime does; with a ROCm
    build of PyTorch, "cuda:N" is "hip:N". A part of a GPU is chosen by its UUID, or as tables show
    it: "2/1/0" or "2.1".

    Raises:
        NotFoundError: No GPU matches, or several do; the message names the nearest.
    """
    if isinstance(name := _name(which), Device):
        return name
    if name == ALL:
        raise NotFoundError('"all" is not one GPU. `gpuctl.devices()` returns every GPU.')
    if as_index(name) is not None:  # No other GPU is asked, so none can block this one.
        for found in _by_place(Collector(None), [name], only_surely_alone=True).values():
            return found
    with Collector() as collector:
        return select(collector, [name])[0]


def select(collector: Collector, wanted: Devices | None) -> list[Device]:
    """Return the devices that a `devices` argument means: every GPU for None."""
    if wanted is None:
        return list_devices(collector)
    names = selector_names(wanted)
    texts = [*dict.fromkeys(name for name in names if isinstance(name, str))]
    placed = _by_place(collector, [text for text in texts if text != ALL])
    found = {text: [gpu] for text, gpu in placed.items()}
    if others := [text for text in texts if text not in found]:
        if not (present := list_devices(collector)):
            raise NotFoundError(NO_GPU)
        for text in others:
            found[text] = present if text == ALL else [_search(collector, text, present)]
    return [gpu for name in names for gpu in (found[name] if isinstance(name, str) else [name])]


def named_devices(collector: Collector, devices: Devices | None) -> list[Device]:
    """Return the named GPUs, each once, or all GPUs for None. There is always at least one."""
    if chosen := list(dict.fromkeys(select(collector, devices))):
        return chosen
    if devices is None:
        raise NotFoundError(NO_GPU)
    raise ValueError("devices is empty; name some, or leave it out")


def selector_names(wanted: Devices) -> list[Device | str]:
    """Return a `devices` argument as devices and text, or raise TypeError. This asks no driver."""
    return [*map(_name, one_or_several(wanted))]


def _name(which: Selector) -> Device | str:
    if isinstance(which, Device):
        return which
    if type(which).__module__ == "torch" and type(which).__name__ == "device":
        which = _torch_name(str(which))
    if isinstance(which, bool) or not isinstance(which, (str, SupportsIndex)):
        raise TypeError(f"a GPU is chosen by an int or a str, not by {which!r}")
    return which.strip() if isinstance(which, str) else str(operator.index(which))


def _torch_name(text: str) -> str:
    """Without a number, torch means its current device. Asking for that would initialise CUDA."""
    bare = ":" not in text and backend_of_type(text)
    runtime = getattr(sys.modules["torch"], text, None) if bare else None
    return f"{text}:{runtime.current_device()}" if runtime and runtime.is_initialized() else text


def _by_place(
    collector: Collector, texts: Sequence[str], *, only_surely_alone: bool = False
) -> dict[str, Device]:
    """Return the devices that can be found without opening every GPU.

    With `only_surely_alone`, drivers that need other GPUs opened to find one are left out.
    """
    found: dict[str, Device] = {}
    first = 0
    for backend in backends():
        left = [text for text in texts if text not in found]
        if not left or (only_surely_alone and not backend.lists_only_gpus):
            break
        count = count_places(collector, [backend]).all_or_raise()[backend]
        positions = {text: _position_of(collector, backend, text, first) for text in left if count}
        wanted = {text: n for text, n in positions.items() if n is not None and 0 <= n < count}
        links = _open_positions(collector, backend, [*wanted.values()])
        for text, n in wanted.items():
            if n in links and (named := _named_on(collector, text, connected(links[n], first + n))):
                found[text] = named
        if count and not backend.lists_only_gpus:  # Where the next vendor starts is unknown.
            break
        first += count
    return found


def _open_positions(collector: Collector, backend: Backend, wanted: list[int]) -> dict[int, Link]:
    """Return some of a vendor's GPUs by their position among its GPUs."""
    if backend.lists_only_gpus:
        opened = open_places(collector, {backend: wanted})
        return {place: link for (_, place), link in opened.items() if link}
    opened = open_places(collector, {backend: range(max(wanted, default=-1) + 1)})
    return dict(enumerate(backend.gpus_among(opened.values())))


def _named_on(collector: Collector, text: str, gpu: Device) -> Device | None:
    """Return the GPU, or the part of it that a label such as "2/1/0" means."""
    if as_index(text) is None and _gpu_index(text) is not None:
        return next((part for part in _parts(collector, [gpu]) if is_name_of(text, part)), None)
    return gpu if gpu.uuid is None or is_name_of(text, gpu) else None


def _gpu_index(text: str) -> int | None:
    """Return the index that a label such as "2", "2/1/0" or "2.1" starts with."""
    return as_index(text.replace(".", "/").partition("/")[0])


def _position_of(collector: Collector, backend: Backend, text: str, first: int) -> int | None:
    if (index := _gpu_index(text)) is not None:
        return index - first
    try:  # The driver may open other GPUs as it looks.
        return collector.call((backend.vendor, "find"), lambda: backend.find(text))
    except GpuTimeoutError:
        return None


def _parts(collector: Collector, gpus: Sequence[Device]) -> list[Device]:
    divided = collector.each(gpus, parts_of).results
    return [part for parts in divided.values() for part in parts or ()]


def _search(collector: Collector, text: str, present: Sequence[Device]) -> Device:
    if backend := backend_of_type(text):
        return _as_runtime_counts(collector, backend, text)
    matches = [gpu for gpu in present if is_name_of(text, gpu)]
    if not matches:
        parts = _parts(collector, present)
        matches, present = [part for part in parts if is_name_of(text, part)], [*parts, *present]
    check_unambiguous(text, [match.uuid for match in matches])
    if not matches:
        raise NotFoundError(f"There is no GPU {text!r}.{_hint(collector, text, present)}")
    return matches[0]


def _as_runtime_counts(collector: Collector, backend: Backend, text: str) -> Device:
    from gpuctl.collect._visibility import by_runtime_number

    kind, visible = text.partition(":")[0], by_runtime_number(collector, backend)
    shown = {f"{kind}:{number}": gpu for number, gpu in enumerate(visible)}
    if found := shown.get(name := f"{kind}:0" if text == kind else text):
        return found
    if name in shown:
        raise NotFoundError(f"{name} is a GPU that gpuctl leaves out. `gpuctl doctor` says why.")
    names = ", ".join(shown) or "nothing"
    raise NotFoundError(f"There is no {text!r}. {backend.runtime} would show {names}.")


def _hint(collector: Collector, text: str, present: Sequence[Device]) -> str:
    silent = [gpu for gpu in present if not gpu.parent and collector.is_stuck(subject_of(gpu))]
    if silent and not text.isdecimal():
        return f" GPU {silent[0].index} does not answer, so it may be that one or a part of it."
    names = [gpu.pci_address for gpu in present if gpu.pci_address]
    names += [gpu.uuid[: max(len(text), 12)] for gpu in present if gpu.uuid]
    last = max(gpu.index for gpu in present)
    indices = f"an index from 0 to {last}" if last else "the index 0"
    nearest = "" if text.isdecimal() else suggest(text, names)
    return nearest or f" Give {indices}, a UUID or a PCI address."
