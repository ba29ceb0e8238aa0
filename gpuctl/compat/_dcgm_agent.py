"""gpuctl.dcgm's functions. `gpuctl.compat.install()` runs this file as the module `dcgm_agent`."""

import functools
import importlib as _importlib
import typing as _t

from gpuctl import dcgm as _dcgm
from gpuctl import ffi as _ffi
from gpuctl.compat import _dcgm_shared as _shared
from gpuctl.dcgm._library import dcgm as _library

globals().update(_shared.ctypes_names())
globals().update(_shared.binding_names(lambda name, v: name.startswith("dcgm") and callable(v)))
globals().update({name: _importlib.import_module(name) for name in ("dcgm_structs", "dcgm_fields")})

dcgmFP = _shared.function_pointer
dcgmServerRun = _dcgm.dcgmEngineRun
helperDiagCheckReturn = _dcgm.helperDiagCheckReturn
helperDiagCheckReturn_v1 = helperDiagCheckReturn_v2 = helperDiagCheckReturn


def _quiet_after_exit(release: _t.Callable[..., int]) -> _t.Callable[..., int]:
    """Let pydcgm's destructors, which run after exit has shut DCGM down, find their work done."""

    @functools.wraps(release)
    def wrapper(*args: object, **kwargs: object) -> int:
        return 0 if _library.session.exited else release(*args, **kwargs)

    return wrapper


for _name in (
    "dcgmDisconnect",
    "dcgmFieldGroupDestroy",
    "dcgmGroupDestroy",
    "dcgmStatusDestroy",
    "dcgmStopEmbedded",
    "dcgmUnwatchFields",
):
    globals()[_name] = _quiet_after_exit(globals()[_name])


def ensure_byte_strings() -> _t.Callable[..., _t.Any]:
    """Return the decorator that gives a function bytes for its `str` arguments."""
    return _ffi.ensure_byte_strings


def dcgmGroupGetAllIds(dcgmHandle: _dcgm.DcgmHandle) -> list[int]:
    """The id of every group, as numbers that scripts put into `c_void_p` themselves."""
    return [group.value for group in _dcgm.dcgmGroupGetAllIds(dcgmHandle)]
