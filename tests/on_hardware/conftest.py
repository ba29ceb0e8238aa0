import subprocess
import sys
import time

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


@pytest.fixture(params=["idle", "loaded"])
def load(request):
    """None, or a PyTorch process that holds over 2 GiB and keeps GPU 0 busy."""
    if request.param == "idle":
        yield None
        return
    pytest.importorskip("torch")
    with subprocess.Popen([sys.executable, "-c", LOAD], stdout=subprocess.PIPE) as process:
        try:
            assert process.stdout.readline() == b"ready\n"
            time.sleep(3)  # For the averages to catch up.
            yield process
        finally:
            process.kill()
    time.sleep(3)


@pytest.fixture
def pynvml():
    """NVIDIA's binding, which must not keep the real library for the tests that follow."""
    import pynvml

    pynvml.nvmlInit()
    yield pynvml
    pynvml.nvmlShutdown()
    pynvml.nvmlLib = None
    pynvml._nvmlGetFunctionPointer_cache.clear()
