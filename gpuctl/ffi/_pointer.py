"""Callable C function pointers, and the read-only guard on them."""

import ctypes
import os
from typing import Any

from gpuctl.errors import ReadOnlyError

_Base: Any = ctypes._CFuncPtr  # type: ignore[attr-defined]


def read_only() -> bool:
    """Whether `GPUCTL_READ_ONLY` is set. A value that is not clearly "off" counts as on."""
    value = os.environ.get("GPUCTL_READ_ONLY", "")
    return value.strip().lower() not in ("", "0", "false", "no", "off")


class _Pointer(_Base):  # type: ignore[misc]
    # No argtypes: they cost more than a cheap driver call does, and callers check for themselves.
    _flags_ = ctypes._FUNCFLAG_CDECL  # type: ignore[attr-defined]
    _restype_ = ctypes.c_int


class _GuardedPointer(_Pointer):
    _flags_ = _Pointer._flags_
    _restype_ = ctypes.c_int

    def __call__(self, *args: object) -> Any:
        if read_only():
            raise ReadOnlyError(
                f"{self.__name__} could change a device, and GPUCTL_READ_ONLY is set",
                function=self.__name__,
            )
        return super().__call__(*args)


def function_pointer(symbol: str, address: int, *, guarded: bool = False) -> Any:
    """Return a ctypes function for `address`. A guarded one raises in read-only mode."""
    pointer = (_GuardedPointer if guarded else _Pointer)(address)
    pointer.__name__ = symbol
    return pointer
