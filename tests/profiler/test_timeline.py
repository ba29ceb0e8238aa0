"""Timelines, with a real child process, CUPTI's real schedules, and a stand-in for the GPU."""

import gc
import json
import math
import os
import pickle
import signal
import sys
import time
from unittest import mock

import numpy as np
import psutil
import pytest

import gpuctl
from gpuctl import errors
from gpuctl.profiler import timeline
from gpuctl.profiler._timeline import session
from tests.support.cupti import examples_for_a_gpu
from tests.support.exporting import eventually

SM, READ = "sm_active_percent", "dram_read_bytes_per_s"
SLOW = {"interval": 0.002}


@pytest.fixture(autouse=True)
def _no_process_is_left(sampled):
    before = set(psutil.Process().children())
    yield
    assert set(psutil.Process().children()) <= before


def values(t, field):
    return [value for _, value in t.series(field)]


def test_samples_lie_where_the_work_was(sampled, tmp_path):
    with timeline() as t:
        with t.span("step"), t.span("copy"):
            start = sampled.run(0.001, dram=50) - t.start_time
        t.mark("done")
        with pytest.raises(errors.NoDataError, match="only once its `with` block has ended"):
            t.series(SM)
        assert "so far" in t._repr_html_()
    assert (t.chip, t.interval, t.lost, t.notes, t.gaps) == ("GH100", 100e-6, 0, (), [])
    assert (sampled.enabled, sampled.synchronized, t.running) == (0, 1, False)
    busy = [seconds for seconds, percent in t.series(SM) if percent > 50]
    assert (busy[0], len(busy)) == (pytest.approx(start, abs=51e-6), 10)
    assert sum(values(t, READ)) * t.interval == pytest.approx(50 * 3e10 * 0.001)
    assert len(t.series(SM)) == pytest.approx(t.seconds / 100e-6, abs=1)
    frame = t.to_pandas()
    assert set(frame[frame[SM] > 0]["span"]) == {"copy"}
    assert t.summary(by="span")["step"].readings[0][SM].max == 100
    assert "SM %  Tensor %  DRAM %" in repr(t.summary(by="span"))
    assert all(text in t._repr_html_() for text in ("dram read", "GB/s", "copy", "done"))
    assert "dram read bytes" not in t._repr_html_()
    assert "does not fit" in str(t.missing[0]["fp32_active_percent"])

    copy = pickle.loads(pickle.dumps(t))
    assert (repr(copy), copy.metrics, copy.series(SM)) == (repr(t), t.metrics, t.series(SM))
    t.save(tmp_path / "saved")
    assert gpuctl.Trace.load(tmp_path / "saved").series(READ) == t.series(READ)


@pytest.mark.parametrize(
    ("work", "bottleneck"),
    [
        ({"tensor": 85, "dram": 20}, "compute"),
        ({"dram": 90}, "memory_bandwidth"),
        ({"sm": 1}, "small_kernels"),
    ],
)
def test_explain(sampled, work, bottleneck):
    with timeline(**SLOW) as t:
        sampled.run(0.3, goes_on=True, **work)
    assert t.explain().bottleneck == bottleneck


def test_metrics_of_ones_own_on_a_gpu_without_a_context(sampled):
    sampled.no_context, name = 1, "dram__bytes_read.sum"
    with timeline(name, interval="2ms", device=np.int32(0), max_bytes="1M") as t:
        sampled.run(0.01, dram=10)
    assert (t.fields, t.metrics, sampled.synchronized) == ((name,), {name: name}, 0)
    assert sum(values(t, name)) == pytest.approx(3e9)
    assert name in t._repr_html_()
    whole = json.loads(t.to_json())
    assert (whole["chip"], whole["lost"]) == ("GH100", 0)
    assert whole["devices"][0]["series"] == {name: [*map(list, t.series(name))]}
    assert (
        t.explain(devices=[np.int32(0)]).bottleneck,
        "default fields" in t.explain()[0].reason,
    ) == (None, True)


def test_a_chip_that_counts_cycles_has_its_interval_measured(sampled):
    sampled.chip = b"GA100"
    with timeline(**SLOW) as t:
        sampled.run(0.02)
    assert (t.interval, t.lost, t.fields[-1]) == (0.0016, 0, "fp32_active_percent")


def test_it_decodes_as_it_goes_and_keeps_to_its_memory(sampled):
    with timeline(SM, interval=0.001, max_bytes=16 * 100) as t:
        sampled.run(0.003)
        sampled.run(0.5, sm=10)
        sampled.wait_for_decoding()
    times = [seconds for seconds, _ in t.series(SM)]
    assert 48 <= len(times) <= 100
    assert np.ptp(np.diff(times)) < 1e-6
    figures = t.summary()[0][SM]
    assert (figures.max, figures.samples) == (100, pytest.approx(t.seconds * 1000, rel=0.1))


@pytest.mark.parametrize("report", [1, 2], ids=["flag", "return code"])
def test_an_overflow_leaves_a_gap_and_sampling_goes_on(sampled, report):
    t = timeline(**SLOW)
    sampled.wait_for_decoding()
    sampled.overflow = report
    eventually(lambda: not sampled.overflow)
    sampled.wait_for_decoding()
    sampled.run(0.01, sm=42)
    with pytest.warns(RuntimeWarning, match="are lost. Samples came faster") as caught:
        t.stop()
    assert caught[0].filename == __file__
    [gap] = [gap for gap in t.gaps if gap.field == SM]
    assert t.lost == round((gap.end - gap.start) / 0.002) > 0
    assert t.summary()[0][SM].samples + t.lost == pytest.approx(t.seconds / 0.002, abs=2)
    assert (values(t, SM).count(None), t.summary()[0][SM].max) == (1, 42)
    assert "are lost" in t._repr_html_()


def test_a_reader_that_was_held_up_catches_up(sampled):
    with timeline(SM) as t:
        os.kill(sampled.enabled, signal.SIGSTOP)
        time.sleep(0.6)  # More than one counter data image holds.
        os.kill(sampled.enabled, signal.SIGCONT)
    assert (t.lost, len(t.series(SM))) == (0, pytest.approx(t.seconds * 1e4, abs=1))


def test_times_from_another_clock_are_not_believed(sampled):
    sampled.clock_error = 40 * 10**9
    warned = pytest.warns(RuntimeWarning, match=r"\(\d+.\d%\) are lost. CUPTI's times are \+[34]")
    with warned, timeline(**SLOW) as t:
        sampled.run(0.05)
    assert (values(t, SM), t.explain().bottleneck) == ([None], None)


@pytest.mark.parametrize(("percent", "kept"), [(104, 100), (5000, None), (math.nan, None)])
def test_an_impossible_value_is_no_number(sampled, percent, kept):
    with timeline(SM, **SLOW) as t:
        sampled.run(0.02, sm=percent)
    assert values(t, SM).count(kept) >= 8
    assert t.summary()[0][SM].max <= 100
    assert ("cannot be true" in str(t.missing[0].get(SM))) == (kept is None)


@pytest.mark.parametrize(
    "failing", ["cuptiPmSamplingDecodeData", "cuptiProfilerHostEvaluateToGpuValues"]
)
def test_samples_from_before_a_failure_are_kept(sampled, failing):
    t = timeline(**SLOW)
    sampled.run(0.01, sm=42)
    for _ in range(2):  # Values are worked out while the next samples are decoded.
        sampled.wait_for_decoding()
    sampled.fail(failing, 9)
    time.sleep(0.2)
    with pytest.raises(errors.GpuError, match="CUPTI_ERROR_HARDWARE"):
        t.stop()
    end = pytest.approx(t.seconds)
    assert (t.summary()[0][SM].max, t.gaps[0].end, sampled.enabled) == (42, end, 0)


@pytest.mark.parametrize("failing", ["", "cuCtxSynchronize", "cuptiPmSamplingStop"])
def test_the_blocks_exception_wins(sampled, failing):
    def work():
        with t, t.span("cut short"):
            sampled.run(0.01, sm=42)
            sampled.wait_for_decoding()
            sampled.fail(failing, 719)
            raise KeyboardInterrupt

    t = timeline(**SLOW)
    with pytest.raises(KeyboardInterrupt):
        work()
    assert (t.summary()[0][SM].max, t.spans[0].name, sampled.enabled) == (42, "cut short", 0)


@pytest.mark.parametrize(
    ("function", "code", "error", "text"),
    [
        ("cuptiPmSamplingGetCounterAvailability", 35, errors.NoPermissionError, "SYS_ADMIN"),
        ("cuptiPmSamplingSetConfig", 26, errors.BusyError, "dcgmi profile --pause"),
        ("cuptiProfilerInitialize", 15, errors.DriverMismatchError, "GPUCTL_CUPTI_LIBRARY"),
        ("cuptiPmSamplingStart", 27, errors.NotSupportedError, "cuptiPmSamplingStart"),
    ],
)
def test_the_errors_are_those_of_kernels(sampled, function, code, error, text):
    sampled.fail(function, code)
    with pytest.raises(error, match=text) as caught:
        timeline()
    assert (caught.value.code, caught.value.function, sampled.enabled) == (code, function, 0)


def test_which_gpus_can_be_sampled(sampled):
    sampled.no_context = 1
    with pytest.raises(errors.UninitializedError, match="no CUDA context"):
        timeline()
    with pytest.raises(errors.NotSupportedError, match="CUDA finds none with the UUID GPU-1"):
        timeline(device=1)


def test_a_second_timeline_is_refused_until_the_first_is_gone(sampled):
    first = timeline(**SLOW)
    with pytest.raises(errors.BusyError, match="Another profiler is sampling"):
        timeline()
    del first
    gc.collect()
    assert sampled.enabled == 0


def test_a_process_that_crashes(sampled):
    t = timeline(**SLOW)
    sampled.fail("cuptiPmSamplingDecodeData", -3)
    time.sleep(0.2)
    with pytest.raises(errors.GpuError, match="ended early, with status 3"):
        t.stop()
    assert t.lost == pytest.approx(t.seconds / 0.002, abs=1)


def test_a_process_that_hangs(sampled, monkeypatch):
    t = timeline(**SLOW)
    monkeypatch.setattr(session, "_PATIENCE_S", 0.2)
    sampled.fail("cuptiPmSamplingStop", 0)
    with pytest.raises(errors.GpuTimeoutError, match="no answer"):
        t.stop()


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_fork_leaves_it_alone_and_it_ends_with_its_parent(sampled):
    with timeline(**SLOW) as t:
        if not (pid := os.fork()):
            t.stop()
            t._recorder._child.end()  # As at exit.
            os._exit(0)
        os.waitpid(pid, 0)
        sampled.run(0.01, sm=42)
    assert t.summary()[0][SM].max == 42
    if not (pid := os.fork()):
        try:
            t = timeline(device=t.devices[0], **SLOW)
        finally:
            os._exit(int(not sampled.enabled))
    assert os.waitpid(pid, 0)[1] == 0
    eventually(lambda: not sampled.enabled)


@pytest.mark.parametrize(
    ("arguments", "error", "text"),
    [
        ({"interval": 1e-6}, ValueError, "from 5e-6 to 0.1"),
        ({"interval": "1s"}, ValueError, "from 5e-6 to 0.1"),
        ({"max_bytes": 100}, ValueError, "at least 1024"),
        ({"metrics": []}, ValueError, "at least one metric"),
        ({"metrics": 100e-6}, TypeError, "float"),
    ],
)
def test_bad_arguments(arguments, error, text):
    with pytest.raises(error, match=text):
        timeline(**arguments)


def test_the_manuals_examples(sampled, monkeypatch, capsys, tmp_path):
    def multiply(_):
        start_us = sampled.run(0.05, dram=90, goes_on=True) * 1e6 - base_s * 1e6
        kernels[:] = [{"ph": "X", "name": "mul", "pid": 0, "tid": 7, "ts": start_us, "dur": 5e4}]

    def export(path):
        document = {"baseTimeNanoseconds": base_s * 10**9, "traceEvents": kernels}
        (tmp_path / path).write_text(json.dumps(document))

    torch, kernels, base_s = mock.MagicMock(), [], int(time.time()) - 1000
    torch.ones().mul_ = multiply
    torch.profiler.profile().__enter__().export_chrome_trace = export
    monkeypatch.setitem(sys.modules, "torch", torch)
    monkeypatch.chdir(tmp_path)
    names = {}
    for code in examples_for_a_gpu("timeline("):
        sampled.works = 0
        exec(code, names)
    assert "Bottleneck: memory_bandwidth" in capsys.readouterr().out
    events = json.loads((tmp_path / "both.json").read_text())["traceEvents"]
    rise = next(e for e in events if e["name"] == SM and e["args"]["value"])
    assert (events[0], rise["ts"]) == (kernels[0], pytest.approx(kernels[0]["ts"] - 50, abs=51))
