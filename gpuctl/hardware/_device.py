"""One GPU."""

import functools
from collections.abc import Callable
from typing import Any, ClassVar, TypeVar

from gpuctl import host
from gpuctl._support import Frozen
from gpuctl.errors import NotFoundError
from gpuctl.hardware._backend import Link, StaleLinkError, backends
from gpuctl.hardware._catalogue import DEFAULT_FIELDS, checked_fields
from gpuctl.hardware._process import Process
from gpuctl.hardware._snapshot import Snapshot, assemble

_T = TypeVar("_T")


class Device(Frozen):
    """A GPU, from `gpuctl.devices()` or `gpuctl.device()`.

    It is safe in threads and after a fork. It compares and pickles by UUID, and finds its GPU again
    in another process. What a GPU that was lost from the start cannot tell is None.

    Attributes:
        index: Its place in `gpuctl.devices()`: not CUDA's number, nor the N of /dev/nvidiaN.
        name: The product's name.
        uuid: The identifier that never changes.
        vendor: "nvidia".
        pci_address: As sysfs spells it: "0000:0b:00.0".
        pci_device_id: The PCI device id, without the vendor's half: 0x2330.
        compute_capability: CUDA's (major, minor).
        driver_version: The version of the kernel driver.
    """

    index: int = 0
    name: str | None = None
    uuid: str | None = None
    vendor: str = "nvidia"
    pci_address: str | None = None
    pci_device_id: int | None = None
    compute_capability: tuple[int, int] | None = None
    driver_version: str | None = None

    _link: ClassVar[Link | None] = None  # An instance that has one keeps it in its __dict__.

    @property
    def lost(self) -> bool:
        """Whether the GPU has fallen off the bus or needs a reset. This asks the driver."""
        return self._ask(lambda link: link.is_lost())

    def snapshot(self, *fields: str) -> Snapshot:
        """Read the named fields, or the default ones.

        A field that fails is None, with the reason in `.missing`; it never hides another.

        Raises:
            ValueError: A name is not in `gpuctl.fields()`.
        """
        names = _checked(fields) if fields else DEFAULT_FIELDS
        time, link = host.current.time(), self._link
        try:  # This is `_ask`, spelt out because it is the call that gets made in loops.
            values = (link if link and link.is_current() else self._reconnect()).read(names)
        except StaleLinkError:
            values = self._reconnect().read(names)
        return assemble(self, time, values)

    def read(self, field: str) -> Any:
        """Return one field's value.

        Raises:
            GpuError: It cannot be read; the subclass says why.
            ValueError: The name is not in `gpuctl.fields()`.
        """
        snapshot = self.snapshot(field)
        if field in snapshot.missing:
            import copy

            raise copy.copy(snapshot.missing[field])  # The original may be given out again.
        return getattr(snapshot, field)

    def processes(self) -> list[Process]:
        """Return the processes that use the GPU, each once, by PID.

        Raises:
            GpuError: The driver cannot list them, which is not the same as there being none.
        """
        return self._ask(lambda link: link.processes())

    def to_dict(self) -> dict[str, Any]:
        """Return the attributes by name."""
        return {name: getattr(self, name) for name in self._attributes}

    def _ask(self, question: Callable[[Link], _T]) -> _T:
        link = self._link
        try:
            return question(link if link is not None and link.is_current() else self._reconnect())
        except StaleLinkError:
            return question(self._reconnect())

    def _reconnect(self) -> Link:
        present = all_devices()
        same = [device for device in present if device == self] or [
            # A GPU that cannot tell its UUID, now or earlier, is known only by its place.
            device
            for device in present
            if None in (device.uuid, self.uuid) and device._place() == self._place()
        ]
        if not same or same[0]._link is None:
            raise NotFoundError(f"{self!r} is not on this machine")
        self.__dict__["_link"] = same[0]._link
        return same[0]._link

    def _place(self) -> tuple[object, ...]:
        return self.vendor, self.index

    def _key(self) -> tuple[object, ...]:
        return (self.uuid,) if self.uuid else self._place()

    def __getstate__(self) -> dict[str, Any]:
        return self.to_dict()

    def __repr__(self) -> str:
        return f"Device(index={self.index}, name={self.name!r}, uuid={self.uuid!r})"


_checked_before = functools.lru_cache(maxsize=256)(checked_fields)


def _checked(fields: tuple[str, ...]) -> tuple[str, ...]:
    try:
        return _checked_before(fields)
    except TypeError:  # A list cannot be cached; say what is really wrong with it.
        return checked_fields(fields)


def all_devices() -> list[Device]:
    """Return the GPUs of every backend."""
    found = []
    for index, link in enumerate(link for backend in backends() for link in backend.links()):
        device = object.__new__(Device)
        device.__dict__.update(link.identity, index=index, _link=link)
        found.append(device)
    return found
