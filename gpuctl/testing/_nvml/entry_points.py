"""The simulated library's C function pointers.

There is one for each symbol in the process, and it is never freed, so a pointer that somebody keeps
after a simulation is harmless. A call goes to whichever simulation is innermost at the time.
"""

import contextlib
import ctypes
from collections.abc import Iterator
from typing import Any

from gpuctl import nvml
from gpuctl.ffi import Handle
from gpuctl.nvml._library import nvml as library
from gpuctl.testing._nvml.library import SimulatedNvml

_serving: list[SimulatedNvml] = []
_callbacks: dict[str, Any] = {}
_texts: dict[str, Any] = {}


@contextlib.contextmanager
def serving(simulated: SimulatedNvml) -> Iterator[None]:
    """Send calls to a simulated library until the block ends."""
    _serving.append(simulated)
    try:
        yield
    finally:
        _serving.remove(simulated)


def serve_for_good(simulated: SimulatedNvml) -> None:
    """Send calls to a simulated library whenever no other is being served."""
    _serving.insert(0, simulated)


def address_of(symbol: str) -> int | None:
    """Return the address of a function, or None if NVML has none of that name."""
    if symbol not in _callbacks:
        prototype = library.prototype(symbol)
        if prototype is None:
            return None
        argtypes = [ctypes.c_void_p if issubclass(t, Handle) else t for t in prototype.argtypes]
        if symbol == "nvmlErrorString":
            callback = ctypes.CFUNCTYPE(ctypes.c_void_p, *argtypes)(_error_string)
        else:
            callback = ctypes.CFUNCTYPE(ctypes.c_int, *argtypes)(lambda *a: _forward(symbol, a))
        _callbacks.setdefault(symbol, callback)
    return ctypes.cast(_callbacks[symbol], ctypes.c_void_p).value


def _forward(symbol: str, args: tuple[Any, ...]) -> int:
    for simulated in _serving[-1:]:
        return simulated.call(symbol, args)
    return nvml.NVML_SUCCESS if symbol == "nvmlShutdown" else nvml.NVML_ERROR_DRIVER_NOT_LOADED


def _error_string(code: int) -> int:
    text = nvml.error_string(code)
    return ctypes.addressof(_texts.setdefault(text, ctypes.create_string_buffer(text.encode())))


class _Source:
    """What `gpuctl.ffi` loads in the place of the real library."""

    path = "gpuctl's simulated NVML"
    simulated = True

    @property
    def installed(self) -> bool:
        return all(s.node.driver._spec.state != "uninstalled" for s in _serving[-1:])

    def address(self, symbol: str) -> int | None:
        if not self.installed:
            raise nvml.NVMLError_LibraryNotFound(detail="the simulated node has no driver")
        lacking = any(s.node.driver._lacks(symbol) for s in _serving[-1:])
        return None if lacking else address_of(symbol)


SOURCE = _Source()
