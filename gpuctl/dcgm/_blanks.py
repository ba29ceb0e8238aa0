"""The values that DCGM writes where it has no reading."""

from gpuctl import errors

DCGM_INT8_BLANK = 0x70

DCGM_INT32_BLANK = 0x7FFFFFF0
DCGM_INT32_NOT_FOUND: int = DCGM_INT32_BLANK + 1
DCGM_INT32_NOT_SUPPORTED: int = DCGM_INT32_BLANK + 2
DCGM_INT32_NOT_PERMISSIONED: int = DCGM_INT32_BLANK + 3

DCGM_INT64_BLANK = 0x7FFFFFFFFFFFFFF0
DCGM_INT64_NOT_FOUND: int = DCGM_INT64_BLANK + 1
DCGM_INT64_NOT_SUPPORTED: int = DCGM_INT64_BLANK + 2
DCGM_INT64_NOT_PERMISSIONED: int = DCGM_INT64_BLANK + 3

DCGM_FP64_BLANK = 2.0**47
DCGM_FP64_NOT_FOUND: float = DCGM_FP64_BLANK + 1
DCGM_FP64_NOT_SUPPORTED: float = DCGM_FP64_BLANK + 2
DCGM_FP64_NOT_PERMISSIONED: float = DCGM_FP64_BLANK + 3

DCGM_STR_BLANK = "<<<NULL>>>"
DCGM_STR_NOT_FOUND = "<<<NOT_FOUND>>>"
DCGM_STR_NOT_SUPPORTED = "<<<NOT_SUPPORTED>>>"
DCGM_STR_NOT_PERMISSIONED = "<<<NOT_PERM>>>"

_NO_READING = (errors.NoDataError, "DCGM has no reading")
_REASONS: dict[object, tuple[type[errors.GpuError], str]] = {
    blank: reason
    for reason, blanks in {
        (errors.NotFoundError, "DCGM did not find it"): (
            DCGM_INT32_NOT_FOUND,
            DCGM_INT64_NOT_FOUND,
            DCGM_FP64_NOT_FOUND,
            DCGM_STR_NOT_FOUND,
        ),
        (errors.NotSupportedError, "Not supported on this device"): (
            DCGM_INT32_NOT_SUPPORTED,
            DCGM_INT64_NOT_SUPPORTED,
            DCGM_FP64_NOT_SUPPORTED,
            DCGM_STR_NOT_SUPPORTED,
        ),
        (errors.NoPermissionError, "The engine may not read it"): (
            DCGM_INT32_NOT_PERMISSIONED,
            DCGM_INT64_NOT_PERMISSIONED,
            DCGM_FP64_NOT_PERMISSIONED,
            DCGM_STR_NOT_PERMISSIONED,
        ),
    }.items()
    for blank in blanks
}


def DCGM_INT8_IS_BLANK(val: int) -> bool:
    """Whether an 8-bit integer stands for no reading."""
    return val >= DCGM_INT8_BLANK


def DCGM_INT32_IS_BLANK(val: int) -> bool:
    """Whether a 32-bit integer stands for no reading."""
    return val >= DCGM_INT32_BLANK


def DCGM_INT64_IS_BLANK(val: int) -> bool:
    """Whether a 64-bit integer stands for no reading."""
    return val >= DCGM_INT64_BLANK


def DCGM_FP64_IS_BLANK(val: float) -> bool:
    """Whether a float stands for no reading."""
    return val >= DCGM_FP64_BLANK


def DCGM_STR_IS_BLANK(val: str) -> bool:
    """Whether a text stands for no reading."""
    return val.startswith("<<<") and ">>>" in val


def why_blank(value: float | str, *, bits: int = 64) -> errors.GpuError | None:
    """Return why a value is missing, or None if it is a reading. `bits` is an integer's width."""
    if isinstance(value, str):
        blank = DCGM_STR_IS_BLANK(value)
    elif isinstance(value, float):
        blank = DCGM_FP64_IS_BLANK(value)
    else:
        blank = value >= {8: DCGM_INT8_BLANK, 32: DCGM_INT32_BLANK, 64: DCGM_INT64_BLANK}[bits]
    return _reason(value) if blank else None


def _reason(blank: object) -> errors.GpuError:
    kind, message = _REASONS.get(blank, _NO_READING)
    return kind(message)
