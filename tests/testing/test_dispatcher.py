"""One registry and one table serve every simulated library."""

from unittest import mock

import pynvml
import pytest

from gpuctl.testing import Node
from gpuctl.testing._libraries import LIBRARIES, library_of
from gpuctl.testing._registry import HANDLERS, load_answers, serves


def test_the_decorator_decides_what_a_handler_gets_whatever_its_parameters_are_called(gpu_node):
    gpu_node(Node.of("t4", count=3), initialized=True)
    handle = pynvml.nvmlDeviceGetHandleByIndex(2)
    with mock.patch.dict(HANDLERS):
        serves("nvmlDeviceGetMinorNumber")(lambda library: 10 + library.index)
        assert pynvml.nvmlDeviceGetMinorNumber(handle) == 12
        serves("nvmlDeviceGetCount_v2", library=True)(lambda first: 2 * len(first.node.gpus))
        assert pynvml.nvmlDeviceGetCount() == 6


def test_every_handler_is_of_a_declared_function_and_takes_no_more_than_its_arguments():
    for library in LIBRARIES:
        load_answers(library.kind.__module__)
    assert {library_of(symbol) for symbol in HANDLERS} == set(LIBRARIES)
    for symbol, handler in HANDLERS.items():
        prototype = library_of(symbol).declarations.prototype(symbol)
        assert prototype is not None, symbol
        assert 0 <= handler.inputs <= len(prototype.argtypes), symbol


@pytest.mark.parametrize(
    ("symbol", "code", "message"),
    [
        ("nvmlInit", "TIMEOT", "'TIMEOT' is not an NVML error.*TIMEOUT"),
        ("nvmlInit", -1, "-1 is not an NVML error code"),
        ("dcgmInit", 3, "3 is not a DCGM error code; those are negative"),
        ("dcgmInit", "OK", "0 is not a DCGM error code"),
        ("zeInit", pynvml.NVMLError_Timeout, "is not a Level Zero error code"),
        ("zeInnit", 1, "Level Zero has no function 'zeInnit'"),
    ],
)
def test_a_fault_needs_a_function_and_an_error_of_one_library(symbol, code, message):
    with pytest.raises(ValueError, match=message):
        Node().fail(symbol, code)


@pytest.mark.parametrize(("method", "args"), [("fail", [1]), ("slow", [1]), ("hang", [])])
def test_a_fault_takes_the_name_of_a_function(method, args):
    with pytest.raises(TypeError, match="is given by its name"):
        getattr(Node(), method)(pynvml.nvmlInit, *args)
