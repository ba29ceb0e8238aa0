"""A simulated machine."""

import math
import os
from collections.abc import Mapping
from functools import partial
from typing import Any, Protocol

from gpuctl._support import Declared, suggest
from gpuctl.testing import _file
from gpuctl.testing._clock import Clock, microseconds
from gpuctl.testing._dcgm.service import DcgmService
from gpuctl.testing._driver import Driver
from gpuctl.testing._faults import Calls, Fault, library_of
from gpuctl.testing._gpu import Gpu
from gpuctl.testing._host import NodeHost
from gpuctl.testing._identity import identified
from gpuctl.testing._schema import NodeFileError, between, fail
from gpuctl.testing._spec import NodeSpec
from gpuctl.testing._symbols import check_symbol, return_code


class View(Protocol):
    """A simulated library or engine, which has to hear of what happens on its node."""

    def on_event(self, gpu: Gpu, kind: str, data: int) -> None:
        """Hear of something that happened to a GPU."""

    def on_software_change(self) -> None:
        """Hear that a driver or a library was replaced."""


class Node(Declared):
    """A machine with GPUs: the one truth that every simulated library shows.

    Make one with `of`, `load` or `capture`. `Node()` has a driver and no GPUs.

    Attributes:
        gpus: Its GPUs, as gpuctl numbers them: NVIDIA's first, in NVML's order.
        clock: Its time.
        driver: Its NVIDIA driver.
        dcgm: Its DCGM.
        host: Its CPUs and processes.
        privileged: Whether callers count as root. Setters need that.
        calls: What has been called, for assertions.
    """

    gpus: tuple[Gpu, ...]
    clock: Clock
    driver: Driver
    dcgm: DcgmService
    host: NodeHost
    privileged: bool
    calls: Calls

    def __init__(self) -> None:
        self.clock = Clock()
        self.calls = Calls()
        self._faults: list[Fault] = []
        self._views: list[View] = []
        self.dcgm = DcgmService(self)
        self._fill(NodeSpec())

    def _fill(self, spec: NodeSpec, seed: int = 0) -> "Node":
        self.privileged = spec.privileged
        self.driver = Driver(self, spec.driver)
        self.host = NodeHost(self, spec.host)
        gpus: list[Gpu] = []
        given = enumerate(identified(spec.gpus, seed))
        for place, gpu in sorted(given, key=lambda item: item[1].vendor != "nvidia"):
            try:
                gpus.append(Gpu(self, len(gpus), gpu))
            except ValueError as error:
                raise fail(f"gpus[{place}]", str(error)) from None
        self.gpus = tuple(gpus)
        self._nvidia = tuple(gpu for gpu in gpus if gpu.vendor == "nvidia")
        self._intel = self.gpus[len(self._nvidia) :]
        return self

    @classmethod
    def of(cls, *presets: str, count: int = 1, seed: int = 0) -> "Node":
        """Return a preset machine, or one with `count` of each preset GPU: `of("a100", "t4")`.

        Nodes with different seeds have different UUIDs.
        """
        if any(map(_file.is_node_preset, presets)):
            if len(presets) > 1 or count != 1:
                raise ValueError("the preset of a whole machine cannot be repeated or mixed")
            return cls()._fill(_file.node_preset(presets[0]), seed)
        try:
            between(0, _file.MOST_GPUS // max(len(presets), 1)).read(count)
        except ValueError as error:
            raise ValueError(f"count: {error}") from None
        names = [name for name in presets for _ in range(count)]
        gpus = tuple(_file.gpu_preset(name, index) for index, name in enumerate(names))
        return cls()._fill(NodeSpec(gpus=gpus), seed)

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> "Node":
        """Return the machine in a node file.

        Raises:
            NodeFileError: The file is wrong; the message names the place.
            OSError: It cannot be read.
        """
        try:
            return cls()._fill(_file.load(path))
        except NodeFileError as error:
            raise NodeFileError(f"{os.fspath(path)}: {error}") from None

    @classmethod
    def capture(cls) -> "Node":
        """Return a copy of this machine, with other UUIDs, serials and users. This only reads."""
        from gpuctl.testing._capture import capture

        return cls()._fill(_file.from_document(capture()))

    def to_json(self) -> str:
        """Return a node file with the present state. docs/node-files.md lists what it lacks."""
        with self.clock._present():
            gpus = tuple(gpu._describe() for gpu in self.gpus)
        identified(gpus)  # Raises for a shared minor number, with which the file would not load.
        spec = NodeSpec(self.driver._spec, self.host._describe(), self.privileged, gpus)
        return _file.to_json(spec)

    def env(self, base: Mapping[str, str] | None = None) -> dict[str, str]:
        """Return `base`, or this process's environment, for a child that is to see the node.

        The child gets a copy of the node as it is now. Its clock runs in real time from the
        child's first call into it.

        Raises:
            SimulatorBuildError: The library for other programs cannot be built here.
        """
        from gpuctl.testing._native import environment

        return environment(self, os.environ if base is None else base)

    def fail(
        self,
        symbol: str,
        code: int | str | type[Exception],
        *,
        times: int | None = None,
        gpu: Gpu | int | None = None,
        after: float = 0,
    ) -> Fault:
        """Make a C function return an error.

        Args:
            symbol: Its name. Without a version suffix that means every version; `*` is a wildcard.
                It is NVML's unless it starts with "dcgm" or "ze".
            code: A return code, its name such as "NOT_SUPPORTED", or its exception class.
            times: How many calls fail; by default all, until the fault is cleared.
            gpu: Fail only calls about this GPU.
            after: Seconds until the fault starts.
        """
        number = return_code(symbol, code)
        return self._add_fault(symbol, gpu, times, after, number, 0)

    def slow(
        self,
        symbol: str,
        seconds: float,
        *,
        times: int | None = None,
        gpu: Gpu | int | None = None,
        after: float = 0,
    ) -> Fault:
        """Make a C function take `seconds` of real time. The rest is as for `fail`."""
        microseconds(seconds, "seconds")
        return self._add_fault(symbol, gpu, times, after, None, seconds)

    def hang(
        self,
        symbol: str = "*",
        *,
        times: int | None = None,
        gpu: Gpu | int | None = None,
        after: float = 0,
    ) -> Fault:
        """Make a C function block until the fault is cleared or the simulation ends."""
        return self._add_fault(symbol, gpu, times, after, None, math.inf)

    def _add_fault(
        self,
        symbol: str,
        gpu: Gpu | int | None,
        times: int | None,
        after: float,
        code: int | None,
        delay_s: float,
    ) -> Fault:
        check_symbol(symbol)
        if gpu is not None and library_of(symbol) == "DCGM":
            raise ValueError("gpu= is not for DCGM, whose calls are about groups of GPUs")
        index = gpu.index if isinstance(gpu, Gpu) else gpu
        if index is not None and index not in range(len(self.gpus)):
            raise ValueError(f"gpu={gpu!r}: this node has {len(self.gpus)} GPUs")
        if times is not None and (not isinstance(times, int) or times < 1):
            raise ValueError(f"times must be None or at least 1, not {times!r}")
        fault = Fault(symbol, index, times, code, delay_s)
        self.clock._schedule(after, partial(self._start_fault, fault))
        return fault

    def _start_fault(self, fault: Fault) -> None:
        self._faults = [*(older for older in self._faults if not older._cleared), fault]

    def __getstate__(self) -> dict[str, Any]:
        return {k: v for k, v in vars(self).items() if k not in ("calls", "_views")}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, calls=Calls(), _views=[])

    def __repr__(self) -> str:
        names = [gpu.name for gpu in self.gpus]
        kinds = ", ".join(f"{names.count(name)} x {name}" for name in dict.fromkeys(names))
        return f"<Node with {kinds or 'no GPUs'}>"


NodeLike = Node | str | os.PathLike[str]


def as_node(node: NodeLike) -> Node:
    """Return a node, given one, a preset's name or a file's path."""
    if isinstance(node, Node):
        return node
    if not isinstance(node, (str, os.PathLike)):
        raise TypeError(f"expected a Node, a preset's name or a path, got {node!r}")
    if isinstance(node, str):
        if node.lower() in _file.presets():
            return Node.of(node)
        if not os.path.exists(node):
            hint = suggest(node, _file.presets()) or f" Presets: {', '.join(_file.presets())}."
            raise ValueError(f"{node!r} is neither a preset nor a file.{hint}")
    return Node.load(node)
