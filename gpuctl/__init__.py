"""See, measure and control GPUs.

    >>> import gpuctl
    >>> print(gpuctl.snapshot())  # doctest: +SKIP

Importing this loads no vendor library, starts no thread and prints nothing.
"""

from importlib import import_module as _import_module
from typing import TYPE_CHECKING as _TYPE_CHECKING

from gpuctl._version import __version__ as __version__

__all__ = [
    "Device",
    "Field",
    "GpuError",
    "Process",
    "Snapshot",
    "Snapshots",
    "ThrottleReason",
    "device",
    "devices",
    "fields",
    "snapshot",
]

if _TYPE_CHECKING:
    from gpuctl import compat as compat
    from gpuctl import dcgm as dcgm
    from gpuctl import engine as engine
    from gpuctl import errors as errors
    from gpuctl import nvml as nvml
    from gpuctl import testing as testing
    from gpuctl.errors import GpuError
    from gpuctl.hardware import (
        Device,
        Field,
        Process,
        Snapshot,
        Snapshots,
        ThrottleReason,
        device,
        devices,
        fields,
        snapshot,
    )
else:
    _PACKAGES = ("compat", "dcgm", "engine", "errors", "nvml", "testing")
    _HOMES = dict.fromkeys(__all__, "hardware") | {"GpuError": "errors"}

    def __getattr__(name: str) -> object:
        if name in _PACKAGES:
            return _import_module(f"gpuctl.{name}")
        if name not in _HOMES:
            raise AttributeError(f"module 'gpuctl' has no attribute {name!r}")
        return globals().setdefault(name, getattr(_import_module(f"gpuctl.{_HOMES[name]}"), name))

    def __dir__() -> list[str]:
        return [*__all__, *_PACKAGES, "__version__"]
