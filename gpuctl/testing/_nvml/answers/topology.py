"""How GPUs are connected to each other and to the CPUs."""

import ctypes
from collections.abc import Iterable
from typing import Any

from gpuctl import nvml
from gpuctl.testing._nvml import outputs, recorded
from gpuctl.testing._nvml.library import SimulatedNvml
from gpuctl.testing._nvml.outputs import supported, valid
from gpuctl.testing._registry import serves
from gpuctl.testing._state import GpuState

_WORD_BITS = 8 * ctypes.sizeof(ctypes.c_ulong)


def _write_mask(members: Iterable[int], words: int, mask: Any) -> None:
    valid(words and mask)
    bits = sum(1 << member for member in members)
    for word in range(words):
        mask[word] = bits >> word * _WORD_BITS & 2**_WORD_BITS - 1


@serves("nvmlDeviceGetCpuAffinity")
def _cpu_affinity(gpu: GpuState, words: int, mask: Any) -> None:
    host = gpu.node.host
    _write_mask(host.allowed(host.cpus_near(gpu)), words, mask)


@serves("nvmlDeviceGetCpuAffinityWithinScope")
def _cpu_affinity_within(gpu: GpuState, words: int, mask: Any, scope: int) -> None:
    valid(scope <= nvml.NVML_AFFINITY_SCOPE_SOCKET)
    _cpu_affinity(gpu, words, mask)


@serves("nvmlDeviceGetMemoryAffinity")
def _memory_affinity(gpu: GpuState, words: int, mask: Any, scope: int) -> None:
    valid(scope <= nvml.NVML_AFFINITY_SCOPE_SOCKET)
    _write_mask([gpu.spec.numa_node], words, mask)


@serves("nvmlDeviceGetTopologyCommonAncestor")
def _common_ancestor(one: GpuState, other: GpuState) -> int:
    supported(one is not other or None)
    if one.spec.numa_node != other.spec.numa_node:
        return nvml.NVML_TOPOLOGY_SYSTEM
    if one.spec.pcie_switch is not None and one.spec.pcie_switch == other.spec.pcie_switch:
        return nvml.NVML_TOPOLOGY_MULTIPLE
    return nvml.NVML_TOPOLOGY_NODE


def _write_set(library: SimulatedNvml, gpus: list[GpuState], count: Any, array: Any) -> None:
    """A count of zero asks for the size. Any other is how many the caller wants."""
    if wanted := outputs.required(count)[0]:
        outputs.write_list(library.handles, gpus[:wanted], count, outputs.required(array))
    else:
        valid(not array)  # So nvidia-ml-py raises where it should return an empty list.
        count[0] = len(gpus)


@serves("nvmlDeviceGetTopologyNearestGpus", library=True)
def _nearest(library: SimulatedNvml, gpu: GpuState, level: int, count: Any, array: Any) -> None:
    valid(level <= nvml.NVML_TOPOLOGY_SYSTEM)

    def distance(other: GpuState) -> int:
        fixed = recorded.known(gpu.spec.nvml, "nvmlDeviceGetTopologyCommonAncestor", [other.index])
        return _common_ancestor(gpu, other) if fixed is None else int(fixed)

    near = [other for other in library.gpus if other is not gpu and distance(other) <= level]
    _write_set(library, near, count, array)


@serves("nvmlSystemGetTopologyGpuSet", library=True)
def _near_cpu(library: SimulatedNvml, cpu: int, count: Any, array: Any) -> None:
    near = [gpu for gpu in library.gpus if cpu in library.node.host.cpus_near(gpu)]
    _write_set(library, near, count, array)


@serves("nvmlDeviceOnSameBoard")
def _on_same_board(one: GpuState, other: GpuState) -> bool:
    boards = [recorded.known(gpu.spec.nvml, "nvmlDeviceGetBoardId") for gpu in (one, other)]
    shared = recorded.known(one.spec.nvml, "nvmlDeviceGetMultiGpuBoard") and len({*boards}) == 1
    return one is other or bool(shared)


@serves("nvmlDeviceGetP2PStatus")
def _peer_status(one: GpuState, other: GpuState, capability: int, status: Any) -> None:
    valid(capability < nvml.NVML_P2P_CAPS_INDEX_UNKNOWN)
    linked = one.has_nvlink_to(other)
    # Whether peers can reach each other over PCIe depends on the chipset, which is not modelled.
    supported(linked or one is other or capability == nvml.NVML_P2P_CAPS_INDEX_NVLINK or None)
    answer = nvml.NVML_P2P_STATUS_OK if linked else nvml.NVML_P2P_STATUS_NOT_SUPPORTED
    outputs.required(status)[0] = answer
