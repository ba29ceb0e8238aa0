"""One simulated libdcgm: its engines, its handles, and the path of every call."""

import itertools
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from gpuctl import dcgm
from gpuctl.dcgm._library import dcgm as declarations
from gpuctl.ffi import Prototype
from gpuctl.testing._entry_points import EntryPoints
from gpuctl.testing._library import SimulatedLibrary

if TYPE_CHECKING:
    from gpuctl.testing._dcgm.engine import Connection, Engine
    from gpuctl.testing._gpu import Gpu
    from gpuctl.testing._node import Node

DCGM = EntryPoints(
    declarations,
    idle=lambda symbol: dcgm.DCGMError_Uninitialized.value,
    texts={"errorString": dcgm.error_string},
)

_LACKS = {
    3: {
        "dcgmAddFakeInstances",
        "dcgmAttachDriver",
        "dcgmConfigSetWorkloadPowerProfile",
        "dcgmConnect_v3",
        "dcgmDetachDriver",
        "dcgmDiagSendHeartbeat",
        "dcgmGetCpuHierarchy_v2",
        "dcgmGetDeviceWorkloadPowerProfileInfo",
        "dcgmGetGpuChipArchitecture",
        "dcgmGetNvLinkP2PStatus",
        "dcgmHostengineEnvironmentVariableInfo",
        "dcgmPolicyRegister_v2",
        "dcgmPowerProfileIdToName",
        "dcgmRunMnDiagnostic",
        "dcgmStopMnDiagnostic",
    },
    4: {"dcgmAddFakeInstances", "dcgmPolicyRegister"},
}


class _Events:
    """Hears a node's Xids for an engine on it. The node need not be the simulated one."""

    def __init__(self, engine: "Engine") -> None:
        self.engine = engine
        engine.node._views.append(self)

    def on_event(self, gpu: "Gpu", kind: str, data: int) -> None:
        key = (dcgm.DCGM_FE_GPU, gpu.index), dcgm.DCGM_FI_DEV_XID_ERRORS
        if kind == "xid" and self.engine.is_watched(key):
            self.engine.push(*key, data)

    def on_software_change(self) -> None:
        pass


class SimulatedDcgm(SimulatedLibrary):
    """DCGM as one process sees it.

    Attributes:
        initialized: Whether `dcgmInit` has been called.
        clients: What each handle stands for.
        statuses: The errors in each status list.
        kept: Memory that C was given a pointer to.
    """

    declarations = declarations
    unknown_code = dcgm.DCGMError_GenericError.value
    timeout_code = dcgm.DCGMError_Timeout.value

    def __init__(self, node: "Node") -> None:
        self.initialized = False
        self.clients: dict[int, Connection] = {}
        self.statuses: dict[int, list[tuple[int, int, int]]] = {}
        self.kept: dict[object, Any] = {}
        self.numbers = itertools.count(1)
        self._engines: dict[object, _Events] = {}
        super().__init__(node)

    @property
    def major(self) -> int:
        """The library's version."""
        return self.node.dcgm.version or 4

    @property
    def installed(self) -> bool:
        """Whether the node has DCGM."""
        return self.node.dcgm.version is not None

    def lacks(self, symbol: str) -> bool:
        """Whether this major version is without a function."""
        return symbol in _LACKS[self.major]

    def engine(self, node: "Node", *, embedded: bool) -> "Engine":
        """Return the embedded engine, or the nv-hostengine that a node is running now."""
        from gpuctl.testing._dcgm.engine import Engine

        name = "embedded" if embedded else (node, node.dcgm._starts)
        if name not in self._engines:
            self._engines[name] = _Events(Engine(node, root=None if embedded else True))
        return self._engines[name].engine

    def drop(self, handle: int) -> None:
        """End a connection, and with the embedded one its engine."""
        client = self.clients.pop(handle)
        client.engine.disconnect(client)
        if handle == dcgm.DCGM_EMBEDDED_HANDLE:
            self.node._views.remove(self._engines.pop("embedded"))

    def close(self) -> None:
        """Stop every engine's sampling, and let go of the nodes."""
        with self.node.clock._present():
            for handle in list(self.clients):
                self.drop(handle)
            for events in self._engines.values():
                events.engine.node._views.remove(events)
        super().close()

    def _answer(self, symbol: str, prototype: Prototype, args: Sequence[Any]) -> int | None:
        # Most simulations never use DCGM, and should not pay for importing these.
        from gpuctl.testing._dcgm.answers import HANDLERS

        handler = HANDLERS.get(symbol)
        if handler is None:
            raise dcgm.DCGMError_NotSupported
        first = handler.__code__.co_varnames[: handler.__code__.co_argcount][:2]
        if "client" in first:
            args = [self._client(args[0]), *args[1:]]
        result: int | None = handler(*[self] * ("library" in first), *args)
        return result

    def _client(self, handle: int) -> "Connection":
        if not self.initialized:
            raise dcgm.DCGMError_Uninitialized
        client = self.clients.get(handle)
        if client is None:
            raise dcgm.DCGMError_ConnectionNotValid
        if handle != dcgm.DCGM_EMBEDDED_HANDLE:
            service = client.engine.node.dcgm
            self.block(lambda: service._state != "frozen")
            if client.engine.start != service._starts:
                raise dcgm.DCGMError_ConnectionNotValid
            client.engine.node.clock._present()
        return client
