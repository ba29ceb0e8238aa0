"""Types for the `dcgm_structs` that `gpuctl.compat.install()` provides."""

import json as json
import os as os
import string as string
import sys as sys
import threading as threading
from ctypes import *
from ctypes import Structure, Union, c_uint, c_void_p
from typing import Any, ClassVar

import dcgmvalue as dcgmvalue

from gpuctl import dcgm as _dcgm
from gpuctl.dcgm import *

DCGM_BU_EVENT_STATE_SYSTEM_REINITIALIZATION_COMPLETED: int
DCGM_BU_EVENT_STATE_SYSTEM_REINITIALIZING: int
DCGM_ERR_MSG_LEN: int
DCGM_GROUP_DEFAULT_ENTITIES: int
DCGM_MAX_TOTAL_INSTANCES: int
DCGM_WORKLOAD_POWER_PROFILE_ARRAY_SIZE: int
DCGM_WORKLOAD_POWER_PROFILE_MAX_NUM: int
DcgmNvLinkP2PStatusChipsetNotSupported: int
DcgmNvLinkP2PStatusDisabledByRegKey: int
DcgmNvLinkP2PStatusGpuNotSupported: int
DcgmNvLinkP2PStatusNotSupported: int
DcgmNvLinkP2PStatusOK: int
DcgmNvLinkP2PStatusTopologyNotSupported: int
DcgmNvLinkP2PStatusUnknown: int
DcgmiMigProfileNone: int
c_dcgmCreateMigEntity_version1: int
c_dcgmDeleteMigEntity_version1: int
dcgmRunDiag_version: int

c_dcgmConfigPowerLimit = _dcgm.c_dcgmConfigPowerLimit_t
c_dcgmDeviceFbcSessionInfo_t = _dcgm.c_dcgmDeviceFbcSessionInfo_v1
c_dcgmEnvVarInfo_t = _dcgm.c_dcgmEnvVarInfo_v1
c_dcgmMnDiagResponse_t = _dcgm.c_dcgmMnDiagResponse_v1
c_dcgmNvLinkGpuP2PStatus_v1 = _dcgm.c_dcgmNvLinkGpuLinkP2PStatus_v1
c_dcgmPolicyConditionParms_t = _dcgm.c_dcgmPolicyConditionParams_t
c_dcgmRunDiag_t = _dcgm.c_dcgmRunDiag_v7
c_dcgmRunMnDiag_t = _dcgm.c_dcgmRunMnDiag_v1
c_dcgmRunningProcess_t = _dcgm.c_dcgmRunningProcess_v1
c_dcgmWorkloadPowerProfile_t = _dcgm.c_dcgmWorkloadPowerProfile_v1

_dcgmRecvUpdates_t = c_void_p
_dcgmReturn_t = c_uint
dcgmLib: Any
libLoadLock: threading.Lock

def make_dcgm_version(struct: Any, ver: int) -> int: ...
def _dcgmInit(libDcgmPath: str | None = None) -> None: ...
def _LoadDcgmLibrary(libDcgmPath: str | None = None) -> None: ...
def _dcgmShutdown() -> None: ...
def _dcgmCheckReturn(ret: int) -> int: ...
def _dcgmErrorString(result: int) -> str: ...
def _dcgmGetFunctionPointer(name: str) -> Any: ...

class DCGM_INTROSPECT_STATE:
    DISABLED: ClassVar[int]
    ENABLED: ClassVar[int]

class _DcgmStructure(Structure): ...
class DcgmUnion(Union): ...

class _PrintableStructure(_DcgmStructure):
    _fmt_: ClassVar[dict[str, str]]
    def FieldsSizeof(self) -> int: ...

class DcgmJSONEncoder(json.JSONEncoder): ...
