"""Python functions that C calls."""

import ctypes
from collections.abc import Callable
from functools import partial
from typing import Any

from gpuctl.ffi._params import Param
from gpuctl.ffi._writer import Writer

_registered: set["Thunk"] = set()


class Thunk:
    """A C function pointer to a Python function, which keeps the exception that ctypes would drop.

    After an exception the function is not called again until `reraise()` has delivered it.
    """

    def __init__(self, functype: Any, on_error: int | None, function: Callable[..., Any]) -> None:
        if not callable(function):
            raise TypeError(f"expected a callable, got {type(function).__name__}")
        self._function = function
        self._on_error = on_error
        self._error: BaseException | None = None
        self.pointer = functype(self._run)

    def _run(self, *args: object) -> object:
        if self._error is None:
            try:
                result = self._function(*args)
                if self._on_error is None:
                    return None
                return 0 if result is None else int(result)
            except BaseException as error:
                self._error = error
        return self._on_error

    def reraise(self) -> None:
        """Raise the exception that the function raised, if it did."""
        error, self._error = self._error, None
        if error is not None:
            raise error

    def release(self) -> None:
        """Let a lasting callback be freed, once C has been told to forget it."""
        _registered.discard(self)


class Callback(Param):
    """A function pointer. An exception in the Python function is raised when the call returns.

    Args:
        restype: What the callback returns: an integer type, or None.
        *argtypes: Its parameters.
        on_error: What C is told after an exception, to make it stop.
        lasting: C keeps the pointer. The call then returns its `Thunk`, which stays alive until
            it is released and holds any later exception.
    """

    def __init__(
        self, restype: Any, *argtypes: Any, on_error: int = -1, lasting: bool = False
    ) -> None:
        self.ctype = ctypes.CFUNCTYPE(restype, *argtypes)
        self.on_error = None if restype is None else on_error
        self.lasting = lasting

    def write(self, out: Writer) -> None:
        """Pass a pointer to the caller's function."""
        thunk = out.local(out.checked(out.take(), partial(Thunk, self.ctype, self.on_error)))
        out.arguments.append(f"{thunk}.pointer")
        if self.lasting:
            # Before anything can raise: C holds the pointer from here on.
            out.after.append(f"if not _code: {out.constant(_registered)}.add({thunk})")
            out.results.append(thunk)
        out.after.append(f"{thunk}.reraise()")
