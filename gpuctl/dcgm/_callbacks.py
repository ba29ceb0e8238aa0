"""Callbacks in the two forms that programs give them: plain, or wrapped by ctypes."""

import ctypes
from collections.abc import Callable
from typing import Any

_Function: Any = ctypes._CFuncPtr  # type: ignore[attr-defined]


def function_type(restype: Any, *argtypes: Any) -> Any:
    """Like `CFUNCTYPE`, but an instance remembers its function, so its exceptions can be caught."""

    class Remembering(_Function):  # type: ignore[misc]
        _argtypes_ = argtypes
        _restype_ = restype
        _flags_ = ctypes._FUNCFLAG_CDECL  # type: ignore[attr-defined]

        def __init__(self, function: object = None) -> None:
            self.function = function

    return Remembering


def unwrapped(callback: object, functype: Any) -> Callable[..., Any] | None:
    """Return what to call with C's own arguments, or None if `callback` is a plain function."""
    if not callable(callback):
        raise TypeError(f"expected a callable, got {type(callback).__name__}")
    if not isinstance(callback, _Function):
        return None
    if not callback:
        raise ValueError("the callback is a null pointer")
    function: Callable[..., Any] | None = getattr(callback, "function", None)
    # The cast keeps the original alive.
    return function if callable(function) else ctypes.cast(callback, functype)
