"""Taking a GPU out of service and bringing it back, by PCI address. Linux only."""

from ctypes import c_uint

from gpuctl.ffi import Out, Ref
from gpuctl.nvml._api.pcie import nvmlPciInfo_t
from gpuctl.nvml._constants import NVML_DETACH_GPU_KEEP, NVML_PCIE_LINK_KEEP
from gpuctl.nvml._library import nvml


@nvml.reads(Ref(nvmlPciInfo_t), Out(c_uint))
def nvmlDeviceQueryDrainState(pciInfo: nvmlPciInfo_t) -> int:
    """Whether the GPU is draining, as `NVML_FEATURE_*`."""


@nvml.changes(Ref(nvmlPciInfo_t), c_uint)
def nvmlDeviceModifyDrainState(pciInfo: nvmlPciInfo_t, newState: int) -> None:
    """Hide the GPU from new processes, or show it again, with `NVML_FEATURE_*`. Needs root."""


@nvml.changes(Ref(nvmlPciInfo_t))
def nvmlDeviceRemoveGpu(pciInfo: nvmlPciInfo_t) -> None:
    """Detach a drained GPU from the driver. Later GPUs get new indices and handles. Needs root."""


@nvml.changes(Ref(nvmlPciInfo_t), c_uint, c_uint)
def nvmlDeviceRemoveGpu_v2(
    pciInfo: nvmlPciInfo_t,
    gpuState: int = NVML_DETACH_GPU_KEEP,
    linkState: int = NVML_PCIE_LINK_KEEP,
) -> None:
    """Like `nvmlDeviceRemoveGpu`, and can take it from the OS and shut its PCIe link down too."""


@nvml.changes(Ref(nvmlPciInfo_t))
def nvmlDeviceDiscoverGpus(pciInfo: nvmlPciInfo_t) -> None:
    """Find removed GPUs under an address (all zero: anywhere). It kills handles. Needs root."""
