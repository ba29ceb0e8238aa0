"""The calls that the simulator models, by subject. Importing a module registers its handlers."""

from gpuctl.testing._nvml.answers import (  # noqa: F401
    identity,
    mig,
    processes,
    sensors,
    settings,
    topology,
)
from gpuctl.testing._nvml.answers.events import EventSet

__all__ = ["EventSet"]
