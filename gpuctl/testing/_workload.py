"""Processes that run on a simulated GPU."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING

from gpuctl._support import Declared
from gpuctl.testing._clock import microseconds
from gpuctl.testing._schema import read_object
from gpuctl.testing._spec import Kind, ProcessSpec

if TYPE_CHECKING:
    from gpuctl.testing._gpu import Gpu


class Workload:
    """A process on a GPU or a MIG device, from `run()`. A `with` block stops it at the end."""

    def __init__(self, runner: "Runner", spec: ProcessSpec) -> None:
        self._runner = runner
        self._spec = spec
        self._stopped = False
        self._started_us = 0
        self._ended_us: int | None = None
        self._most_bytes = spec.memory_bytes or 0

    @property
    def pid(self) -> int:
        """Its process id."""
        return self._spec.pid

    def set(
        self,
        *,
        memory: int | str | None = None,
        utilization: int | None = None,
        activity: Mapping[str, float] | None = None,
        after: float = 0,
    ) -> None:
        """Change what `run()` was given, now or `after` seconds."""
        changes = {
            "memory_bytes": memory,
            "utilization_percent": utilization,
            "activity": None if activity is None else dict(activity),
        }
        given: dict[str, object] = {
            key: value for key, value in changes.items() if value is not None
        }
        read_object(ProcessSpec, given, "", self._spec)  # A wrong value raises now, not later.
        self._runner._gpu._clock._schedule(after, partial(self._change, given))

    def stop(self, *, after: float = 0) -> None:
        """End it, now or `after` seconds."""
        self._runner._gpu._clock._schedule(after, self._stop)

    def __enter__(self) -> "Workload":
        return self

    def __exit__(self, *exception: object) -> None:
        self.stop()

    def __repr__(self) -> str:
        return f"<Workload {self.pid} on {self._runner!r}>"

    def _start(self) -> None:
        if not self._stopped:
            self._runner._admit(self._spec, None)
            gpu = self._runner._gpu
            gpu._workloads.append(self)
            self._started_us = gpu._clock._us
            if gpu._spec.accounting_mode:
                gpu._accounted[self.pid] = self
            gpu._changed()

    def _start_unless_lost(self) -> None:
        """A GPU that dies while a job waits for it is a fault under test, not a mistake."""
        self._stopped |= self._runner._gpu._spec.lost
        self._start()

    def _change(self, given: dict[str, object]) -> None:
        if self._stopped:
            return
        spec = read_object(ProcessSpec, given, "", self._spec)
        self._runner._admit(spec, self)
        self._spec = spec
        self._most_bytes = max(self._most_bytes, spec.memory_bytes or 0)
        self._runner._gpu._changed()

    def _stop(self) -> None:
        self._stopped = True
        if self in self._runner._gpu._workloads:
            self._runner._gpu._workloads.remove(self)
            self._ended_us = self._runner._gpu._clock._us
            self._runner._gpu._changed()

    @property
    def _memory_utilization(self) -> int:
        given = self._spec.memory_utilization_percent
        # 0.3 is the ratio measured for matrix products on an H100.
        return round(0.3 * self._spec.utilization_percent) if given is None else given

    def _rates(self) -> dict[str, float]:
        busy = ("utilization_percent", "graphics_active_percent", "sm_active_percent")
        return {
            **dict.fromkeys(busy, self._spec.utilization_percent),
            "dram_active_percent": self._memory_utilization,
            **{name: rate or 0 for name, rate in self._spec.activity.items()},
        }


class Runner(Declared):
    """Something that workloads run on."""

    _gpu: "Gpu"
    _share: float = 1  # Of the GPU's compute.

    @property
    def workloads(self) -> list[Workload]:
        """What is running on it."""
        raise NotImplementedError

    def _free_bytes(self) -> int | None:
        raise NotImplementedError

    def _check_usable(self) -> None:
        raise NotImplementedError

    def run(
        self,
        pid: int | None = None,
        *,
        memory: int | str | None = 0,
        utilization: int = 0,
        memory_utilization: int | None = None,
        activity: Mapping[str, float] | None = None,
        kind: Kind | Sequence[Kind] = "compute",
        name: str | None = "python",
        user: str | None = "user",
        duration: float | None = None,
        after: float = 0,
    ) -> Workload:
        """Start a process. It is listed at once; sensors follow as the clock advances.

        Args:
            pid: Its id, by default a new one. Give a live one if other programs will look it up.
            memory: Bytes, or text such as "70GiB". None makes the driver say "not available".
            utilization: Its share of the GPU, in percent.
            memory_utilization: Its share of the memory bus, by default 0.3 times `utilization`.
            activity: What it adds to fields that are rates, such as `tensor_active_percent` and
                `pcie_rx_bytes_per_s`. SM, graphics and DRAM activity follow the two above.
            kind: "compute", "graphics" or "mps", or several of them.
            name: Its program. None hides it from the host, like a PID of another namespace.
            user: Its owner.
            duration: Seconds until it ends by itself.
            after: Seconds until it starts. It never does if the GPU is lost by then.

        Raises:
            ValueError: A value is wrong, the memory does not fit, or the GPU is lost.
        """
        keys = {
            "pid": self._gpu._node.host._new_pid() if pid is None else pid,
            "memory_bytes": memory,
            "utilization_percent": utilization,
            "memory_utilization_percent": memory_utilization,
            "activity": dict(activity or {}),
            "kinds": [kind] if isinstance(kind, str) else kind,
            "name": name,
            "user": user,
        }
        workload = Workload(self, read_object(ProcessSpec, keys, ""))
        if duration is not None:
            microseconds(duration, "duration")
        self._gpu._clock._schedule(after, workload._start_unless_lost if after else workload._start)
        if duration is not None:
            workload.stop(after=after + duration)
        return workload

    def _admit(self, spec: ProcessSpec, replacing: Workload | None) -> None:
        self._check_usable()
        if self._gpu._spec.lost:
            raise ValueError(f"{self._gpu!r} has fallen off the bus, so nothing can run on it")
        if any(w.pid == spec.pid and w is not replacing for w in self.workloads):
            raise ValueError(f"PID {spec.pid} is running on {self!r} already")
        if (free := self._free_bytes()) is not None:
            if replacing in self.workloads and replacing is not None:
                free += replacing._spec.memory_bytes or 0
            if (spec.memory_bytes or 0) > free:
                raise ValueError(f"{spec.memory_bytes} bytes do not fit: {self!r} has {free} free")

    def _process_specs(self) -> tuple[ProcessSpec, ...]:
        return tuple(w._spec for w in self.workloads if w._runner is self)
