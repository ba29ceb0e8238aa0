"""Timelines of real work. `-s` shows the figures. benchmarks/timeline.py checks their accuracy."""

import pytest

from tests.on_hardware.test_profiler import result

pytestmark = pytest.mark.hardware

# torch.profiler comes last, since it stays attached to the process and would keep `kernels()` out.
STEPS = "timeline_explains timeline_overflows timeline_rivals timeline_beside_torch_profiler"


def test_each_kind_of_work_is_explained(is_capped):
    found = dict(result("timeline_explains", STEPS))
    if is_capped:
        assert found.pop("memory_bandwidth") in (["memory_bandwidth", 0], ["mixed", 0])
    assert found == {kind: [kind, 0] for kind in found}


def test_sampling_goes_on_after_an_overflow():
    found = result("timeline_overflows", STEPS)
    assert found["lost"] > 0
    assert found["busy_afterwards"] > 50


def test_the_counters_have_one_owner_at_a_time():
    found = result("timeline_rivals", STEPS)
    refused = [found[name] and found[name][0] for name in ("timeline", "kernels", "in_kernels")]
    assert (refused, found["afterwards"]) == (["BusyError"] * 3, None)


def test_torch_profilers_kernel_lies_on_the_counters():
    found = result("timeline_beside_torch_profiler", STEPS)
    assert (found["their_kernels"], found["lost"]) == (1, 0)
    assert abs(found["rise_after_kernel_us"]) <= 200
