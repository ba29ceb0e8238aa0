"""Telling the engine which fields to sample."""

from ctypes import c_double, c_int, c_longlong

from gpuctl.dcgm._api.groups import dcgmFieldGroupGetInfo
from gpuctl.dcgm._field_ids import DCGM_FI_DEV_ACCOUNTING_DATA
from gpuctl.dcgm._handles import DcgmHandle, FieldGroupId, GroupId
from gpuctl.dcgm._library import dcgm
from gpuctl.ffi import read_only

_WATCH = (DcgmHandle, GroupId, FieldGroupId, c_longlong, c_double, c_int)


# This one comes first, because a bare function pointer is guarded as the first declaration says.
@dcgm.changes(*_WATCH, symbol="dcgmWatchFields")
def _watch_any(
    dcgm_handle: DcgmHandle,
    groupId: GroupId | int,
    fieldGroupId: FieldGroupId | int,
    updateFreq: int,
    maxKeepAge: float,
    maxKeepSamples: int,
) -> int: ...


@dcgm.reads(*_WATCH, symbol="dcgmWatchFields")
def _watch_harmless(
    dcgm_handle: DcgmHandle,
    groupId: GroupId | int,
    fieldGroupId: FieldGroupId | int,
    updateFreq: int,
    maxKeepAge: float,
    maxKeepSamples: int,
) -> int: ...


def dcgmWatchFields(
    dcgm_handle: DcgmHandle,
    groupId: GroupId | int,
    fieldGroupId: FieldGroupId | int,
    updateFreq: int,
    maxKeepAge: float,
    maxKeepSamples: int,
) -> int:
    """Sample fields every `updateFreq` µs, and keep them `maxKeepAge` s. A limit of 0 is none.

    Watching field 205 switches on a GPU's accounting mode, so read-only mode refuses that.
    """
    watch = _watch_any
    if read_only():
        info = dcgmFieldGroupGetInfo(dcgm_handle, fieldGroupId)
        if DCGM_FI_DEV_ACCOUNTING_DATA not in info.fieldIds[: info.numFieldIds]:
            watch = _watch_harmless
    return watch(dcgm_handle, groupId, fieldGroupId, updateFreq, maxKeepAge, maxKeepSamples)


@dcgm.reads(DcgmHandle, GroupId, FieldGroupId)
def dcgmUnwatchFields(
    dcgm_handle: DcgmHandle, groupId: GroupId | int, fieldGroupId: FieldGroupId | int
) -> int:
    """Stop sampling fields, unless another client watches them too."""


@dcgm.reads(DcgmHandle, c_int)
def dcgmUpdateAllFields(dcgm_handle: DcgmHandle, waitForUpdate: int) -> int:
    """Sample the watched fields that are due. In manual mode nothing else does."""
