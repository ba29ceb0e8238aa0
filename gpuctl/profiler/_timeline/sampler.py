"""Driving CUPTI's PM sampling on one GPU."""

import contextlib
import time
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from gpuctl import cupti
from gpuctl._support import EndsWithBlock
from gpuctl.collect import Collector, WorkerCall
from gpuctl.errors import BusyError, GpuError, InsufficientResourcesError
from gpuctl.profiler._timeline.schedule import open_host, schedule

# CUPTI may lose samples once the counter data is full, so that has room for several turns.
# More room is not free: the data is emptied at each turn, and a sample takes 13 KB or more in it.
_MOST_SAMPLES = 5000
_FEWEST_SAMPLES = 64
_MOST_DATA_BYTES = 64 * 2**20
_ROOM_S = 5
_TURNS_OF_ROOM = 5
_LONGEST_TURN_S = 0.1
# A sample is smaller in the hardware buffer than in the counter data, so this is full later.
_HARDWARE_BUFFER_BYTES = 64 * 2**20
_MOST_DECODES = 16  # In one turn. A sampler that cannot keep up must still hear that it is to stop.
_CLOCK_SLACK_NS = 10**9
_INVALID_OPERATION = 7
_TOO_FAST = "Samples came faster than they could be read. Use a longer interval or fewer metrics."


class Batch(NamedTuple):
    """Samples in order: the start and end of each, in nanoseconds since 1970, and its values."""

    times: list[tuple[int, int]]
    values: list[list[float]]


class Sampler(EndsWithBlock):
    """Samples from `start` until `close`. CUDA must have been started, but needs no context.

    Decoding a sample and working out its values can take longer than 100 µs together. So a worker
    works out the values of one batch while the next is decoded, into other counter data.

    Attributes:
        schedule: What it samples.
        turn_s: How often `take` should be called.
        cause_of_loss: The latest reason to think that samples were lost.
    """

    def __init__(self, device: int, names: Sequence[str] | None, interval: float) -> None:
        self._device, self._interval = device, interval
        cupti.cuptiProfilerInitialize()
        chip = cupti.cuptiDeviceGetChipName(device)
        availability = cupti.cuptiPmSamplingGetCounterAvailability(device)
        self.schedule = schedule(chip, names, availability)
        self.turn_s, self.cause_of_loss = _LONGEST_TURN_S, "CUPTI left samples out."
        self._metrics = [*self.schedule.metrics.values()]
        self._data, self._other_data = bytearray(), bytearray()
        self._evaluating: WorkerCall[Batch] | None = None
        self._latest_start = time.time_ns() - _CLOCK_SLACK_NS
        self._sampling = contextlib.ExitStack()
        with contextlib.ExitStack() as held:
            self._host = held.enter_context(open_host(chip, availability))
            cupti.cuptiProfilerHostConfigAddMetrics(self._host, self._metrics)
            self._config = cupti.cuptiProfilerHostGetConfigImage(self._host)
            self._worker = held.enter_context(Collector())
            held.callback(self._wait_for_worker)  # It must not use a host that has been freed.
            self._held = held.pop_all()

    def start(self) -> None:
        """Take the GPU's counters, and begin."""
        self._handle = handle = self._enable()
        self._sampling.callback(cupti.cuptiPmSamplingDisable, handle)
        # These chips count cycles of their system clock, which runs at roughly 1 GHz.
        by_cycles = self.schedule.chip.startswith(("TU", "GA100"))
        cupti.cuptiPmSamplingSetConfig(
            handle,
            self._config,
            _HARDWARE_BUFFER_BYTES,
            round(self._interval * 1e9),
            cupti.CUPTI_PM_SAMPLING_TRIGGER_MODE_GPU_SYSCLK_INTERVAL
            if by_cycles
            else cupti.CUPTI_PM_SAMPLING_TRIGGER_MODE_GPU_TIME_INTERVAL,
        )
        self._make_room()
        self._is_first = True
        cupti.cuptiPmSamplingStart(handle)
        self._started = self._sampling.enter_context(contextlib.ExitStack())
        self._started.callback(cupti.cuptiPmSamplingStop, handle)

    def _enable(self) -> cupti.PmSamplingHandle:
        try:
            return cupti.cuptiPmSamplingEnable(self._device)
        except GpuError as error:
            if error.code != _INVALID_OPERATION:
                raise
            raise BusyError(
                f"Another profiler is sampling this GPU's counters. Stop it first. ({error})",
                code=error.code,
                function=error.function,
            ) from None

    def _make_room(self) -> None:
        room = max(min(round(_ROOM_S / self._interval), _MOST_SAMPLES), _FEWEST_SAMPLES)
        size = cupti.cuptiPmSamplingGetCounterDataSize(self._handle, self._metrics, room)
        if size > _MOST_DATA_BYTES:
            room = max(room * _MOST_DATA_BYTES // size, _FEWEST_SAMPLES)
            size = cupti.cuptiPmSamplingGetCounterDataSize(self._handle, self._metrics, room)
        if len(self._data) != size:
            self._data, self._other_data = bytearray(size), bytearray(size)
        cupti.cuptiPmSamplingCounterDataImageInitialize(self._handle, self._data)
        self.turn_s = min(room * self._interval / _TURNS_OF_ROOM, _LONGEST_TURN_S)

    def take(self, *, last: bool = False) -> Iterator[Batch]:
        """Yield the samples that are ready. With `last`, stop sampling, and yield all the rest."""
        try:
            yield from self._decode(last)
        except GpuError:
            yield from self._evaluated()
            raise
        if last:
            yield from self._evaluated()

    def _decode(self, last: bool) -> Iterator[Batch]:
        if last:
            self._started.close()
        for _ in range(_MOST_DECODES):
            try:
                reason, overflowed = cupti.cuptiPmSamplingDecodeData(self._handle, self._data)
            except InsufficientResourcesError:  # This is the usual report of an overflow.
                reason, overflowed = None, True
            is_full = reason == cupti.CUPTI_PM_SAMPLING_DECODE_STOP_REASON_COUNTER_DATA_FULL
            if overflowed or is_full:
                self.cause_of_loss = _TOO_FAST
            completed = (
                0 if reason is None else cupti.cuptiPmSamplingGetCounterDataInfo(self._data)[2]
            )
            if completed:
                times = self._true_times(completed)
                yield from self._evaluated()
                self._evaluate(times)
            if overflowed:
                if not last:
                    yield from self._evaluated()
                    self._restart()
                return
            cupti.cuptiPmSamplingCounterDataImageInitialize(self._handle, self._data)
            at_end = reason == cupti.CUPTI_PM_SAMPLING_DECODE_STOP_REASON_END_OF_RECORDS
            if not (is_full or (last and completed and not at_end)):
                return

    def _true_times(self, count: int) -> dict[int, tuple[int, int]]:
        """Return the start and end of each sample whose times can be true, by its index.

        The first has no proper start. After full counter data some have no times at all, and after
        stopping some are empty.
        """
        stamps = cupti.cuptiPmSamplingCounterDataGetSampleInfo(
            self._handle, self._data, range(count)
        )
        latest_end, kept = time.time_ns() + _CLOCK_SLACK_NS, {}
        for index in range(self._is_first, count):
            start, end = stamps[index]
            if self._latest_start < start < end < latest_end:
                self._latest_start = start
                kept[index] = start, end
        if count > 2 and not kept and self.cause_of_loss != _TOO_FAST:
            ahead_s = (stamps[-1][1] - time.time_ns()) / 1e9
            self.cause_of_loss = f"CUPTI's times are {ahead_s:+.3f} s from the system's clock."
        self._is_first = False
        return kept

    def _evaluate(self, times: dict[int, tuple[int, int]]) -> None:
        """Hand the counter data to the worker, which must have finished with the other."""
        data = self._data
        self._data, self._other_data = self._other_data, data

        def batch() -> Batch:
            evaluate = cupti.cuptiProfilerHostEvaluateToGpuValues
            return Batch([*times.values()], evaluate(self._host, data, [*times], self._metrics))

        self._evaluating = self._worker.start("timeline", batch)

    def _evaluated(self) -> Iterator[Batch]:
        """Yield the batch that the worker has, if any."""
        self._wait_for_worker()
        call, self._evaluating = self._evaluating, None
        if call:
            if isinstance(outcome := call.outcome(), GpuError):
                raise outcome
            yield outcome

    def _wait_for_worker(self) -> None:
        while self._evaluating and not self._evaluating.wait(time.monotonic() + 1):
            pass

    def _restart(self) -> None:
        """After an overflow of the hardware buffer, every decoding fails until a fresh start."""
        with contextlib.suppress(GpuError):  # If this matters, starting fails too.
            self._sampling.close()
        cupti.cuptiProfilerInitialize()  # It does no harm, should disabling have undone it.
        self.start()

    def close(self) -> None:
        """Give the counters and the memory back."""
        with self._held:
            self._sampling.close()
        self._data = self._other_data = bytearray()
