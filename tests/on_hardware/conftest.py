import subprocess
import sys
import time
from pathlib import Path

import pytest

LOAD = """
import torch
block = torch.empty(2**31, dtype=torch.uint8, device="cuda")
matrix = torch.randn(8192, 8192, device="cuda", dtype=torch.bfloat16)
matrix @ matrix
print("ready", flush=True)
while True:
    for _ in range(20):
        matrix @ matrix
    torch.cuda.synchronize()
"""


def pytest_collection_modifyitems(items):
    """Put the tests of an idle GPU first and those of a loaded one last, to share one load."""

    def turn(item):
        parameters = item.callspec.params if hasattr(item, "callspec") else {}
        is_ours = item.path.is_relative_to(Path(__file__).parent)
        return {"idle": -1, "loaded": 1}.get(parameters.get("load"), 0) if is_ours else 0

    items.sort(key=turn)


@pytest.fixture(scope="session")
def _running_load():
    pytest.importorskip("torch")
    with subprocess.Popen([sys.executable, "-c", LOAD], stdout=subprocess.PIPE) as process:
        try:
            assert process.stdout.readline() == b"ready\n"
            time.sleep(3)  # For the averages to catch up.
            yield process
        finally:
            process.kill()


@pytest.fixture(params=["idle", "loaded"])
def load(request):
    """None, or a PyTorch process that holds over 2 GiB and keeps GPU 0 at its power cap."""
    # Asked for only now, when a machine without a GPU has skipped the test.
    return request.getfixturevalue("_running_load") if request.param == "loaded" else None


@pytest.fixture
def is_capped(pynvml):
    """Whether GPU 0 has under half its default power. Its SMs then cannot keep its memory busy."""
    handle = pynvml.nvmlDeviceGetHandleByIndex(0)
    default = pynvml.nvmlDeviceGetPowerManagementDefaultLimit(handle)
    return pynvml.nvmlDeviceGetEnforcedPowerLimit(handle) < default / 2


@pytest.fixture
def pynvml():
    """NVIDIA's binding, which must not keep the real library for the tests that follow."""
    import pynvml

    pynvml.nvmlInit()
    yield pynvml
    pynvml.nvmlShutdown()
    pynvml.nvmlLib = None
    pynvml._nvmlGetFunctionPointer_cache.clear()
