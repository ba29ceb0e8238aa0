"""The machine around a node's GPUs, and how gpuctl sees it during a simulation."""

import dataclasses
import functools
import re
import threading
from typing import TYPE_CHECKING

from gpuctl import host
from gpuctl.testing._clock import SECOND
from gpuctl.testing._spec import HostSpec
from gpuctl.testing._values import ranges

if TYPE_CHECKING:
    from gpuctl.testing._gpu import Gpu
    from gpuctl.testing._node import Node

# Above the highest PID that Linux gives out, so that it is never mistaken for a live process.
_FIRST_PID = 2**22 + 1


class NodeHost:
    """A node's CPUs and processes.

    Attributes:
        in_container: Whether programs have a PID namespace of their own, and no right to look at
            the whole of a GPU that is partitioned.
    """

    def __init__(self, node: "Node", spec: HostSpec) -> None:
        self.in_container = spec.in_container
        self._node = node
        self._spec = spec
        self._others: dict[int, tuple[str, str]] = {}
        self._next_pid = _FIRST_PID

    def add_process(self, pid: int, *, name: str, user: str = "user") -> None:
        """Have a process that uses no GPU, such as one that shares a number with a hidden one."""
        self._others[pid] = name, user

    def _new_pid(self) -> int:
        taken = {workload.pid for gpu in self._node.gpus for workload in gpu.workloads}
        while self._next_pid in taken:
            self._next_pid += 1
        self._next_pid += 1
        return self._next_pid - 1

    def _gpu_process(self, pid: int) -> tuple[str | None, str | None] | None:
        specs = (workload._spec for gpu in self._node.gpus for workload in gpu.workloads)
        return next(((s.name, s.user) for s in specs if s.pid == pid and s.name is not None), None)

    def _process(self, pid: int) -> tuple[str | None, str | None]:
        return self._gpu_process(pid) or self._others.get(pid, (None, None))

    def _cpus_near(self, gpu: "Gpu") -> tuple[int, ...]:
        """Linux numbers every core's first thread, then every core's second."""
        if gpu._spec.cpus is not None:
            return gpu._spec.cpus
        spec = self._spec
        first = gpu._spec.numa_node % spec.sockets * spec.cores_per_socket
        return tuple(
            thread * spec.sockets * spec.cores_per_socket + core
            for thread in range(spec.threads_per_core)
            for core in range(first, first + spec.cores_per_socket)
        )

    def _file(self, path: str) -> str | None:
        spec = self._spec
        if path == "/sys/devices/system/cpu/online":
            return f"0-{spec.sockets * spec.cores_per_socket * spec.threads_per_core - 1}\n"
        if path == "/proc/cpuinfo":
            cores = spec.sockets * spec.cores_per_socket
            entry = "processor\t: {}\nphysical id\t: {}\ncore id\t\t: {}\n\n"
            cpus = range(cores * spec.threads_per_core)
            return "".join(entry.format(n, *divmod(n % cores, spec.cores_per_socket)) for n in cpus)
        if found := re.fullmatch(r"/sys/bus/pci/devices/(.+)/(numa_node|local_cpulist)", path):
            for gpu in self._node.gpus:
                if gpu.pci_address == found[1]:
                    near = ranges(self._cpus_near(gpu), steps=False)
                    return f"{gpu._spec.numa_node if found[2] == 'numa_node' else near}\n"
        if self._node.driver._spec.state in ("uninstalled", "unloaded"):
            return None
        if path == "/proc/driver/nvidia/version":
            return f"NVRM version: NVIDIA UNIX x86_64 Kernel Module  {self._node.driver.version}\n"
        return _mig_minors() if path == "/proc/driver/nvidia-caps/mig-minors" else None

    def _describe(self) -> HostSpec:
        return dataclasses.replace(self._spec, in_container=self.in_container)


@functools.cache
def _mig_minors() -> str:
    """The driver numbers the files of every instance that 32 GPUs could have."""
    names = ["config", "monitor"] + [
        f"gpu{gpu}/gi{instance}{compute}/access"
        for gpu in range(32)
        for instance in range(15)
        for compute in ("", *(f"/ci{n}" for n in range(8)))
    ]
    return "".join(f"{name} {minor}\n" for minor, name in enumerate(names, start=1))


class SimulatedHost(host.Host):
    """Answers gpuctl's questions about the machine from a node."""

    def __init__(self, node: "Node") -> None:
        self._node = node
        self._owner = threading.get_ident()

    def monotonic(self) -> float:
        """Return the node's time."""
        return self._node.clock.now

    def time(self) -> float:
        """Return the node's time, counted from 1970."""
        return self._node.clock._epoch_us / SECOND + self._node.clock.now

    def sleep(self, seconds: float) -> None:
        """Advance the clock in the test's own thread. Other threads really wait."""
        self._node.clock._wait(seconds, bool, skip=threading.get_ident() == self._owner)

    def read_text(self, path: str) -> str | None:
        """Return one of the files that the node models."""
        return self._node.host._file(path)

    def in_pid_namespace(self) -> bool:
        """Whether the node is a container."""
        return self._node.host.in_container

    def has_open(self, pid: int, prefixes: tuple[str, ...]) -> bool:
        """Only a workload holds the driver's files."""
        return self._node.host._gpu_process(pid) is not None

    def name_and_user(self, pid: int) -> tuple[str | None, str | None]:
        """Return a process of the node."""
        name, user = self._node.host._process(pid)
        return host._text(name), host._text(user)
