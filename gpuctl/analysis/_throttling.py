"""Clocks that heat, the hardware's protection or the power limit held down."""

import itertools
from collections.abc import Iterator
from typing import NamedTuple

from gpuctl.analysis._columns import NOTHING, between, durations, known, mean, runs
from gpuctl.analysis._data import Kind, Samples, Symptom
from gpuctl.analysis._thresholds import CRAWLING, IDLE, MUCH, NOTABLE, WINDOW_S
from gpuctl.analysis._words import duration
from gpuctl.analysis._work import CLOCK, Work
from gpuctl.model import ThrottleReason

_MOST_INTERVALS = 1000


class _Slowdown(NamedTuple):
    """Some throttle reasons, the fields that count their seconds, and the share that matters."""

    kind: Kind
    reasons: int
    counters: tuple[str, ...]
    least: float
    cause: str
    advice: str


# Where several hold at once, the time belongs to the first.
_SLOWDOWNS = (
    _Slowdown(
        "thermal_throttling",
        ThrottleReason.SOFTWARE_THERMAL | ThrottleReason.HARDWARE_THERMAL,
        ("slowdown_software_thermal_s", "slowdown_hardware_thermal_s"),
        IDLE,
        "Heat",
        "Have its cooling checked, or move the job to another GPU.",
    ),
    _Slowdown(
        "hardware_throttling",
        ThrottleReason.HARDWARE_SLOWDOWN | ThrottleReason.POWER_BRAKE,
        ("slowdown_power_brake_s",),
        IDLE,
        "The hardware's own protection",
        "Have the machine's power supply and cables checked.",
    ),
    _Slowdown(
        "power_cap",
        ThrottleReason.POWER_CAP,
        (),
        NOTABLE,
        "The power limit",
        "This is normal under heavy load; raise the limit if it is below the GPU's default.",
    ),
)


def throttling(samples: Samples, work: Work, top_clock: float) -> Iterator[Symptom]:
    """Yield each slowdown. Its cost is judged by the highest clock of any GPU of its model."""
    columns, working = samples.columns, (work.start, work.end)
    times, flags = known(between(columns.get("throttle_reasons", NOTHING), *working))
    seen, earlier = {*flags}, 0
    lasting = durations(times) if any(seen) else []
    for slowdown in _SLOWDOWNS:
        ours = {own for own in seen if int(own) & slowdown.reasons and not int(own) & earlier}
        held = bytes(map(ours.__contains__, flags)) if ours else b""
        seconds = sum(itertools.compress(lasting, held))
        if samples.throttled_s is not None:  # Thinning prefers the samples in which a flag changes.
            seconds = min(sum(samples.throttled_s.get(int(own), 0) for own in ours), work.seconds)
        for counter in slowdown.counters:  # These also count what happened between samples.
            _, counted = known(between(columns.get(counter, NOTHING), *working))
            seconds = min(max(seconds, counted[-1] - counted[0] if counted else 0), work.seconds)
        earlier |= slowdown.reasons
        # A bare hardware slowdown also shows for a moment whenever the clocks change.
        shortest = WINDOW_S if slowdown.kind == "hardware_throttling" else 0
        if seconds < max(slowdown.least * work.seconds, shortest):
            continue
        during = [*itertools.islice(runs(times, lasting, held), _MOST_INTERVALS)] or [working]
        if len(during) == _MOST_INTERVALS:
            during.append((times[held.rindex(1)],) * 2)
        held_at = {*itertools.compress(times, held)}
        clock_times, clocks = columns.get(CLOCK, NOTHING)
        low = itertools.compress(clocks, map(held_at.__contains__, clock_times))
        clock = mean([*filter(None, low)])
        is_at_top = clock is not None and clock >= (1 - IDLE) * top_clock
        if slowdown.kind == "power_cap" and is_at_top and seconds < (1 - MUCH) * work.seconds:
            continue  # Bursts only touched the limit. Held throughout, it may have set the top.
        yield _symptom(slowdown, work, seconds, clock, top_clock)._replace(during=during)


def _symptom(
    slowdown: _Slowdown, work: Work, seconds: float, clock: float | None, top_clock: float
) -> Symptom:
    numbers, lost, cause, details = {}, None, slowdown.cause, ""
    if clock is not None:
        numbers = {CLOCK: clock, "highest_sm_clock_mhz": top_clock}
        details = f", at {clock:.0f} MHz"
        if clock < (1 - IDLE) * top_clock:
            lost = min(seconds, work.busy * work.seconds) * (1 - clock / top_clock)
            details += f" instead of {top_clock:.0f}"
    if slowdown.kind == "thermal_throttling":
        if (hottest := work.peak("temperature_c")) is not None:
            numbers["temperature_c"] = hottest
            details += f"; it reached {hottest:.0f} °C"
    elif slowdown.kind == "power_cap" and (limit := power_limit(work)):
        numbers["power_limit_w"] = limit
        cause += f" of {limit:.0f} W"
    message = f"{cause} held the clock down for {duration(seconds)}{details}."
    alarming, advice = slowdown.kind != "power_cap", slowdown.advice
    if not alarming and clock is not None and clock < CRAWLING * top_clock:
        alarming, advice = True, "That is far too low for this work; have the limit raised."
    return Symptom(slowdown.kind, seconds, (), lost, alarming, numbers, message, advice)


def power_limit(work: Work) -> float | None:
    """Return the limit that held during the work, in watts."""
    return work.peak("enforced_power_limit_w", "power_limit_w")
