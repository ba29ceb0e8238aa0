import pynvml
import pytest


@pytest.fixture
def start(gpu_node):
    """Simulate a node, and return it with nvidia-ml-py's handle of its first GPU.

    These tests read through NVIDIA's binding, so that ours cannot hide a fault that it shares.
    """

    def started(preset="h100", *, privileged=False):
        node = gpu_node(preset)
        node.privileged = privileged
        pynvml.nvmlInit()
        return node, pynvml.nvmlDeviceGetHandleByIndex(0)

    return started
