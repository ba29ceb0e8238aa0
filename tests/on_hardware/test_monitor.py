import functools
import importlib.util
import json
import time

import pytest

import gpuctl
from tests.support.tools import run_python

pytestmark = pytest.mark.hardware

KNOWN_WORK = """
import json, time, torch, gpuctl
from gpuctl import nvml
from gpuctl.backends.nvidia import gpm

def turns_per_second(job, seconds):
    began, turns = time.monotonic(), 0
    while time.monotonic() < began + seconds:
        job()
        torch.cuda.synchronize()
        turns += 1
    return turns / (time.monotonic() - began)

matrix = torch.randn(16384, 16384, device="cuda", dtype=torch.bfloat16)
other = matrix.clone()
on_host = torch.empty(2**30, dtype=torch.uint8, pin_memory=True)
on_gpu = on_host.cuda()
jobs = {
    "product": lambda: matrix @ matrix,
    "copy": lambda: [other.copy_(matrix) for _ in range(20)],
    "rx": lambda: on_gpu.copy_(on_host),
    "tx": lambda: on_host.copy_(on_gpu),
}
fields = ["tensor_active_percent", "dram_active_percent"]
fields += ["pcie_rx_bytes_per_s", "pcie_tx_bytes_per_s"]
nvml.nvmlInit()
handle, found = nvml.nvmlDeviceGetHandleByIndex(0), {}
for name, job in jobs.items():
    job()
    turns_per_second(job, 0.5)  # GPM lags, so the work is steady before the first sample too.
    with gpuctl.record(*fields, interval=0.2) as trace:
        earlier = gpm.Sample(handle)
        found[name] = {"per_s": turns_per_second(job, 2)}
        later = gpm.Sample(handle)
    rates = gpm.metrics(earlier, later, [f"NVML_GPM_METRIC_PCIE_{x}X_PER_SEC" for x in "RT"])
    found[name] |= dict(zip(("gpm_rx", "gpm_tx"), rates))
    found[name] |= {field: own.mean for field, own in trace.summary()[0].items()}
print(json.dumps(found, default=str))
"""


@functools.cache
def measured():
    """What a trace and GPM say of each job. One process does them all: PyTorch starts slowly."""
    if not importlib.util.find_spec("torch"):
        pytest.skip("needs PyTorch")
    print(found := run_python(KNOWN_WORK))
    return json.loads(found)


def test_tensor_cores_show_for_a_product_and_not_for_a_copy(is_capped):
    assert measured()["product"]["tensor_active_percent"] > 60
    assert measured()["copy"]["tensor_active_percent"] < 3  # GPM gives a copy about 1%.
    assert measured()["copy"]["dram_active_percent"] > (30 if is_capped else 60)


@pytest.mark.parametrize("direction", ["rx", "tx"])
def test_pcie_traffic_is_what_was_copied(direction):
    found = measured()[direction]
    copied = found["per_s"] * 2**30
    assert 0.95 < found[f"pcie_{direction}_bytes_per_s"] / copied < 1.25  # Packets have headers.
    assert 0.95 < found[f"gpm_{direction}"] * 2**20 / copied < 1.25  # In MiB, as simulated.


def test_events_are_watched_and_end_on_time():
    began = time.monotonic()
    with gpuctl.events(timeout=1) as stream:
        assert not stream.missing
        assert all(event.device in gpuctl.devices() for event in stream)
    assert 1 <= time.monotonic() - began < 2


def test_energy_agrees_with_a_trace_of_power(load):
    with gpuctl.energy() as meter, gpuctl.record("power_w") as trace:
        time.sleep(1)
    (summary,) = trace.summary().values()
    assert meter.method == "samples"
    assert meter.mean_watts == pytest.approx(summary["power_w"].mean, rel=0.1)


def test_a_fast_trace_keeps_up_beside_pure_python():
    with gpuctl.record(interval=0.01) as trace:
        while trace.seconds < 3:
            sum(range(1000))
    late = [watts for seconds, watts in trace.series("power_w") if seconds > 2]
    assert len(late) > 90
    assert all(watts > 0 for watts in late)
