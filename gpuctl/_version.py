"""The version of gpuctl."""

__version__ = "0.1.0"
