"""What happens to GPUs, as it happens."""

import math
import sys
import time
from collections.abc import Hashable, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, Literal, cast, get_args

from gpuctl import host
from gpuctl._guards import new_lock
from gpuctl._support import EndsWithBlock, Frozen, checked_timeout, suggest
from gpuctl.collect import Collector, Devices, named_devices
from gpuctl.errors import GpuError
from gpuctl.hardware import Device
from gpuctl.health import Action, Xid, action_needs_message, describe_xid, xid_action
from gpuctl.model import DEFAULT_EVENTS
from gpuctl.monitor._event_watcher import Watcher

if TYPE_CHECKING:
    from typing_extensions import Self

Kind = Literal[
    "xid",
    "ecc_corrected",
    "ecc_uncorrected",
    "clock",
    "lost",
    "ecc_storm",
    "memory_retired",
    "memory_retirement_failed",
    "poison_nonfatal",
    "poison_fatal",
    "page_fault",
    "reset",
]

_TURN_S = 0.1  # A wait inside C cannot be interrupted, so each is short.
_DESCRIPTIONS = {
    "ecc_corrected": "A memory error was corrected",
    "ecc_uncorrected": "A memory error could not be corrected",
    "clock": "The clocks changed",
    "lost": "The GPU no longer answers",
    "ecc_storm": "Memory errors are being corrected unusually often",
    "memory_retired": "A failing part of memory is being taken out of use",
    "memory_retirement_failed": "A failing part of memory could not be taken out of use",
    "poison_nonfatal": "Data that a memory error had spoilt was used; the GPU can go on",
    "poison_fatal": "Data that a memory error had spoilt was used; the GPU cannot go on",
    "page_fault": "A program used an address that it does not own",
    "reset": "The driver is resetting the GPU",
}


class Event(Frozen):
    """Something that happened to a GPU.

    Attributes:
        device: The whole GPU, with its name and UUID even if it is lost by now.
        kind: "xid", "ecc_corrected", "ecc_uncorrected", "clock" or "lost"; from AMD's GPUs,
            which have no Xids, "page_fault" or "reset". On request also "ecc_storm",
            "memory_retired", "memory_retirement_failed", "poison_nonfatal" or "poison_fatal".
        time: When it was collected, in seconds since 1970.
        xid: The number of an Xid error.
        gpu_instance_id: The MIG instance that an Xid is about.
    """

    device: Device
    kind: Kind
    time: float | None = None
    xid: int | None = None
    gpu_instance_id: int | None = None
    _logged: Xid | None = None

    @property
    def description(self) -> str:
        """What it means, in a few words."""
        return _DESCRIPTIONS.get(self.kind) or describe_xid(self.xid)

    @property
    def action(self) -> Action | None:
        """What to do about an Xid, as in `Xid.action`. None where only the log could tell."""
        if self._logged:
            return self._logged.action
        return None if self.xid is None or action_needs_message(self.xid) else xid_action(self.xid)

    @property
    def pid(self) -> int | None:
        """The process that the kernel's log names for an Xid."""
        return self._logged.pid if self._logged else None

    @property
    def process_name(self) -> str | None:
        """That process's name."""
        return self._logged.process_name if self._logged else None

    def to_dict(self) -> dict[str, Any]:
        """Return the attributes and properties, with the GPU's index, UUID and PCI address."""
        more = {
            name: getattr(self, name) for name in ("description", "action", "pid", "process_name")
        }
        return super().to_dict() | {"pci_address": self.device.pci_address} | more

    def __str__(self) -> str:
        number = "" if self.xid is None else f"Xid {self.xid}: "
        return f"GPU {self.device.index}: {number}{self.description}"


class Events(EndsWithBlock):
    """The events since `events()` was called, for `for`, `async for` or `get()`.

    A GPU that hangs holds up no other's events, and is in `missing` after 5 s. A GPU or a driver
    that comes back is watched again. Use it in `with` or `async with`, or `close()` it.
    """

    def __init__(self, gpus: Sequence[Device], kinds: frozenset[str], timeout: float) -> None:
        self._gpus, self._host = gpus, host.current
        self._watcher = Watcher(gpus, kinds)
        self._queue = self._watcher.queue
        self._off_loop = Collector()
        self._turn = new_lock()
        self._closed = self._planned = False
        self._timeout, self._deadline = timeout, self._host.monotonic() + timeout
        self._watcher.begin()

    @property
    def missing(self) -> Mapping[Device, GpuError]:
        """Why the driver's events of a GPU, or one kind of them, are not being watched."""
        return self._reasons(self._watcher.partly_missing) | self._reasons(self._watcher.missing)

    @property
    def log_error(self) -> GpuError | None:
        """Why the kernel's log cannot be followed in full, or None. Some Xids appear only there."""
        return self._watcher.log.error

    def _reasons(self, known: Mapping[Hashable, GpuError | None]) -> dict[Device, GpuError]:
        reasons = ((gpu, known.get(gpu) or known.get(gpu.vendor)) for gpu in self._gpus)
        return {gpu: reason for gpu, reason in reasons if reason}

    def get(self, timeout: float | str | None = None) -> Event | None:
        """Return the next event, or None after `timeout` seconds or at the end of the stream."""
        deadline = min(self._deadline, self._host.monotonic() + checked_timeout(timeout))
        while not self._queue and not self._closed:
            left = deadline - self._host.monotonic()
            self._collect(min(max(left, 0), _TURN_S))
            if left < 1e-6:
                break
        return self._take()

    def close(self) -> None:
        """Stop watching. This ends a loop in another thread too."""
        self._closed = True
        if self._turn.acquire(blocking=False):  # Or else whoever has the turn does this.
            try:
                self._watcher.close()
                self._off_loop.close()
            finally:
                self._turn.release()

    def __del__(self) -> None:
        # At exit, a daemon thread may have been ended while it held a lock that closing takes.
        if vars(self).get("_turn") and not sys.is_finalizing():
            self._watcher.close(directly=True)  # This may run on any thread, a worker too.

    def __iter__(self) -> "Self":
        return self

    def __next__(self) -> Event:
        if (event := self.get()) is None:
            self.close()
            raise StopIteration
        return event

    async def __aenter__(self) -> "Self":
        return self

    async def __aexit__(self, *exception: object) -> None:
        self.close()

    def __aiter__(self) -> "Self":
        return self

    async def __anext__(self) -> Event:
        import asyncio

        # An event stays in the queue until it is returned, so a cancelled wait loses none.
        while not self._queue and not self._closed:
            wait = min(max(min(self._deadline - self._host.monotonic(), self._timeout), 0), _TURN_S)
            # A simulated wait takes no time. Unless the test has scheduled what is to happen, its
            # other tasks may be about to cause it, and they need real time for that.
            planned = self._host.has_scheduled(self._deadline)
            self._planned = planned or (self._planned and self._deadline < math.inf)
            resume = 0 if self._planned else time.monotonic() + wait
            await self._off_loop.call_async(self, partial(self._collect, wait))
            if not self._queue:
                await asyncio.sleep(resume - time.monotonic())
                self._timeout -= wait
            if wait < 1e-6:
                break
        if (event := self._take()) is None:
            self.close()
            raise StopAsyncIteration
        return event

    def _take(self) -> Event | None:
        try:
            notice, collected = self._queue.popleft()
        except IndexError:
            return None
        event = Event(
            device=notice.device,
            kind=cast(Kind, notice.kind),
            time=collected,
            xid=notice.xid,
            gpu_instance_id=notice.gpu_instance_id,
        )
        vars(event)["_logged"] = notice.logged  # It is the same event with or without its line.
        return event

    def _collect(self, seconds: float) -> None:
        with self._turn:
            if not self._closed and not self._queue:
                self._watcher.turn(seconds)
        if self._closed:
            self.close()


def events(
    *kinds: Kind, devices: Devices | None = None, timeout: float | str | None = None
) -> Events:
    """Start watching for GPU events, such as Xid errors, and return a stream of them.

    Args:
        *kinds: Only these; by default all that need no request. See `Event.kind`.
        devices: The GPUs; by default all. A MIG device or a tile stands for its whole GPU.
        timeout: The seconds after which the stream ends; by default never.

    Raises:
        GpuError: No GPU can be watched.
    """
    known: tuple[str, ...] = get_args(Kind)
    for kind in kinds:
        if kind not in known:
            hint = suggest(str(kind), known) or f" They are {', '.join(known)}."
            raise ValueError(f"{kind!r} is no kind of event.{hint}")
    with Collector() as collector:
        gpus = list(dict.fromkeys(gpu.parent or gpu for gpu in named_devices(collector, devices)))
    stream = Events(gpus, frozenset(kinds or DEFAULT_EVENTS), checked_timeout(timeout))
    if len(stream._reasons(stream._watcher.missing)) == len(gpus):
        stream.close()
        raise stream.missing[gpus[0]]
    return stream
