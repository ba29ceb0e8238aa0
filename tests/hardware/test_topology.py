import json
import os

import pytest

import gpuctl
from gpuctl import errors
from gpuctl.testing import Node
from tests.support.tools import run_python


def paths():
    return {
        (one.index, other.index): path
        for one, place in gpuctl.topology().items()
        for other, path in place.paths.items()
    }


@pytest.mark.parametrize("missing", [(), ("nvmlDeviceGetNvLinkRemoteDeviceType",)])
def test_switches_link_every_pair(gpu_node, missing):
    gpu_node("dgx-h100").driver.remove_symbols(*missing)
    assert [path.nvlinks for path in paths().values()] == [18] * 56
    assert gpuctl.topology()[gpuctl.device(0)].switch_links == 18


def test_direct_links_and_pcie(gpu_node):
    node = gpu_node(Node.of("a100", count=3))
    node.gpus[0].set(nvlinks=[None, node.gpus[1].pci_address] * 2, pcie_switch=1)
    node.gpus[1].set(nvlinks=[node.gpus[0].pci_address] * 2, pcie_switch=1)
    node.gpus[2].set(numa_node=1)
    assert (paths()[1, 0], paths()[0, 2]) == (("several switches", 2), ("across cpus", 0))
    assert repr(gpuctl.topology()).splitlines()[1].split() == ["0", "X", "NV2", "SYS", "0", "0-15"]


def test_a_lost_gpu_has_unknown_paths(gpu_node):
    gpu_node("hgx-a100-4").gpus[2].fall_off_bus()
    assert (paths()[0, 2], paths()[0, 3]) == ((None, None), ("across cpus", 4))
    assert json.loads(gpuctl.topology().to_json())[2]["cpus"] is None


def test_the_last_of_32768_cpus(gpu_node):
    node = gpu_node("h100")
    node.gpus[0].set(cpus="63-64,32767", numa_node=3)
    (place,) = gpuctl.topology().values()
    assert (place.cpus, place.numa_node) == ((63, 64, 32767), 3)
    node.fail("nvmlDeviceGetCpuAffinity", "NOT_SUPPORTED")
    assert list(gpuctl.topology().values()) == [place]


def test_binding(gpu_node):
    node = gpu_node("hgx-a100-4")
    node.host.job_cpus = range(30, 34)
    assert gpuctl.device(3).bind_process() == (32, 33)
    assert node.host.bound_cpus == {os.getpid(): {32, 33}}
    node.host.job_cpus = [0]
    with pytest.raises(errors.GpuError, match="cannot be put on the CPUs near GPU 3"):
        gpuctl.device(3).bind_process()
    with pytest.raises(errors.NotFoundError):
        gpuctl.device(0).bind_process(2**23)


def test_binding_reaches_every_real_thread():
    cpu = max(os.sched_getaffinity(0))
    node = Node.of("h100")
    node.gpus[0].set(cpus=[cpu])
    code = """
        import os, threading, gpuctl
        done = threading.Event()
        (thread := threading.Thread(target=done.wait)).start()
        print(*gpuctl.device(0).bind_process(), *os.sched_getaffinity(thread.native_id))
        done.set()
    """
    assert run_python(code, node.env()) == f"{cpu} {cpu}"
