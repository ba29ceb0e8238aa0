"""What the launches of each kernel add up to, and what bounds its speed."""

import math
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Literal

from gpuctl._results import Results
from gpuctl._support import Frozen, import_extra
from gpuctl.profiler._cells import name_cell, number_cell
from gpuctl.render import Column, table_html, table_text

if TYPE_CHECKING:
    import pandas

_DURATION = "gpu__time_duration.sum"
_COMPUTE = "sm__throughput.avg.pct_of_peak_sustained_elapsed"
_MEMORY = "gpu__compute_memory_throughput.avg.pct_of_peak_sustained_elapsed"
_TENSOR = "sm__pipe_tensor_cycles_active.avg.pct_of_peak_sustained_elapsed"
SUMMARY_METRICS = (_DURATION, _COMPUTE, _MEMORY, _TENSOR)
"""The metrics from which `Profile.summary()` tells what bounds a kernel."""

# Nsight Compute's rule: below this share of both peaks, a kernel spends its time waiting.
_BUSY_PERCENT = 60
# Hopper's tensor cores read their operands from shared memory, which is then as busy as they are.
_TENSOR_BOUND_PERCENT = 80

_Readings = Mapping[str, float | None]
_Bound = Literal["compute", "memory", "latency"]


class KernelSummary(Frozen):
    """All launches of one kernel. What was not measured in each of them is None.

    Attributes:
        launches: How many there were.
        seconds: Their time on the GPU.
        share: Their part of all kernels' time, from 0 to 1.
        compute_percent: How near the busiest part of the SMs ran to its peak.
        memory_percent: The same for the memory system: caches, shared memory and DRAM.
        bound: The higher of those two, or "latency" if both are below 60%. A kernel that keeps the
            tensor cores 80% busy is always "compute".
        readings: Each metric over all launches: the sum of a `.sum`, the least of a `.min`, the
            most of a `.max`, and otherwise the mean, weighted by time where that is known.
    """

    launches: int
    seconds: float | None = None
    share: float | None = None
    compute_percent: float | None = None
    memory_percent: float | None = None
    bound: _Bound | None = None
    readings: _Readings = {}  # noqa: RUF012

    def __hash__(self) -> int:
        return hash((self.launches, self.seconds, self.bound))


class KernelSummaries(dict[str | None, KernelSummary], Results):
    """A `KernelSummary` for each name, and under None the unnamed rows. It prints as a table."""

    def __repr__(self) -> str:
        if not self:
            return "No kernel was measured."
        return f"{table_text(*self._table())}\n{self._note()}".rstrip()

    def _repr_html_(self) -> str | None:
        return table_html(*self._table(), self._note()) if self else None

    def _metrics(self) -> list[str]:
        return [*dict.fromkeys(metric for own in self.values() for metric in own.readings)]

    def _note(self) -> str:
        if set(self._metrics()) >= {_COMPUTE, _MEMORY}:
            return ""
        return "To learn what bounds each kernel, add profiler.SUMMARY_METRICS to the metrics."

    def _table(self) -> tuple[list[Column], list[list[str]]]:
        others = [metric for metric in self._metrics() if metric not in SUMMARY_METRICS]
        numbers = ("Launches", "Time (ms)", "Time (%)", "Compute (%)", "Memory (%)", *others)
        rows = [
            [
                name_cell(name),
                own.bound or "-",
                f"{own.launches:,}",
                number_cell(own.seconds and own.seconds * 1e3),
                _percent_cell(own.share and own.share * 100),
                _percent_cell(own.compute_percent),
                _percent_cell(own.memory_percent),
                *(number_cell(own.readings.get(metric)) for metric in others),
            ]
            for name, own in self.items()
        ]
        return [Column("Kernel", "word"), Column("Bound by", "word"), *map(Column, numbers)], rows

    def to_pandas(self) -> "pandas.DataFrame":
        """Return a data frame with a row for each name. A missing reading is NA.

        Raises:
            ModuleNotFoundError: pandas is not installed. It comes with the `notebook` extra.
        """
        pd = import_extra("pandas", "notebook")
        dtypes = {"launches": "Int64", "bound": "string"}
        dtypes |= dict.fromkeys(
            ("seconds", "share", "compute_percent", "memory_percent"), "Float64"
        )
        rows = self.values()
        columns = {
            n: pd.array([getattr(own, n) for own in rows], dtype=d) for n, d in dtypes.items()
        }
        for metric in self._metrics():
            columns[metric] = pd.array([own.readings.get(metric) for own in rows], dtype="Float64")
        frame: pandas.DataFrame = pd.DataFrame(columns, pd.Index([*self], "string", name="name"))
        return frame


def _percent_cell(percent: float | None) -> str:
    return "-" if percent is None else f"{percent:.0f}"


def summarise(launches: Mapping[str | None, Sequence[_Readings]]) -> KernelSummaries:
    """Return the summary of each name's launches, the longest first."""
    combined = {name: {m: _combined(m, own) for m in own[0]} for name, own in launches.items()}
    total_ns = _combined(_DURATION, [*combined.values()])
    found = KernelSummaries()
    for name in sorted(combined, key=lambda name: -(combined[name].get(_DURATION) or 0)):
        ns, compute, memory, tensor = map(combined[name].get, SUMMARY_METRICS)
        found[name] = KernelSummary(
            launches=len(launches[name]),
            seconds=None if ns is None else ns / 1e9,
            share=ns / total_ns if ns is not None and total_ns else None,
            compute_percent=compute,
            memory_percent=memory,
            # Unnamed rows may be of different kernels.
            bound=None if name is None else _bound(compute, memory, tensor),
            readings=combined[name],
        )
    return found


def _combined(metric: str, launches: Sequence[_Readings]) -> float | None:
    values = [value for launch in launches if (value := launch.get(metric)) is not None]
    if len(values) < len(launches):
        return None
    ending = metric.rpartition(".")[2]
    if ending == "sum":
        return math.fsum(values)
    if ending in ("min", "max"):
        return min(values) if ending == "min" else max(values)
    weights = [launch.get(_DURATION) or 0 for launch in launches]
    if not all(weights):
        return math.fsum(values) / len(values)
    return math.fsum(v * w for v, w in zip(values, weights, strict=True)) / math.fsum(weights)


def _bound(compute: float | None, memory: float | None, tensor: float | None) -> _Bound | None:
    if compute is None or memory is None:
        return None
    if max(compute, memory) < _BUSY_PERCENT:
        return "latency"
    return "compute" if compute > memory or (tensor or 0) >= _TENSOR_BOUND_PERCENT else "memory"
