"""Types for the `pynvml` that `gpuctl.compat.install()` provides."""

import os as os
import string as string
import sys as sys
import threading as threading
from collections.abc import Callable
from ctypes import *
from ctypes import Structure, c_uint, c_uint8
from ctypes.util import find_library as find_library
from functools import wraps as wraps
from typing import Any, ClassVar

from gpuctl.nvml import *

nvmlLib: Any
libLoadLock: threading.Lock
_nvmlGetFunctionPointer_cache: dict[str, Any]

def _nvmlGetFunctionPointer(name: str) -> Any: ...
def _nvmlCheckReturn(ret: int) -> int: ...
def _LoadNvmlLibrary() -> None: ...
def convertStrBytes(function: Callable[..., Any]) -> Callable[..., Any]: ...
def throwOnVersionMismatch(func: Callable[..., Any]) -> Callable[..., Any]: ...

class _PrintableStructure(Structure):
    _fmt_: ClassVar[dict[str, str]]

class struct_c_nvmlUnit_t(Structure): ...
class struct_c_nvmlDevice_t(Structure): ...
class struct_c_nvmlEventSet_t(Structure): ...
class struct_c_nvmlSystemEventSet_t(Structure): ...
class struct_c_nvmlGpuInstance_t(Structure): ...
class struct_c_nvmlComputeInstance_t(Structure): ...
class struct_c_nvmlGpmSample_t(Structure): ...

_nvmlEnableState_t = c_uint
_nvmlBrandType_t = c_uint
_nvmlTemperatureThresholds_t = c_uint
_nvmlTemperatureSensors_t = c_uint
_nvmlComputeMode_t = c_uint
_nvmlMemoryLocation_t = c_uint
_nvmlNvLinkErrorCounter_t = c_uint
_nvmlNvLinkEccLaneErrorCounter_t = c_uint
_nvmlNvLinkCapability_t = c_uint
_nvmlNvLinkUtilizationCountPktTypes_t = c_uint
_nvmlNvLinkUtilizationCountUnits_t = c_uint
_nvmlNvLinkDeviceType_t = c_uint
_nvmlEccBitType_t = c_uint
_nvmlEccCounterType_t = c_uint
_nvmlMemoryErrorType_t = c_uint
_nvmlClockType_t = c_uint
_nvmlClockId_t = c_uint
_nvmlDriverModel_t = c_uint
_nvmlPstates_t = c_uint
_nvmlInforomObject_t = c_uint
_nvmlReturn_t = c_uint
_nvmlFanState_t = c_uint
_nvmlFanControlPolicy_t = c_uint
_nvmlLedColor_t = c_uint
_nvmlGpuOperationMode_t = c_uint
_nvmlPageRetirementCause_t = c_uint
_nvmlRestrictedAPI_t = c_uint
_nvmlBridgeChipType_t = c_uint
_nvmlValueType_t = c_uint
_nvmlNvlinkVersion_t = c_uint
_nvmlPerfPolicyType_t = c_uint
_nvmlEncoderQueryType_t = c_uint
_nvmlFBCSessionType_t = c_uint
_nvmlDetachGpuState_t = c_uint
_nvmlPcieLinkState_t = c_uint
_nvmlSamplingType_t = c_uint
_nvmlPcieUtilCounter_t = c_uint
_nvmlGpuTopologyLevel_t = c_uint
_nvmlGpuP2PCapsIndex_t = c_uint
_nvmlGpuP2PStatus_t = c_uint
_nvmlDeviceArchitecture_t = c_uint
_nvmlBusType_t = c_uint
_nvmlPowerSource_t = c_uint
_nvmlAdaptiveClockInfoStatus_t = c_uint
_nvmlClockLimitId_t = c_uint
_nvmlPcieLinkMaxSpeed_t = c_uint
_nvmlPcieAtomicsCapability_t = c_uint
_nvmlAffinityScope_t = c_uint
_nvmlDeviceGpuRecoveryAction_t = c_uint
_nvmlVgpuTypeId_t = c_uint
_nvmlVgpuInstance_t = c_uint
_nvmlVgpuVmIdType_t = c_uint
_nvmlGridLicenseFeatureCode_t = c_uint
_nvmlVgpuCapability_t = c_uint
_nvmlVgpuDriverCapability_t = c_uint
_nvmlDeviceVgpuCapability_t = c_uint
_nvmlVgpuGuestInfoState_t = c_uint
_nvmlVgpuVmCompatibility_t = c_uint
_nvmlVgpuPgpuCompatibilityLimitCode_t = c_uint
_nvmlHostVgpuMode_t = c_uint
_nvmlConfComputeGpusReadyState_t = c_uint
_nvmlConfComputeGpuCaps_t = c_uint
_nvmlConfComputeCpuCaps_t = c_uint
_nvmlConfComputeDevToolsMode_t = c_uint
_nvmlConfComputeCcFeature_t = c_uint
_nvmlConfComputeCcKeyRotationThreshAttackerAdv_t = c_uint
_nvmlProcessMode_t = c_uint
_nvmlGpuOperationalEventLogLevel_t = c_uint
_nvmlOperationalEventSeverity_t = c_uint
_nvmlEventDataType_t = c_uint
_nvmlGpuOperationalEventContextType_t = c_uint
_nvmlCoolerControl_t = c_uint
_nvmlCoolerTarget_t = c_uint
_nvmlPowerMizerMode_t = c_uint
_nvmlGpuFabricState_t = c_uint
_nvmlPowerScopeType_t = c_uint
_nvmlGridLicenseExpiryStatus_t = c_uint8
