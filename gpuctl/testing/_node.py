"""A simulated machine."""

import collections
import math
import os
from collections.abc import Container, Mapping
from functools import partial
from pathlib import Path

from gpuctl._support import plain_number, suggest
from gpuctl.testing import _file, _schedule
from gpuctl.testing._amd.driver import FIRMWARE
from gpuctl.testing._amd.machine import write_tree
from gpuctl.testing._amd.patterns import error_number, files_matching
from gpuctl.testing._clock import SECOND, Clock, microseconds
from gpuctl.testing._control import Control, FromState
from gpuctl.testing._faults import Call, Fault, FaultState
from gpuctl.testing._gpu import Gpu
from gpuctl.testing._handover import guard
from gpuctl.testing._libraries import library_of, symbols_matching
from gpuctl.testing._schema import NodeFileError, between, read
from gpuctl.testing._software import DcgmService, Driver, NodeHost
from gpuctl.testing._spec import NodeSpec
from gpuctl.testing._state import NodeState
from gpuctl.testing._values import HostName

KEPT_CALLS = 10_000


def _names_files(symbol: object) -> bool:
    if not isinstance(symbol, str):
        raise TypeError(f'a function is given by its name, such as "nvmlInit", not as {symbol!r}')
    return "/" in symbol


def _matching(symbol: str) -> Container[str]:
    return files_matching(symbol) if _names_files(symbol) else symbols_matching(symbol)


class Calls(collections.deque[Call]):
    """The latest 10,000 calls, oldest first."""

    def to(self, symbol: str) -> list[Call]:
        """Return the calls of a function or the uses of a file, named as for `Node.fail`."""
        symbols = _matching(symbol)
        with guard.lock:
            return [call for call in self if call.symbol in symbols]


class Node(Control[NodeState]):
    """A simulated machine with GPUs. Every simulated library reads and changes this one object.

    Make one with `of`, `load` or `capture`. `Node()` has a driver and no GPUs.

    Attributes:
        gpus: Its GPUs, as gpuctl numbers them: NVIDIA's in NVML's order, Intel's, and AMD's by
            their PCI addresses.
        clock: Its time, which stands still until a test advances it.
        driver: Its NVIDIA driver.
        dcgm: Its DCGM.
        host: Its CPUs and processes.
        privileged: Whether callers count as root. Setters need that.
        calls: The latest driver calls, for assertions.
    """

    gpus: tuple[Gpu, ...]
    driver: Driver
    dcgm: DcgmService
    host: NodeHost
    clock = FromState[Clock]()
    privileged = FromState[bool]()
    calls = FromState[Calls]()

    def __init__(self) -> None:
        self._fill(NodeSpec())

    def _fill(self, spec: NodeSpec, seed: int = 0) -> None:
        state = NodeState(spec, seed, Calls(maxlen=KEPT_CALLS))
        super().__init__(state)
        self.gpus = tuple(map(Gpu, state.gpus))
        self.driver = Driver(state.driver)
        self.dcgm = DcgmService(state.dcgm)
        self.host = NodeHost(state.host)
        _schedule.start(self, spec.schedule)

    @classmethod
    def _from_spec(cls, spec: NodeSpec, seed: int = 0) -> "Node":
        node = cls()
        node._fill(spec, seed)
        return node

    @classmethod
    def of(cls, *presets: str, count: int = 1, seed: int = 0) -> "Node":
        """Return a preset machine, or one with `count` of each preset GPU: `of("a100", "t4")`.

        Nodes with different seeds have different UUIDs.

        Raises:
            ValueError: A name is not one of `presets()`, or a whole machine is repeated or mixed.
        """
        seed = plain_number(seed)
        if any(map(_file.is_node_preset, presets)):
            if len(presets) > 1 or count != 1:
                raise ValueError("the preset of a whole machine cannot be repeated or mixed")
            return cls._from_spec(_file.node_preset(presets[0]), seed)
        try:
            count = between(0, _file.MOST_GPUS // max(len(presets), 1)).read(count)
        except ValueError as error:
            raise ValueError(f"count: {error}") from None
        names = [name for name in presets for _ in range(count)]
        gpus = tuple(_file.gpu_preset(name, index) for index, name in enumerate(names))
        return cls._from_spec(NodeSpec(gpus=gpus), seed)

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> "Node":
        """Return the machine in a node file.

        Raises:
            NodeFileError: The file is wrong; the message names the place.
            OSError: It cannot be read.
        """
        try:
            return cls._from_spec(_file.load(path))
        except NodeFileError as error:
            raise NodeFileError(f"{os.fspath(path)}: {error}") from None

    @classmethod
    def capture(cls, *, timeout: float | str | None = 5) -> "Node":
        """Return a copy of this machine, with other UUIDs, serials and users. This only reads.

        A GPU that does not answer within `timeout` seconds is recorded as one that cannot be read.
        """
        from gpuctl.testing._capture import capture

        return cls._from_spec(_file.from_document(capture(timeout)))

    def to_json(self) -> str:
        """Return the text of a node file, with the present state and what is scheduled.

        `Node.load` reads it. docs/node-files.md lists what such a file leaves out.
        """
        return _file.to_json(self._state.describe())

    def env(
        self, base: Mapping[str, str] | None = None, *, live: bool = False, cuda: bool = False
    ) -> dict[str, str]:
        """Return `base`, or this process's environment, for a child that is to see the node.

        The child gets a copy of the node as it is now. Its clock runs in real time from the
        child's first call into it.

        Args:
            base: The environment to add to.
            live: Share the node itself, whose clock then follows real time. It stays live until
                the simulation of it that is open now ends, or else until this process does.
            cuda: Also give it a libcuda, which lists the GPUs and cannot compute.

        Raises:
            SimulatorBuildError: The library for other programs cannot be built here.
        """
        from gpuctl.testing._native import environment

        return environment(self._state, os.environ if base is None else base, live=live, cuda=cuda)

    def write_tree(self, folder: str | os.PathLike[str]) -> None:
        """Write the files of its AMD GPUs as they are now, for programs that read those themselves.

        The folder gets `sys`, `proc`, `dev` and `usr`, to be mounted in a private namespace.

        Raises:
            FileExistsError: The folder is not empty.
            ValueError: The node has no AMD GPU.
        """
        write_tree(self._state, Path(folder))

    def fail(
        self,
        symbol: str,
        code: int | str | type[Exception],
        *,
        times: int | None = None,
        gpu: Gpu | int | None = None,
        after: float | str = 0,
    ) -> Fault:
        """Make a C function, or a file of AMD's driver, return an error. The result can clear it.

        Args:
            symbol: Its name. Without a version suffix that means every version; `*` is a wildcard.
                It is NVML's unless it starts with "dcgm", "ze" or "cu". With a "/" it is a path,
                such as "*/gpu_metrics" or "write */power1_cap".
            code: A return code, its name such as "NOT_SUPPORTED", or its exception class. For a
                file, an errno such as "EIO".
            times: How many calls fail; by default all, until the fault is cleared.
            gpu: Fail only calls about this GPU.
            after: Seconds until the fault starts.

        Raises:
            ValueError: No function has that name, or the code or the GPU does not exist.
        """
        number_of = error_number if _names_files(symbol) else library_of(symbol).errors.number
        number = number_of(plain_number(code))
        return self._add_fault(symbol, gpu, times, after, number, 0)

    def slow(
        self,
        symbol: str,
        seconds: float | str,
        *,
        times: int | None = None,
        gpu: Gpu | int | None = None,
        after: float | str = 0,
    ) -> Fault:
        """Make a C function or a file take `seconds` of real time.

        The other arguments, the result and the errors are those of `fail`.
        """
        delay_s = microseconds(seconds, "seconds") / SECOND
        return self._add_fault(symbol, gpu, times, after, None, delay_s)

    def hang(
        self,
        symbol: str = "*",
        *,
        times: int | None = None,
        gpu: Gpu | int | None = None,
        after: float | str = 0,
    ) -> Fault:
        """Make a C function or a file block until the fault is cleared or the simulation ends.

        By default that is all of NVML, and each file for which AMD's driver has to ask the GPU.
        The other arguments, the result and the errors are those of `fail`.
        """
        return self._add_fault(symbol, gpu, times, after, None, math.inf)

    def _add_fault(
        self,
        symbol: str,
        gpu: Gpu | int | None,
        times: int | None,
        after: float | str,
        code: int | None,
        delay_s: float,
    ) -> Fault:
        symbols, library = _matching(symbol), library_of(symbol)
        if symbol == "*" and code is None:  # A delay has no code that ties it to NVML.
            symbols = symbols_matching(symbol) | {FIRMWARE}
        if gpu is not None and not library.kind.calls_name_a_gpu:
            raise ValueError(
                f"gpu= is not for {library.name}, whose calls are about groups of GPUs"
            )
        index = gpu.index if isinstance(gpu, Gpu) else plain_number(gpu)
        times = plain_number(times)
        if index is not None and index not in range(len(self.gpus)):
            raise ValueError(f"gpu={gpu!r}: this node has {len(self.gpus)} GPUs")
        if times is not None and (not isinstance(times, int) or times < 1):
            raise ValueError(f"times must be None or at least 1, not {times!r}")
        fault = FaultState(
            symbol, symbols, index if index is None else int(index), times, code, delay_s
        )
        self._state.schedule(after, partial(self._state.start_fault, fault), fault.step)
        return Fault(fault)


NodeLike = Node | str | os.PathLike[str]


def as_node(node: NodeLike, *, seed: int | None = None, hostname: str | None = None) -> Node:
    """Return a node, given one, a preset's name or a file's path. `simulate` explains the rest."""
    identity = read(int | None, seed, "seed"), read(HostName | None, hostname, "hostname")
    found = _named(node)
    found._state.identify(*identity)
    return found


def _named(node: NodeLike) -> Node:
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
