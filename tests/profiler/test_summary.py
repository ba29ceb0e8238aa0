"""The summary of a profile by kernel name."""

import pickle

import pytest

from gpuctl import profiler
from gpuctl.profiler import SUMMARY_METRICS, Kernel, Profile


def summary_of(*rows, metrics=SUMMARY_METRICS[:3]):
    kernels = tuple(Kernel(name=name, metrics=metrics, values=tuple(own)) for name, *own in rows)
    return Profile(chip="GH100", metrics=metrics, passes=1, kernels=kernels).summary()


@pytest.mark.parametrize(
    ("compute", "memory", "bound"),
    [
        (90, 70, "compute"),
        (60, 5, "compute"),
        (70, 90, "memory"),
        (5, 60, "memory"),
        (59, 59, "latency"),
        (None, 90, None),
        (90, None, None),
    ],
)
def test_the_bound(compute, memory, bound):
    assert summary_of(("f", 1000, compute, memory))["f"].bound == bound


@pytest.mark.parametrize(
    ("compute", "memory", "tensor", "bound"),
    [
        (94, 95, 94, "compute"),
        (72, 56, 72, "compute"),
        (9, 81, 6, "memory"),
        (87, 60, 0, "compute"),
    ],
    ids=["large bf16", "smaller bf16", "16 rows of bf16", "fp32"],
)
def test_matrix_products_as_an_h200_counted_them(compute, memory, tensor, bound):
    found = summary_of(("f", 1000, compute, memory, tensor), metrics=SUMMARY_METRICS)
    assert found["f"].bound == bound


def test_long_launches_count_for_more_than_many_short_ones():
    found = summary_of(("small", 1e5, 1, 1), *[("add", 1e3, 0, 0)] * 100, ("add", 8e5, 9, 90))
    add = found["add"]
    assert [*found] == ["add", "small"]
    assert (add.launches, add.seconds, add.share) == (101, 0.0009, 0.9)
    assert (add.compute_percent, add.memory_percent, add.bound) == (8, 80, "memory")


def test_other_metrics_add_up_by_their_endings():
    metrics = ("a__b.sum", "a__b.min", "a__b.max", "a__b.sum.per_second", "a__c.sum")
    found = summary_of(("f", 1, 1, 1, 1, 1), ("f", 5, 5, 5, 5, None), metrics=metrics)
    assert [*found["f"].readings.values()] == [6, 1, 5, 3, None]
    assert (found["f"].seconds, found["f"].share, found["f"].bound) == (None, None, None)
    assert "add profiler.SUMMARY_METRICS" in repr(found)


def test_rows_without_a_name_have_time_but_no_bound():
    found = summary_of(("f", 1e6, 90, 1), (None, 3e6, 90, 1))
    assert (found[None].share, found[None].bound, found["f"].share) == (0.75, None, 0.25)


def test_its_forms():
    found = summary_of(("void gemm<4>(float*)", 3e6, 91.2, 40), ("\x1b", 1e6, 2, None))
    assert repr(found).splitlines() == [
        "Kernel  Bound by  Launches  Time (ms)  Time (%)  Compute (%)  Memory (%)",
        "gemm    compute          1          3        75           91          40",
        r"\x1b    -                1          1        25            2           -",
    ]
    assert "\x1b" not in found._repr_html_()
    assert found.to_pandas().loc["void gemm<4>(float*)", "bound"] == "compute"
    assert found.to_pandas()["memory_percent"].isna().tolist() == [False, True]
    assert pickle.loads(pickle.dumps(found)) == found
    assert (repr(summary_of()), len(summary_of().to_pandas())) == ("No kernel was measured.", 0)


def test_kernels_measures_what_it_needs_by_default(gpu):
    with profiler.kernels() as profile:
        gpu.launch("gemm", 25)
        gpu.launch("tiny", 1)
    assert {name: own.bound for name, own in profile.summary().items()} == {
        "gemm": "compute",
        "tiny": "latency",
    }


@pytest.mark.parametrize("chip", ["TU104", "GA100", "GA102", "AD102", "GH100", "GB100", "GB202"])
def test_real_chips_have_its_metrics(each_nvperf, chip):
    assert profiler.config_image(chip, SUMMARY_METRICS).metrics == SUMMARY_METRICS
