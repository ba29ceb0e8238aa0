"""The true energy lies within the stated uncertainty, whatever happens to the process or clock."""

import random

import pytest

import gpuctl
from tests.support.fuzz import LENGTH, SEED

SESSIONS = 10 * LENGTH


class Session:
    """Runs random loads, stalls and clock steps, and counts the true joules by itself."""

    def __init__(self, node, generator, lowest, highest):
        self.node, self.random, self.range = node, generator, (lowest, highest)
        self.joules = 0
        self.change_load()

    def change_load(self):
        self.watts = self.random.choice([*self.range, round(self.random.uniform(*self.range))])
        self.node.gpus[0].set(power_w=self.watts)

    def go_on(self):
        """Stretches of a stall have loads of their own, which nothing sees."""
        choose, clock = self.random, self.node.clock
        stalled = choose.random() < 0.15
        for _ in range(choose.randint(1, 4)):
            if choose.random() < 0.7:
                self.change_load()
            longest = 5 if stalled else choose.choice([0.1, 1, 1, 4])
            seconds = round(0.03 * (longest / 0.03) ** choose.random(), 4)
            if choose.random() < 0.05:
                step = choose.choice([-1, 1]) * 10 ** choose.uniform(-3, 4)
                clock.step_wall_clock(step, after=choose.uniform(0, seconds))
            (clock.stall if stalled else clock.advance)(seconds)
            self.joules += self.watts * seconds

    def measure(self, count):
        meter, truths = gpuctl.energy(), []
        for _ in range(count):
            if self.random.random() < 0.5:
                self.go_on()
            before = self.joules
            with meter:
                for _ in range(self.random.choice([1, 1, 1, 2, 12])):
                    self.go_on()
            truths.append(self.joules - before)
        self.go_on()
        return [*zip(meter.windows, truths, strict=True), (meter.total, sum(truths))]

    def record(self):
        before = self.joules
        with gpuctl.record("power_w") as trace:
            for _ in range(self.random.choice([1, 3, 12, 30])):
                with trace.span("step"):
                    self.go_on()
        return trace.energy, self.joules - before


def check(found, typical):
    given = [(used, truth) for used, truth in found if used.joules is not None]
    errors = sorted(abs(used.joules - truth) / used.uncertainty_j for used, truth in given)
    stated = sorted(used.uncertainty_j / truth for used, truth in given)
    covered = sum(error <= 1 for error in errors) / len(errors)
    print(f"{len(given)} of {len(found)} given, {covered:.1%} covered, worst {errors[-1]:.2f}")
    assert len(given) > 0.75 * len(found)
    assert covered >= 0.95
    assert errors[-1] <= 3
    assert stated[len(stated) // 2] < typical  # A huge uncertainty would be honest too.


@pytest.mark.parametrize(
    ("preset", "watts", "lacks", "typical"),
    [
        ("h100", (75, 700), (), 0.1),
        ("h100", (75, 700), ("samples",), 0.3),
        ("h100", (75, 700), ("counter",), 0.25),
        ("h100", (75, 700), ("samples", "counter"), 0.8),
        ("max1550", (100, 600), (), 0.3),
    ],
)
def test_over_random_loads_stalls_and_clock_steps(preset, watts, lacks, typical):
    found = []
    for number in range(SESSIONS):
        with gpuctl.testing.simulate(preset) as node:
            if "samples" in lacks:
                node.fail("nvmlDeviceGetSamples", "NOT_SUPPORTED")
            if "counter" in lacks:
                node.gpus[0].set(energy_j=None)
            session = Session(node, random.Random(f"{SEED} {number}"), *watts)
            node.clock.advance(3)
            found += session.measure(15)
    check(found, typical)


def test_a_trace_with_spans_is_as_honest():
    found = []
    for number in range(SESSIONS):
        with gpuctl.testing.simulate("h100") as node:
            session = Session(node, random.Random(f"{SEED} {number}"), 75, 700)
            node.clock.advance(3)
            found += (session.record() for _ in range(4))
    check(found, 0.15)
