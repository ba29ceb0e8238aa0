import pytest

from gpuctl import engine
from tests.engine.contract import make_node


@pytest.fixture(params=[3, 4], ids=["dcgm3", "dcgm4"])
def node(request, gpu_node):
    node = gpu_node(make_node())
    node.dcgm.install(request.param)
    return node


@pytest.fixture
def e(node):
    with engine.embedded() as opened:
        yield opened
