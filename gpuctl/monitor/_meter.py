"""Following one GPU's energy for as long as any window needs it."""

import functools
import os
from collections.abc import Iterable, Sequence
from typing import Literal, NamedTuple

from gpuctl import host
from gpuctl._guards import new_lock
from gpuctl.collect import DEFAULT_TIMEOUT_S, Collector, Round, Sampler
from gpuctl.errors import GpuError, NoDataError
from gpuctl.hardware import Device, ask
from gpuctl.monitor._counter import TICK_S, Poll, RunningTotal, Total
from gpuctl.monitor._sensor import LAG_DOUBT_S, LOOKAHEAD_S, Estimate, Samples
from gpuctl.monitor._timestamps import Timestamps, read_clocks

Method = Literal["samples", "counter", "integration"]

_POLL_S = 0.5  # The driver keeps 2.4 s of samples.
_SPARING_POLL_S = 1.9  # The driver spins for 3 ms or more to read the counter.
_PATIENCE_S = 0.6
_SHORTEST_S = {"samples": 0.025, "counter": 2 * TICK_S, "integration": 2 * TICK_S}
_SAMPLES_BIAS = 0.01  # Against the counter.
_LONG_S = 10  # From here on, the counter's tick costs less than that bias.


class Moment:
    """One end of a window. What is known of it is filled in when the samples have come."""

    def __init__(self, time: float, error: GpuError | None = None) -> None:
        self.time = time
        self.sampled: Estimate | None = None
        self.polled: Total | None = None
        self.error = error
        self.pending = False


class Measured(NamedTuple):
    """The energy between two moments.

    Attributes:
        refusal: Why it is no figure by itself. Then `joules` is good only as part of a sum, and
            `uncertainty_j` is the most that the GPU can have used.
    """

    joules: float
    uncertainty_j: float
    method: Method
    refusal: GpuError | None = None


class Meter:
    """Collects in the background, shared by all windows on one GPU.

    Making one, `collect` and `polled_moment` call the driver, and so belong on a worker. It is
    never called under the lock, so a call that hangs blocks no reader.

    Args:
        device: The GPU.
        users: How many hold it from the start. It forgets its samples when none does.

    Attributes:
        has_samples: Whether the driver keeps power samples.
        shortest_s: The shortest window that can be measured.
    """

    def __init__(self, device: Device, users: int = 0) -> None:
        self._device, self._host = device, host.current
        self._lock = new_lock()
        self._samples = Samples()
        self._pending: list[Moment] = []
        self._users = users
        self._sampler: Sampler[None] | None = None
        self._error: GpuError | None = None
        self._polls, self._timestamps = RunningTotal(device), Timestamps(read_clocks(self._host))
        self._polled_method: Method = "counter" if self._polls.has_counter else "integration"
        self.has_samples = self._fetch_samples()
        self._best_method: Method = "samples" if self.has_samples else self._polled_method
        self.shortest_s = _SHORTEST_S[self._best_method] - 1e-9

    @property
    def most_watts(self) -> float:
        """The most that the GPU can draw."""
        return self._polls.most_watts

    @property
    def has_counter(self) -> bool:
        """Whether the GPU counts joules itself."""
        return self._polls.has_counter

    def _fetch_samples(self) -> bool:
        asked_at = self._host.monotonic()
        try:
            buffer = ask(self._device, lambda link: link.power_samples())
        except GpuError:
            return False
        # A simulated clock has a lock of its own, so the time is not read under this one.
        clocks = read_clocks(self._host)
        with self._lock:
            if trusted := self._timestamps.trusted(buffer, asked_at, clocks):
                self._samples.add(trusted)
                self._polls.peak_watts = max(self._polls.peak_watts, *(w for _, w in trusted))
        return bool(trusted)

    def _poll(self) -> None:
        try:
            reading = self._polls.read()
        except GpuError as error:
            self._error = error.with_traceback(None)
            return
        with self._lock:
            self._error = None
            self._polls.add(reading)

    def collect(self, *, sparing: bool = False) -> None:
        """Read the driver, and settle the moments that it now tells all about.

        With `sparing`, samples stand in for a counter that has been read a short while ago.
        """
        began = self._host.monotonic()
        if not (sparing and self._samples_replace_poll(began)):
            self._poll()
            if self.has_samples:
                self._fetch_samples()
        with self._lock:
            reach = max(self._samples.latest - LOOKAHEAD_S, began - _PATIENCE_S)
            for moment in self._pending:
                self._fill(moment)
                moment.pending = moment.time > reach
            self._pending = [moment for moment in self._pending if moment.pending]
            self._samples.forget_old()
        self._retire_if_idle()

    def _samples_replace_poll(self, now: float) -> bool:
        """Fetch the samples if the last poll is recent, and say if they cover the time since."""
        polls, since = self._polls, self._polls.last.reading.asked_at
        if not polls.has_counter or polls.interrupted or self._error:
            return False
        if now - since >= _SPARING_POLL_S or not self._fetch_samples():
            return False
        with self._lock:
            return self._samples.highest_watts(since - TICK_S, now) is not None

    def _fill(self, moment: Moment) -> None:
        moment.error = self._error
        moment.sampled = sampled = self._samples.at(moment.time) or moment.sampled
        polls = self._polls
        latest = sampled and self._carried_over(polls.last, sampled)
        if latest and sampled and not sampled.unseen_near_s and latest.doubt < self._tick_j:
            moment.polled = latest
            return
        earlier = sampled and self._carried_over(polls.before_last, sampled)
        known = (latest, earlier, polls.between_polls(moment.time), moment.polled)
        moment.polled = min(filter(None, known), key=lambda total: total.doubt, default=None)

    @property
    def _tick_j(self) -> float:
        return self.most_watts * TICK_S

    def _carried_over(self, poll: Poll, sampled: Estimate) -> Total | None:
        """Return the polled total at a moment, using the samples between a poll and the moment."""
        (asked_at, time, _), total = poll
        at_tick = self._samples.at(time - TICK_S / 2)
        if not at_tick or at_tick.run != sampled.run:
            return None
        watts = self._samples.highest_watts(asked_at - self._polls.lag_s, time) or self.most_watts
        # The newest sample is older than the poll, and a burst may have begun in between.
        watts = max(watts, self.most_watts / 5)
        doubt = watts * (time - asked_at + self._polls.lag_s - TICK_S / 2)
        doubt += at_tick.doubt + sampled.doubt + self._unseen_j(at_tick, sampled)
        carried = sampled.joules - at_tick.joules
        return Total(total.joules + carried, total.lost, doubt + _SAMPLES_BIAS * abs(carried))

    def _unseen_j(self, one: Estimate, other: Estimate) -> float:
        """Return the most energy that gaps in the samples can hide between two moments."""
        seconds = abs(other.unseen_s - one.unseen_s) + one.unseen_near_s + other.unseen_near_s
        return seconds * self.most_watts

    def estimates(self, times: Iterable[float]) -> list[Estimate | None]:
        """Return what the samples that have been collected say of some recent times."""
        with self._lock:
            return [*map(self._samples.at, times)]

    def sampled_moment(self, time: float | None = None) -> Moment:
        """Return the present or a recent time, to be filled in from the driver's samples."""
        moment = Moment(self._host.monotonic() if time is None else time)
        with self._lock:
            moment.pending = True
            self._pending.append(moment)
        return moment

    def polled_moment(self) -> Moment:
        """Return the present, for a driver that keeps no samples."""
        self._poll()
        moment = Moment(self._host.monotonic(), self._error)
        with self._lock:
            moment.polled = None if moment.error else self._polls.just_after_last(moment.time)
        return moment

    def between(self, start: Moment, end: Moment) -> Measured:
        """Return the energy of a window, by what has been collected.

        Raises:
            GpuError: The GPU could not be read.
        """
        seconds = end.time - start.time
        found, error = self._best_estimate(start, end), end.error or start.error
        if found is None and (error or seconds >= self.shortest_s):
            raise error or NoDataError("The driver gave no readings for it")
        found = found or Measured(0, 0, self._best_method)
        shortest_s = _SHORTEST_S[found.method if seconds >= self.shortest_s else self._best_method]
        if seconds < shortest_s - 1e-9:
            refusal = too_short(round(seconds * 1000, 1), shortest_s * 1000)
        elif found.joules <= 0:
            refusal = NoDataError("The GPU's sensor did not move during the window")
        else:
            return found
        return found._replace(uncertainty_j=self.most_watts * seconds, refusal=refusal)

    def _best_estimate(self, start: Moment, end: Moment) -> Measured | None:
        seconds, polled = end.time - start.time, self._by_polls(start, end)
        first, last = start.sampled, end.sampled
        if not (first and last and first.run == last.run):
            return polled
        joules, unseen_j = last.joules - first.joules, self._unseen_j(first, last)
        doubt = first.doubt + last.doubt + _SAMPLES_BIAS * joules + unseen_j
        doubt += LAG_DOUBT_S * abs(last.watts - first.watts)
        if polled is None or polled.joules <= 0:
            return Measured(joules, doubt, "samples")
        if polled.method == "counter" and seconds >= _LONG_S:
            return polled
        if unseen_j and polled.uncertainty_j < doubt and seconds >= _SHORTEST_S[polled.method]:
            return polled
        apart = abs(polled.joules - joules)
        if polled.method == "counter" and apart > doubt + polled.uncertainty_j:
            # Either may be wrong, and the samples also gave the ends of the counter's figure.
            doubt = apart + polled.uncertainty_j + self.most_watts * _POLL_S
        return Measured(joules, doubt, "samples")

    def _by_polls(self, start: Moment, end: Moment) -> Measured | None:
        first, last, seconds = start.polled, end.polled, end.time - start.time
        if not (first and last):
            return None
        joules = last.joules - first.joules
        doubt = first.doubt + last.doubt + abs(last.lost - first.lost)
        # Both ends lag in the same direction, so the window is off by one lag at most.
        watts = max(self._polls.likely_watts, joules / seconds if seconds else 0)
        return Measured(joules, doubt + watts * max(first.lag_s, last.lag_s), self._polled_method)

    def release(self, *, linger: bool = False) -> None:
        """Give back a meter from `meters_of`. With `linger` it stays until its next poll is due."""
        with _registry.lock:
            self._users -= 1
        if not linger:
            self._retire_if_idle()

    def _retire_if_idle(self) -> None:
        with _registry.lock:
            if self._users or self._pending:
                return
            sampler, self._sampler = self._sampler, None
            self._samples = Samples()  # Its windows may be kept for long, and need only moments.
            if _registry.meters.get((self._host, self._device)) is self:
                del _registry.meters[self._host, self._device]
        if sampler:
            sampler.stop(wait=False)

    def _start(self, timeout: float) -> None:
        self._sampler = sampler = Sampler(
            self._device_unless_idle,
            lambda gpu: self.collect(),
            interval=_POLL_S if self._polls.has_counter else TICK_S,
            timeout=timeout,
            on_reading=self._fail_pending,
        )
        sampler.start()

    def _device_unless_idle(self) -> list[Device]:
        self._retire_if_idle()
        return [self._device] if self._sampler else []

    def _fail_pending(self, gpu: Device, time: float, outcome: GpuError | None) -> None:
        if outcome is not None:
            self.interrupt(outcome)

    def interrupt(self, error: GpuError) -> None:
        """Stop waiting for the samples of a GPU that hangs or sleeps."""
        with self._lock:
            self._polls.interrupted = True
            for moment in self._pending:
                moment.error, moment.pending = error, False
            self._pending = []


@functools.lru_cache(maxsize=4096)  # A meter keeps the reason of each of its windows.
def too_short(ms: float, shortest_ms: float) -> NoDataError:
    """Return why a window has no figure."""
    return NoDataError(
        f"{ms:.1f} ms is too short to measure: this GPU's sensor needs {shortest_ms:.0f} ms. "
        "Repeat the work inside the window."
    )


class _Registry:
    def __init__(self) -> None:
        self.forget()

    def forget(self) -> None:
        """A forked child has none of the threads."""
        self.lock = new_lock()
        self.meters: dict[tuple[host.Host, Device], Meter] = {}


_registry = _Registry()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_registry.forget)


def meters_of(collector: Collector, devices: Sequence[Device], found: Round[Device, Meter]) -> None:
    """Add each GPU's meter to `found`, or why it has none. A meter runs until it is released."""
    with _registry.lock:
        for gpu in devices:
            if meter := _registry.meters.get((host.current, gpu)):
                meter._users += 1
                found.add(gpu, meter)
    made = collector.each([gpu for gpu in devices if gpu not in found.results], Meter)
    found.missing = made.missing
    for gpu, meter in made.results.items():
        meter._users = 1
        found.add(gpu, meter)
        meter._start(collector.timeout or DEFAULT_TIMEOUT_S)
        with _registry.lock:
            _registry.meters[host.current, gpu] = meter
