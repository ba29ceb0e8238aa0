"""Constants that nvidia-ml-py has and nvml.h does not."""

from ctypes import c_uint, c_ulonglong

NVML_NVLINK_MAX_LANES = 36
NVML_NVLINK_ERROR_DL_ECC_LANE0 = 0
NVML_NVLINK_ERROR_DL_ECC_LANE1 = 1
NVML_NVLINK_ERROR_DL_ECC_LANE2 = 2
NVML_NVLINK_ERROR_DL_ECC_LANE3 = 3
NVML_NVLINK_ERROR_DL_ECC_COUNT = 5
NVML_ECC_ERROR_TYPE_COUNT = 2
NVML_MAX_GPC_COUNT = 32
NVML_DEVICE_GPU_PART_NUMBER_BUFFER_SIZE = 80
NVML_VGPU_METADATA_OPAQUE_DATA_SIZE = 260
NVML_VGPU_PGPU_METADATA_OPAQUE_DATA_SIZE = 256
NVML_DEVICE_GPU_FRU_PART_NUMBER_BUFFER_SIZE = 20
NVML_CC_KEY_ROTATION_THRESH_ATTACKER_ADVANTAGE_MIN = 50
NVML_CC_KEY_ROTATION_THRESH_ATTACKER_ADVANTAGE_MAX = 65
SystemDriverBranchInfo_v1 = 0x1000054
VgpuHeterogeneousMode_v1 = 0x1000008
VgpuPlacementId_v1 = 0x1000008
VgpuPlacementList_v1 = 0x1000018
VgpuPlacementList_v2 = 0x2000020
VgpuTypeBar1Info_v1 = 0x1000010
VgpuInstancesUtilizationInfo_v1 = 0x1000020
VgpuProcessesUtilizationInfo_v1 = 0x1000018
VgpuRuntimeState_v1 = 0x1000010
ProcessesUtilizationInfo_v1 = 0x1000018
nvmlUnrepairableMemory_v1 = 0x1000008
nvmlClocksEventReasonUserDefinedClocks = 0x2
nvmlClocksEventReasonHwSlowdown = 0x8
nvmlClocksEventReasonHwThermalSlowdown = 0x40
nvmlClocksEventReasonHwPowerBrakeSlowdown = 0x80
nvmlClocksThrottleReasonBoardLimit = 0x200
nvmlClocksThrottleReasonReliability = 0x400
ConfComputeSetKeyRotationThresholdInfo_v1 = 0x1000010
ConfComputeGetKeyRotationThresholdInfo_v1 = 0x1000010
NVML_GPU_FABRIC_HEALTH_MASK_INCORRECT_CONFIURATION_INVALID_LOCATION = 7
NVML_GPU_NVLINK_BW_MODE_FULL = 0
NVML_GPU_NVLINK_BW_MODE_OFF = 1
NVML_GPU_NVLINK_BW_MODE_MIN = 2
NVML_GPU_NVLINK_BW_MODE_HALF = 3
NVML_GPU_NVLINK_BW_MODE_3QUARTER = 4
NVML_GPU_NVLINK_BW_MODE_COUNT = 5
nvmlPerfMetricsSamples_v1 = 0x101C290

NVML_VALUE_NOT_AVAILABLE_uint = c_uint(-1)
NVML_VALUE_NOT_AVAILABLE_ulonglong = c_ulonglong(-1)
