"""Types for the `dcgm_agent` that `gpuctl.compat.install()` provides."""

import functools as functools
from collections.abc import Callable
from ctypes import *
from typing import Any, TypeVar

import dcgm_fields as dcgm_fields
import dcgm_structs as dcgm_structs

from gpuctl import dcgm as _dcgm

_F = TypeVar("_F", bound=Callable[..., Any])

# Before the star import, so that a type checker takes this one.
def dcgmGroupGetAllIds(dcgmHandle: _dcgm.DcgmHandle) -> list[int]: ...

from gpuctl.dcgm import *  # type: ignore[assignment]  # noqa: E402

dcgmServerRun = _dcgm.dcgmEngineRun
helperDiagCheckReturn_v1 = _dcgm.helperDiagCheckReturn
helperDiagCheckReturn_v2 = _dcgm.helperDiagCheckReturn

def dcgmFP(name: str) -> Any: ...
def ensure_byte_strings() -> Callable[[_F], _F]: ...
