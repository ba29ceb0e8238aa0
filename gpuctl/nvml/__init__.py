"""NVIDIA's management library, NVML, under its C names.

Functions take the arguments and give the results of nvidia-ml-py's, so
`from gpuctl import nvml as pynvml` is an upgrade with no other change. Names load on first use.
"""

from typing import TYPE_CHECKING

from gpuctl.ffi import Namespace

_namespace = Namespace(
    globals(),
    # A look-up imports these in order until it finds its name, so the most used come first.
    (
        "_errors",
        "_handles",
        "_constants",
        "_field_ids",
        "_struct_versions",
        "_api.system",
        "_api.device",
        "_api.utilization",
        "_api.memory",
        "_api.thermal",
        "_api.power",
        "_api.clocks",
        "_api.pcie",
        "_api.field_values",
        "_api.processes",
        "_extra_constants",
        "_gpm_ids",
    ),
)

if TYPE_CHECKING:
    from gpuctl.nvml._api.clocks import *
    from gpuctl.nvml._api.device import *
    from gpuctl.nvml._api.field_values import *
    from gpuctl.nvml._api.memory import *
    from gpuctl.nvml._api.pcie import *
    from gpuctl.nvml._api.power import *
    from gpuctl.nvml._api.processes import *
    from gpuctl.nvml._api.system import *
    from gpuctl.nvml._api.thermal import *
    from gpuctl.nvml._api.utilization import *
    from gpuctl.nvml._constants import *
    from gpuctl.nvml._errors import *
    from gpuctl.nvml._extra_constants import *
    from gpuctl.nvml._field_ids import *
    from gpuctl.nvml._gpm_ids import *
    from gpuctl.nvml._handles import *
    from gpuctl.nvml._struct_versions import *
else:
    __getattr__ = _namespace.get
    __dir__ = _namespace.names
