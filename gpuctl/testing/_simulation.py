"""Putting a node in the place of the real machine, and taking it away again."""

import contextlib
from collections.abc import Iterator

from gpuctl import host
from gpuctl.nvml._library import nvml as library
from gpuctl.testing import _foreign
from gpuctl.testing._host import SimulatedHost
from gpuctl.testing._node import Node, NodeLike, as_node
from gpuctl.testing._nvml import entry_points
from gpuctl.testing._nvml.library import SimulatedNvml


@contextlib.contextmanager
def simulate(node: NodeLike = "h100", *, initialized: bool = False) -> Iterator[Node]:
    """Make this process see a simulated machine, in every thread, until the block ends.

    That covers gpuctl and anything else that reaches NVML through ctypes. Simulations nest.

    Args:
        node: A preset's name, the path of a node file, or a `Node`.
        initialized: Start as if `nvmlInit` had been called, for code that calls it only once.

    Raises:
        Exception: At the end, the first one that the simulator itself raised inside a C call.
    """
    node = as_node(node)
    with contextlib.ExitStack() as undo:
        simulated = SimulatedNvml(node, on_exports_change=_look_up_again)
        undo.callback(simulated.close)
        undo.enter_context(entry_points.serving(simulated))
        carried_over = undo.enter_context(_foreign.redirected(load=initialized))
        simulated.initializations = max(carried_over, int(initialized))
        library.push(entry_points.SOURCE)
        undo.callback(library.pop)
        undo.callback(setattr, host, "current", host.current)
        host.current = SimulatedHost(node)
        yield node


def _look_up_again() -> None:
    library.refresh()
    _foreign.forget_functions()
