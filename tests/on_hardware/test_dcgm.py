"""A real embedded DCGM beside NVML. It watches plain readings, which change nothing."""

import pytest

from tests.support.dcgm import library_path
from tests.support.tools import run_python

pytestmark = pytest.mark.hardware

PROGRAM = """
import time, gpuctl
from gpuctl import nvml
from gpuctl.model import CATALOGUE

NAMES = [name for name, field in CATALOGUE.items() if field.default and field.dcgm_name]
NAMES += ["energy_j", "memory_reserved_bytes"]
MIB = 2**20
SLACK = {"temperature_c": 1, "memory_temperature_c": 1, "power_average_w": 5, "power_w": 10}
SLACK |= {"utilization_percent": 3, "memory_utilization_percent": 3, "sm_clock_mhz": 15}
SLACK |= {"video_clock_mhz": 15} | {name: MIB for name in NAMES if name.endswith("_bytes")}

nvml.nvmlInit()
handle = nvml.nvmlDeviceGetHandleByIndex(0)
gpu, misses = gpuctl.device(0), {name: [] for name in NAMES}
with gpuctl.engine.embedded() as dcgm, dcgm.watch(*NAMES, on=gpu, interval=0.05) as watch:
    for _ in range(9):
        before = gpu.snapshot(*NAMES)
        time.sleep(0.09)
        samples = watch.latest()
        after = gpu.snapshot(*NAMES)
        for sample in samples:
            ours = [getattr(s, sample.field) for s in (before, after)]
            if sample.field == "power_limit_w":  # DCGM makes another call, which can give more.
                ours = [nvml.nvmlDeviceGetPowerManagementLimit(handle) / 1000]
            slack = SLACK.get(sample.field, 0)
            if sample.value is None or None in ours:
                agrees = ours == [None, None] and sample.value is None
            else:
                agrees = min(ours) - slack <= sample.value <= max(ours) + slack
            misses[sample.field] += [(sample.value, ours)] * (not agrees)
    assert len(watch.history()) > 9 * len(NAMES)
wrong = {name: pairs for name, pairs in misses.items() if len(pairs) > 2}
assert not wrong, f"DCGM's value, and NVML's before and after it: {wrong}"
print(len(misses))
"""


def test_watches_agree_with_nvml(load):
    env = {"GPUCTL_DCGM_LIBRARY": library_path(), "GPUCTL_READ_ONLY": "1"}
    assert int(run_python(PROGRAM, env)) > 20
