"""One simulated libnvidia-ml: its initialisations, its handles, and the path of every call."""

import _thread
import math
import os
import threading
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from gpuctl import nvml
from gpuctl.ffi import Handle, integer_range
from gpuctl.nvml._library import nvml as declarations
from gpuctl.testing._clock import guard
from gpuctl.testing._faults import Call, Fault
from gpuctl.testing._gpu import Gpu
from gpuctl.testing._mig import GpuInstance, MigDevice
from gpuctl.testing._nvml import answers, outputs, recorded
from gpuctl.testing._nvml.handles import ComputeInstance, Handles
from gpuctl.testing._nvml.registry import HANDLERS, valid

if TYPE_CHECKING:
    from gpuctl.testing._node import Node

_TARGETS: dict[type, tuple[type, ...]] = {
    nvml.DeviceHandle: (Gpu, MigDevice),
    nvml.GpuInstanceHandle: (GpuInstance,),
    nvml.ComputeInstanceHandle: (ComputeInstance,),
    nvml.EventSetHandle: (answers.EventSet,),
}


class SimulatedNvml:
    """NVML as one process sees it.

    Args:
        node: The machine.
        on_exports_change: Called when symbols may have come or gone.
        on_error: Gets the simulator's own exceptions. Without it, `close` raises the first.

    Attributes:
        initializations: How many `nvmlInit` calls have not been shut down.
    """

    def __init__(
        self,
        node: "Node",
        on_exports_change: Callable[[], object] = lambda: None,
        on_error: Callable[[BaseException], object] | None = None,
    ) -> None:
        self.node = node
        self.handles = Handles()
        self.initializations = 0
        self.closed = False
        self._errors: list[BaseException] = []
        self._on_error = on_error or self._errors.append
        self._on_exports_change = on_exports_change
        self._driver = node.driver._spec
        self._pid = os.getpid()
        self._owner = threading.get_ident()
        node._views.append(self)

    def close(self) -> None:
        """Free the calls that are waiting, and raise what went wrong inside one."""
        with guard.lock:
            self.closed = True
            self.node._views.remove(self)
            guard.lock.notify_all()
        if self._errors:
            raise self._errors[0]

    def reset(self) -> None:
        """Be uninitialised, with every handle dead."""
        self.initializations = 0
        self.handles.clear()

    def wait(self, seconds: float, done: Callable[[], object]) -> None:
        """Wait for something on the node. The test's own thread skips ahead on a still clock."""
        skip = threading.get_ident() == self._owner
        self.node.clock._wait(seconds, lambda: self.closed or done(), skip=skip)

    def on_event(self, gpu: Gpu, kind: str, data: int) -> None:
        """Queue an event in every set that has registered for it."""
        for target in self.handles.targets():
            if isinstance(target, answers.EventSet):
                target.offer(gpu, kind, data)
        guard.lock.notify_all()

    def on_driver_change(self) -> None:
        """Start afresh under another driver."""
        before, self._driver = self._driver, self.node.driver._spec
        if (before.version, before.state) != (self._driver.version, self._driver.state):
            self.reset()
        self._on_exports_change()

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
        return nvml.NVML_ERROR_UNKNOWN

    def _recorded_call(self, symbol: str, args: Sequence[Any]) -> int:
        if self._pid != os.getpid():
            self._pid = os.getpid()
            self.reset()
        prototype = declarations.prototype(symbol)
        assert prototype is not None
        typed = list(zip(prototype.argtypes, args, strict=True))
        numbers = tuple(arg for ctype, arg in typed if integer_range(ctype))
        gpu = self._gpu_index(symbol, typed)
        try:
            for fault in self.node._faults:
                if fault._strikes(symbol, gpu):
                    self._suffer(fault)
            self._answer(symbol, typed, recorded.input_count(prototype))
            code = nvml.NVML_SUCCESS
        except nvml.NVMLError as error:
            code = error.value
        self.node.calls.append(Call(symbol, gpu, numbers, code))
        return code

    def _gpu_index(self, symbol: str, typed: list[tuple[Any, Any]]) -> int | None:
        if symbol.startswith("nvmlDeviceGetHandleByIndex"):
            return int(typed[0][1])
        if typed and issubclass(typed[0][0], Handle):
            gpu = getattr(self.handles.target(typed[0][1]), "_gpu", None)
            return gpu and gpu.index
        return None

    def _suffer(self, fault: Fault) -> None:
        if fault._code is not None:
            raise nvml.NVMLError(fault._code)
        timeout = None if fault._delay_s == math.inf else fault._delay_s
        guard.lock.wait_for(lambda: fault._cleared or self.closed, timeout)
        if self.closed:
            raise nvml.NVMLError_Timeout
        self.node.clock._present()

    def _answer(self, symbol: str, typed: list[tuple[Any, Any]], by_value: int) -> None:
        if self.node.driver._lacks(symbol):  # A library that is loaded cannot lose an export.
            raise nvml.NVMLError_FunctionNotFound
        if not self.initializations and recorded.base_name(symbol) != "nvmlInit":
            raise nvml.NVMLError_Uninitialized
        args = [self._resolved(t, arg) if issubclass(t, Handle) else arg for t, arg in typed]
        if args and isinstance(args[0], Gpu):
            key = [arg.index if isinstance(arg, Gpu) else arg for arg in args[1:by_value]]
            if (answer := recorded.look_up(args[0]._spec.nvml, symbol, key)) is not None:
                return outputs.write(self.handles, answer, args[by_value:])
        handler = HANDLERS.get(symbol)
        if handler is None:
            raise nvml.NVMLError_NotSupported
        valid(handler.mig or not any(isinstance(arg, MigDevice) for arg in args))
        if handler.privileged and not self.node.privileged:
            raise nvml.NVMLError_NoPermission
        answer = handler.function(*[self] * handler.wants_library, *args[: handler.inputs])
        if args[handler.inputs :]:
            outputs.write(self.handles, answer, args[handler.inputs :])
        return None

    def _resolved(self, kind: type, address: int | None) -> Any:
        if kind not in _TARGETS:
            raise nvml.NVMLError_NotSupported
        target = self.handles.target(address)
        valid(isinstance(target, _TARGETS[kind]))
        gpu = getattr(target, "_gpu", None)
        if gpu is not None and gpu._spec.lost:
            raise nvml.NVMLError_GpuIsLost
        if gpu is not None and target is not gpu:  # It may have been destroyed since.
            valid(getattr(target, "device", target) in (*gpu._instances, *gpu.mig_devices))
        return target
