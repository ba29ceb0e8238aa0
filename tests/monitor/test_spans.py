"""Phases, their joules, throttling, and `poll()`. The simulator's counter is the truth."""

import asyncio
import os
import pickle
import threading

import pytest
from pytest import approx  # noqa: PT013

import gpuctl
from gpuctl import ThrottleReason, errors
from gpuctl.testing import Node
from tests.support.traces import BUSY_W, IDLE_W, train

THERMAL, CAP = ThrottleReason.HARDWARE_THERMAL, ThrottleReason.POWER_CAP


@pytest.fixture
def node(gpu_node):
    return gpu_node(Node.of("h100", count=2))


def test_each_name_has_its_time_its_joules_and_its_readings(node):
    with gpuctl.record("power_w", "utilization_percent", interval=0.05) as trace:
        train(node, trace, steps=30, data=0.2, compute=0.3)
    spans = trace.summary(by="span")
    assert [*spans] == ["step", "data", "compute"]
    step, data, compute = spans.values()
    assert [(s.count, s.seconds) for s in spans.values()] == [(30, approx(n)) for n in (15, 6, 9)]
    assert data.joules == approx(2 * 6 * IDLE_W, rel=0.1)
    assert compute.joules_by_device[0] == approx(9 * BUSY_W, rel=0.02)
    assert compute.joules_by_device[1] == approx(9 * IDLE_W, rel=0.01)
    assert step.joules == approx(data.joules + compute.joules) == approx(trace.energy.joules)
    assert trace.energy.joules == approx(9 * BUSY_W + 21 * IDLE_W, rel=0.005)
    assert compute.readings[0]["power_w"].mean > 1.2 * data.readings[0]["power_w"].mean
    assert step.readings[0]["power_w"].samples == approx(300, abs=1)
    assert repr(spans).splitlines()[3].split()[:3] == ["compute", "30", "9.00"]


@pytest.mark.parametrize("preset", ["arc-b580", "rtx4090", "t4", "gb10"])
def test_the_joules_of_a_trace_are_those_of_a_meter_on_any_gpu(gpu_node, preset):
    node = gpu_node(preset)
    with gpuctl.energy() as meter, gpuctl.record("power_w") as trace:
        train(node, trace, steps=4, data=2, compute=3)
    used, spans = trace.energy, trace.summary(by="span")
    assert used.joules == approx(meter.joules, rel=0.01)
    assert used.method == meter.method
    assert abs(used.joules - meter.joules) < used.uncertainty_j < 0.15 * used.joules
    assert spans["compute"].mean_watts == approx(trace.summary()[0]["power_w"].max, rel=0.05)


def test_time_in_spans_of_one_name_counts_once(node):
    def other():
        with trace.span("load"):
            node.clock.advance(1)

    with gpuctl.record("power_w", devices=[0]) as trace, trace.span("load"), trace.span("load"):
        thread = threading.Thread(target=other)
        thread.start()
        thread.join()
        node.clock.advance(1)
    load = trace.summary(by="span")["load"]
    assert (load.count, load.seconds, load.joules) == (3, 2, approx(2 * IDLE_W, rel=0.01))
    assert {span.thread for span in trace.spans} == {threading.get_native_id(), thread.native_id}
    assert {(span.pid, span.host) for span in trace.spans} == {(os.getpid(), trace.hosts[0])}


def test_many_threads_lose_no_span(node):
    def work():
        for _ in range(2000):
            with trace.span("a"):
                pass

    with gpuctl.record("power_w") as trace:
        threads = [threading.Thread(target=work) for _ in range(4)]
        for thread in threads:
            thread.start()
        while any(thread.is_alive() for thread in threads):
            node.clock.advance(0.01)
            assert len(trace.spans) <= 8000
    assert trace.summary(by="span")["a"].count == 8000


def test_a_span_is_read_while_it_is_open_and_ends_with_an_error_or_the_trace(node):
    with gpuctl.record("power_w", devices=[0]) as trace:

        @trace.span("failing")
        def fail():
            node.clock.advance(1)
            assert trace.summary(by="span")["failing"].joules == approx(IDLE_W, rel=0.01)
            raise KeyError

        with pytest.raises(KeyError):
            fail()
        with trace.span("outlives"):
            node.clock.advance(1)
            trace.stop()
            node.clock.advance(1)
    assert [span[:3] for span in trace.spans] == [("failing", 0, 1), ("outlives", 1, 2)]
    assert node.clock.now == 3  # Nothing has waited.


def test_a_generator_is_refused_rather_than_timed_as_nothing(node):
    def batches():
        yield 1

    with gpuctl.record("power_w") as trace, pytest.raises(TypeError, match="span inside it"):
        trace.span("data")(batches)


def test_a_decorated_coroutine_is_a_span_until_it_returns(node):
    with gpuctl.record("power_w", devices=[0]) as trace:

        @trace.span("request")
        async def serve(seconds):
            await asyncio.sleep(0)
            node.clock.advance(seconds)
            return seconds

        assert [asyncio.run(serve(seconds)) for seconds in (1, 2)] == [1, 2]
        with (
            (once := trace.span("once")),
            pytest.raises(RuntimeError, match="again for each"),
            once,
        ):
            pass
    assert [span[:3] for span in trace.spans[:2]] == [("request", 0, 1), ("request", 1, 3)]
    with pytest.raises(RuntimeError, match="has stopped"):
        asyncio.run(serve(1))


def test_what_cannot_be_measured_is_no_number(node):
    with gpuctl.record("power_w") as trace:
        with trace.span("blink"):
            node.clock.advance(0.001)
        with trace.span("before"):
            node.clock.advance(2)
        node.gpus[1].fall_off_bus(after=1)
        with trace.span("after"):
            node.clock.advance(3)
    blink, before, after = trace.summary(by="span").values()
    assert (blink.joules, "too short" in str(blink.missing[0])) == (None, True)
    assert before.joules == approx(4 * IDLE_W, rel=0.01)
    assert (after.joules, [*after.joules_by_device]) == (None, [trace.devices[0]])
    assert isinstance(after.missing[1], errors.DeviceLostError)
    assert (trace.energy.joules, trace.energy.by_device[0].seconds) == (None, approx(5.001))
    assert [(event.kind, event.xid) for event in trace.events if event.xid != 79] == [
        ("lost", None)
    ]
    (gap,) = trace.gaps
    assert gap[:4] == (trace.devices[1], "power_w", approx(3.1), approx(5.001))


def test_a_stall_and_a_hang_lose_no_joules(node):
    node.gpus[0].run(utilization=100)
    node.clock.advance(1)
    with gpuctl.record("power_w", devices=[0]) as trace:
        node.clock.advance(2)
        node.clock.stall(30)
        node.clock.advance(2)
        with node.hang():
            node.clock.advance(4)
        node.clock.advance(2)
    assert trace.energy.joules == approx(40 * BUSY_W, rel=0.01)


def test_quick_spans_seldom_read_the_counter_which_is_dear(node):
    with gpuctl.record("power_w", devices=[0]) as trace:
        train(node, trace, steps=200, data=0.04, compute=0.06)
    reads = [call for call in node.calls if call.symbol == "nvmlDeviceGetTotalEnergyConsumption"]
    assert 10 <= len(reads) <= 13
    assert trace.energy.joules == approx(8 * IDLE_W + 12 * BUSY_W, rel=0.005)


def test_a_slow_answer_at_the_end_loses_no_joules(node):
    with gpuctl.record("temperature_c", devices=[0]) as trace:
        node.clock.advance(3)
        node.slow("nvmlDeviceGetSamples", 0.7)
    assert trace.energy.joules == approx(3 * IDLE_W, rel=0.01)


def test_a_slice_has_the_joules_of_its_board(gpu_node):
    node = gpu_node("h100")
    parts = node.gpus[0].partition("3g.40gb", "2g.20gb")
    with gpuctl.record("memory_used_bytes", devices=[part.uuid for part in parts]) as trace:
        node.clock.advance(2)
    used = trace.energy
    assert ([*used.by_device], used.missing) == ([gpuctl.device(0)], {})
    assert used.joules == approx(2 * IDLE_W, rel=0.01)


def test_mistakes(node):
    with gpuctl.record("power_w") as trace:
        with pytest.raises(TypeError, match="name of a span is a str"), trace.span(3):
            pass
        with pytest.raises(ValueError, match='by is "span" or None'):
            trace.summary(by="mark")
    with pytest.raises(RuntimeError, match="has stopped"), trace.span("late"):
        pass
    with pytest.raises(RuntimeError, match="can be polled"):
        pickle.loads(pickle.dumps(trace)).poll()
    assert repr(trace.summary(by="span")) == "No spans."


def test_how_long_each_throttle_reason_held(node):
    with gpuctl.record("throttle_reasons", "power_w") as trace:
        for reasons, seconds in [(0, 1), (CAP, 2), (CAP | THERMAL, 3), (0, 1)]:
            node.gpus[1].set(throttle_reasons=ThrottleReason(reasons))
            with trace.span(str(ThrottleReason(reasons))):
                node.clock.advance(seconds)
    summary = trace.summary()
    assert summary.throttled[1] == approx({ThrottleReason.IDLE: 0.1, CAP: 5, THERMAL: 3})
    assert summary.throttled[0] == {ThrottleReason.IDLE: approx(7)}
    assert [line.split() for line in repr(summary).splitlines()[-2:]] == [
        ["1", "power_cap", "5.0"],
        ["1", "hardware_thermal", "3.0"],
    ]
    assert trace.summary(by="span")["power_cap"].readings.throttled[1] == {CAP: approx(1.9)}


def test_thinning_keeps_a_brief_throttle_and_a_brief_error(node):
    gpu = node.gpus[0]
    with gpuctl.record("throttle_reasons", "temperature_c", devices=[0], max_bytes=1000) as trace:
        for trouble in range(2):  # Before the first thinning, and after it.
            node.clock.advance(1.25 + 30 * trouble)
            gpu.set(throttle_reasons=THERMAL)
            node.clock.advance(0.1)
            gpu.set(throttle_reasons=ThrottleReason.NONE)
            node.clock.advance(0.2)
            gpu.set(temperature_c=199)
            node.clock.advance(0.1)
            gpu.set(temperature_c=50)
            node.clock.advance(0.1)
        node.clock.advance(30)
    reasons, degrees = trace.series("throttle_reasons"), trace.series("temperature_c")
    assert len(reasons) <= 41
    assert [time for time, value in reasons if value == THERMAL] == approx([1.3, 33.1], abs=0.11)
    assert [time for time, value in degrees if value is None] == approx(
        [g.start for g in trace.gaps]
    )
    assert len(trace.gaps) == 2
    assert trace.summary().throttled[0][THERMAL] == approx(0.2)


def test_a_full_trace_still_adds_up_every_span(node, monkeypatch):
    monkeypatch.setattr("gpuctl.monitor._live.recorder._LEAST_HISTORY_BYTES", 0)

    def run(max_bytes):
        trace = gpuctl.record("throttle_reasons", devices=[0], max_bytes=max_bytes)
        with trace, trace.span("all"):
            train(node, trace, steps=150, data=0.1, compute=0.2)
        return trace

    whole, thinned = run("64MiB"), run(2**15)
    assert len(thinned.spans) < len(whole.spans) / 2
    for name, expected in whole.summary(by="span").items():
        found = thinned.summary(by="span")[name]
        assert (found.count, found.seconds) == (expected.count, approx(expected.seconds))
        assert found.joules == approx(expected.joules, rel=0.005)
    assert thinned.summary().throttled[0] == approx(whole.summary().throttled[0], rel=0.01)


@pytest.mark.parametrize("step", [0.052, 0.45, 3])
def test_poll_gives_each_step_s_joules_once_and_never_waits(node, step):
    count, logged = int(6 / step) + 3, []
    with gpuctl.record("power_w", "memory_used_bytes", "energy_j") as trace:
        node.gpus[0].run(utilization=100, memory=7)
        for _ in range(count):
            node.clock.advance(step)
            calls = len(node.calls)
            logged.append(trace.poll())
            assert len(node.calls) == calls
    assert node.clock.now == approx(count * step)
    steps = [numbers["gpu/joules"] for numbers in logged if "gpu/joules" in numbers]
    assert count - len(steps) == 1 if step > 0.4 else (count - len(steps)) * step < 0.45
    assert steps[2:] == approx([step * (BUSY_W + IDLE_W)] * (len(steps) - 2), rel=0.02)
    last = trace.poll()
    assert sum(steps) + last["gpu/joules"] == approx(last["gpu/total_joules"])
    assert last["gpu/total_joules"] == approx(trace.energy.joules)
    assert trace.poll() == {}
    assert {type(value) for numbers in logged for value in numbers.values()} == {float}
    readings = [numbers for numbers in logged if "gpu0/power_w" in numbers][-1]
    assert (readings["gpu0/power_w"], readings["gpu0/memory_used_bytes"]) == (BUSY_W, 7)
    assert readings["gpu1/energy_j"] == approx(trace.series("energy_j", 1)[-1][1], abs=8)


def test_poll_joins_quick_steps_that_slow_ones_would_leave_far_behind(node):
    with gpuctl.record("power_w") as trace:
        logged = []
        for step in [0.01] * 230 + [2] * 2:
            node.clock.advance(step)
            logged.append(trace.poll())
    given = [numbers for numbers in logged if "gpu/joules" in numbers]
    assert [n["gpu/seconds"] for n in given[:-2]] == approx([0.01] * (len(given) - 2))
    assert len(given) > 230 - 70
    assert sum(n["gpu/seconds"] for n in given) == approx(4.3)
    assert sum(n["gpu/joules"] for n in given) == approx(given[-1]["gpu/total_joules"])
    for n in given[-2:]:
        assert n["gpu/joules"] == approx(n["gpu0/joules"] + n["gpu1/joules"])
        assert n["gpu0/joules"] == approx(IDLE_W * n["gpu/seconds"], rel=0.02)


def test_poll_goes_on_beside_a_lost_gpu(node):
    with gpuctl.record("power_w", "throttle_reasons") as trace:
        node.gpus[0].set(throttle_reasons=CAP)
        node.gpus[1].fall_off_bus(after=1.5)
        for _ in range(4):
            node.clock.advance(1)
            numbers = trace.poll()
    expected = {"gpu/seconds": 1, "gpu0/joules": IDLE_W, "gpu0/power_w": IDLE_W}
    assert numbers == approx(expected | {"gpu0/throttled_s": 1, "gpu1/throttled_s": 0}, rel=0.01)


def test_results_are_indexed_as_devices_are_chosen(node, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "1")
    node.gpus[1].run(os.getpid(), memory=5)
    with gpuctl.record("power_w", devices=[1, 0]) as trace, gpuctl.energy([1, 0]) as meter:
        node.clock.advance(1)
    second = gpuctl.device(1)
    results = trace.summary(), trace.missing, meter.by_device, trace.energy.by_device
    for result in (*results, gpuctl.usage().by_device):
        for name in (1, "1", "cuda:0", second.uuid, second.uuid[:12], second.pci_address):
            assert result[name] is result[second] is result.get(name)
            assert name in result
        for wrong in (2, "cuda:1", True, None, "nonsense"):
            assert (wrong in result, result.get(wrong, 7)) == (False, 7)
    with pytest.raises(KeyError, match="GPU 5 is not among these, which are '1', '0'"):
        trace.summary()[5]
