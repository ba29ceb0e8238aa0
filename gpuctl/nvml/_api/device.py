"""Finding devices, and what identifies them."""

from ctypes import c_int, c_uint

from gpuctl.ffi import Out, OutText, Text
from gpuctl.nvml._constants import NVML_DEVICE_NAME_V2_BUFFER_SIZE, NVML_DEVICE_UUID_V2_BUFFER_SIZE
from gpuctl.nvml._handles import DeviceHandle
from gpuctl.nvml._library import nvml


@nvml.reads(Out(c_uint), symbol=("nvmlDeviceGetCount_v2", "nvmlDeviceGetCount"))
def nvmlDeviceGetCount() -> int:
    """Number of GPUs, counting those that the caller cannot open."""


@nvml.reads(
    c_uint,
    Out(DeviceHandle),
    symbol=("nvmlDeviceGetHandleByIndex_v2", "nvmlDeviceGetHandleByIndex"),
)
def nvmlDeviceGetHandleByIndex(index: int) -> DeviceHandle:
    """The GPU at an index in NVML's order, which need not be CUDA's."""


@nvml.reads(Text(), Out(DeviceHandle))
def nvmlDeviceGetHandleByUUID(uuid: str | bytes) -> DeviceHandle:
    """The GPU or MIG device with exactly this UUID."""


@nvml.reads(
    Text(),
    Out(DeviceHandle),
    symbol=("nvmlDeviceGetHandleByPciBusId_v2", "nvmlDeviceGetHandleByPciBusId"),
)
def nvmlDeviceGetHandleByPciBusId(pciBusId: str | bytes) -> DeviceHandle:
    """The GPU at a PCI address."""


nvmlDeviceGetCount_v2 = nvmlDeviceGetCount
nvmlDeviceGetHandleByIndex_v2 = nvmlDeviceGetHandleByIndex
nvmlDeviceGetHandleByPciBusId_v2 = nvmlDeviceGetHandleByPciBusId


@nvml.reads(DeviceHandle, Out(c_uint))
def nvmlDeviceGetIndex(handle: DeviceHandle) -> int:
    """Index of the GPU in NVML's order."""


@nvml.reads(DeviceHandle, OutText(NVML_DEVICE_NAME_V2_BUFFER_SIZE))
def nvmlDeviceGetName(handle: DeviceHandle) -> str:
    """Product name."""


@nvml.reads(DeviceHandle, OutText(NVML_DEVICE_UUID_V2_BUFFER_SIZE))
def nvmlDeviceGetUUID(handle: DeviceHandle) -> str:
    """Identifier that never changes, starting with "GPU-" or "MIG-"."""


@nvml.reads(DeviceHandle, Out(c_int), Out(c_int))
def nvmlDeviceGetCudaComputeCapability(handle: DeviceHandle) -> tuple[int, int]:
    """CUDA compute capability, as (major, minor)."""


@nvml.reads(DeviceHandle, Out(c_uint))
def nvmlDeviceGetPersistenceMode(handle: DeviceHandle) -> int:
    """Whether the driver stays loaded without clients, as `NVML_FEATURE_*`. Linux only."""
