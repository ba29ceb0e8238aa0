"""gpuctl.nvml against nvidia-ml-py, function by function, on a library made from nvml.h.

The two must call the same symbols with the same bytes, and give results of the same value and
shape. Where they differ on purpose, a table says why and how to correct nvidia-ml-py's outcome.
The difference must exist, and the corrected outcome must equal ours in full.
"""

import ctypes
import re

import pynvml
import pytest

from gpuctl import nvml
from gpuctl.nvml._library import nvml as library
from tests.support.nvml_calls import FUNCTIONS, Bench, Case, Raised, parameters
from tests.support.patterned_nvml import PatternedNvml

SHARED = [name for name in FUNCTIONS if hasattr(pynvml, name)]
OURS_ONLY = [name for name in FUNCTIONS if name not in SHARED]


def _cases(function):
    yield Case(function)
    every = parameters(function)
    if outputs := tuple((p.name, p.ctypes[0]) for p in every if p.ctypes and not p.required):
        yield Case(function, "objects", outputs)
        if function not in ("nvmlGetVgpuVersion", "nvmlDeviceGetGspFirmwareVersion"):
            yield Case(function, "pointers", outputs, by_pointer=True)
    for each in every:
        if each.kind == "object":
            for other in each.ctypes[1:]:
                yield Case(function, other.__name__, ((each.name, other),))


CASES = [
    *(case for function in SHARED for case in _cases(function)),
    Case("nvmlDeviceGetMemoryInfo", "v2", (("version", nvml.nvmlMemory_v2),)),
    Case("nvmlDeviceGetGpuInstanceProfileInfo", "v1", (("version", 1),)),
    Case("nvmlGpuInstanceGetComputeInstanceProfileInfo", "v1", (("version", 1),)),
    Case("nvmlDeviceGetVgpuTypeCreatablePlacements", "v2", (("version", 2),)),
    Case("nvmlDeviceGetVgpuTypeSupportedPlacements", "v2", (("mode", 0xF1F2F3F4), ("version", 2))),
    Case(
        "nvmlDeviceGetHandleByUUIDV",
        "binary",
        (("uuid", bytes(range(0, 256, 16))), ("type", nvml.NVML_UUID_TYPE_BINARY)),
    ),
]


# Corrections. Each takes nvidia-ml-py's outcome, and draws only on that and on what C wrote.


def _mapped(value, change, key=None):
    if isinstance(value, dict):
        return {name: _mapped(item, change, name) for name, item in value.items()}
    if isinstance(value, (list, tuple)):
        return type(value)(_mapped(item, change, key) for item in value)
    return change(key, value)


def _everywhere(outcome, change):
    result, arguments = (_mapped(part, change) for part in (outcome.result, outcome.arguments))
    return outcome._replace(result=result, arguments=arguments)


def _passing(outcome, change):
    return outcome._replace(calls=_mapped(outcome.calls, change))


def decoded(theirs):
    return _everywhere(theirs, lambda _, v: v.decode() if isinstance(v, bytes) else v)


def whole_number(theirs):
    (number,) = theirs.written.values()
    return theirs._replace(result=number)


def read_by_the_header(theirs):
    (read,) = theirs.written.values()
    arguments = {k: read() if isinstance(v, dict) else v for k, v in theirs.arguments.items()}
    result = read() if isinstance(theirs.result, dict) else theirs.result
    return theirs._replace(result=result, arguments=arguments)


def freed(theirs):
    def null(value):
        if isinstance(value, dict):
            return {name: null(item) for name, item in value.items()}
        return ("handle", None) if isinstance(value, tuple) else value

    return theirs._replace(arguments=null(theirs.arguments))


def without_fault(fault, then=lambda theirs: theirs):
    def correct(theirs):
        assert theirs.faults == [fault]
        return then(theirs._replace(faults=[]))

    return correct


def whole_opaque_data(theirs):
    return theirs._replace(result={**theirs.result, "opaqueData": theirs.written["opaqueData"]})


def opaque_data_as_bytes(theirs):
    return _everywhere(theirs, lambda k, v: v.encode() + b"\0" if k == "opaqueData" else v)


def whole_metadata_string(theirs):
    return theirs._replace(result=(theirs.written["pgpuMetadata"], theirs.result[1]))


def vm_id_in_its_buffer(theirs):
    size = nvml.NVML_DEVICE_UUID_BUFFER_SIZE
    result = (theirs.written["vmId"][: size - 1], theirs.result[1])
    return _passing(theirs, lambda k, v: size if k == "size" else v)._replace(result=result)


def whole_size_passed(theirs):
    return _passing(theirs, lambda k, v: theirs.arguments["c_ccMemSize"] if k == "sizeKiB" else v)


def unrepairable_flag(theirs):
    (read,) = theirs.written.values()
    cleared = _passing(theirs, lambda k, v: 0 if k == "bUnrepairableMemory" else v)
    return cleared._replace(result=read()["bUnrepairableMemory"])


def preset(value, *names):
    return lambda theirs: _passing(theirs, lambda k, v: value if k in names else v)


def calls(change):
    return lambda theirs: theirs._replace(calls=change(theirs))


def _each(reason, correct, *names):
    return dict.fromkeys(names, (reason, correct))


DIFFERENCES = {
    **_each(
        "it gives C four bytes for a 64-bit number",
        without_fault("4 bytes for 8", whole_number),
        "nvmlVgpuInstanceGetFbUsage",
        "nvmlVgpuTypeGetFbReservation",
        "nvmlVgpuTypeGetGspHeapSize",
    ),
    **_each(
        "it declares a member with the wrong width or type",
        read_by_the_header,
        "nvmlDeviceGetBridgeChipInfo",
        "nvmlDeviceGetDynamicPstatesInfo",
        "nvmlDeviceGetGpuFabricInfo",
        "nvmlDeviceGetGpuFabricInfoV",
        "nvmlDeviceGetPlatformInfo",
    ),
    **_each(
        "it leaves text as bytes", decoded, "nvmlDeviceGetGspFirmwareVersion", "nvmlGpmMetricsGet"
    ),
    **_each(
        "it leaves the freed handle usable",
        freed,
        "c_nvmlSystemEventSetFree",
        "nvmlComputeInstanceDestroy",
        "nvmlEventSetFree",
        "nvmlGpmSampleFree",
        "nvmlGpuInstanceDestroy",
        "nvmlSystemEventSetFree",
    ),
    **_each(
        "the size of a record depends on the driver's version, which it does not ask",
        calls(lambda theirs: [*theirs.calls, ("nvmlSystemGetDriverVersion", {"length": 80})]),
        *(name for name in SHARED if re.search("RunningProcesses(_v3)?$", name)),
    ),
    **_each(
        "an old driver does not write the MIG ids, and zero would name an instance",
        preset(0xFFFFFFFF, "gpuInstanceId", "computeInstanceId"),
        "nvmlEventSetWait",
        "nvmlEventSetWait_v2",
    ),
    "nvmlDeviceGetSupportedPerformanceStates": (
        "a slot that the driver does not write would read as P0",
        preset(nvml.NVML_PSTATE_UNKNOWN, "pstates"),
    ),
    "nvmlDeviceGetUnrepairableMemoryFlag_v1": (
        "its struct starts with a version that the header's lacks, so it always answers 0",
        unrepairable_flag,
    ),
    "nvmlDeviceSetConfComputeUnprotectedMemSize": (
        "it cuts the size to 32 bits",
        whole_size_passed,
    ),
    "nvmlDeviceSetDriverModel": ("it leaves out a C argument", without_fault("no flags")),
    "nvmlDeviceGetRetiredPages_v2": ("it leaves out a C argument", without_fault("no timestamps")),
    "nvmlVgpuInstanceGetVmID": (
        "it tells C of more room than there is, and leaves the text as bytes",
        without_fault("80 bytes for 128", vm_id_in_its_buffer),
    ),
    "nvmlDeviceGetPgpuMetadataString": (
        "it claims the room that C asks for without having it, and leaves the text as bytes",
        without_fault("256 bytes for 300", whole_metadata_string),
    ),
    "nvmlDeviceGetVgpuMetadata": (
        "it claims the room that C asks for without having it, and cuts binary data at a NUL",
        without_fault("380 bytes for 424", whole_opaque_data),
    ),
    "nvmlVgpuInstanceGetMetadata": (
        "it claims the room that C asks for without having it, and cuts binary data at a NUL",
        without_fault("468 bytes for 508", whole_opaque_data),
    ),
    "nvmlGetVgpuCompatibility": ("it reads binary data as text", opaque_data_as_bytes),
    "nvmlDeviceIsMigDeviceHandle": ("it returns a c_uint, not a number", whole_number),
    "nvmlDeviceGetAccountingPids": (
        "it asks for the size of the whole ring first, where the call can count for itself",
        calls(lambda theirs: theirs.calls[1:]),
    ),
    "nvmlUnitGetDeviceCount": (
        "it only ever passes a null array, which the header forbids",
        calls(lambda theirs: [("nvmlUnitGetDevices", {"unit": theirs.arguments["unit"][1]})]),
    ),
}

# It calls only the deprecated symbol. We prefer the new one, and fall back.
RENAMED = {
    "nvmlDeviceGetCurrentClocksThrottleReasons": "nvmlDeviceGetCurrentClocksEventReasons",
    "nvmlDeviceGetSupportedClocksThrottleReasons": "nvmlDeviceGetSupportedClocksEventReasons",
}

# It does not raise when these fail. The value is what it returns for NOT_SUPPORTED.
IGNORED_FAILURES = {
    "nvmlDeviceGetCapabilities": 3,
    "nvmlDeviceGetClockOffsets": 0,
    "nvmlDeviceGetModuleId:pointers": 3,
    "nvmlDeviceGetPowerMizerMode_v1": 3,
    "nvmlDeviceSetClockOffsets": 0,
    "nvmlDeviceSetPowerMizerMode_v1": 3,
    "nvmlDeviceSetVirtualizationMode": 3,
    "nvmlVgpuInstanceSetEncoderCapacity": 3,
}

# It raises when these succeed with nothing to list: (its exception, our result).
FAILS_WHEN_EMPTY = {
    "nvmlDeviceGetProcessUtilization": (Raised("NVMLError", 0), []),
    "nvmlDeviceGetProcessesUtilizationInfo": (Raised("NVMLError", 0), []),
    "nvmlVgpuInstanceGetAccountingPids": (
        Raised("UnboundLocalError", None),
        (("c_uint", 0), ("array", [])),
    ),
}


@pytest.fixture(scope="module")
def bench(header):
    with PatternedNvml(header).serving() as driver:
        yield Bench(driver)


@pytest.fixture(scope="module")
def lists(bench):
    """The cases that get a list from C."""
    found = []
    for case in CASES:
        bench.run(pynvml, case, results_only=True)
        if bench.driver.lists:
            found.append(case)
    assert len(found) > 40
    return found


def _seen(outcome):
    return {part: value for part, value in outcome._asdict().items() if part != "written"}


def test_both_bindings_are_talking_to_the_stand_in(bench):
    driver, symbol = bench.driver, "nvmlSystemGetDriverVersion"
    assert pynvml.__file__ != nvml.__file__
    assert library.source is driver
    for pointer in library.pointer(symbol), pynvml._nvmlGetFunctionPointer(symbol):
        assert ctypes.cast(pointer, ctypes.c_void_p).value == driver.address(symbol)
    for binding in nvml, pynvml:
        driver.reset()
        version = binding.nvmlSystemGetDriverVersion()
        assert driver.calls == [(symbol, {"length": 80}, {"version": version})]
        assert len(version) == 79


def test_both_bindings_are_put_back(bench):
    def state():
        cache = dict(pynvml._nvmlGetFunctionPointer_cache)
        return library.source, pynvml.nvmlLib, cache, pynvml._nvmlLib_refcount

    before = state()
    with PatternedNvml(bench.driver.header).serving() as inner:
        pynvml.nvmlInit()
        assert [call.symbol for call in inner.calls] == ["nvmlInitWithFlags"]
    assert state() == before


def test_every_function_of_nvidia_ml_py_that_calls_c_is_compared():
    theirs = {
        name
        for name, value in vars(pynvml).items()
        if re.match("(c_)?nvml", name) and type(value) is type(decoded)
    }
    assert theirs - set(SHARED) == {
        "nvmlExceptionClass",
        "nvmlFriendlyObjectToStruct",
        "nvmlStructToFriendlyObject",
    }


def test_the_tables_name_only_what_is_compared():
    assert {*DIFFERENCES, *RENAMED, *IGNORED_FAILURES, *FAILS_WHEN_EMPTY} <= set(map(str, CASES))


@pytest.mark.parametrize("case", CASES, ids=str)
def test_success(bench, case):
    ours, theirs = bench.both(case)
    assert ours.calls
    assert not isinstance(ours.result, Raised)
    if case.function in RENAMED:
        assert _seen(ours) != _seen(theirs)
        assert _seen(ours) == _seen(bench.run(pynvml, Case(RENAMED[case.function])))
        ours = bench.run(nvml, case, missing=(RENAMED[case.function],))
    elif case.function in DIFFERENCES and str(case) != "nvmlDeviceGetGspFirmwareVersion:objects":
        reason, correct = DIFFERENCES[case.function]
        assert _seen(ours) != _seen(theirs), f"no longer true: {reason}"
        theirs = correct(theirs)
    assert _seen(ours) == _seen(theirs)


@pytest.mark.parametrize("case", [c for c in CASES if c.function != "nvmlErrorString"], ids=str)
def test_failure(bench, case):
    ours, theirs = bench.both(case, code=nvml.NVML_ERROR_NOT_SUPPORTED, results_only=True)
    assert ours.result == Raised("NVMLError_NotSupported", 3)
    assert theirs.result == IGNORED_FAILURES.get(str(case), ours.result)


@pytest.mark.parametrize("name", [name for name in dir(pynvml) if name.startswith("NVML_ERROR_")])
def test_each_return_code_raises_the_same_class(bench, name):
    ours, theirs = bench.both(Case("nvmlDeviceGetIndex"), code=getattr(pynvml, name))
    assert ours.result == theirs.result
    assert ours.result.code == getattr(pynvml, name)


@pytest.mark.parametrize("function", ["nvmlSystemEventSetWait", "c_nvmlSystemEventSetWait"])
def test_waiting_for_a_system_event_times_out_without_raising(bench, function):
    ours, theirs = bench.both(Case(function), code=nvml.NVML_ERROR_TIMEOUT)
    assert not isinstance(ours.result, Raised)
    assert ours.result == theirs.result


def test_empty_lists(bench, lists):
    differing = {}
    for case in lists:
        ours, theirs = bench.both(case, length=0)
        if ours.result != theirs.result:
            differing[case.function] = (theirs.result, ours.result)
    assert differing == FAILS_WHEN_EMPTY


def test_a_list_that_grows_after_it_is_counted_arrives_whole(bench, lists):
    # The caller sizes the arrays of the others.
    ours = [c for c in lists if "array" not in [p.kind for p in parameters(c.function)]]
    grown = {str(c): bench.run(nvml, c, length=9, growth=30).result for c in ours}
    assert grown == {str(c): bench.run(nvml, c, length=39).result for c in ours}
    # In these the caller's struct brings the array, so all that can be done is to say so.
    assert {name: result.code for name, result in grown.items() if isinstance(result, Raised)} == {
        "c_nvmlSystemEventSetWait": 7,
        "nvmlDeviceGetSramUniqueUncorrectedEccErrorCounts": 7,
        "nvmlEventSetGetContextData_v1": 7,
        "nvmlSystemGetCPER_v1": 7,
    }


def test_a_driver_that_never_has_enough_room_gets_an_error(bench, lists):
    cases = [*lists, *(case for case in CASES if "Metadata" in case.function)]
    results = {bench.run(nvml, c, code=nvml.NVML_ERROR_INSUFFICIENT_SIZE).result for c in cases}
    assert results == {Raised("NVMLError_InsufficientSize", 7)}


@pytest.mark.parametrize("function", OURS_ONLY)
def test_a_function_that_only_gpuctl_has(bench, function):
    outcome = bench.run(nvml, Case(function))
    assert not isinstance(outcome.result, Raised)
    ((symbol, _),) = outcome.calls
    assert symbol.startswith(re.sub(r"_v\d$", "", function))


def test_every_symbol_of_the_header_can_be_reached(bench):
    """An old symbol is reached through its function, on a driver that lacks the newer ones."""
    symbols = bench.driver.header.functions()
    unreached = []
    for symbol in sorted(symbols):
        stem = re.sub(r"_v\d$", "", symbol)
        family = {name for name in symbols if re.fullmatch(rf"{stem}(_v\d|WithFlags)?", name)}
        missing = (*sorted(family - {symbol}), *([RENAMED[symbol]] if symbol in RENAMED else []))
        cases = [c for c in CASES if c.function == symbol] or [Case(symbol)]
        outcomes = (bench.run(nvml, c, missing=missing, results_only=True) for c in cases)
        if not any(symbol in dict(outcome.calls) for outcome in outcomes):
            unreached.append(symbol)
    assert unreached == []
