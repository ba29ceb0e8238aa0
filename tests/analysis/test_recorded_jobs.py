"""The rules, on PyTorch jobs that were recorded on an H200. Their labels are model-labelled."""

import random

import pytest

import gpuctl
from tests.support.jobs import GPM, RECORDED, explain, kinds, recorded
from tests.support.tools import ROOT

TRACES = ROOT / "tests/analysis/h200_traces"  # Of `gpuctl run` on tests/on_hardware/slow_jobs.
each_job = pytest.mark.parametrize("name", RECORDED)
ALARMS = {
    "idle": ["unused"],
    "matmul_fp32": ["no_tensor_cores"],
    "checkpoint_pauses": ["periodic_pauses"],
}


def label(name):
    return RECORDED[name]["bottleneck"]


@each_job
def test_a_job_gets_its_bottleneck_and_no_false_alarm(name):
    explanation = explain(recorded(name))
    assert explanation.bottleneck == explanation[0].bottleneck == label(name)
    assert kinds(explanation, alarming=True) == ALARMS.get(name, [])


@each_job
@pytest.mark.parametrize("scale", [0.88, 1.12])
def test_no_verdict_hangs_on_a_threshold(name, scale):
    frame = recorded(name)
    units = [field for field in GPM if not field.startswith(("sm_", "graphics"))]
    frame[units] = (frame[units] * scale).clip(upper=100)
    assert explain(frame).bottleneck == label(name)


@each_job
@pytest.mark.parametrize("seed", range(3))
def test_noise_and_lost_values_change_no_verdict(name, seed):
    frame, chance = recorded(name), random.Random(seed)
    for field in [*GPM, "utilization_percent"]:
        noisy = [min(value * chance.uniform(0.85, 1.15), 100) for value in frame[field]]
        noisy = noisy if field in GPM else [*map(round, noisy)]
        frame[field] = [None if chance.random() < 0.2 else value for value in noisy]
    assert explain(frame).bottleneck == label(name)


@each_job
@pytest.mark.parametrize("every", [2, 5, 10])
def test_a_longer_interval_changes_no_verdict(name, every):
    assert explain(recorded(name).iloc[every // 2 :: every]).bottleneck == label(name)


@each_job
def test_without_gpm_it_is_right_or_says_why_it_cannot_tell(name):
    explanation = explain(recorded(name).drop(columns=GPM))
    still_known = "idle", "upload_pinned", "slow_loader", "checkpoint_pauses"
    assert explanation.bottleneck == (label(name) if name in still_known else None)
    assert "no_tensor_cores" not in kinds(explanation)
    assert name == "idle" or "GPM" in str(explanation)


@each_job
def test_without_utilisation_as_on_mig_it_is_still_right(name):
    absent = ["utilization_percent", "pcie_rx_bytes_per_s", "pcie_tx_bytes_per_s"]
    assert explain(recorded(name).drop(columns=absent)).bottleneck == label(name)


@each_job
def test_any_one_missing_field_never_gives_a_wrong_verdict(name):
    frame = recorded(name)
    for field in frame.columns[2:]:
        assert explain(frame.drop(columns=field)).bottleneck in (label(name), None), field


def test_a_power_limit_that_bursts_only_touch_is_no_finding():
    trace = gpuctl.Trace.load(TRACES / "slow_loader.gpuctl")
    assert any("power_cap" in reasons.names for _, reasons in trace.series("throttle_reasons"))
    assert kinds(trace.explain()) == ["start_up"]


def test_a_power_limit_that_leaves_the_clock_crawling_is_a_warning():
    explanation = gpuctl.Trace.load(TRACES / "normalise_at_200_w.gpuctl").explain()
    assert kinds(explanation, alarming=True) == ["power_cap"]
    assert "at 374 MHz instead of 1980.\n  That is far too low" in str(explanation)


@pytest.mark.parametrize("name", ["slow_loader", "tiny_cell", "wide_fp32"])
def test_the_guide_shows_what_is_printed(name):
    guide = (ROOT / "docs/slow-jobs.md").read_text()
    explanation = gpuctl.Trace.load(TRACES / f"{name}.gpuctl").explain()
    assert f"```text\n{explanation}\n```" in guide
