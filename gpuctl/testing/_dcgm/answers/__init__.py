"""The calls that the simulator models, by subject. Importing a module registers its handlers."""

from gpuctl.testing._dcgm.answers import (  # noqa: F401
    config,
    diagnostics,
    entities,
    health,
    session,
    statistics,
    values,
)
from gpuctl.testing._dcgm.registry import HANDLERS

__all__ = ["HANDLERS"]
