import re

import pytest

from gpuctl.export import InfluxExporter, PrometheusCollector

pytestmark = pytest.mark.hardware


def test_nv_exports_fields_are_the_drivers(pynvml):
    handle = pynvml.nvmlDeviceGetHandleByIndex(0)
    with InfluxExporter(schema="nv_export", timeout=60) as exporter:
        written = dict(re.findall(r"(\w+)=([^ ,]+)", exporter.lines()[0]))
    memory = pynvml.nvmlDeviceGetMemoryInfo(handle)
    assert written["bus_id"] == pynvml.nvmlDeviceGetPciInfo(handle).busId
    assert written["memory_total"] == f"{memory.total}u"
    assert int(written["memory_used"][:-1]) == pytest.approx(memory.used, abs=2**26)
    [limit] = pynvml.nvmlDeviceGetFieldValues(handle, [pynvml.NVML_FI_DEV_POWER_REQUESTED_LIMIT])
    assert float(written["power_limit"]) == limit.value.uiVal
    power = pynvml.nvmlDeviceGetPowerUsage(handle)
    assert float(written["power_draw"]) == pytest.approx(power, rel=0.2)


@pytest.mark.parametrize("schema", ["gpuctl", "dcgm-exporter"])
def test_every_field_at_once_leaves_the_gpu_up_with_its_xids_watched(schema):
    with PrometheusCollector(["all"], schema=schema, processes=True, timeout=60) as collector:
        for _ in range(3):
            first = {family.name: family.samples[0].value for family in collector.collect()}
            assert (first["gpuctl_up"], first["gpuctl_xid_errors"]) == (1, 0)
    assert 10 < (first.get("gpuctl_temperature_celsius") or first["DCGM_FI_DEV_GPU_TEMP"]) < 110


def test_dcgm_exporters_optional_labels_and_idle_time_are_the_drivers(pynvml):
    handle = pynvml.nvmlDeviceGetHandleByIndex(0)
    expected = {
        "DCGM_FI_NVML_VERSION": pynvml.nvmlSystemGetNVMLVersion(),
        "DCGM_FI_DEV_INFOROM_IMAGE_VER": pynvml.nvmlDeviceGetInforomImageVersion(handle),
        "DCGM_FI_DEV_OEM_INFOROM_VER": pynvml.nvmlDeviceGetInforomVersion(handle, 0),
        "DCGM_FI_DEV_ECC_INFOROM_VER": pynvml.nvmlDeviceGetInforomVersion(handle, 1),
    }

    def idle_ns():
        policy = pynvml.NVML_PERF_POLICY_LOW_UTILIZATION
        return pynvml.nvmlDeviceGetViolationStatus(handle, policy).violationTime

    fields, before = [*expected, "DCGM_FI_DEV_LOW_UTIL_VIOLATION"], idle_ns()
    with PrometheusCollector(fields, schema="dcgm-exporter", devices=[0], timeout=60) as collector:
        [sample] = next(one.samples for one in collector.collect() if one.name == fields[-1])
    assert sample.labels.items() >= expected.items()
    # The driver renews the field that gpuctl reads about every 0.1 s, and the getter at once.
    assert before - 0.2e9 <= sample.value <= idle_ns() + 1000
