"""Following the energy of a trace's boards, in finer steps where spans and polls need them."""

import collections
import copy
import math
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from gpuctl import host
from gpuctl._guards import new_lock
from gpuctl.collect import Collector, Sampler
from gpuctl.errors import GpuError, NotSupportedError
from gpuctl.hardware import Device, why_asleep
from gpuctl.monitor._counter import TICK_S
from gpuctl.monitor._meter import Measured, Meter, Moment
from gpuctl.monitor._sensor import LOOKAHEAD_S

_LAG_S = LOOKAHEAD_S + 0.025  # By then, the samples tell all that they can about a moment.
_TICK_S = 0.25
_CLOSEST_EDGES_S = 0.02  # A sensor takes a sample this often.
_MANY_EDGES = 12  # Such quick steps feel the cost of measuring, and get their joules late anyway.
_MOST_EDGES = 250  # The samples reach no further back.
_CORRECTED_IN_S = 5
_MOST_CORRECTION = 0.02
_CATCH_UP_S = 2  # A trace's last measurement has no second chance, and all its joules depend on it.


class Progress(NamedTuple):
    """New moments of a curve, as (monotonic time, joules), and what is known of the whole."""

    moments: list[tuple[float, float]]
    method: str
    uncertainty_j: float
    resolution_s: float


class _Board:
    """Measures one board in stretches that follow one another. Its methods run on a worker.

    Short stretches are measured by the sensor's samples, which drift from the counter by up to 1%.
    So each is corrected a little, towards what the meter says of the whole time.
    """

    def __init__(self, gpu: Device) -> None:
        self.edges: collections.deque[float] = collections.deque(maxlen=_MOST_EDGES)
        self.meter: Meter | None = None
        self.lock = new_lock()
        self.asked_at = -math.inf
        self._gpu, self._host = gpu, host.current
        self._start: Moment | None = None
        self._last: Moment | None = None
        self._joules = self._late_j = 0.0

    def open(self) -> Meter:
        if self.meter is None:
            if asleep := why_asleep(self._gpu):
                raise asleep
            self.meter = meter = Meter(self._gpu, users=1)
            if not meter.has_samples:
                self._start = meter.polled_moment()
        return self.meter

    def advance(self, began: float, until: float | None) -> Progress | None:
        """Measure up to a time that has just passed, or for None as far as is known well."""
        was_open, meter = self.meter is not None, self.open()
        now = self._host.monotonic()
        if not was_open:
            self._late_j = meter.most_watts * (now - began)
        if not meter.has_samples:
            end = meter.polled_moment()
        else:
            self._start = self._start or meter.sampled_moment(began if was_open else now)
            end = meter.sampled_moment(now - _LAG_S if until is None else until)
            meter.collect(sparing=until is None)
        assert self._start is not None
        last = self._last or self._start
        if end.time <= last.time:
            return None
        if end.error:
            raise end.error
        if not (last.polled or last.sampled):  # The start was missed, so this is the start.
            self._start, self._late_j = end, meter.most_watts * (end.time - began)
            return None
        stretch = meter.between(last, end)
        if stretch.refusal and until is None:
            return None
        return self._take(meter, self._start, last, end, stretch)

    def _take(
        self, meter: Meter, start: Moment, last: Moment, end: Moment, stretch: Measured
    ) -> Progress:
        whole, joules = meter.between(start, end), max(stretch.joules, 0)
        owed = whole.joules - self._joules - joules
        owed *= min((end.time - last.time) / _CORRECTED_IN_S, 1)
        joules += min(max(owed, -_MOST_CORRECTION * joules), _MOST_CORRECTION * joules)
        moments = [] if self._last else [(start.time, 0.0)]
        for time, share in self._shares(meter, last, end):
            moments.append((time, self._joules + share * joules))
        self._joules += joules
        moments.append((end.time, self._joules))
        # The meter may fill these in again, but the next stretch must start where this one ended.
        self._start, self._last = copy.copy(start), copy.copy(end)
        doubt = whole.uncertainty_j + abs(whole.joules - self._joules) + self._late_j
        return Progress(moments, whole.method, doubt, round(meter.shortest_s, 6))

    def _shares(self, meter: Meter, last: Moment, end: Moment) -> Iterable[tuple[float, float]]:
        """Yield the edges inside a stretch, each with the share of its energy that came before."""
        times = []
        while self.edges and self.edges[0] <= end.time:
            if last.time < (time := self.edges.popleft()) < end.time:
                times.append(time)
        first, final, share = last.sampled, end.sampled, 0.0
        if first and final and first.run == final.run and final.joules > first.joules:
            for time, found in zip(times, meter.estimates(times), strict=True):
                if found and found.run == first.run:
                    own = (found.joules - first.joules) / (final.joules - first.joules)
                    yield time, (share := min(max(own, share), 1))


class Joules:
    """Follows some boards in the background.

    Args:
        boards: The boards.
        on_progress: Gets a board, and what has been measured or why nothing could be.
        period: The seconds between measurements while there is no edge.
        timeout: The seconds that a measurement may take.
    """

    def __init__(
        self,
        boards: Sequence[Device],
        on_progress: Callable[[Device, Progress | GpuError], object],
        period: float,
        timeout: float,
    ) -> None:
        self._boards = {gpu: _Board(gpu) for gpu in boards}
        self._on_progress, self._period, self._timeout = on_progress, period, timeout
        self._host = host.current
        self._began = self._last_edge = -math.inf
        self._unsupported: set[Device] = set()
        self._sampler: Sampler[None] | None = None

    def open(self, gpu: Device) -> None:
        """Get a board ready, on a worker. One that fails is tried again later."""
        if board := self._boards.get(gpu):
            with board.lock:
                try:
                    board.open()
                except GpuError as error:
                    self._note(gpu, 0, error.with_traceback(None))

    def start(self, began: float, before_tick: Callable[[], object]) -> None:
        """Measure from a monotonic time on. `before_tick` may add the latest edges."""
        self._began = began
        meters = [board.meter for board in self._boards.values() if board.meter]
        for board in self._boards.values():
            board.asked_at = began
            board.edges.append(began)

        def due() -> list[Device]:
            before_tick()
            return self._due()

        tick = _TICK_S if all(meter.has_samples for meter in meters) else TICK_S
        self._sampler = Sampler(
            due, self._advance, interval=tick, timeout=self._timeout, on_reading=self._note
        )
        self._sampler.start(since=began)

    def add_edges(self, times: Iterable[float]) -> None:
        """Have the curves tell the energy at some monotonic times, as well as a sensor can."""
        kept = []
        for time in sorted(times):
            if time >= self._last_edge + _CLOSEST_EDGES_S:
                kept.append(time)
                self._last_edge = time
        for board in self._boards.values() if kept else ():
            board.edges.extend(kept)

    def _due(self) -> list[Device]:
        now, due = self._host.monotonic(), []
        for gpu, board in self._boards.items():
            period, meter = self._period, board.meter
            if meter is None:
                period = math.inf if gpu in self._unsupported else period
            elif not meter.has_counter:
                period = 0
            elif not meter.has_samples:  # Its counter cannot be asked about the past.
                period = period if self._last_edge < self._began else 2 * TICK_S
            elif min(board.edges.copy(), default=now) <= now - _LAG_S:
                period = 0 if len(board.edges) < _MANY_EDGES else 2 * _TICK_S
            if now - board.asked_at >= period - TICK_S / 2:
                board.asked_at = now
                due.append(gpu)
        return due

    def _advance(self, gpu: Device, until: float | None = None) -> None:
        board = self._boards[gpu]
        if not board.lock.acquire(blocking=until is not None):
            return  # `catch_up` is at it.
        try:
            if progress := board.advance(self._began, until):
                self._on_progress(gpu, progress)
        finally:
            board.lock.release()

    def _note(self, gpu: Device, time: float, outcome: GpuError | None) -> None:
        if outcome is not None:
            if isinstance(outcome, NotSupportedError):
                self._unsupported.add(gpu)
            if meter := self._boards[gpu].meter:
                meter.interrupt(outcome)
            self._on_progress(gpu, outcome)

    def catch_up(self, until: float) -> None:
        """Measure up to a time that has just passed, without waiting for later samples."""
        if host.current is not self._host:  # The simulation has ended.
            return
        ready = [gpu for gpu, board in self._boards.items() if board.meter and not why_asleep(gpu)]
        with Collector(max(self._timeout, _CATCH_UP_S)) as collector:
            failed = collector.each(ready, lambda gpu: self._advance(gpu, until)).missing
        for gpu, error in failed.items():
            self._note(gpu, until, error)

    def stop(self) -> None:
        """Start no more measurements."""
        if self._sampler:
            self._sampler.stop(wait=False)
