"""Stand-ins for NVIDIA's Python modules, so that programs written for them run unchanged."""

import importlib.util
import os
import sys

__all__ = ["install"]

# Each is the file of that name here, with an underscore before it. Later ones may import earlier.
_MODULES = ("pynvml", "dcgmvalue", "dcgm_structs", "dcgm_fields", "dcgm_agent")


def install() -> None:
    """Make NVIDIA's module names give gpuctl's bindings. Call it before tools import them.

    They are `pynvml`, `dcgm_agent`, `dcgm_structs`, `dcgm_fields` and `dcgmvalue`. Each is an
    object of its own, so a tool that patches it does not patch gpuctl. Code that has imported an
    original keeps that. Calling this again changes nothing.
    """
    for name in _MODULES:
        path = os.path.join(os.path.dirname(__file__), f"_{name}.py")
        if getattr(sys.modules.get(name), "__file__", None) != path:
            spec = importlib.util.spec_from_file_location(name, path)
            assert spec is not None
            assert spec.loader is not None
            module = importlib.util.module_from_spec(spec)
            spec.loader.exec_module(module)
            sys.modules[name] = module
