"""Getters that follow from a simulated GPU's state, read through nvidia-ml-py."""

import ctypes
import uuid

import pynvml
import pytest

from gpuctl import nvml
from gpuctl.testing import Node, presets
from tests.support.survey import outcome, survey


def field(handle, name, scope=0):
    (found,) = pynvml.nvmlDeviceGetFieldValues(
        handle, [(getattr(pynvml, f"NVML_FI_{name}"), scope)]
    )
    member = {1: "uiVal", 3: "ullVal", 5: "siVal"}.get(found.valueType)
    return f"error {found.nvmlReturn}" if found.nvmlReturn else getattr(found.value, member)


def indices(handles):
    return [pynvml.nvmlDeviceGetIndex(handle) for handle in handles]


def test_the_margin_shrinks_as_the_gpu_warms(start):
    node, handle = start()
    node.gpus[0].set(temperature_c=90)
    assert pynvml.nvmlDeviceGetMarginTemperature(handle) == -3
    _, older = start("a100")
    assert outcome(pynvml.nvmlDeviceGetMarginTemperature, older) == "error 3"


def test_times_of_slowdown_count_on_from_the_table(start):
    node, handle = start()
    node.gpus[0].set(nvml={"NVML_FI_DEV_PERF_POLICY_POWER": 5 * 10**9}, power_limit_w=300)
    node.gpus[0].run(utilization=100)
    node.clock.advance(2)
    assert field(handle, "DEV_CLOCKS_EVENT_REASON_SW_POWER_CAP") == 7 * 10**9
    assert pynvml.nvmlDeviceGetViolationStatus(handle, 0).violationTime == 7 * 10**9
    assert pynvml.nvmlDeviceGetViolationStatus(handle, 1).violationTime == 0


def test_a_scope_counts_only_where_a_field_has_scopes(start):
    _, handle = start("gb200")
    assert field(handle, "DEV_MEMORY_TEMP", 77) == field(handle, "DEV_MEMORY_TEMP") == 27
    assert field(handle, "DEV_POWER_MAX_LIMIT") == 1_200_000
    assert field(handle, "DEV_POWER_MAX_LIMIT", pynvml.NVML_POWER_SCOPE_MODULE) == 2_500_000
    assert field(handle, "DEV_POWER_MAX_LIMIT", pynvml.NVML_POWER_SCOPE_MEMORY) == "error 2"


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ({"NVML_FI_DEV_MEMORY_TEMP": -1}, "MEMORY_TEMP"),
        ({"NVML_FI_DEV_MEMORY_TEMP": "hot"}, "whole number"),
        ({"NVML_FI_DEV_MEMORY_TEMP(1, 2)": 1}, "its scope"),
        ({"nvmlDeviceGetRepairStatus": 1}, "not what this function gives"),
        ({"nvmlDeviceGetGpuFabricInfoV": {"clusterUuid": "00" * 17}}, "not what this function"),
    ],
)
def test_an_answer_that_does_not_fit_is_refused(table, message):
    with pytest.raises(ValueError, match=message):
        Node.of("h100").gpus[0].set(nvml=table)


def test_errors_in_sram_are_not_in_dram_too(start):
    node, handle = start()
    node.gpus[0].ecc_errors(uncorrected=5)
    node.gpus[0].set(nvml={"nvmlDeviceGetSramEccErrorStatus": {"volatileUncParity": 2}})
    places = (pynvml.NVML_MEMORY_LOCATION_DRAM, pynvml.NVML_MEMORY_LOCATION_SRAM)
    assert [pynvml.nvmlDeviceGetMemoryErrorCounter(handle, 1, 0, at) for at in places] == [3, 2]


def test_retired_pages(start):
    node, handle = start("t4")
    node.gpus[0].set(page_retirement={"uncorrected": [0x1000, 0x2000], "pending": True})
    assert pynvml.nvmlDeviceGetRetiredPages(handle, 0) == []
    assert [page["address"] for page in pynvml.nvmlDeviceGetRetiredPages_v2(handle, 1)] == [
        4096,
        8192,
    ]
    assert pynvml.nvmlDeviceGetRetiredPagesPendingStatus(handle) == 1
    assert field(handle, "DEV_RETIRED_DBE") == 2


def test_each_generation_of_nvlink_has_its_own_counters(start):
    node, handle = start("dgx-h100")
    node.gpus[0].set(nvml={f"NVML_FI_DEV_NVLINK_ERROR_DL_REPLAY({link})": 4 for link in (1, 17)})
    assert [pynvml.nvmlDeviceGetNvLinkErrorCounter(handle, link, 0) for link in (0, 1)] == [0, 4]
    assert field(handle, "DEV_NVLINK_REPLAY_ERROR_COUNT_TOTAL") == 8
    assert field(handle, "DEV_NVLINK_GET_SPEED", 3) == 26_562  # As `nvidia-smi nvlink -s` shows.
    assert field(handle, "DEV_NVLINK_COUNT_SYMBOL_ERRORS") == "error 3"
    assert pynvml.nvmlDeviceGetNvLinkCapability(handle, 0, pynvml.NVML_NVLINK_CAP_P2P_SUPPORTED)
    _, handle = start("hgx-b200")
    assert field(handle, "DEV_NVLINK_COUNT_SYMBOL_ERRORS", 17) == 0
    assert field(handle, "DEV_NVLINK_COUNT_SYMBOL_ERRORS", 18) == "error 3"
    assert field(handle, "DEV_NVLINK_ERROR_DL_REPLAY") == "error 3"


def test_an_older_version_of_a_struct_is_filled_and_not_overrun(start):
    _, handle = start("gb200-tray")
    size = ctypes.sizeof(nvml.c_nvmlGpuFabricInfo_v2_t)
    memory = ctypes.create_string_buffer(b"\xee" * (size + 8), size + 8)
    info = nvml.c_nvmlGpuFabricInfo_v2_t.from_buffer(memory)
    call = pynvml._nvmlGetFunctionPointer("nvmlDeviceGetGpuFabricInfoV")
    assert call(handle, memory) == pynvml.NVML_ERROR_ARGUMENT_VERSION_MISMATCH
    info.version = pynvml.nvmlGpuFabricInfo_v2
    assert call(handle, memory) == 0
    assert (info.version, info.state, info.cliqueId) == (pynvml.nvmlGpuFabricInfo_v2, 3, 2)
    assert memory.raw[size:] == b"\xee" * 8


def test_sets_of_gpus(start):
    _, handle = start("dgx-h100")
    nearest = pynvml.nvmlDeviceGetTopologyNearestGpus
    assert indices(nearest(handle, pynvml.NVML_TOPOLOGY_NODE)) == [1, 2, 3]
    assert indices(nearest(handle, pynvml.NVML_TOPOLOGY_SYSTEM)) == [*range(1, 8)]
    assert indices(pynvml.nvmlSystemGetTopologyGpuSet(56)) == [4, 5, 6, 7]
    assert indices([pynvml.nvmlDeviceGetHandleBySerial("1650000000004")]) == [3]


def test_an_empty_set_of_gpus_fails_in_nvidias_binding_as_on_an_h200(start):
    _, handle = start("h200")
    with pytest.raises(pynvml.NVMLError_InvalidArgument):
        pynvml.nvmlDeviceGetTopologyNearestGpus(handle, pynvml.NVML_TOPOLOGY_SYSTEM)
    nvml.nvmlInit()
    ours = nvml.nvmlDeviceGetHandleByIndex(0)
    assert nvml.nvmlDeviceGetTopologyNearestGpus(ours, nvml.NVML_TOPOLOGY_SYSTEM) == []


@pytest.mark.parametrize(
    ("name", "codes"),
    [("AVERAGE", [0, 3, 0, 2]), ("INSTANT", [0, 3, 3, 2]), ("MAX_LIMIT", [0, 3, 2, 2])],
)
def test_the_scopes_of_power_are_those_of_an_h200(start, name, codes):
    _, handle = start("h200")
    asked = [(getattr(pynvml, f"NVML_FI_DEV_POWER_{name}"), scope) for scope in range(4)]
    assert [one.nvmlReturn for one in pynvml.nvmlDeviceGetFieldValues(handle, asked)] == codes


def test_a_uuid_as_text_or_as_bytes(start):
    node, _ = start("dgx-h100")
    text = node.gpus[5].uuid
    by_text = pynvml.nvmlDeviceGetHandleByUUIDV(text, pynvml.NVML_UUID_TYPE_ASCII)
    raw = uuid.UUID(text[4:]).bytes
    assert indices([by_text, pynvml.nvmlDeviceGetHandleByUUIDV(raw, 2)]) == [5, 5]


def test_clocks_by_performance_state(start):
    node, handle = start()
    assert pynvml.nvmlDeviceGetMinMaxClockOfPState(handle, pynvml.NVML_CLOCK_MEM, 2) == (1593, 1593)
    assert pynvml.nvmlDeviceGetMinMaxClockOfPState(handle, pynvml.NVML_CLOCK_SM, 0) == (345, 1980)
    node.gpus[0].run(utilization=50)
    assert pynvml.nvmlDeviceGetCurrentClockFreqs(handle).startswith("nvclock=1980, nvclockmin=345")
    node.gpus[0].set(nvml={"nvmlDeviceGetGpcClkMinMaxVfOffset": [-100, 200]})
    offsets = pynvml.c_nvmlClockOffset_t(version=pynvml.nvmlClockOffset_v1)
    pynvml.nvmlDeviceGetClockOffsets(handle, ctypes.byref(offsets))
    assert (offsets.minClockOffsetMHz, offsets.maxClockOffsetMHz) == (-100, 200)


def test_the_newer_lists_of_processes(start):
    node, handle = start()
    assert (
        pynvml.nvmlDeviceGetRunningProcessDetailList(handle, pynvml.nvmlProcessDetailList_v1, 0)
        == []
    )
    node.gpus[0].run(7, memory="1GiB", utilization=40)
    node.clock.advance(1)
    (one,) = pynvml.nvmlDeviceGetRunningProcessDetailList(
        handle, pynvml.nvmlProcessDetailList_v1, 0
    )
    assert (one.pid, one.usedGpuMemory) == (7, 2**30)
    (use,) = pynvml.nvmlDeviceGetProcessesUtilizationInfo(handle, 0)
    assert (use.pid, use.smUtil) == (7, 40)


def test_a_mig_device_has_an_index_and_a_compute_mode(start):
    node, handle = start()
    node.gpus[0].partition("3g.40gb", "2g.20gb")
    second = pynvml.nvmlDeviceGetMigDeviceHandleByIndex(handle, 1)
    assert (indices([second]), pynvml.nvmlDeviceGetComputeMode(second)) == ([1], 0)


def test_system_events_tell_of_gpus_that_go_and_come(start):
    node, _ = start("dgx-h100")
    events = nvml.nvmlSystemEventSetCreate(nvml.nvmlSystemEventSetCreateRequest_v1)

    def wait():
        room = (nvml.c_nvmlSystemEventData_v1_t * 4)()
        version = nvml.nvmlSystemEventSetWaitRequest_v1
        found = nvml.nvmlSystemEventSetWait(version, events, 60_000, room, len(room))
        return [(event["eventType"], event["gpuId"]) for event in found]

    node.gpus[0].set(unplugged=True)  # Before the registration, so it is not recorded.
    nvml.nvmlSystemRegisterEvents(nvml.nvmlSystemRegisterEventRequest_v1, 3, events)
    node.gpus[1].set(unplugged=True)
    node.gpus[1].set(unplugged=False, after=30)
    bus = int(node.gpus[1].pci_address[5:7], 16) << 8
    assert wait() == [(nvml.nvmlSystemEventTypeGpuDriverUnbind, bus)]
    assert wait() == [(nvml.nvmlSystemEventTypeGpuDriverBind, bus)]
    assert wait() == []
    nvml.nvmlSystemEventSetFree(nvml.nvmlSystemEventSetFreeRequest_v1, events)


def test_the_library_gives_its_version_before_it_is_started(start):
    """As the real libnvidia-ml 535.261.03 does."""
    start()
    pynvml.nvmlShutdown()
    assert pynvml.nvmlSystemGetNVMLVersion() == "13.580.178.04"
    assert outcome(pynvml.nvmlSystemGetDriverVersion) == "error 1"


def test_a_capture_hides_the_rack(gpu_node):
    node = gpu_node("gb200")
    private = {"ibGuid": "abcdef0123456789", "chassisSerialNumber": b"1783725000123".hex()}
    fabric = {"state": 3, "clusterUuid": "fedcba98" * 4}
    table = {"nvmlDeviceGetPlatformInfo": private, "nvmlDeviceGetGpuFabricInfoV": fabric}
    node.gpus[0].set(nvml=table | {"nvmlDeviceGetPdi": 987654321})
    text = Node.capture().to_json()
    assert '"state": 3' in text
    for secret in (*private.values(), "fedcba98", "987654321"):
        assert secret not in text


@pytest.mark.parametrize("preset", presets())
def test_no_two_gpus_of_a_preset_are_mistaken_for_each_other(gpu_node, preset):
    gpu_node(Node.of(preset) if len(Node.of(preset).gpus) > 1 else Node.of(preset, count=2))
    found = [value for (_, label), value in survey().items() if label == "BySerial"]
    assert "error 2" not in found
