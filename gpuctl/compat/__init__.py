"""Stand-ins for NVIDIA's Python modules, so that programs written for them run unchanged."""

import importlib.util
import os
import sys

__all__ = ["install"]

# Each is the file of that name here, with an underscore before it. Later ones may import earlier.
_MODULES = ("pynvml",)


def install() -> None:
    """Make `import pynvml` give gpuctl's binding. Call it before importing the tools that use it.

    The module is an object of its own, so a tool that patches it does not patch gpuctl. Code that
    has imported the original keeps that. Calling this again changes nothing.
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
