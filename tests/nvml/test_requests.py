"""Structs that the caller fills in or keeps: their counts, handles, versions and constructors."""

import copy
import ctypes
import pickle

import pynvml
import pytest

from gpuctl import nvml
from tests.support.nvml_calls import Arguments, plain
from tests.support.patterned_nvml import METADATA_BYTES, ROOM, PatternedNvml

GPU = nvml.DeviceHandle._at(0x7F0000001000)


@pytest.fixture(scope="module")
def served(header):
    with PatternedNvml(header).serving() as driver:
        yield driver


@pytest.fixture
def driver(served):
    served.reset()
    yield served
    served.raise_crashes()


SPOILT = [
    ("nvmlGpmMetricsGet", "numMetrics", nvml.NVML_GPM_METRIC_MAX + 1),
    ("nvmlGpmMetricsGet", "sample1", None),
    ("nvmlGpmMetricsGet", "sample2", None),
    ("nvmlDeviceReadWritePRM_v1", "dataSize", nvml.NVML_PRM_DATA_MAX_SIZE + 1),
    ("nvmlDeviceReadPRMCounters_v1", "numCounters", ROOM + 1),
    ("nvmlDeviceReadPRMCounters_v1", "counters", None),
    ("nvmlEventSetGetContextData_v1", "dataSize", ROOM + 1),
    ("c_nvmlSystemEventSetFree", "set", None),
    ("c_nvmlSystemRegisterEvents", "set", None),
    ("c_nvmlSystemEventSetWait", "set", None),
    ("c_nvmlSystemEventSetWait", "data", None),
    ("c_nvmlSystemEventSetWait", "dataSize", ROOM + 1),
    ("nvmlDeviceGetGpuFabricInfoV", "version", nvml.nvmlGpuFabricInfo_v3),
    ("nvmlSystemGetConfComputeSettings", "version", nvml.nvmlSystemConfComputeSettings_v2),
]


@pytest.mark.parametrize("binding", [nvml, pynvml], ids=["ours", "theirs"])
@pytest.mark.parametrize(("function", "member", "value"), SPOILT)
def test_a_member_that_would_mislead_c_is_refused(driver, binding, function, member, value):
    def arguments():
        return list(Arguments(driver).required(binding, function).values())

    getattr(nvml, function)(*arguments())
    spoilt = arguments()
    setattr(spoilt[-1], member, value)
    driver.reset()
    with pytest.raises(nvml.NVMLError_InvalidArgument, match=r"room for|null|too large"):
        getattr(nvml, function)(*spoilt)
    assert driver.calls == []


def test_a_null_context_buffer_asks_for_the_size(driver):
    params = nvml.c_nvmlEventSetGetContextData_v1_t(dataSize=99)
    with pytest.raises(nvml.NVMLError_InsufficientSize):
        nvml.nvmlEventSetGetContextData_v1(nvml.nvmlEventSetCreate(), params)
    assert params.dataSize == driver.length


def test_a_gpm_sample_cannot_be_freed_twice(driver):
    sample = nvml.nvmlGpmSampleAlloc()
    nvml.nvmlGpmSampleFree(sample)
    with pytest.raises(ValueError, match="freed"):
        nvml.nvmlGpmSampleFree(sample)
    assert [call.symbol for call in driver.calls] == ["nvmlGpmSampleAlloc", "nvmlGpmSampleFree"]


@pytest.mark.parametrize("length", [0, 31, 33])
def test_a_nonce_is_neither_padded_nor_cut(driver, length):
    with pytest.raises(ValueError, match=f"{length} bytes, not 32"):
        nvml.nvmlDeviceGetConfComputeGpuAttestationReport(GPU, bytes(length))


@pytest.mark.parametrize(
    "restore",
    [
        lambda record: type(record).from_buffer_copy(bytes(record)),
        lambda record: pickle.loads(pickle.dumps(record)),
        copy.copy,
    ],
)
def test_metadata_can_be_saved_and_used_later(driver, restore):
    records = nvml.nvmlVgpuInstanceGetMetadata(1), nvml.nvmlDeviceGetVgpuMetadata(GPU)
    restored = [restore(record) for record in records]
    assert [len(record.opaqueData) for record in restored] == [METADATA_BYTES] * 2
    assert list(map(bytes, restored)) == list(map(bytes, records))
    nvml.nvmlGetVgpuCompatibility(*restored)


def test_metadata_that_was_cut_short_is_refused(driver):
    whole = bytes(nvml.nvmlVgpuInstanceGetMetadata(1))
    cut = nvml.c_nvmlVgpuMetadata_t.from_buffer_copy(whole[:-1])
    with pytest.raises(ValueError, match="opaqueDataSize is 300, but there is room for 299"):
        nvml.nvmlGetVgpuCompatibility(cut, nvml.nvmlDeviceGetVgpuMetadata(GPU))
    with pytest.raises(ValueError, match="too few"):
        nvml.c_nvmlVgpuMetadata_t.from_buffer_copy(whole[:8])


@pytest.mark.parametrize("version", ["", "_v2", "_v3"])
def test_an_old_drivers_shorter_licence_records_are_spread_out(driver, version):
    """The header no longer has these layouts, but nvidia-ml-py does."""
    stem = "nvmlDeviceGetGridLicensableFeatures"
    driver.reset(missing=tuple(stem + v for v in ("_v2", "_v3", "_v4") if v > version))
    ours = plain(nvml.nvmlDeviceGetGridLicensableFeatures(GPU).gridLicensableFeatures)[1]
    c = driver.ffi.typeof("nvmlGridLicensableFeatures_t")
    written = driver.pattern(c, f"{stem}{version}.pGridLicensableFeatures")
    old = getattr(pynvml, f"c_nvmlGridLicensableFeatures{version}_t").from_buffer_copy(written)
    blank = plain(nvml.c_nvmlGridLicensableFeature_v4_t())
    for feature, record in zip(ours, old.gridLicensableFeatures, strict=True):
        members = {name: vars(type(record))[name].__get__(record) for name, _ in record._fields_}
        for name, value in members.items():
            if isinstance(value, bytes):
                members[name] = value.decode(errors="backslashreplace")
        assert feature == {**blank, **members}


@pytest.mark.parametrize(
    "make",
    [
        lambda b: b.c_nvmlPRMTLV_v1_t(size=12),
        lambda b: b.c_nvmlPRMCounterInput_v1_t(port=7),
        lambda b: b.c_nvmlPRMCounter_v1_t(ctrId=5, inData=b.c_nvmlPRMCounterInput_v1_t(7)),
        lambda b: b.c_nvmlPRMCounterList_v1_t(num=2, ctrs=None),
        lambda b: b.c_nvmlGpuOperationalEventConfig_v1_t("GPU-1", 2, minSeverity=3),
    ],
)
def test_constructors_take_nvidia_ml_pys_arguments(make):
    assert any(bytes(make(nvml)))
    assert bytes(make(nvml)) == bytes(make(pynvml))


def test_a_prm_payload_has_three_names_and_is_checked_under_each():
    request = nvml.c_nvmlPRMTLV_v1_t(2, data=b"\x01\xff")
    assert request.data[:2] == request.inData[:2] == request.outData[:2] == [1, 255]
    assert bytes(request)[2 * ctypes.sizeof(ctypes.c_uint) :][:3] == b"\x01\xff\0"
    for name in "data", "inData", "outData":
        with pytest.raises(ValueError, match="outside the range"):
            setattr(request, name, (256,))
