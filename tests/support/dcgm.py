"""A real libdcgm for child processes, on simulated GPUs."""

import importlib.metadata
import os

from gpuctl.testing import Node
from tests.support.tools import unavailable


def library_path():
    """The library that the user chose with GPUCTL_DCGM_LIBRARY, or else 3.2.6 from a wheel."""
    if chosen := os.environ.get("GPUCTL_TEST_DCGM_LIBRARY"):
        return chosen
    try:
        files = importlib.metadata.files("nvidia-pytriton")
    except importlib.metadata.PackageNotFoundError:
        files = []
    for file in files:
        if file.name.startswith("libdcgm"):
            return str(file.locate())
    return unavailable(
        "needs libdcgm: pip install --no-deps nvidia-pytriton==0.7.0, or set GPUCTL_DCGM_LIBRARY"
    )


def environment(node=None, *, read_only=True):
    """The environment of a child in which the real DCGM sees `node`, by default a DGX H100."""
    return {
        **(node or Node.of("dgx-h100")).env(),
        "GPUCTL_DCGM_LIBRARY": library_path(),
        "GPUCTL_READ_ONLY": "1" if read_only else "0",
        # Or the Xid errors of the machine's own GPUs would count as those of the simulated ones.
        "__DCGM_TEST_KMSG_FILENAME__": os.devnull,
    }
