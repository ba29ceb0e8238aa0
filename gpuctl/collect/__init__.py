"""Reading several GPUs so that none can block another. Internal to gpuctl.

docs/architecture.md explains the deadlines and the threads.
"""

from typing import TYPE_CHECKING

from gpuctl._support import lazy_names
from gpuctl.collect._collector import DEFAULT_TIMEOUT_S, GRACE_S, Collector, Round, subject_of
from gpuctl.collect._devices import (
    ALL,
    NO_GPU,
    Devices,
    Selector,
    device,
    devices,
    named_devices,
    select,
    selector_names,
)
from gpuctl.collect._listing import count_places, list_devices, list_links, numbered

if TYPE_CHECKING:
    from gpuctl.collect._sampler import Sampler
    from gpuctl.collect._snapshots import read_snapshots, snapshot
    from gpuctl.collect._topology import read_topology, topology
    from gpuctl.collect._visibility import Survey, allowed_among, by_backend, visible_devices
    from gpuctl.collect._workers import WorkerCall
else:
    __getattr__ = lazy_names(__name__, "_snapshots", "_visibility", "_sampler", "_topology")
