"""What a test can do to a node's driver, its DCGM and its host."""

from collections.abc import Iterable
from functools import partial
from typing import TYPE_CHECKING

from gpuctl.testing._clock import given
from gpuctl.testing._control import Control, FromState, state_of
from gpuctl.testing._schema import read, read_keys
from gpuctl.testing._spec import DriverSpec
from gpuctl.testing._state import DcgmState, DriverState, HostState, NodeState, normal_address
from gpuctl.testing._values import Count

if TYPE_CHECKING:
    from gpuctl.testing._node import Node

# The method that leads to each state.
_DRIVER_METHODS = {
    "running": "install",
    "uninstalled": "uninstall",
    "unloaded": "unload",
    "mismatched": "mismatch",
    "denied": "deny",
    None: "remove_symbols",
}


class Driver(Control[DriverState]):
    """A node's driver. Methods that take `after` act that many seconds later.

    Attributes:
        version: Its version, such as "580.178.04".
    """

    version = FromState[str]()

    def install(self, version: str | None = None, *, after: float | str = 0) -> None:
        """Make the driver work, at a version such as "535.54.03"; by default the present one.

        An old version lacks the newer functions and fields. Versions 535.43 to 535.86 write
        process records that are longer than usual, as the real ones do.
        """
        keys = {"version": version, "nvml_version": None, "branch": None} if version else {}
        self._change(after, state="running", **keys)

    def uninstall(self, *, after: float | str = 0) -> None:
        """Remove the NVML library, so that loading it fails."""
        self._change(after, state="uninstalled")

    def unload(self, *, after: float | str = 0) -> None:
        """Unload the kernel driver, so that initialising NVML says "Driver Not Loaded"."""
        self._change(after, state="unloaded")

    def reload(self, *, after: float | str = 0) -> None:
        """Unload the kernel driver and load it again, which the kernel's log shows."""
        self.unload(after=after)
        self.install(after=after)

    def mismatch(self, *, after: float | str = 0) -> None:
        """Leave an upgrade half done: initialising NVML says "Driver/library version mismatch"."""
        self._change(after, state="mismatched")

    def deny(self, *, after: float | str = 0) -> None:
        """Make NVML say "Unknown Error", as it does in a container that has lost its devices."""
        self._change(after, state="denied")

    def remove_symbols(self, *symbols: str, after: float | str = 0) -> None:
        """Remove these C functions from NVML, beside those that its version lacks.

        Give each name with its version suffix.
        """
        self._change(after, missing_symbols=symbols)

    def raise_sxid(
        self, sxid: int, *, switch: int = 0, fatal: bool = True, after: float | str = 0
    ) -> None:
        """Write an error of an NVSwitch to the kernel's log. Switches count from 0, by address.

        Raises:
            ValueError: The node has no such switch.
        """
        node, switch = self._state.node, read(Count, switch, "switch")
        with node.locked():
            addresses = node.switches()
        if switch >= len(addresses):
            raise ValueError(f"switch={switch}: this node has {len(addresses)} NVSwitches")
        number = read(Count, sxid, "sxid")
        action = partial(node.log.sxid, switch, addresses[switch], number, bool(fatal))
        step = {"do": "driver.raise_sxid", "sxid": number, "switch": switch, "fatal": bool(fatal)}
        node.schedule(after, action, step)

    def _change(self, after: float | str, **keys: object) -> None:
        checked = read_keys(DriverSpec, keys, "")
        method = _DRIVER_METHODS[checked.get("state")]
        arguments = given(version=checked.get("version"), symbols=checked.get("missing_symbols"))
        step = {"do": f"driver.{method}", **arguments}
        self._state.node.schedule(after, partial(self._state.update, checked), step)


class DcgmService(Control[DcgmState]):
    """A node's DCGM: its library, and an nv-hostengine that runs as root at "localhost".

    Attributes:
        version: The major version that is installed, or None.
        profiler_busy: Whether another profiler has the GPUs' counters.
    """

    version = FromState[int | None]()
    profiler_busy = FromState[bool]()

    def install(self, version: int) -> None:
        """Install DCGM 3 (as 3.3.9) or 4 (as 4.6.0). Do this before anything uses DCGM.

        Raises:
            ValueError: The version is another.
        """
        if version not in (3, 4):
            raise ValueError(f"the simulator has DCGM 3 and 4, not {version!r}")
        self._state.install(int(version))

    def uninstall(self) -> None:
        """Remove the DCGM library, so that loading it fails."""
        self._state.install(None)

    def add_host(self, address: str, node: "Node") -> None:
        """Make a node's nv-hostengine answer at an address. That node keeps its own clock."""
        is_node = isinstance(node, Control) and isinstance(state_of(node), NodeState)
        if not (isinstance(address, str) and is_node):
            raise TypeError(f"add_host takes an address and a Node, not {address!r} and {node!r}")
        self._state.hosts[normal_address(address)] = state_of(node)

    def kill(self, *, after: float | str = 0) -> None:
        """End the nv-hostengine. Its connections stay dead."""
        self._set_status(after, "killed", "dcgm.kill")

    def freeze(self, *, after: float | str = 0) -> None:
        """Make calls to the nv-hostengine block, until `resume` or the end of the simulation."""
        self._set_status(after, "frozen", "dcgm.freeze")

    def resume(self, *, after: float | str = 0) -> None:
        """Let a frozen nv-hostengine go on, or start a killed one afresh."""
        self._set_status(after, "running", "dcgm.resume")

    def _set_status(self, after: float | str, status: str, method: str) -> None:
        self._state.node.schedule(after, partial(self._state.set_status, status), {"do": method})


class NodeHost(Control[HostState]):
    """A node's CPUs, its processes and its kernel's log.

    Attributes:
        in_container: Whether programs have a PID namespace of their own, and no right to look at
            the whole of a GPU that is partitioned.
        job_cpus: The CPUs that a cgroup keeps programs to, or None for all.
        bound_cpus: The CPUs that gpuctl has bound each PID to. No real process is ever bound.
    """

    in_container = FromState[bool]()
    job_cpus = FromState[Iterable[int] | None]()
    bound_cpus = FromState[dict[int, set[int]]]()

    def add_process(
        self, pid: int, *, name: str = "python", user: str = "user", parent: int = 1
    ) -> None:
        """Add a process that uses no GPU, or give a workload with this PID a parent."""
        self._state.add_process(read(int, pid, "pid"), name, user, read(int, parent, "parent"))

    def write_log(self, text: str, *, by_program: bool = False, after: float | str = 0) -> None:
        """Add a message to the kernel's log: the kernel's own, or one that a program wrote."""
        node, text = self._state.node, read(str, text, "text")
        step = {"do": "host.write_log", "text": text, "by_program": bool(by_program)}
        node.schedule(after, partial(node.log.write, text, by_program), step)

    def deny_log(self, *, after: float | str = 0) -> None:
        """Refuse to show the kernel's log, as most machines do to all but root."""
        node = self._state.node
        node.schedule(after, partial(node.log.set_readable, False), {"do": "host.deny_log"})

    def allow_log(self, *, after: float | str = 0) -> None:
        """Show the kernel's log again."""
        node = self._state.node
        node.schedule(after, partial(node.log.set_readable, True), {"do": "host.allow_log"})

    def dmesg(self) -> str:
        """Return the kernel's log as `dmesg` prints it."""
        with self._state.node.locked():
            records = [*self._state.node.log.records]
        return "".join(
            f"[{record.time_us / 1e6:12.6f}] " + record.text.replace("\n", "\n" + " " * 15) + "\n"
            for record in records
        )
