import os
import pickle
import sys
import types

import pytest

import gpuctl
from gpuctl import errors, host
from gpuctl.testing import Node
from tests.support.tools import compile_library
from tests.support.visibility import recorded

VARIABLE = "CUDA_VISIBLE_DEVICES"
UUID = "GPU-fa1b2c3d-4e5f-6071-8293-a4b5c6d7e8f9"


@pytest.fixture(autouse=True)
def _unset(monkeypatch):
    monkeypatch.delenv(VARIABLE, raising=False)
    monkeypatch.delenv("CUDA_DEVICE_ORDER", raising=False)


def shown(text, **more):
    return [gpu.index for gpu in gpuctl.visible_devices({VARIABLE: text, **more})]


@pytest.mark.parametrize(("text", "visible"), recorded(UUID).items())
def test_what_libcuda_did(gpu_node, text, visible):
    gpu_node("h100").gpus[0].set(uuid=UUID)
    assert shown(text) == [0] * visible


@pytest.mark.parametrize(
    ("text", "indices"), [("1,0", [1, 0]), ("0,1,8,2", [0, 1]), ("0,1,2,0", []), ("7", [7])]
)
def test_eight_gpus(gpu_node, text, indices):
    gpu_node("dgx-h100")
    assert shown(text) == indices


def test_a_start_of_several_uuids_ends_the_list(gpu_node):
    node = gpu_node("dgx-h100")
    node.gpus[1].set(uuid=UUID)
    node.gpus[2].set(uuid=UUID[:-1] + "0")
    assert shown(f"{node.gpus[5].uuid[:12]},{UUID[:12]},{node.gpus[6].uuid}") == [5]


@pytest.mark.parametrize("driver", ["580.178.04", "460.91.03"])
def test_a_slice(gpu_node, driver):
    node = gpu_node("hgx-a100-4")
    node.driver.install(driver)
    part = node.gpus[2].partition("3g.40gb", "2g.20gb")[1]
    for text in (part.uuid, f"MIG-{node.gpus[2].uuid}/{part.gpu_instance_id}/0"):
        (found,) = gpuctl.visible_devices({VARIABLE: text})
        assert (found.uuid, found.profile, found.parent.index) == (part.uuid, "2g.20gb", 2)
    assert shown("1,0") == [1, 0]
    with pytest.raises(errors.NotSupportedError, match="Which MIG devices"):
        gpuctl.visible_devices({})


def test_the_order_of_different_gpus_is_never_guessed(gpu_node):
    node = gpu_node(Node.of("t4", "h100"))
    node.gpus[0].set(pci_address="0001:00:00.0")
    with pytest.raises(errors.NotSupportedError, match=r"order .* is unknown"):
        shown("0")
    assert shown("0,1", CUDA_DEVICE_ORDER="PCI_BUS_ID") == [1, 0]
    assert (shown(node.gpus[1].uuid), shown("")) == ([1], [])
    assert gpuctl.pick()[0].index == 1


def test_cuda_is_asked_in_a_child(gpu_node, monkeypatch, tmp_path):
    node = gpu_node(Node.of("t4", "h100"))
    raw = [bytes.fromhex(gpu.uuid[4:].replace("-", "")) for gpu in reversed(node.gpus)]
    source = f"""
        #include <stdlib.h>
        #include <string.h>
        unsigned char uuids[] = {{{", ".join(map(str, b"".join(raw)))}}};
        int cuInit(int flags) {{ return 0; }}
        int cuDeviceGetCount(int *count) {{ *count = getenv("{VARIABLE}") ? 1 : 2; return 0; }}
        int cuDeviceGet(int *device, int ordinal) {{ *device = ordinal; return 0; }}
        int cuDeviceGetUuid(char *out, int n) {{ memcpy(out, uuids + 16 * n, 16); return 0; }}
    """
    compile_library(source, tmp_path / "libcuda.so.1")
    monkeypatch.setenv("LD_LIBRARY_PATH", str(tmp_path), prepend=os.pathsep)
    monkeypatch.setattr(host.current, "start_script", host.Host().start_script)
    assert [gpu.index for gpu in gpuctl.visible_devices()] == [1, 0]
    assert (shown("0"), gpuctl.device("cuda:1").name) == ([1], "Tesla T4")


def test_a_lost_gpu_shifts_no_index_and_a_denied_one_does(gpu_node):
    node = gpu_node("dgx-h100")
    node.gpus[2].fall_off_bus()
    assert shown("3") == [3]
    node.fail("nvmlDeviceGetHandleByIndex_v2", "NO_PERMISSION", gpu=2)
    assert shown("3") == [4]


def test_cuda_names(gpu_node, monkeypatch):
    gpu_node("dgx-h100")
    monkeypatch.setenv(VARIABLE, "5,3")
    assert [gpuctl.device(name).index for name in ("cuda:1", "cuda", 1)] == [3, 5, 1]
    for wrong in ("cuda:2", "cuda:-1", "cuda:x"):
        with pytest.raises(errors.NotFoundError, match="CUDA would show cuda:0, cuda:1"):
            gpuctl.device(wrong)
    assert "torch" not in sys.modules


@pytest.mark.parametrize(
    ("text", "initialised", "index"), [("cuda:1", True, 3), ("cuda", False, 5), ("cuda", True, 3)]
)
def test_a_torch_device(gpu_node, monkeypatch, text, initialised, index):
    gpu_node("dgx-h100")
    monkeypatch.setenv(VARIABLE, "5,3")
    cuda = types.SimpleNamespace(is_initialized=lambda: initialised, current_device=lambda: 1)
    monkeypatch.setitem(sys.modules, "torch", types.SimpleNamespace(cuda=cuda))
    kind = type("device", (), {"__module__": "torch", "__str__": lambda self: text})
    assert gpuctl.device(kind()).index == index


def test_a_child_sees_what_it_is_handed(gpu_node):
    gpu_node(Node.of("t4", "h100", "a100"))
    env = gpuctl.environment([2, 0, 2], {"HOME": "/home/user", VARIABLE: "1"})
    assert ([gpu.index for gpu in gpuctl.visible_devices(env)], env["HOME"]) == (
        [2, 0],
        "/home/user",
    )
    assert gpuctl.visible_devices(gpuctl.environment([])) == []
    with pytest.raises(TypeError, match="is a list"):
        gpuctl.environment(None)


def test_pick_gives_a_reason_for_each_gpu(gpu_node, monkeypatch):
    node = gpu_node("dgx-h100")
    monkeypatch.setenv(VARIABLE, "0,1,2,3,4,5,6")
    node.gpus[0].run(memory="70GiB")
    node.gpus[1].ecc_errors(uncorrected=1)
    node.gpus[2].partition("3g.40gb")
    node.gpus[3].fall_off_bus()
    node.gpus[4].set(compute_mode=3)
    node.gpus[4].run()
    node.gpus[5].throttle("power_brake")
    assert [gpu.index for gpu in gpuctl.pick(2)] == [6, 0]
    with pytest.raises(gpuctl.PickError, match="2 wanted, but 1 suitable") as caught:
        gpuctl.pick(2, min_free="20GiB")
    reasons = {
        gpu.index: why for gpu, why in pickle.loads(pickle.dumps(caught.value)).reasons.items()
    }
    words = {0: "GiB free", 1: "ECC", 2: "MIG", 3: "lost", 4: "exclusive", 5: "brake", 7: VARIABLE}
    assert reasons.keys() == words.keys()
    assert all(words[n] in reasons[n] and reasons[n] in str(caught.value) for n in words)


def test_what_is_unknown_meets_no_limit(gpu_node):
    node = gpu_node(Node.of("gb10"))
    assert len(gpuctl.pick()) == 1
    with pytest.raises(gpuctl.PickError, match="free memory is unknown"):
        gpuctl.pick(min_free=1)
    node.gpus[0].set(utilization_percent=60)
    with pytest.raises(gpuctl.PickError, match="60% busy"):
        gpuctl.pick(max_utilization=50)


def test_pick_slices(gpu_node, monkeypatch):
    node = gpu_node("hgx-a100-4")
    busy, free, small = node.gpus[1].partition("2g.20gb", "2g.20gb", "1g.10gb")
    busy.run(memory="1GiB")
    assert [part.uuid for part in gpuctl.pick(2, profile="2g.20gb")] == [free.uuid, busy.uuid]
    monkeypatch.setenv(VARIABLE, small.uuid)
    assert gpuctl.pick()[0].uuid == small.uuid


@pytest.mark.parametrize(
    "wrong", [{"count": 0}, {"min_free": "lots"}, *({"max_utilization": n} for n in (-1, 10**400))]
)
def test_pick_refuses_a_mistake(gpu_node, wrong):
    gpu_node("h100")
    with pytest.raises(ValueError, match=repr(*wrong.values())):
        gpuctl.pick(**wrong)


def test_pick_refuses_more_memory_than_a_float_holds(gpu_node):
    gpu_node("h100")
    with pytest.raises(ValueError, match="min_free is too large"):
        gpuctl.pick(min_free=10**400)


def test_a_small_lack_of_memory_shows_in_the_reason(gpu_node):
    gpu_node("t4").gpus[0].set(memory_free_bytes="1000MiB")
    with pytest.raises(gpuctl.PickError, match="1000 MiB free, not 1024"):
        gpuctl.pick(min_free="1GiB")


def test_a_utilization_that_is_no_number_is_named():
    with pytest.raises(TypeError, match="max_utilization is a number from 0 to 100, not '5%'"):
        gpuctl.pick(max_utilization="5%")
