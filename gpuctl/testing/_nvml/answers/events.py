"""Sets of events, and waiting for them."""

import collections
from typing import TYPE_CHECKING, Any

from gpuctl import nvml
from gpuctl.testing._gpu import Gpu
from gpuctl.testing._nvml import outputs, recorded
from gpuctl.testing._nvml.registry import serves, supported

if TYPE_CHECKING:
    from gpuctl.testing._nvml.library import SimulatedNvml

_TYPES = {
    "xid": nvml.nvmlEventTypeXidCriticalError,
    "ecc_corrected": nvml.nvmlEventTypeSingleBitEccError,
    "ecc_uncorrected": nvml.nvmlEventTypeDoubleBitEccError,
    "clock": nvml.nvmlEventTypeClock,
    "pstate": nvml.nvmlEventTypePState,
}
_NO_INSTANCE = 2**32 - 1


class EventSet:
    """What a client has registered for, and the events that it has not collected."""

    def __init__(self) -> None:
        self.wanted: dict[Gpu, int] = {}
        self.queue: collections.deque[dict[str, Any]] = collections.deque(maxlen=10_000)

    def offer(self, gpu: Gpu, kind: str, data: int) -> None:
        """Keep an event if it was asked for."""
        if self.wanted.get(gpu, 0) & _TYPES[kind]:
            self.queue.append({"device": gpu, "eventType": _TYPES[kind], "eventData": data})


@serves("nvmlDeviceGetSupportedEventTypes")
def _supported_types(gpu: Gpu) -> int:
    modelled = [bit for kind, bit in _TYPES.items() if gpu._spec.ecc_mode or "ecc" not in kind]
    return recorded.look_up(gpu._spec.nvml, "nvmlDeviceGetSupportedEventTypes") or sum(modelled)


serves("nvmlEventSetCreate")(lambda: EventSet())
serves("nvmlEventSetFree")(lambda library, events: library.handles.drop(events))


@serves("nvmlDeviceRegisterEvents")
def _register(gpu: Gpu, types: int, events: EventSet) -> None:
    supported(not types & ~_supported_types(gpu) or None)
    events.wanted[gpu] = events.wanted.get(gpu, 0) | types


@serves("nvmlEventSetWait")
def _wait(library: "SimulatedNvml", events: EventSet, data: Any, timeout_ms: int) -> None:
    outputs.required(data)
    library.wait(timeout_ms / 1000, lambda: events.queue)
    if not events.queue:
        raise nvml.NVMLError_Timeout
    outputs.fill(library.handles, data[0], events.queue.popleft())


@serves("nvmlEventSetWait_v2")
def _wait_v2(library: "SimulatedNvml", events: EventSet, data: Any, timeout_ms: int) -> None:
    _wait(library, events, data, timeout_ms)
    data[0].gpuInstanceId = data[0].computeInstanceId = _NO_INSTANCE
