"""What a declaration says about a C function."""

from typing import Any

from gpuctl.ffi._params import Param


class Prototype:
    """One C function, as the wrapper, the ABI tests and the simulator all see it.

    Attributes:
        symbols: Its name, then older names with the same parameters to fall back to.
        params: How each argument is passed.
        restype: The ctypes type that it returns, or None for a status code.
        reads_only: Whether it is known to leave every device as it is.
    """

    __slots__ = ("params", "reads_only", "restype", "symbols")

    def __init__(
        self, symbols: tuple[str, ...], params: tuple[Param, ...], restype: Any, reads_only: bool
    ) -> None:
        self.symbols = symbols
        self.params = params
        self.restype = restype
        self.reads_only = reads_only

    @property
    def argtypes(self) -> tuple[Any, ...]:
        """The ctypes type of each C argument."""
        return tuple(ctype for param in self.params for ctype in param.argtypes())

    def __repr__(self) -> str:
        return f"<Prototype {self.symbols[0]}>"
