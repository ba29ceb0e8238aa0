"""What a test does to a node leaves it in a state that hangs together."""

import ctypes
import json

import pynvml as n
import pytest

import gpuctl
from gpuctl import host
from gpuctl.testing import Node, simulate

GIB = 2**30


@pytest.fixture
def node(gpu_node):
    return gpu_node("dgx-h100", initialized=True)


def test_a_delayed_change_keeps_what_happened_meanwhile(node):
    gpu = node.gpus[0]
    gpu.set(ecc_corrected_errors=1, remapped_corrected_rows=2, after=5)
    gpu.ecc_errors(uncorrected=3)
    gpu.set(remapped_uncorrected_rows=4)
    node.clock.advance(5)
    names = "ecc_corrected_errors remapped_corrected_rows ecc_uncorrected_errors"
    assert [gpu.read(name) for name in (*names.split(), "remapped_uncorrected_rows")] == [
        1,
        2,
        3,
        4,
    ]


def test_a_delayed_change_of_a_workload_that_has_ended_does_nothing(node):
    with node.gpus[0].run(7) as first:
        first.set(memory="1GiB", after=1)
    node.gpus[0].run(7)
    node.clock.advance(1)
    assert node.gpus[0].read("memory_used_bytes") == 0


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"uuid": None}, "always has a uuid"),
        ({"pci_address": None}, "always has a uuid"),
        ({"pci_address": "0000:0c:00.0"}, "pci_address: <Gpu 1.* has 0000:0c:00.0 already"),
        ({"memory_used_bytes": "90GiB"}, "memory_used_bytes: .* has only"),
        ({"memory_total_bytes": "8GiB"}, "memory_total_bytes: .* in use"),
    ],
)
def test_an_impossible_state_is_refused(node, values, message):
    node.gpus[1].set(pci_address="0000:0c:00.0")
    node.gpus[0].run(memory="10GiB")
    before = node.to_json()
    with pytest.raises(ValueError, match=message):
        node.gpus[0].set(**values)
    assert node.to_json() == before


def test_a_gpu_may_be_given_its_own_uuid_but_not_anothers(node):
    first, second = node.gpus[:2]
    first.set(uuid=first.uuid)
    with pytest.raises(ValueError, match=f"uuid: <Gpu 1.* has {second.uuid} already"):
        first.set(uuid=second.uuid)


def test_minor_numbers_can_be_swapped_but_not_saved_half_way(node):
    node.gpus[0].set(minor=1)
    with pytest.raises(ValueError, match=r"gpus\[1\].minor: gpus\[0\] has 1 too"):
        node.to_json()
    node.gpus[1].set(minor=0)
    assert [gpu["minor"] for gpu in json.loads(node.to_json())["gpus"][:2]] == [1, 0]


def test_nothing_starts_on_a_lost_gpu(node):
    whole, split = node.gpus[:2]
    (part,) = split.partition("3g.40gb")
    whole.run(7, after=2)
    whole.run(8, after=4)
    for gpu in (whole, split):
        gpu.fall_off_bus()
    for place in (whole, part):
        with pytest.raises(ValueError, match="has fallen off the bus"):
            place.run()
    whole.recover(after=3)
    node.clock.advance(5)
    assert [process.pid for process in gpuctl.device(0).processes()] == [8]


def test_free_memory_goes_by_the_new_total_and_can_be_unset(node):
    gpu = node.gpus[0]
    gpu.set(memory_total_bytes="16GiB", memory_free_bytes="1GiB")
    assert gpu.read("memory_free_bytes") == GIB
    gpu.unset("memory_free_bytes")
    assert gpu.read("memory_used_bytes") == 0
    with pytest.raises(ValueError, match="pcie_width does not follow the workload"):
        gpu.unset("pcie_width")


def test_a_pin_shows_in_the_samples(node):
    node.gpus[0].set(memory_utilization_percent=80)
    node.clock.advance(1)
    handle = n.nvmlDeviceGetHandleByIndex(0)
    _, samples = n.nvmlDeviceGetSamples(handle, n.NVML_MEMORY_UTILIZATION_SAMPLES, 0)
    assert samples[-1].sampleValue.uiVal == 80


def test_an_administrators_lock_moves_the_clock(node):
    node.gpus[0].locked_graphics_mhz = (900, 900)
    assert gpuctl.device(0).read("graphics_clock_mhz") == 900


def test_each_gpu_is_a_board_of_its_own(node):
    assert len({n.nvmlDeviceGetBoardId(n.nvmlDeviceGetHandleByIndex(i)) for i in range(8)}) == 8


def test_another_driver_brings_its_own_nvml(node):
    with simulate(Node.capture()) as copy:
        copy.driver.install("470.82.01")
        copy.driver.remove_symbols("nvmlDeviceGetFanSpeed", after=1)
        n.nvmlInit()
        assert n.nvmlSystemGetNVMLVersion().endswith(".470.82.01")
        assert hasattr(ctypes.CDLL("libnvidia-ml.so.1"), "nvmlDeviceGetFanSpeed")
        copy.clock.advance(1)
        assert not hasattr(ctypes.CDLL("libnvidia-ml.so.1"), "nvmlDeviceGetFanSpeed")


def test_dcgm_reads_nothing_without_the_driver(node):
    with gpuctl.engine.connect() as dcgm:
        node.driver.unload()
        assert dcgm.read("temperature_c", on=0)[0, "temperature_c"] is None
        assert dcgm.health().level == "fail"


def test_what_could_never_match_is_refused(node):
    with pytest.raises(ValueError, match="gpu= is not for DCGM"):
        node.fail("dcgmWatchFields", "TIMEOUT", gpu=0)
    with pytest.raises(ValueError, match="Did you mean nvmlDeviceGetName"):
        node.calls.to("nvmlDeviceGetNam")


def test_following_real_time_never_turns_it_back(node):
    node.clock.advance(60)
    before = host.current.time()
    node.clock.follow_real_time()
    assert host.current.time() >= before


def test_an_inner_simulation_ends_with_the_outer_one():
    before = host.current, ctypes.CDLL.__init__
    inner = simulate("t4")
    with simulate("h100"):
        inner.__enter__()
    assert (host.current, ctypes.CDLL.__init__) == before
    inner.__exit__(None, None, None)
    assert (host.current, ctypes.CDLL.__init__) == before
