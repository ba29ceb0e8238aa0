"""Reading this machine into the JSON of a node file. Only getters named here are called."""

import contextlib
import ctypes
import os
import re
from functools import partial
from typing import Any

from gpuctl import hardware, host, nvml
from gpuctl._support import parse_ranges
from gpuctl.collect import Collector, list_devices, subject_of
from gpuctl.errors import DeviceLostError, GpuTimeoutError
from gpuctl.model import Process, pci_address
from gpuctl.nvml._library import nvml as library
from gpuctl.testing._amd.capture import amd_gpu
from gpuctl.testing._capture_answers import Asker, record_fixed_answers
from gpuctl.testing._capture_intel import intel_gpu
from gpuctl.testing._estimates import idle_and_busy
from gpuctl.testing._file import FORMAT
from gpuctl.testing._nvml import recorded
from gpuctl.testing._nvml.answers.sensors import CLOCK_DOMAINS
from gpuctl.testing._nvml_client import attempt, set_bits
from gpuctl.testing._readings import SENSORS
from gpuctl.testing._spec import MOST_MIG

_SETTINGS = (
    *("memory_total_bytes", "energy_j", "power_limit_w", "persistence_mode"),
    *("pcie_generation", "pcie_width", "pcie_max_generation", "pcie_max_width"),
)
_PROCESS_LISTS = {"compute": "Compute", "graphics": "Graphics", "mps": "MPSCompute"}
_MASK_WORDS = 512


def capture(timeout: float | str | None) -> dict[str, Any]:
    """Return the document. UUIDs are left out, so that the node makes up its own."""
    with Collector(timeout) as collector:
        gpus = list_devices(collector)
        has_nvidia = any(gpu.vendor == "nvidia" for gpu in gpus)
        # One that hangs is asked nothing more.
        collector.each(gpus, lambda gpu: gpu.lost or gpu.snapshot("temperature_c"))
        answering = [gpu for gpu in gpus if not collector.is_stuck(subject_of(gpu))]
        peers = [gpu.index for gpu in answering if gpu.vendor == "nvidia"]
        return {
            "format": FORMAT,
            "driver": collector.call("nvidia", _driver)
            if has_nvidia or not gpus
            else {"state": "uninstalled"},
            "host": _host(),
            "privileged": hasattr(os, "geteuid") and os.geteuid() == 0,
            "gpus": _with_users_renamed([_any_gpu(collector, gpu, peers) for gpu in gpus]),
        }


def _with_users_renamed(gpus: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Call the owners of processes "user1", "user2" and so on."""
    names: dict[str, str] = {}
    for runner in (one for gpu in gpus for one in (gpu, *gpu.get("mig_devices", ()))):
        for process in (one for one in runner.get("processes", ()) if one["user"]):
            process["user"] = names.setdefault(process["user"], f"user{len(names) + 1}")
    return gpus


def _any_gpu(collector: Collector, gpu: hardware.Device, peers: list[int]) -> dict[str, Any]:
    is_nvidia, subject = gpu.vendor == "nvidia", subject_of(gpu)
    read = {
        "nvidia": partial(_gpu, gpu, peers),
        "intel": partial(intel_gpu, gpu),
        "amd": partial(amd_gpu, gpu),
    }[gpu.vendor]
    if not collector.is_stuck(subject):
        with contextlib.suppress(GpuTimeoutError):  # Hundreds of calls need the longer allowance.
            return collector.call(subject, read, collector.start_timeout)
    silent = {"nvml": {"nvmlDeviceGetIndex": {"error": nvml.NVML_ERROR_TIMEOUT}}}
    name = {"name": gpu.name or "Unknown GPU"}
    lost = {"vendor": gpu.vendor, "pci_address": gpu.pci_address, "lost": True}
    return name | (silent if is_nvidia else lost)


def _driver() -> dict[str, Any]:
    cuda = nvml.nvmlSystemGetCudaDriverVersion()
    return {
        "version": nvml.nvmlSystemGetDriverVersion(),
        "cuda_version": f"{cuda // 1000}.{cuda % 1000 // 10}",
        "nvml_version": nvml.nvmlSystemGetNVMLVersion(),
        "branch": getattr(attempt(nvml.nvmlSystemGetDriverBranch), "branch", None),
        "missing_symbols": [s for s in recorded.known_symbols() if not library.has(s)],
    }


def _host() -> dict[str, Any]:
    small = parse_ranges(host.current.read_text("/sys/devices/cpu_atom/cpus"))
    entries = (host.current.read_text("/proc/cpuinfo") or "").split("\n\n")
    text = "\n".join(
        entry
        for entry in entries
        if not (cpu := re.match(r"processor\s*: (\d+)", entry)) or int(cpu[1]) not in small
    )
    sockets, cores, threads = (
        len(set(re.findall(rf"^{key}\s*: (\d+)", text, re.M)))
        for key in ("physical id", "core id", "processor")
    )
    sockets = sockets or 1
    cores = cores or max(threads // sockets, 1)
    return {
        "sockets": sockets,
        "cores_per_socket": cores,
        "threads_per_core": max(threads // (sockets * cores), 1),
        "efficiency_cores": len(small),
        "in_container": host.current.in_pid_namespace(),
    }


def _gpu(gpu: hardware.Device, peers: list[int]) -> dict[str, Any]:
    name = gpu.name or "Unknown GPU"
    try:
        ask = Asker(nvml.nvmlDeviceGetHandleByIndex(gpu.index))
    except nvml.NVMLError as error:
        if isinstance(error, DeviceLostError):
            return {"name": name, "lost": True}
        return {"name": name, "nvml": {"nvmlDeviceGetIndex": {"error": error.value}}}
    if gpu.lost:
        return {"name": name, "lost": True}
    pci = ask("nvmlDeviceGetPciInfo")
    keys = {
        "name": name,
        "quirks": _quirks(gpu, peers),
        "serial": ask("nvmlDeviceGetSerial") and str(1_000_000_000_000 + gpu.index),
        "minor": ask("nvmlDeviceGetMinorNumber"),
        "compute_capability": gpu.compute_capability,
        "pci_address": gpu.pci_address,
        "pci_id": pci and pci.pciDeviceId,
        "pci_subsystem_id": pci and pci.pciSubSystemId,
        "pci_class": _pci_class(ask),
        "pstates": ask("nvmlDeviceGetSupportedPerformanceStates"),
        "accounting_mode": {0: False, 1: True}.get(ask("nvmlDeviceGetAccountingMode")),
        "compute_mode": ask("nvmlDeviceGetComputeMode"),
        "gpm": bool(getattr(ask("nvmlGpmQueryDeviceSupport"), "isSupportedDevice", False)),
        "pcie_counters": _has_pcie_counters(ask.handle),
        **_topology(ask, peers),
        **_ecc(ask),
        **_clocks(ask),
        **_mig(ask, gpu),
    }
    record_fixed_answers(ask, gpu.index, len(keys["nvlinks"]))
    slowdown = recorded.key("nvmlDeviceGetTemperatureThreshold", [1])
    if isinstance(ask.table[slowdown], int):
        keys["slowdown_temperature_c"] = ask.table.pop(slowdown)
    if not keys["mig_devices"]:
        keys["processes"] = _processes(ask, gpu)
    keys |= _sensors(ask, gpu)
    return {key: value for key, value in keys.items() if value is not None} | {"nvml": ask.table}


def _quirks(gpu: hardware.Device, peers: list[int]) -> list[str]:
    """Return what is odd about the GPU, where its other keys would not replay that."""
    first = attempt(nvml.nvmlDeviceGetHandleByIndex, 0) if gpu.index and 0 in peers else None
    found = {
        "uuid_without_prefix": gpu.uuid and not gpu.uuid.startswith("GPU-"),
        "shared_uuid": gpu.uuid and first and attempt(nvml.nvmlDeviceGetUUID, first) == gpu.uuid,
        "unknown_nvlink_ends": list(hardware.read_wiring(gpu).nvlinks or ()) == [None],
    }
    return [quirk for quirk, applies in found.items() if applies]


def _pci_class(ask: Asker) -> int | None:
    ask("nvmlDeviceGetPciInfoExt", info := nvml.nvmlPciInfoExt_v1_t(), key=())
    return int(info.baseClass << 8 | info.subClass) or None


def _has_pcie_counters(handle: nvml.DeviceHandle) -> bool:
    ids = [nvml.NVML_FI_DEV_PCIE_COUNT_RX_BYTES, nvml.NVML_FI_DEV_PCIE_COUNT_TX_BYTES]
    return any(not f.nvmlReturn for f in attempt(nvml.nvmlDeviceGetFieldValues, handle, ids) or ())


def _topology(ask: Asker, peers: list[int]) -> dict[str, Any]:
    cpus = ask("nvmlDeviceGetCpuAffinity", _MASK_WORDS)
    numa = ask("nvmlDeviceGetMemoryAffinity", 16, nvml.NVML_AFFINITY_SCOPE_NODE)
    links: list[str | None] = []
    version = None
    for link in range(nvml.NVML_NVLINK_MAX_LINKS):
        if (up := attempt(nvml.nvmlDeviceGetNvLinkState, ask.handle, link)) is None:
            break
        remote = up and ask("nvmlDeviceGetNvLinkRemotePciInfo", link)
        version = version or (ask("nvmlDeviceGetNvLinkVersion", link) if up else None)
        if up and not remote:  # Virtual machines hide what is at the other end.
            ask.record("nvmlDeviceGetNvLinkState", link)
        elif remote:
            ask.record("nvmlDeviceGetNvLinkRemotePciInfo_v2", link)
        if up:
            ask.record("nvmlDeviceGetNvLinkRemoteDeviceType", link)
        links.append(pci_address(remote.busId) if remote else None)
    for index in peers:
        if other := attempt(nvml.nvmlDeviceGetHandleByIndex, index):
            ask.record("nvmlDeviceGetTopologyCommonAncestor", other, key=(index,))
            for capability in range(nvml.NVML_P2P_CAPS_INDEX_UNKNOWN):
                ask.record("nvmlDeviceGetP2PStatus", other, capability, key=(index, capability))
    return {
        "cpus": cpus and set_bits(cpus),
        "numa_node": numa and min(set_bits(numa), default=0),
        "nvlinks": links,
        "nvlink_version": version,
    }


def _modes(ask: Asker, getter: str, key: str) -> dict[str, bool]:
    modes = ask(getter)
    if modes is None:
        return {}
    return {key: bool(modes[0])} | ({f"pending_{key}": bool(modes[1])} if len({*modes}) > 1 else {})


def _ecc(ask: Asker) -> dict[str, Any]:
    counts = {
        prefix + kind: ask("nvmlDeviceGetTotalEccErrors", kind_id, counter) or 0
        for counter, prefix in enumerate(("", "lifetime_"))
        for kind_id, kind in enumerate(("corrected", "uncorrected"))
    }
    pending = ask("nvmlDeviceGetRetiredPagesPendingStatus")
    retirement = pending is not None and {
        "corrected": ask("nvmlDeviceGetRetiredPages", 0) or [],
        "uncorrected": ask("nvmlDeviceGetRetiredPages", 1) or [],
        "pending": bool(pending),
    }
    return {
        **_modes(ask, "nvmlDeviceGetEccMode", "ecc_mode"),
        "ecc_errors": counts,
        "page_retirement": retirement or None,
    }


def _clocks(ask: Asker) -> dict[str, Any]:
    getters = {
        "max_clocks_mhz": "nvmlDeviceGetMaxClockInfo",
        "application_clocks_mhz": "nvmlDeviceGetApplicationsClock",
        "default_application_clocks_mhz": "nvmlDeviceGetDefaultApplicationsClock",
    }
    keys: dict[str, Any] = {
        key: {domain: ask(getter, number) for number, domain in enumerate(CLOCK_DOMAINS)}
        for key, getter in getters.items()
    }
    keys["supported_clocks"] = [
        {"memory_mhz": mhz, "graphics_mhz": ask("nvmlDeviceGetSupportedGraphicsClocks", mhz) or []}
        for mhz in ask("nvmlDeviceGetSupportedMemoryClocks") or []
    ]
    return keys


def _mig(ask: Asker, gpu: hardware.Device) -> dict[str, Any]:
    found = (
        (index, ask("nvmlDeviceGetGpuInstanceProfileInfo", index))
        for index in range(nvml.NVML_GPU_INSTANCE_PROFILE_COUNT)
    )
    infos = {index: info for index, info in found if info is not None}
    most = max((info.memorySizeMB for info in infos.values()), default=0)
    profiles = [_mig_profile(ask, index, info, most) for index, info in infos.items()]
    slots = range(ask("nvmlDeviceGetMaxMigDeviceCount") or 0)
    handles = filter(
        None,
        (attempt(nvml.nvmlDeviceGetMigDeviceHandleByIndex, ask.handle, slot) for slot in slots),
    )
    devices: list[dict[str, Any]] = [
        {
            "profile": nvml.nvmlDeviceGetName(handle).rpartition("MIG ")[2],
            "gpu_instance": nvml.nvmlDeviceGetGpuInstanceId(handle),
            "compute_instance": nvml.nvmlDeviceGetComputeInstanceId(handle),
            "processes": (processes := _processes(Asker(handle), gpu)),
            "unlisted_memory_bytes": _unlisted_bytes(handle, processes),
        }
        for handle in handles
    ]
    names = {profile["name"] for profile in profiles}
    return {
        **_modes(ask, "nvmlDeviceGetMigMode", "mig_mode"),
        "mig_profiles": profiles,
        # Without the right to read the profiles, a device's size cannot be replayed.
        "mig_devices": [d for d in devices if re.sub(r"^\dc\.", "", d["profile"]) in names],
    }


def _unlisted_bytes(handle: nvml.DeviceHandle, processes: list[dict[str, Any]]) -> int:
    """Return the memory of a MIG device that its processes do not hold."""
    memory = attempt(nvml.nvmlDeviceGetMemoryInfo, handle)
    shared = "c." in nvml.nvmlDeviceGetName(handle).rpartition("MIG ")[2]  # Others' counts too.
    if memory is None or shared or memory.used > memory.total:
        return 0
    return int(max(memory.used - sum(process["memory_bytes"] or 0 for process in processes), 0))


def _mig_profile(ask: Asker, index: int, info: Any, most_mib: int) -> dict[str, Any]:
    places, count = (nvml.c_nvmlGpuInstancePlacement_t * MOST_MIG)(), ctypes.c_uint(MOST_MIG)
    getter = nvml.nvmlDeviceGetGpuInstancePossiblePlacements
    if attempt(getter, ask.handle, info.id, places, ctypes.byref(count)) is None or not count:
        # That call needs privilege. Its answer follows from the share of the memory.
        size = max(round(8 * info.memorySizeMB / most_mib), 1)
        starts = [start for start in range(0, 8, size) if start + info.sliceCount <= 7]
    else:
        size, starts = places[0].size, [place.start for place in places[: count.value]]
    return {
        "name": info.name.removeprefix("MIG "),
        "index": index,
        "id": info.id,
        "slices": info.sliceCount,
        "count": info.instanceCount,
        "multiprocessors": info.multiprocessorCount,
        "memory_mib": info.memorySizeMB,
        "starts": starts,
        "size": size,
        "copy_engines": info.copyEngineCount,
        "decoders": info.decoderCount,
        "encoders": info.encoderCount,
        "jpeg_engines": info.jpegCount,
        "optical_flow_engines": info.ofaCount,
    }


def _processes(ask: Asker, gpu: hardware.Device) -> list[dict[str, Any]]:
    details = {process.pid: process for process in attempt(gpu.processes) or []}
    found: dict[int, dict[str, Any]] = {}
    for kind, name in _PROCESS_LISTS.items():
        for record in ask(f"nvmlDeviceGet{name}RunningProcesses") or []:
            process = details.get(record.pid) or Process(pid=record.pid)
            impossible = record.pid in details and process.memory_bytes is None
            entry = {
                "pid": record.pid,
                "memory_bytes": None if impossible else record.usedGpuMemory,
                "utilization_percent": process.utilization_percent or 0,
                "kinds": [],
                "name": process.name,
                "user": process.user,
            }
            found.setdefault(record.pid, entry)["kinds"].append(kind)
    return list(found.values())


def _sensors(ask: Asker, gpu: hardware.Device) -> dict[str, Any]:
    snapshot = gpu.snapshot(*SENSORS, *_SETTINGS, "memory_reserved_bytes")
    for error in snapshot.missing.values():
        if error.code and error.function and library.prototype(error.function):
            takes_nothing = recorded.input_count(library.prototypes()[error.function][0]) == 1
            if takes_nothing:
                ask.note(recorded.base_name(error.function), (), error.code)
    for getter in ("nvmlDeviceGetEnforcedPowerLimit", "nvmlDeviceGetPowerManagementLimit"):
        if ((milliwatts := ask(getter)) and milliwatts / 1000) != snapshot.power_limit_w:
            ask.record(getter)

    now = {name: getattr(snapshot, name) for name in (*SENSORS, *_SETTINGS)}
    keys = {name: now.pop(name) for name in _SETTINGS}
    if now["memory_used_bytes"] is None:
        del now["memory_used_bytes"]
    default = ask("nvmlDeviceGetPowerManagementDefaultLimit")
    low, high = ask("nvmlDeviceGetPowerManagementLimitConstraints") or (None, None)
    return keys | {
        "memory_reserved_bytes": snapshot.memory_reserved_bytes,
        "default_power_limit_w": default and default / 1000,
        "min_power_limit_w": low and low / 1000,
        "max_power_limit_w": high and high / 1000,
        **idle_and_busy(now, default and default / 1000),
        "readings": now,
    }
