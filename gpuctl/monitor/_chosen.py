"""Which GPUs a measurement is of."""

from collections.abc import Sequence

from gpuctl.collect import Collector, Devices, allowed_among, named_devices
from gpuctl.errors import NotFoundError
from gpuctl.hardware import Device, backends, is_slice


def watched_devices(collector: Collector, devices: Devices | None) -> list[Device]:
    """Return the named GPUs, each once, or for None those that this process may use."""
    named = named_devices(collector, devices)
    if chosen := allowed_among(collector, named) if devices is None else named:
        return chosen
    variables = " or ".join(backend.variable for backend in backends() if backend.variable)
    raise NotFoundError(
        f"{variables} leaves this process no GPU. To measure others, name them in `devices`."
    )


def boards_of(devices: Sequence[Device]) -> list[Device]:
    """Return the boards whose energy stands for that of some devices, each once."""
    boards = (
        gpu.parent if gpu.parent and (is_slice(gpu) or gpu.parent in devices) else gpu
        for gpu in devices
    )
    return [*dict.fromkeys(boards)]
