"""Which Python function answers which of DCGM's C functions, and what they share."""

import ctypes
from collections.abc import Callable
from typing import Any, TypeVar

from gpuctl import dcgm

_F = TypeVar("_F", bound=Callable[..., Any])

HANDLERS: dict[str, Callable[..., Any]] = {}


def serves(*symbols: str) -> Callable[[_F], _F]:
    """Register a handler of all the C arguments.

    Where it calls its first parameter `client`, that is the `Connection` behind the handle. Where
    it calls it `library`, that is the simulated library, and comes before the C arguments.
    """

    def register(function: _F) -> _F:
        HANDLERS.update(dict.fromkeys(symbols, function))
        return function

    return register


def versioned(pointer: Any, *accepted: Any, count: int | None = None) -> Any:
    """Return the struct, or `count` of them, as the accepted class that its version names."""
    if not pointer:
        raise dcgm.DCGMError_Badparam
    version = ctypes.cast(pointer, ctypes.POINTER(ctypes.c_uint))[0]
    for cls in accepted:
        if cls._presets_["version"] == version:
            typed = ctypes.cast(pointer, ctypes.POINTER(cls))
            return typed[0] if count is None else typed[:count]
    raise dcgm.DCGMError_VerMismatch


def raw_text(text: str | None, size: int = 256) -> bytes:
    """Return text for a member of `size` bytes, or the blank for None."""
    return (dcgm.DCGM_STR_BLANK if text is None else text).encode(errors="surrogateescape")[
        : size - 1
    ]
