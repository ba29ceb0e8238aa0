from importlib import metadata

import pytest


@pytest.fixture(scope="session")
def header(tmp_path_factory):
    """NVIDIA's nvml.h, with the old function names that it otherwise hides behind macros."""
    from tests.support.abi import Header

    (path,) = (f.locate() for f in metadata.files("nvidia-nvml-dev") if f.name == "nvml.h")
    return Header(path, tmp_path_factory.mktemp("header"), ["NVML_NO_UNVERSIONED_FUNC_DEFS"])
