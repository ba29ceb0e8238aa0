"""What every simulated vendor library does: take a C call, suffer its faults, and record it."""

import _thread
import math
import threading
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, ClassVar

from gpuctl.errors import GpuError
from gpuctl.ffi import Library, Prototype, integer_range
from gpuctl.testing._clock import guard
from gpuctl.testing._faults import Call, Fault

if TYPE_CHECKING:
    from gpuctl.testing._gpu import Gpu
    from gpuctl.testing._node import Node


class SimulatedLibrary:
    """A view of a node, as one process sees it.

    Args:
        node: The machine.
        on_exports_change: Called when symbols may have come or gone.
        on_error: Gets the simulator's own exceptions. Without it, `close` raises the first.
    """

    declarations: ClassVar[Library]
    unknown_code: ClassVar[int]
    timeout_code: ClassVar[int]

    def __init__(
        self,
        node: "Node",
        on_exports_change: Callable[[], object] = lambda: None,
        on_error: Callable[[BaseException], object] | None = None,
    ) -> None:
        self.node = node
        self.closed = False
        self._errors: list[BaseException] = []
        self._on_error = on_error or self._errors.append
        self._on_exports_change = on_exports_change
        self._owner = threading.get_ident()
        node._views.append(self)

    @property
    def installed(self) -> bool:
        """Whether the node has this library."""
        raise NotImplementedError

    def lacks(self, symbol: str) -> bool:
        """Whether this version of it lacks a function."""
        raise NotImplementedError

    def _answer(self, symbol: str, prototype: Prototype, args: Sequence[Any]) -> int | None:
        """Do the call. Raise a `GpuError` to fail it; a result is for a call with no status."""
        raise NotImplementedError

    def _gpu_index(self, symbol: str, prototype: Prototype, args: Sequence[Any]) -> int | None:
        """Return the GPU that a call is about."""
        return None

    def on_event(self, gpu: "Gpu", kind: str, data: int) -> None:
        """Hear of something that happened to a GPU."""

    def on_software_change(self) -> None:
        """Hear that a driver or a library was replaced."""
        self._on_exports_change()

    def close(self) -> None:
        """Free the calls that are waiting, and raise what went wrong inside one."""
        with guard.lock:
            self.closed = True
            self.node._views.remove(self)
            guard.lock.notify_all()
        if self._errors:
            raise self._errors[0]

    def wait(self, seconds: float, done: Callable[[], object], *, skip: bool = False) -> None:
        """Wait for something on the node. The test's own thread skips ahead on a still clock."""
        skip = skip or threading.get_ident() == self._owner
        self.node.clock._wait(seconds, lambda: self.closed or done(), skip=skip)

    def block(self, done: Callable[[], object], seconds: float = math.inf) -> None:
        """Hold a call in real time. If the simulation ends first, the call times out."""
        guard.lock.wait_for(lambda: done() or self.closed, None if seconds == math.inf else seconds)
        if self.closed:
            raise GpuError(code=self.timeout_code)
        self.node.clock._present()

    def call(self, symbol: str, args: Sequence[Any]) -> int:
        """Answer a C call. Nothing may escape from here: C would take that for success."""
        try:
            with self.node.clock._present():
                return self._recorded_call(symbol, args)
        except KeyboardInterrupt:
            # It cannot pass through C, so deliver it again once this call has returned.
            threading.Timer(0.01, _thread.interrupt_main).start()
        except BaseException as error:
            self._on_error(error)
        return self.unknown_code

    def _recorded_call(self, symbol: str, args: Sequence[Any]) -> int:
        prototype = self.declarations.prototype(symbol)
        assert prototype is not None
        gpu = self._gpu_index(symbol, prototype, args)
        try:
            for fault in self.node._faults:
                if fault._strikes(symbol, gpu):
                    self._suffer(fault)
            code = self._answer(symbol, prototype, args) or 0
        except GpuError as error:
            if error.code is None:
                raise
            code = error.code
        typed = zip(prototype.argtypes, args, strict=True)
        numbers = tuple(arg for ctype, arg in typed if integer_range(ctype))
        self.node.calls.append(Call(symbol, gpu, numbers, code))
        return code

    def _suffer(self, fault: Fault) -> None:
        if fault._code is not None:
            raise GpuError(code=fault._code)
        self.block(lambda: fault._cleared, fault._delay_s)
