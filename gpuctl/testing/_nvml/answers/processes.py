"""The lists of processes, and their utilisation."""

import ctypes
from typing import TYPE_CHECKING, Any

from gpuctl import nvml
from gpuctl.testing._gpu import Gpu
from gpuctl.testing._mig import MigDevice
from gpuctl.testing._nvml import outputs
from gpuctl.testing._nvml.answers.sensors import check_may_see_whole
from gpuctl.testing._nvml.registry import serves, supported, valid
from gpuctl.testing._sensors import UTILIZATION_TICK, tick

if TYPE_CHECKING:
    from gpuctl.testing._nvml.library import SimulatedNvml

_NO_MEMORY, _NO_INSTANCE = 2**64 - 1, 2**32 - 1
_LONG_RECORD = 32
_SAMPLES_KEPT = 72


def _records(device: Gpu | MigDevice, kind: str) -> list[dict[str, int]]:
    if isinstance(device, Gpu):
        check_may_see_whole(device)
    return [
        {
            "pid": w.pid,
            "usedGpuMemory": _NO_MEMORY if w._spec.memory_bytes is None else w._spec.memory_bytes,
            "gpuInstanceId": getattr(w._runner, "gpu_instance_id", _NO_INSTANCE),
            "computeInstanceId": getattr(w._runner, "compute_instance_id", _NO_INSTANCE),
        }
        for w in device.workloads
        if kind in w._spec.kinds
    ]


def _serve_list(name: str, kind: str) -> None:
    symbol = f"nvmlDeviceGet{name}RunningProcesses"
    serves(symbol, f"{symbol}_v2", mig=True)(lambda device: _records(device, kind))

    @serves(f"{symbol}_v3", mig=True)
    def newest(library: "SimulatedNvml", device: Gpu | MigDevice, count: Any, array: Any) -> None:
        records, driver = _records(device, kind), library.node.driver
        outputs.write_list(library.handles, records, count, array)
        if records and driver._older_than("535.98") and not driver._older_than("535"):
            # These drivers write longer records than they were told of, past the end if need be.
            wide = b"".join(bytes(r).ljust(_LONG_RECORD, b"\0") for r in array[: len(records)])
            ctypes.memmove(array, wide, len(wide))


_serve_list("Compute", "compute")
_serve_list("Graphics", "graphics")
_serve_list("MPSCompute", "mps")


@serves("nvmlDeviceGetProcessUtilization")
def _utilization(library: "SimulatedNvml", gpu: Gpu, samples: Any, count: Any, since: int) -> None:
    supported(not gpu._spec.mig_mode or None)
    time = gpu._clock._epoch_us + tick(gpu._clock._us, UTILIZATION_TICK)
    rows = [
        {
            "pid": workload.pid,
            "timeStamp": time,
            "smUtil": workload._spec.utilization_percent,
            "memUtil": workload._memory_utilization,
            "encUtil": 0,
            "decUtil": 0,
        }
        for workload in gpu._workloads
        if workload._spec.utilization_percent and time > since
    ]
    if not samples:  # The driver asks for room for its whole buffer.
        outputs.required(count)[0] = max(_SAMPLES_KEPT, len(rows))
        raise nvml.NVMLError_InsufficientSize
    if not rows:
        raise nvml.NVMLError_NotFound
    outputs.write_list(library.handles, rows, count, samples)


@serves("nvmlSystemGetProcessName")
def _process_name(library: "SimulatedNvml", pid: int) -> str:
    name, _ = library.node.host._process(pid)
    if name is None:
        raise nvml.NVMLError_NotFound
    return name


serves("nvmlDeviceGetAccountingMode")(lambda gpu: gpu._spec.accounting_mode)


@serves("nvmlDeviceSetAccountingMode", privileged=True)
def _set_accounting(gpu: Gpu, mode: int) -> None:
    supported(gpu._spec.accounting_mode)
    valid(mode < 2)
    if not mode:
        gpu._accounted.clear()
    gpu._update(accounting_mode=bool(mode))


@serves("nvmlDeviceGetAccountingPids")
def _accounted_pids(gpu: Gpu) -> list[int]:
    supported(gpu._spec.accounting_mode)
    return list(gpu._accounted)


@serves("nvmlDeviceGetAccountingStats")
def _accounted(gpu: Gpu, pid: int) -> dict[str, int]:
    supported(gpu._spec.accounting_mode)
    if pid not in gpu._accounted:
        raise nvml.NVMLError_NotFound
    workload = gpu._accounted[pid]
    ended = workload._ended_us
    return {
        "gpuUtilization": workload._spec.utilization_percent,
        "memoryUtilization": workload._memory_utilization,
        "maxMemoryUsage": workload._most_bytes,
        "time": 0 if ended is None else (ended - workload._started_us) // 1000,
        "startTime": gpu._clock._epoch_us + workload._started_us,
        "isRunning": ended is None,
    }
