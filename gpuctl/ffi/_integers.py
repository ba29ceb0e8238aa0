"""Range checks for C integers, which ctypes would silently wrap."""

import ctypes
import functools
import operator
from typing import Any

_SIGNED = frozenset("bhilq")
_UNSIGNED = frozenset("BHILQ")


@functools.cache
def integer_range(ctype: Any) -> tuple[int, int] | None:
    """Return the lowest and highest value of a ctypes type, or None if it is no integer."""
    code = getattr(ctype, "_type_", None)
    if code in _UNSIGNED:
        return 0, (1 << 8 * ctypes.sizeof(ctype)) - 1
    if code in _SIGNED:
        half = 1 << 8 * ctypes.sizeof(ctype) - 1
        return -half, half - 1
    return None


def checked_integer(ctype: Any, value: Any) -> int:
    """Return `value` as an int that fits `ctype`. Enums, NumPy and ctypes integers count."""
    if isinstance(value, ctypes._SimpleCData) and integer_range(type(value)):
        value = value.value
    try:
        number = operator.index(value)
    except TypeError:
        raise TypeError(f"expected an integer, got {type(value).__name__}") from None
    bounds = integer_range(ctype)
    if bounds is None:
        raise TypeError(f"a {ctype.__name__} cannot be given as an integer")
    low, high = bounds
    if not low <= number <= high:
        raise ValueError(f"{number} is outside the range {low} to {high}")
    return number
