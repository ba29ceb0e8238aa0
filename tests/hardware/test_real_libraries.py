"""Loading, fork and exit, against libraries compiled from C rather than against the simulator."""

import pytest

from tests.support.tools import compile_library, run_python

STUB = "int nvmlInit_v2(void) { return 9; } int nvmlShutdown(void) { return 9; }"
DRIVER = r"""
#include <stdio.h>
#include <string.h>
#include <unistd.h>
static int inits, owner, generation, devices[64];
static int alive(void) { if (owner != getpid()) inits = 0; return inits; }
#define USE(d) if (!alive()) return 1; if (d != &devices[generation]) return 2
int nvmlInit_v2(void) { if (!alive()) generation++; owner = getpid(); inits++; return 0; }
int nvmlInitWithFlags(unsigned flags) { return nvmlInit_v2(); }
int nvmlShutdown(void) { if (!alive()) return 1; if (!--inits) puts("shut down"); return 0; }
int nvmlSystemGetDriverVersion(char *s, unsigned n) { strcpy(s, "535.54.03"); return 0; }
int nvmlDeviceGetCount_v2(unsigned *n) { *n = 1; return !alive(); }
int nvmlDeviceGetHandleByIndex_v2(unsigned i, int **d) { *d = &devices[generation]; return 0; }
int nvmlDeviceGetIndex(int *d, unsigned *i) { USE(d); *i = 0; return 0; }
int nvmlDeviceGetUUID(int *d, char *s, unsigned n) { USE(d); strcpy(s, "GPU-1"); return 0; }
int nvmlDeviceGetTemperature(int *d, int s, unsigned *t) { USE(d); *t = 61; return 0; }
int nvmlDeviceGetFanSpeed(int *d, unsigned *f) { USE(d); usleep(500000); *f = 1; return 0; }

typedef struct { unsigned pid; unsigned long long memory; unsigned gi, ci; long long extra; } info;
int nvmlDeviceGetComputeRunningProcesses_v3(int *d, unsigned *n, info *out) {
    unsigned room = *n; *n = 100;
    if (room < 100) return 7;
    memset(out, 0, room * sizeof *out);
    for (int i = 0; i < 100; i++) out[i] = (info){5000000 + i, 1ULL << 33, -1, -1, 0};
    return 0;
}
typedef struct { unsigned pid; unsigned long long time; unsigned sm, mem, enc, dec; } sample;
int nvmlDeviceGetProcessUtilization(int *d, sample *out, unsigned *n, unsigned long long t) {
    if (!out) { *n = 72; return 7; }
    out[3] = (sample){5000001, t + 2, 55};
    out[9] = (sample){5000001, t + 1, 11};
    return 0; /* The count stays at the size of the buffer. */
}
"""


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    found = {name: tmp_path_factory.mktemp(name) for name in ("stub", "driver")}
    compile_library(STUB, found["stub"] / "libnvidia-ml.so.1")
    compile_library(DRIVER, found["driver"] / "libnvidia-ml.so.1")
    return found


@pytest.fixture
def driver(folders):
    folder = folders["driver"]
    return {"GPUCTL_NVML_LIBRARY": f"{folder}/libnvidia-ml.so.1", "LD_LIBRARY_PATH": str(folder)}


def test_a_stub_that_comes_first_is_passed_over(folders):
    search = {
        "GPUCTL_NVML_LIBRARY": "",
        "LD_LIBRARY_PATH": f"{folders['stub']}:{folders['driver']}",
    }
    code = "import gpuctl; print(gpuctl.device(0).read('temperature_c'))"
    assert run_python(code, search) == "61"


def test_a_stub_alone_is_no_gpus(folders):
    stub = {"GPUCTL_NVML_LIBRARY": f"{folders['stub']}/libnvidia-ml.so.1"}
    assert run_python("import gpuctl; print(gpuctl.devices())", stub) == "[]"


def test_wsl_and_windows_are_searched(monkeypatch):
    from gpuctl.nvml._library import candidates

    assert "/usr/lib/wsl/lib/libnvidia-ml.so.1" in candidates()
    monkeypatch.setattr("sys.platform", "win32")
    assert [path.split("/")[-2] for path in candidates()] == ["System32", "NVSMI"]


def test_read_fork_read(driver):
    code = """
        import gpuctl, os
        gpu = gpuctl.device(0)
        print(gpu.read("temperature_c"), flush=True)
        if not (child := os.fork()):
            print(gpu.read("temperature_c"), len(gpuctl.devices()), flush=True)
            os._exit(0)
        os.waitpid(child, 0)
        print(gpu.read("temperature_c"))
    """
    assert run_python(code, driver).split() == ["61", "61", "1", "61"]


def test_exit_during_a_call_leaves_another_librarys_init_alone(driver):
    code = """
        import atexit, threading, time, pynvml
        pynvml.nvmlInit()
        handle = pynvml.nvmlDeviceGetHandleByIndex(0)
        atexit.register(lambda: print(pynvml.nvmlDeviceGetTemperature(handle, 0)))
        import gpuctl
        gpu = gpuctl.device(0)
        threading.Thread(target=gpu.read, args=["fan_percent"], daemon=True).start()
        time.sleep(0.1)
        print(gpu.read("temperature_c"))
    """
    assert run_python(code, driver).split() == ["61", "61"]


def test_long_process_records_and_junk_samples(driver):
    code = """
        import gpuctl
        found = gpuctl.device(0).processes()
        assert [p.pid for p in found] == list(range(5000000, 5000100))
        assert {p.memory_bytes for p in found} == {2**33}
        print([(p.pid, p.utilization_percent) for p in found if p.utilization_percent is not None])
        n = gpuctl.nvml
        print(len(n.nvmlDeviceGetProcessUtilization(n.nvmlDeviceGetHandleByIndex(0), 0)))
    """
    # The debug allocator turns a write past the end of the buffer into a crash.
    assert run_python(code, driver | {"PYTHONMALLOC": "debug"}) == "[(5000001, 55)]\n2"
