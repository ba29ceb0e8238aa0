"""The range profiler's logic, on a stand-in for CUPTI and the real NVPerf's schedules."""

import math
import signal
import sys
import threading
from unittest import mock

import pandas
import pytest

from gpuctl import cupti, errors, profiler
from gpuctl.cupti._params import _lent
from tests.support.cupti import examples_for_a_gpu

READ = "dram__bytes_read.sum"
FADD = "smsp__sass_thread_inst_executed_op_fadd_pred_on.sum"
STARTING = [
    "cuCtxGetCurrent",
    "cuptiSubscribe",
    "cuptiProfilerInitialize",
    "cuptiProfilerGetCounterAvailability",
    "cuCtxGetDevice",
    "cuptiDeviceGetChipName",
    "cuptiRangeProfilerEnable",
    "cuptiRangeProfilerGetCounterDataSize",
    "cuptiRangeProfilerCounterDataImageInitialize",
    "cuptiRangeProfilerSetConfig",
    "cuptiEnableCallback",
    "cuCtxSynchronize",
    "cuptiRangeProfilerStart",
    "cuptiRangeProfilerPushRange",
]
ENDING = [
    "cuCtxPushCurrent_v2",
    "cuptiRangeProfilerPopRange",
    "cuptiRangeProfilerStop",
    "cuptiRangeProfilerDecodeData",
    "cuptiRangeProfilerGetCounterDataInfo",
    "NVPW_MetricsEvaluator_SetDeviceAttributes",
    "NVPW_MetricsEvaluator_EvaluateToGpuValues",
]


@pytest.fixture(autouse=True)
def _everything_is_given_back(gpu):
    handler = signal.getsignal(signal.SIGINT)
    yield
    assert gpu.held() == []
    assert _lent == {}
    assert signal.getsignal(signal.SIGINT) is handler


def measure(work, metrics=READ, **options):
    with profiler.kernels(metrics, **options) as profile:
        work()
    return profile


def rows(profile):
    return [(kernel.name, kernel[READ]) for kernel in profile]


def test_a_row_for_each_launch(gpu):
    gpu.launch("before", 1)
    with profiler.kernels([READ]) as profile:
        gpu.launch("_ZN2at6native4fillILi4EEEvPf", 10)
        gpu.launch("refused", 20, status=1)
        gpu.launch("f", 30, cbid=cupti.CUPTI_DRIVER_TRACE_CBID_cuLaunchKernelEx_ptsz)
    gpu.launch("after", 40)
    assert rows(profile) == [("void at::native::fill<4>(float*)", 10), ("f", 30)]
    assert (profile.chip, profile.passes, profile.dropped, profile.notes) == ("GH100", 1, 0, ())


def test_several_passes_run_the_block_once(gpu):
    profile = measure(lambda: gpu.launch("add", 5), [READ, FADD])
    assert (profile.passes, gpu.calls().count("launch")) == (2, 1)
    assert (profile[0][READ], profile[0][FADD]) == (5, 10)
    assert gpu["config_size"] == len(profiler.config_image("GH100", [READ, FADD]).data)


def test_two_profiles_in_a_row_keep_apart(gpu):
    session = profiler.kernels(READ)
    with session as first:
        gpu.launch("a", 1)
    with session as second:
        gpu.launch("b", 2)
    assert (rows(first), rows(second)) == ([("a", 1)], [("b", 2)])


def test_an_empty_block():
    assert repr(measure(lambda: None)) == "No kernel was measured."


def test_there_are_no_results_inside_the_block(gpu):
    with profiler.kernels(READ) as profile:
        assert repr(profile) == f"<Profile of {READ}: no results>"
        with pytest.raises(errors.NoDataError, match="block has ended"):
            len(profile)


def test_in_another_thread(gpu):
    done = []
    thread = threading.Thread(target=lambda: done.append(measure(lambda: gpu.launch("a", 1))))
    thread.start()
    thread.join()
    assert rows(*done) == [("a", 1)]


# What is missing


@pytest.mark.parametrize("cupti_counts_them", [True, False])
def test_dropped_kernels_are_reported(gpu, cupti_counts_them):
    gpu["counts_drops"] = cupti_counts_them
    with pytest.warns(RuntimeWarning, match="3 of 5 kernels were dropped. Raise max_k") as caught:
        profile = measure(lambda: [gpu.launch(f"k{n}", n) for n in range(5)], max_kernels=2)
    assert (rows(profile), profile.dropped) == ([("k0", 0), ("k1", 1)], 3)
    assert repr(profile).endswith(str(caught[0].message))
    assert caught[0].filename == __file__


@pytest.mark.parametrize("value", [math.nan, math.inf])
def test_a_missing_reading_is_none(gpu, value):
    profile = measure(lambda: gpu.launch("a", value))
    assert rows(profile) == [("a", None)]
    assert repr(profile).split()[-1] == "-"
    assert profile.to_pandas()[READ][0] is pandas.NA


def test_no_row_gets_the_name_of_another_launch(gpu):
    with pytest.warns(RuntimeWarning, match="No row is named"):
        profile = measure(lambda: (gpu.run_unannounced(1), gpu.launch("a", 2)))
    assert rows(profile) == [(None, 1), (None, 2)]


def test_names_stop_at_a_graph(gpu):
    def work():
        gpu.launch("a", 1)
        gpu.launch(None, 2, cbid=cupti.CUPTI_DRIVER_TRACE_CBID_cuGraphLaunch)
        gpu.launch("b", 3)

    with pytest.warns(RuntimeWarning, match="CUDA graph"):
        assert rows(measure(work)) == [("a", 1), (None, 2), (None, 3)]


def test_launches_that_overlap_are_not_named(gpu):
    def work():
        gpu.launch("a", 1, meanwhile=lambda: gpu.launch("b", 2))
        gpu.launch("c", 3, meanwhile=lambda: gpu.launch("c", 4))

    with pytest.warns(RuntimeWarning, match="at the same time"):
        assert rows(measure(work)) == [(None, 1), (None, 2), ("c", 3), ("c", 4)]


def test_the_block_may_move_to_another_context(gpu):
    def work():
        gpu.launch("here", 1)
        gpu["current"] = 0x50000
        gpu.launch("there", 2)

    with pytest.warns(RuntimeWarning, match="other CUDA contexts were not measured: 1"):
        assert rows(measure(work)) == [("here", 1)]
    assert gpu["current"] == 0x50000


# Errors


@pytest.mark.parametrize("cuda_has_started", [True, False])
def test_no_context(gpu, cuda_has_started):
    gpu["current"] = 0
    if not cuda_has_started:
        gpu.fail("cuCtxGetCurrent", 3)
    with pytest.raises(errors.UninitializedError, match=r"no CUDA context.*torch\.zeros"):
        measure(pytest.fail)


@pytest.mark.parametrize(
    ("function", "code", "kind", "cure"),
    [
        ("cuptiProfilerInitialize", 35, errors.NoPermissionError, "RestrictProfilingToAdminUsers"),
        ("cuptiRangeProfilerEnable", 35, errors.NoPermissionError, "SYS_ADMIN"),
        ("cuptiProfilerGetCounterAvailability", 26, errors.BusyError, "dcgmi profile --pause"),
        ("cuptiSubscribe", 39, errors.BusyError, "torch.profiler"),
    ],
)
def test_refusals_have_their_cures(gpu, function, code, kind, cure):
    gpu.fail(function, code)
    with pytest.raises(kind, match=cure) as caught:
        measure(pytest.fail)
    assert (type(caught.value), caught.value.code, caught.value.function) == (kind, code, function)


def test_a_profile_inside_another_leaves_that_running(gpu):
    with profiler.kernels(READ) as outer:
        with pytest.raises(errors.BusyError, match="being profiled already"):
            measure(pytest.fail)
        gpu.launch("a", 1)
    assert rows(outer) == [("a", 1)]


def test_a_wrong_metric_takes_no_counters(gpu):
    with pytest.raises(errors.NotFoundError, match=f"Did you mean {READ}"):
        measure(pytest.fail, "dram__bytes_read")
    assert "cuptiRangeProfilerEnable" not in gpu.calls()


@pytest.mark.parametrize(
    ("value", "kind"), [(0, ValueError), (2**32, ValueError), (1.5, TypeError), (True, TypeError)]
)
def test_bad_max_kernels(value, kind):
    with pytest.raises(kind, match="max_kernels must be"):
        profiler.kernels(READ, max_kernels=value)


# Release


@pytest.mark.parametrize("function", STARTING + ENDING)
def test_release_whichever_call_fails(gpu, function):
    gpu.fail(function, 999)
    with pytest.raises(errors.GpuError, match=function):
        measure(lambda: gpu.launch("a", 1))
    gpu.fail("nothing", 0)
    assert rows(measure(lambda: gpu.launch("b", 2))) == [("b", 2)]


@pytest.mark.parametrize("kind", [ZeroDivisionError, KeyboardInterrupt, SystemExit])
def test_an_exception_keeps_the_rows_so_far(gpu, kind):
    with pytest.raises(kind), profiler.kernels(READ) as profile:  # noqa: PT012
        gpu.launch("a", 1)
        raise kind
    assert rows(profile) == [("a", 1)]


def test_a_broken_context_does_not_hide_the_exception_of_the_block(gpu):
    def crash():
        gpu.fail("cuCtxSynchronize", 700)
        raise RuntimeError("an illegal memory access")

    with pytest.raises(RuntimeError, match="illegal memory"):
        measure(crash)
    assert "cuptiRangeProfilerStop" in gpu.calls()


@pytest.fixture
def ctrl_c_raises():
    """As in a terminal: a job in the background ignores SIGINT."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    assert signal.signal(signal.SIGINT, before) is signal.default_int_handler


@pytest.mark.parametrize(
    "function", [*STARTING, *ENDING, "cuptiRangeProfilerDisable", "cuptiUnsubscribe"]
)
def test_release_wherever_ctrl_c_arrives(gpu, ctrl_c_raises, function):
    gpu.interrupt_in(function)
    with pytest.raises(KeyboardInterrupt):
        measure(lambda: gpu.launch("a", 1))
    assert rows(measure(lambda: gpu.launch("b", 2))) == [("b", 2)]


def test_ctrl_c_during_a_launch_stops_the_block_there(gpu, ctrl_c_raises):
    with pytest.raises(KeyboardInterrupt), profiler.kernels(READ) as profile:  # noqa: PT012
        gpu.launch("a", 1)
        gpu.interrupt_in("launch")
        gpu.launch("b", 2)
        gpu.launch("c", 3)
    assert rows(profile) == [("a", 1), ("b", 2)]


def test_the_manuals_example(gpu, monkeypatch, capsys):
    torch = mock.MagicMock()
    torch.ones().__add__.side_effect = lambda other: gpu.launch("add", 1234)
    monkeypatch.setitem(sys.modules, "torch", torch)
    rows, summary = examples_for_a_gpu("kernels(")
    exec(rows, names := {"step": lambda: gpu.launch("gemm", 40)})
    assert capsys.readouterr().out.endswith("add 1234.0\n")
    exec(summary, names)
    assert capsys.readouterr().out.endswith("gemm compute 1 4e-08 1.0\n")
