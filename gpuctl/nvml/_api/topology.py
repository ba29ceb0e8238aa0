"""How near a device is to CPUs, to memory and to other devices."""

from collections.abc import Callable
from ctypes import Array, c_int, c_uint, c_ulong
from functools import partial

from gpuctl.ffi import Out, Ref
from gpuctl.nvml._api._arguments import number
from gpuctl.nvml._errors import NVMLError_InsufficientSize
from gpuctl.nvml._handles import DeviceHandle
from gpuctl.nvml._library import nvml

# Affinity


def _mask(words: int, name: str) -> "Array[c_ulong]":
    return (c_ulong * number(c_uint, words, name))()


@nvml.reads(DeviceHandle, c_uint, Ref(c_ulong), symbol="nvmlDeviceGetCpuAffinity")
def _cpu_affinity(handle: DeviceHandle, cpuSetSize: int, cpuSet: "Array[c_ulong]") -> None: ...


def nvmlDeviceGetCpuAffinity(handle: DeviceHandle, cpuSetSize: int) -> "Array[c_ulong]":
    """The CPUs nearest to the GPU, as a mask of `cpuSetSize` 64-bit words, lowest first."""
    mask = _mask(cpuSetSize, "cpuSetSize")
    _cpu_affinity(handle, len(mask), mask)
    return mask


@nvml.reads(
    DeviceHandle, c_uint, Ref(c_ulong), c_uint, symbol="nvmlDeviceGetCpuAffinityWithinScope"
)
def _cpu_affinity_within(
    handle: DeviceHandle, cpuSetSize: int, cpuSet: "Array[c_ulong]", scope: int
) -> None: ...


def nvmlDeviceGetCpuAffinityWithinScope(
    handle: DeviceHandle, cpuSetSize: int, scope: int
) -> "Array[c_ulong]":
    """The CPUs of the GPU's `NVML_AFFINITY_SCOPE_*`, as a mask of 64-bit words, lowest first."""
    mask = _mask(cpuSetSize, "cpuSetSize")
    _cpu_affinity_within(handle, len(mask), mask, scope)
    return mask


@nvml.reads(DeviceHandle, c_uint, Ref(c_ulong), c_uint, symbol="nvmlDeviceGetMemoryAffinity")
def _memory_affinity(
    handle: DeviceHandle, nodeSetSize: int, nodeSet: "Array[c_ulong]", scope: int
) -> None: ...


def nvmlDeviceGetMemoryAffinity(
    handle: DeviceHandle, nodeSetSize: int, scope: int
) -> "Array[c_ulong]":
    """The NUMA nodes of the GPU's `NVML_AFFINITY_SCOPE_*`, as a mask of 64-bit words."""
    mask = _mask(nodeSetSize, "nodeSetSize")
    _memory_affinity(handle, len(mask), mask, scope)
    return mask


@nvml.changes(DeviceHandle)
def nvmlDeviceSetCpuAffinity(handle: DeviceHandle) -> None:
    """Bind the calling thread to the CPUs nearest to the GPU."""


@nvml.changes(DeviceHandle)
def nvmlDeviceClearCpuAffinity(handle: DeviceHandle) -> None:
    """Let the calling thread run on any CPU."""


@nvml.reads(DeviceHandle, Out(c_uint), symbol="nvmlDeviceGetNumaNodeId")
def _numa_node(handle: DeviceHandle) -> int: ...


def nvmlDeviceGetNumaNodeId(handle: DeviceHandle) -> int:
    """The NUMA node that the GPU's own memory is, on platforms where it is one."""
    # Signed, as in nvidia-ml-py, so that Linux's "no node" reads as -1.
    return c_int(_numa_node(handle)).value


# Other devices


@nvml.reads(DeviceHandle, DeviceHandle, Out(c_uint))
def nvmlDeviceGetTopologyCommonAncestor(device1: DeviceHandle, device2: DeviceHandle) -> int:
    """The nearest point at which the paths of two GPUs meet, as `NVML_TOPOLOGY_*`."""


@nvml.reads(DeviceHandle, DeviceHandle, c_uint, Out(c_uint))
def nvmlDeviceGetP2PStatus(device1: DeviceHandle, device2: DeviceHandle, p2pIndex: int) -> int:
    """Whether two GPUs have an `NVML_P2P_CAPS_INDEX_*` ability, as `NVML_P2P_STATUS_*`."""


@nvml.reads(
    DeviceHandle,
    c_uint,
    Ref(c_uint),
    Ref(DeviceHandle, optional=True),
    symbol="nvmlDeviceGetTopologyNearestGpus",
)
def _nearest_gpus(
    device: DeviceHandle, level: int, count: c_uint, gpus: "Array[DeviceHandle] | None"
) -> None: ...


def nvmlDeviceGetTopologyNearestGpus(device: DeviceHandle, level: int) -> list[DeviceHandle]:
    """The other GPUs that are reached within an `NVML_TOPOLOGY_*` level."""
    return _gpus(partial(_nearest_gpus, device, level))


@nvml.reads(
    c_uint, Ref(c_uint), Ref(DeviceHandle, optional=True), symbol="nvmlSystemGetTopologyGpuSet"
)
def _gpus_of_cpu(cpuNumber: int, count: c_uint, gpus: "Array[DeviceHandle] | None") -> None: ...


def nvmlSystemGetTopologyGpuSet(cpuNumber: int) -> list[DeviceHandle]:
    """The GPUs that have a CPU among their nearest."""
    return _gpus(partial(_gpus_of_cpu, cpuNumber))


def _gpus(call: "Callable[[c_uint, Array[DeviceHandle] | None], None]") -> list[DeviceHandle]:
    # The header takes the count as the number to fill in, so `Count`'s spare room will not do.
    count, gpus = c_uint(), (DeviceHandle * 0)()
    call(count, None)
    while count.value > len(gpus):
        gpus = (DeviceHandle * count.value)()
        try:
            call(count, gpus)
        except NVMLError_InsufficientSize:
            if count.value <= len(gpus):
                raise
    return gpus[: count.value]
