import functools
import os
import re
import subprocess

import pytest

import gpuctl

pytestmark = pytest.mark.hardware

MIB = 2**20
# A field's name in nvidia-smi, how to read that, and how far a moving value may stray from the
# snapshots on either side, idle and under load.
SMI = {
    "utilization_percent": ("utilization.gpu", int, 0, 3),
    "memory_utilization_percent": ("utilization.memory", int, 0, 3),
    "memory_total_bytes": ("memory.total", lambda text: int(text) * MIB, MIB, MIB),
    "memory_used_bytes": ("memory.used", lambda text: int(text) * MIB, MIB, MIB),
    "memory_free_bytes": ("memory.free", lambda text: int(text) * MIB, MIB, MIB),
    "temperature_c": ("temperature.gpu", int, 1, 1),
    "memory_temperature_c": ("temperature.memory", int, 1, 1),
    "fan_percent": ("fan.speed", int, 1, 2),
    "power_w": ("power.draw.instant", float, 1, 10),
    "power_average_w": ("power.draw.average", float, 1, 5),
    "power_limit_w": ("power.limit", float, 0, 0),
    "graphics_clock_mhz": ("clocks.gr", int, 0, 15),
    "sm_clock_mhz": ("clocks.sm", int, 0, 15),
    "memory_clock_mhz": ("clocks.mem", int, 0, 0),
    "video_clock_mhz": ("clocks.video", int, 0, 15),
    "pstate": ("pstate", lambda text: int(text[1:]), 0, 0),
    "throttle_reasons": ("clocks_throttle_reasons.active", lambda text: int(text, 16), 0, 0),
    "persistence_mode": ("persistence_mode", lambda text: text == "Enabled", 0, 0),
    "pcie_generation": ("pcie.link.gen.current", int, 0, 0),
    "pcie_width": ("pcie.link.width.current", int, 0, 0),
    "pcie_max_generation": ("pcie.link.gen.max", int, 0, 0),
    "pcie_max_width": ("pcie.link.width.max", int, 0, 0),
}


def smi(kind, names):
    command = ["nvidia-smi", "-i", "0", f"--query-{kind}={names}", "--format=csv,noheader,nounits"]
    return [line.split(", ") for line in subprocess.check_output(command, text=True).splitlines()]


@functools.cache
def requested_power_limit():
    """No query gives it, and power.limit can be higher."""
    report = subprocess.check_output(["nvidia-smi", "-i", "0", "-q", "-d", "POWER"], text=True)
    return re.search(r"(?m)^ +(?:Requested )?Power Limit +: (\S+)", report)[1]


def disagreements(gpu, loaded):
    before = gpu.snapshot()
    (row,) = smi("gpu", ",".join(query for query, *_ in SMI.values()))
    after = gpu.snapshot()
    row[[*SMI].index("power_limit_w")] = requested_power_limit()
    for (name, (_, parse, *slack)), text in zip(SMI.items(), row, strict=True):
        ours = [getattr(before, name), getattr(after, name)]
        if "N/A" in text or None in ours:
            agrees = "N/A" in text and ours == [None, None]
        else:
            agrees = min(ours) - slack[loaded] <= parse(text) <= max(ours) + slack[loaded]
        if not agrees:
            yield name, (text, ours)


def test_every_default_field_agrees_with_nvidia_smi(load):
    gpu = gpuctl.device(0)
    assert set(gpu.snapshot().fields) == set(SMI)
    # Under load, power and clocks can move twice while nvidia-smi starts, so most rounds must do.
    rounds = [dict(disagreements(gpu, bool(load))) for _ in range(7)]
    seen = {name: [found[name] for found in rounds if name in found] for name in SMI}
    wrong = [f"{name}: {pairs}" for name, pairs in seen.items() if len(pairs) > 2]
    assert not wrong, "\n".join(wrong)


def test_the_processes_agree_with_nvidia_smi(load):
    gpu = gpuctl.device(0)
    listed = {process.pid: process for process in gpu.processes()}
    theirs = {int(pid): int(mib) for pid, mib in smi("compute-apps", "pid,used_memory")}
    assert {pid: listed[pid].memory_bytes // MIB for pid in theirs} == theirs
    if load:
        process = listed[load.pid]
        assert process.memory_bytes > 2**31
        assert process.name.startswith("python")
        assert min(process.utilization_percent, gpu.read("utilization_percent")) > 80


def test_identity_agrees_with_nvidia_smi():
    gpu = gpuctl.device(0)
    (row,) = smi(
        "gpu", "name,uuid,driver_version,compute_cap,pci.device_id,pci.bus_id,memory.reserved"
    )
    capability = "{}.{}".format(*gpu.compute_capability)
    assert row[:5] == [
        gpu.name,
        gpu.uuid,
        gpu.driver_version,
        capability,
        f"0x{gpu.pci_device_id:04X}10DE",
    ]
    assert gpuctl.device(row[5]) == gpu
    assert abs(gpu.read("memory_reserved_bytes") - int(row[6]) * MIB) <= MIB


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_read_fork_read():
    gpu = gpuctl.device(0)
    total = gpu.read("memory_total_bytes")
    if not (child := os.fork()):
        os._exit(int(gpu.snapshot().memory_total_bytes != total))
    assert os.waitpid(child, 0)[1] == 0
    assert gpu.read("energy_j") > 0
