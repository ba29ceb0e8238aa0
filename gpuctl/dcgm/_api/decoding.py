"""Samples as Python values. A missing one is the exception that says why, never a number."""

import ctypes
from ctypes import Array
from typing import Any, NamedTuple

from gpuctl.dcgm._api.values import c_dcgmFieldValue_v1, c_dcgmFieldValue_v2
from gpuctl.dcgm._blanks import DCGM_FP64_BLANK, DCGM_INT64_BLANK, _reason, why_blank
from gpuctl.dcgm._constants import (
    DCGM_FT_BINARY,
    DCGM_FT_DOUBLE,
    DCGM_FT_INT64,
    DCGM_FT_STRING,
    DCGM_FT_TIMESTAMP,
)
from gpuctl.dcgm._errors import DCGMError
from gpuctl.errors import GpuError, NoDataError

_Value = int | float | str | bytes | GpuError
_Sample = c_dcgmFieldValue_v1 | c_dcgmFieldValue_v2


class Reading(NamedTuple):
    """A decoded sample. Its time is in µs since 1970."""

    entityGroupId: int
    entityId: int
    fieldId: int
    ts: int
    value: _Value


def decode_value(sample: _Sample) -> _Value:
    """Return a sample's number, text or bytes, or (not raise) the reason why it has none."""
    if sample.status:
        return DCGMError(sample.status)
    value: float | str
    if sample.fieldType in (DCGM_FT_INT64, DCGM_FT_TIMESTAMP):
        value = sample.value.i64
    elif sample.fieldType == DCGM_FT_DOUBLE:
        value = sample.value.dbl
    elif sample.fieldType == DCGM_FT_STRING:
        value = sample.value.str
    elif sample.fieldType == DCGM_FT_BINARY:
        return bytes(sample.value)
    else:
        return NoDataError(f"the sample has the unknown type {sample.fieldType}")
    return why_blank(value) or value


def decode_values(samples: Array[c_dcgmFieldValue_v1] | Array[c_dcgmFieldValue_v2]) -> list[_Value]:
    """Like `decode_value` on each sample of an array, and several times faster."""
    rows = zip(
        _column(samples, "status", "i"),
        _column(samples, "fieldType", "H"),
        _column(samples, "value", "q"),
        _column(samples, "value", "d"),
        strict=True,
    )
    values: list[_Value] = []
    for status, kind, integer, real in rows:
        if status:
            values.append(DCGMError(status))
        elif kind == DCGM_FT_INT64:
            values.append(integer if integer < DCGM_INT64_BLANK else _reason(integer))
        elif kind == DCGM_FT_DOUBLE:
            values.append(_reason(real) if real >= DCGM_FP64_BLANK else real)
        else:
            values.append(decode_value(samples[len(values)]))
    return values


def decode_readings(samples: Array[c_dcgmFieldValue_v2]) -> list[Reading]:
    """Like `decode_values`, with each value's entity, field and time."""
    rows = zip(
        _column(samples, "entityGroupId", "I"),
        _column(samples, "entityId", "I"),
        _column(samples, "fieldId", "H"),
        _column(samples, "ts", "q"),
        decode_values(samples),
        strict=True,
    )
    return list(map(Reading._make, rows))


def _column(samples: Array[Any], member: str, code: Any) -> list[Any]:
    """Read one member of every sample at once, without making an object for each sample."""
    cls = getattr(samples, "_type_", None)
    if not isinstance(samples, Array) or not hasattr(cls, "fieldType") or not hasattr(cls, member):
        raise TypeError(f"expected an array of samples with {member}, got {type(samples).__name__}")
    if not len(samples):
        return []
    view = memoryview(samples).cast("B").cast(code)
    start, step = getattr(cls, member).offset, ctypes.sizeof(samples._type_)
    return view[start // view.itemsize :: step // view.itemsize].tolist()
