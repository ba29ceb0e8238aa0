import os
from pathlib import Path

import pytest

import gpuctl
from gpuctl import nvml
from gpuctl.testing import Node, simulate
from tests.support.survey import outcome, survey

pytestmark = pytest.mark.hardware

LINES = Path(__file__).with_name("getters.txt").read_text().splitlines()
GETTERS = [line.split() for line in LINES if not line.startswith("#")]
# These never read the same twice.
COUNTERS = ("nvmlDeviceGetTotalEnergyConsumption", "nvmlDeviceGetViolationStatus")
# Each call measures another 20 ms, which on an idle bus differ severalfold.
THROUGHPUT = "nvmlDeviceGetPcieThroughput"


def ask(binding, name, numbers):
    takes_handle = not name.startswith("nvmlSystem") and name != "nvmlDeviceGetCount"
    handle = [binding.nvmlDeviceGetHandleByIndex(0)] * takes_handle
    return outcome(getattr(binding, name), *handle, *map(int, numbers))


def test_the_listed_getters_give_the_same_through_both_bindings(pynvml):
    different = {}
    for name, *numbers in GETTERS:
        if name == THROUGHPUT:
            continue
        for _ in range(5):  # A sensor can tick between two calls.
            ours = ask(nvml, name, numbers)  # First, because read-only mode guards only this.
            theirs = ask(pynvml, name, numbers)
            if ours == theirs or (name in COUNTERS and alike(ours, theirs)):
                break
        else:
            different[f"{name}{numbers}"] = ours, theirs
    assert len(GETTERS) > 200
    assert not different, "\n".join(f"{call}: {pair}" for call, pair in different.items())


@pytest.mark.parametrize("numbers", [numbers for name, *numbers in GETTERS if name == THROUGHPUT])
def test_pcie_throughput_has_the_same_range_through_both_bindings(pynvml, numbers):
    found = {nvml: [], pynvml: []}
    for binding in (nvml, pynvml, pynvml, nvml) * 6:
        found[binding].append(ask(binding, THROUGHPUT, numbers))
    print(ours := found[nvml], theirs := found[pynvml])
    assert all(isinstance(rate, int) for rate in ours)
    assert max(min(ours), min(theirs)) <= min(max(ours), max(theirs))


def alike(one, other, slack=0.001):
    """Whether two answers are the same but for the size of their numbers."""
    if isinstance(one, dict) and isinstance(other, dict) and one.keys() == other.keys():
        one, other = list(one.values()), list(other.values())
    if isinstance(one, list) and isinstance(other, list) and len(one) == len(other):
        return all(alike(a, b, slack) for a, b in zip(one, other, strict=True))
    if isinstance(one, int) and isinstance(other, int):
        return abs(one - other) <= max(slack * max(one, other), 2 if slack > 0.01 else 500)
    return one == other


MOVING = (
    "Power",
    "POWER_INSTANT",
    "POWER_AVERAGE",
    "nergy",
    "ENERGY",
    "Temperature",
    "_TEMP",
    "ClockInfo",
    "UtilizationRates",
    "L0_TO_RECOVERY",
)


def test_a_capture_replays_every_modelled_call(pynvml, load, tmp_path):
    for _ in range(3):  # A sensor can swing and return between the two surveys.
        if not (wrong := wrongly_replayed(pynvml, load, tmp_path / "node.json")):
            break
    assert not wrong, "\n".join(wrong)


def wrongly_replayed(pynvml, load, file):
    before = survey()
    file.write_text(text := Node.capture().to_json())
    after = survey()
    with simulate(file) as node:
        assert pynvml.nvmlDeviceGetUUID(pynvml.nvmlDeviceGetHandleByIndex(0)) == node.gpus[0].uuid
        replayed = survey()
    assert gpuctl.device(0).uuid[4:] not in text

    def agrees(key):
        moves = (
            any(word in key[1] for word in MOVING) and "Limit" not in key[1] and "Max" not in key[1]
        )
        # Some of the getters themselves wake an idle GPU's clocks for a moment.
        slack = 0.3 if load else 0.85 if "ClockInfo" in key[1] else 0.02
        return any(
            replayed[key] == real[key] or (moves and alike(replayed[key], real[key], slack))
            for real in (before, after)
        )

    return [f"{key}: {replayed[key]}, not {before[key]}" for key in before if not agrees(key)]


def test_pytorch_counts_the_simulated_gpus_beside_a_real_driver(monkeypatch):
    torch = pytest.importorskip("torch")
    monkeypatch.delitem(os.environ, "CUDA_VISIBLE_DEVICES", raising=False)
    with simulate("dgx-h100"):
        assert torch.cuda.device_count() == 8
    assert torch.cuda.device_count() == len(gpuctl.devices())
