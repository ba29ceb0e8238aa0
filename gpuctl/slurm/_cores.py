"""Slurm's numbers for cores, which are not Linux's numbers for CPUs."""

from collections.abc import Hashable, Mapping

from gpuctl import host
from gpuctl._support import parse_ranges

_SYSTEM = "/sys/devices/system"


def _numbers(path: str) -> tuple[int, ...]:
    return parse_ranges(host.current.read_text(path))


def _first_cpus(groups: Mapping[int, Hashable]) -> dict[int, int]:
    """Return, for each CPU, the lowest CPU of its group."""
    first: dict[Hashable, int] = {}
    return {cpu: first.setdefault(group, cpu) for cpu, group in sorted(groups.items())}


def core_of_each_cpu(*, efficiency_cores: bool) -> dict[int, int]:
    """Count as hwloc does: by socket, NUMA node and core, each in the order of its lowest CPU.

    It is empty where Linux does not tell.
    """
    left_out = () if efficiency_cores else _numbers("/sys/devices/cpu_atom/cpus")
    cpus = set(_numbers(f"{_SYSTEM}/cpu/online")).difference(left_out)
    sockets, cores = (
        {cpu: _numbers(f"{_SYSTEM}/cpu/cpu{cpu}/topology/{name}") for cpu in cpus}
        for name in ("physical_package_id", "thread_siblings_list")
    )
    if not all(cores.values()):
        return {}
    node_of = {
        cpu: node
        for node in _numbers(f"{_SYSTEM}/node/online")
        for cpu in _numbers(f"{_SYSTEM}/node/node{node}/cpulist")
    }
    nodes = {cpu: (sockets[cpu], node_of.get(cpu)) for cpu in cpus}
    levels = [_first_cpus(sockets), _first_cpus(nodes), _first_cpus(cores)]
    places = {cpu: tuple(level[cpu] for level in levels) for cpu in cpus}
    numbers = {place: number for number, place in enumerate(sorted(set(places.values())))}
    return {cpu: numbers[place] for cpu, place in places.items()}
