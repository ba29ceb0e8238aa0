"""The DCGM that is installed on a node, and the engines that it can reach."""

import functools
from functools import partial
from typing import TYPE_CHECKING

from gpuctl import dcgm
from gpuctl._support import suggest
from gpuctl.dcgm._library import dcgm as declarations
from gpuctl.testing._clock import guard

if TYPE_CHECKING:
    from gpuctl.testing._node import Node


class DcgmService:
    """A node's DCGM: its library, and an nv-hostengine that runs as root at "localhost".

    Attributes:
        version: The major version that is installed, or None.
        profiler_busy: Whether another profiler has the GPUs' counters.
    """

    def __init__(self, node: "Node") -> None:
        self.version: int | None = 4
        self.profiler_busy = False
        self._node = node
        self._hosts: dict[str, Node] = {}
        self._state = "running"
        self._starts = 0

    def install(self, version: int) -> None:
        """Have DCGM 3 (as 3.3.9) or 4 (as 4.6.0). Do this before anything uses it."""
        if version not in (3, 4):
            raise ValueError(f"the simulator has DCGM 3 and 4, not {version!r}")
        self._replace(version)

    def uninstall(self) -> None:
        """Have no DCGM library."""
        self._replace(None)

    def add_host(self, address: str, node: "Node") -> None:
        """Make a node's nv-hostengine answer at an address. That node keeps its own clock."""
        self._hosts[normal_address(address)] = node

    def kill(self, *, after: float = 0) -> None:
        """End the nv-hostengine. Its connections stay dead."""
        self._node.clock._schedule(after, partial(self._become, "killed"))

    def freeze(self, *, after: float = 0) -> None:
        """Make calls to the nv-hostengine block, until `resume` or the end of the simulation."""
        self._node.clock._schedule(after, partial(self._become, "frozen"))

    def resume(self, *, after: float = 0) -> None:
        """Let a frozen nv-hostengine go on, or start a killed one afresh."""
        self._node.clock._schedule(after, partial(self._become, "running"))

    def __repr__(self) -> str:
        return f"<DcgmService {self.version}, {self._state}>"

    def _become(self, state: str) -> None:
        self._starts += state == "killed"
        self._state = state
        guard.lock.notify_all()

    def _replace(self, version: int | None) -> None:
        with guard.lock:
            self.version = version
            for view in self._node._views:
                view.on_software_change()

    def _host_at(self, address: str) -> "Node | None":
        local = dict.fromkeys(("localhost:5555", "127.0.0.1:5555"), self._node)
        return (local | self._hosts).get(normal_address(address))


def normal_address(address: str) -> str:
    """Return an address without its scheme, and with DCGM's port if it has none."""
    bare = address.rpartition("://")[2]
    return bare if "/" in bare or ":" in bare else f"{bare}:5555"


@functools.cache
def dcgm_symbols() -> tuple[str, ...]:
    """Return every function of DCGM."""
    return tuple(sorted(declarations.prototypes()))


def dcgm_code(code: object) -> int:
    """Return a return code, given as a number, a name or an exception class."""
    if isinstance(code, type) and issubclass(code, dcgm.DCGMError) and hasattr(code, "value"):
        return code.value
    if isinstance(code, str):
        names = [name.removeprefix("DCGM_ST_") for name in dir(dcgm) if name.startswith("DCGM_ST_")]
        wanted = code.upper().removeprefix("DCGM_ST_")
        if wanted not in names:
            raise ValueError(f"{code!r} is not a DCGM error.{suggest(wanted, names)}")
        code = getattr(dcgm, f"DCGM_ST_{wanted}")
    if type(code) is not int or not -(2**31) <= code < 0:
        raise ValueError(f"{code!r} is not a DCGM error code; those are negative")
    return code
