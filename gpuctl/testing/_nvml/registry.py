"""Which Python function answers which C function."""

from collections.abc import Callable
from typing import Any, TypeVar

from gpuctl import nvml

_F = TypeVar("_F", bound=Callable[..., Any])


class Handler:
    """Answers one call.

    The function takes the leading C arguments, with handles resolved, after the simulated library
    itself if its first parameter is called `library`. What it returns goes through the remaining
    ones (see `outputs.write`). A function that takes them all writes for itself.
    """

    def __init__(self, function: Callable[..., Any], mig: bool, privileged: bool) -> None:
        code = function.__code__
        self.function = function
        self.wants_library = code.co_argcount > 0 and code.co_varnames[0] == "library"
        self.inputs = code.co_argcount - self.wants_library
        self.mig = mig
        self.privileged = privileged


HANDLERS: dict[str, Handler] = {}


def serves(*symbols: str, mig: bool = False, privileged: bool = False) -> Callable[[_F], _F]:
    """Register a handler. With `mig` it takes a MIG device too; `privileged` needs root."""

    def register(function: _F) -> _F:
        HANDLERS.update(dict.fromkeys(symbols, Handler(function, mig, privileged)))
        return function

    return register


def supported(value: Any) -> Any:
    """Return a value that the GPU has, or answer "not supported" for None."""
    if value is None:
        raise nvml.NVMLError_NotSupported
    return value


def valid(condition: object) -> None:
    """Answer "invalid argument" unless the condition holds."""
    if not condition:
        raise nvml.NVMLError_InvalidArgument
