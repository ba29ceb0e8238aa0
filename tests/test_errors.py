import copy
import pickle

import pytest

from gpuctl import errors, nvml

NVML_CLASSES = [getattr(nvml, name) for name in dir(nvml) if name.startswith("NVMLError_")]


@pytest.mark.parametrize("name", errors.__all__)
def test_neutral_errors_pickle(name):
    error = getattr(errors, name)("why", code=3, function="f")
    again = pickle.loads(pickle.dumps(error))
    assert (type(again), str(again), again.code, again.function) == (type(error), "why", 3, "f")


@pytest.mark.parametrize("cls", NVML_CLASSES)
def test_a_code_gives_its_class_which_pickles(cls):
    error = nvml.NVMLError(cls.value, function="nvmlX", detail="more")
    for again in (pickle.loads(pickle.dumps(error)), copy.copy(error)):
        assert (type(again), again.value, again.function) == (cls, cls.value, "nvmlX")
        assert str(again) == f"{nvml.error_string(cls.value)}: more"
    assert isinstance(error, errors.GpuError)
    assert error == cls() != "text"


@pytest.mark.parametrize(
    ("code", "neutral", "text"),
    [
        (3, errors.NotSupportedError, "Not Supported"),
        (4, errors.NoPermissionError, "Insufficient Permissions"),
        (6, errors.NotFoundError, "Not Found"),
        (15, errors.DeviceLostError, "GPU is lost"),
        (18, errors.DriverMismatchError, "Driver/library version mismatch"),
        (77, errors.GpuError, "NVML error 77"),
    ],
)
def test_vendor_errors_are_neutral_ones_too(code, neutral, text):
    error = nvml.NVMLError(code)
    assert isinstance(error, neutral)
    assert (str(error), error.code, error.value) == (text, code, code)
