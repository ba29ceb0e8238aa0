"""This machine's GPUs as Slurm's generic resources. docs/scheduling.md is the guide."""

from gpuctl.slurm._gres import Gres, Record, gres

__all__ = ["Gres", "Record", "gres"]
