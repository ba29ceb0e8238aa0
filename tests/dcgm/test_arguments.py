"""What must not reach C: bad arguments and, in read-only mode, whatever could change a GPU."""

import ctypes
import inspect
import pickle

import pytest

from gpuctl import dcgm, errors
from gpuctl.dcgm._library import dcgm as library
from tests.support.scripted_dcgm import scripted, taking
from tests.support.tools import run_python

ENGINE = dcgm.DcgmHandle(7)
ANYTHING = dict.fromkeys(library.prototypes(), lambda *args: 0)
FUNCTIONS = {
    name: function
    for name in dir(dcgm)
    if inspect.isfunction(function := getattr(dcgm, name)) and name.lower().startswith("dcgm")
}
ON_AN_ENGINE = sorted(
    name
    for name, function in FUNCTIONS.items()
    if next(iter(function.__annotations__.items()))
    in [("dcgm_handle", dcgm.DcgmHandle), ("dcgmHandle", dcgm.DcgmHandle)]
)
CHANGING = {
    "dcgmActionValidate",
    "dcgmActionValidate_v2",
    "dcgmAddFakeInstances",
    "dcgmAttachDriver",
    "dcgmConfigEnforce",
    "dcgmConfigSet",
    "dcgmConfigSetWorkloadPowerProfile",
    "dcgmCreateMigEntity",
    "dcgmDeleteMigEntity",
    "dcgmDetachDriver",
    "dcgmDiagSendHeartbeat",
    "dcgmPolicySet",
    "dcgmProfPause",
    "dcgmProfResume",
    "dcgmRunDiagnostic",
    "dcgmRunMnDiagnostic",
    "dcgmStopDiagnostic",
    "dcgmStopMnDiagnostic",
    "dcgmWatchJobFields",
    "dcgmWatchPidFields",
}


def good_arguments(name):
    by_name = {
        "entities": [(dcgm.DCGM_FE_GPU, 0)],
        "fieldIds": [150],
        "runDiagInfo": dcgm.c_dcgmRunDiag_v7(),
        "configToSet": dcgm.c_dcgmConfig_v1(),
        "status_handle": None,
        "userData": None,
    }
    arguments = {}
    for parameter in inspect.signature(FUNCTIONS[name]).parameters.values():
        kind = parameter.annotation
        if parameter.name in by_name:
            arguments[parameter.name] = by_name[parameter.name]
        elif "Callable" in str(kind):
            arguments[parameter.name] = lambda *args: None
        elif parameter.default is parameter.empty:
            is_struct = isinstance(kind, type) and issubclass(kind, ctypes.Structure)
            arguments[parameter.name] = kind() if is_struct else "a" if kind == str | bytes else 1
    return arguments


@pytest.mark.parametrize("name", ON_AN_ENGINE)
def test_read_only_mode_refuses_exactly_what_could_change_a_gpu(name):
    with scripted("4", simulated=False, **ANYTHING) as source:
        if name in CHANGING:
            with pytest.raises(errors.ReadOnlyError):
                FUNCTIONS[name](**good_arguments(name))
        else:
            FUNCTIONS[name](**good_arguments(name))
        assert bool(source.calls) is (name not in CHANGING)
        dcgm.dcgmShutdown()


def test_every_function_that_could_change_a_gpu_was_tried():
    assert set(ON_AN_ENGINE) > CHANGING
    assert len(ON_AN_ENGINE) > 85


def test_read_only_mode_refuses_a_watch_that_would_switch_on_accounting(monkeypatch):
    def fields(info):
        info.numFieldIds, info.fieldIds = 2, [150, 205]

    answers = {**ANYTHING, "dcgmFieldGroupGetInfo": taking(dcgm.c_dcgmFieldGroupInfo_v1, fields)}
    with scripted("4", simulated=False, **answers) as source:
        with pytest.raises(errors.ReadOnlyError):
            dcgm.dcgmWatchFields(ENGINE, 0, 4, 1000, 0, 0)
        with pytest.raises(errors.ReadOnlyError):
            library.pointer("dcgmWatchFields")()
        assert "dcgmWatchFields" not in source.calls
        monkeypatch.delenv("GPUCTL_READ_ONLY")
        dcgm.dcgmWatchFields(ENGINE, 0, 4, 1000, 0, 0)
        assert source.calls[-1] == "dcgmWatchFields"


@pytest.mark.parametrize("name", ON_AN_ENGINE)
def test_no_argument_of_the_wrong_kind_or_size_reaches_c(name):
    good = good_arguments(name)
    with scripted("4", **ANYTHING) as source:
        for parameter, value in good.items():
            bad = [object(), None] if value is not None else [object(), 0x12345]
            bad += [2**64, -(2**64), 1.5, "1"] if value == 1 and "Age" not in parameter else []
            bad += ["a\0b", "a" * 256] if value == "a" else []
            for wrong in [] if parameter == "userData" else bad:
                if wrong is None and parameter.endswith("Callback"):
                    continue
                with pytest.raises((TypeError, ValueError)):
                    FUNCTIONS[name](**good | {parameter: wrong})
        assert set(source.calls) <= {"dcgmFieldGroupGetInfo", "dcgmVersionInfo"}


@pytest.mark.parametrize(
    ("call", "complaint"),
    [
        (lambda: dcgm.dcgmFieldGroupCreate(ENGINE, [65686], "a"), "not a field id"),
        (lambda: dcgm.dcgmEntityGetLatestValues(ENGINE, 1, 0, [-1]), "not a field id"),
        (lambda: dcgm.dcgmEntitiesGetLatestValues(ENGINE, [], [150], 0), "empty"),
        (lambda: dcgm.dcgmJobStartStats(ENGINE, 0, "j" * 64), "the most is 63"),
        (lambda: dcgm.dcgmConfigGet(ENGINE, 0, 1, 2**31 - 1, None), "1 to 1024"),
        (lambda: dcgm.dcgmEngineRun(5555, "", 1), "every network"),
        (lambda: dcgm.dcgmEngineRun(70000, "127.0.0.1", 1), "outside the range"),
        (lambda: dcgm.dcgmEngineRun(0, "s" * 108, 0), "at most 107"),
        (
            lambda: dcgm.dcgmCreateFakeEntities(
                ENGINE, dcgm.c_dcgmCreateFakeEntities_v2(numToCreate=449)
            ),
            "the most is 448",
        ),
        (
            lambda: dcgm.dcgmStartEmbedded_v2(
                dcgm.c_dcgmStartEmbeddedV2Params_v1(denyListCount=11)
            ),
            "the most is 10",
        ),
    ],
)
def test_a_value_that_c_would_cut_or_overrun_is_refused(call, complaint):
    with scripted("4", **ANYTHING) as source:
        with pytest.raises(dcgm.DCGMError_Badparam, match=complaint):
            call()
        assert source.calls == []


def test_a_struct_cannot_pass_for_a_longer_one():
    with scripted("4", **ANYTHING) as source:
        with pytest.raises(errors.VersionMismatchError):
            dcgm.dcgmActionValidate_v2(ENGINE, dcgm.c_dcgmRunDiag_v7(), dcgm.dcgmRunDiag_version10)
        with pytest.raises(errors.VersionMismatchError):
            dcgm.dcgmConfigSet(ENGINE, 0, dcgm.c_dcgmConfig_v1(dcgm.dcgmConfig_version2), None)
        assert source.calls == []


def test_a_version_left_at_zero_is_filled_in():
    with scripted("4", dcgmPolicySet=taking(dcgm.c_dcgmPolicy_v1, position=2)):
        assert dcgm.dcgmPolicySet(ENGINE, 0, dcgm.c_dcgmPolicy_v1(version=0), 0) == 0


def test_ids_are_values_of_their_own_kinds():
    zero = dcgm.GroupId(0)
    assert (zero.value, {zero: "a"}[0], pickle.loads(pickle.dumps(zero))) == (0, "a", zero)
    assert zero != dcgm.FieldGroupId(0)
    seen = []
    with scripted("4", dcgmGroupDestroy=lambda handle, group: seen.append(group)):
        for group in (zero, ctypes.c_void_p(0), ctypes.c_void_p(2**40), 3):
            dcgm.dcgmGroupDestroy(ENGINE, group)
        with pytest.raises(TypeError, match="expected a GroupId, got FieldGroupId"):
            dcgm.dcgmGroupDestroy(ENGINE, dcgm.FieldGroupId(1))
    assert seen == [0, 0, 2**40, 3]


def test_masks_keep_their_top_bit():
    def all_systems(handle, group, out):
        out[0] = 2**32 - 1

    def last_gpu(handle, among, count, out, hints):
        out[0] = 2**63

    with scripted("4", dcgmHealthGet=all_systems, dcgmSelectGpusByTopology=last_gpu):
        assert dcgm.dcgmHealthGet(ENGINE, 0) == dcgm.DCGM_HEALTH_WATCH_ALL
        assert dcgm.dcgmSelectGpusByTopology(ENGINE, 0, 1, 0).value == 2**63


def test_only_an_empty_status_list_pops_none():
    codes = [dcgm.DCGM_ST_BADPARAM, dcgm.DCGM_ST_NO_DATA]
    with scripted("4", dcgmStatusPopError=lambda *args: codes.pop()):
        assert dcgm.dcgmStatusPopError(dcgm.StatusHandle._at(0x10000)) is None
        with pytest.raises(errors.InvalidArgumentError):
            dcgm.dcgmStatusPopError(dcgm.StatusHandle._at(0x10000))


@pytest.mark.parametrize(
    ("variable", "given", "expected"),
    [("", None, "/dev/null"), ("", "mine", "mine"), ("theirs", None, None)],
)
def test_the_engine_logs_only_where_it_is_told_to(monkeypatch, variable, given, expected):
    monkeypatch.setenv("__DCGM_DBG_FILE", variable)
    seen = []
    with scripted("4", dcgmStartEmbedded_v2=lambda params: seen.append(params[0].logFile)):
        dcgm.dcgmStartEmbedded_v2(dcgm.c_dcgmStartEmbeddedV2Params_v1(logFile=given))
    assert seen == [expected]


def test_errors_are_neutral_ones_too_and_survive_pickling():
    error = pickle.loads(pickle.dumps(dcgm.DCGMError(-18, function="dcgmInit", info="GPU 3")))
    assert isinstance(error, errors.DeviceLostError)
    assert (error.value, error.code, error.function) == (-18, -18, "dcgmInit")
    assert str(error) == "The GPU can no longer be reached: GPU 3"
    assert str(dcgm.DCGMError(-999)) == "DCGM error -999"


def test_a_missing_library_lists_what_was_tried():
    printed = run_python("""
        from gpuctl import dcgm, errors
        try:
            dcgm.dcgmInit()
        except errors.LibraryNotFoundError as error:
            print(error)
    """)
    assert "/tests-must-not-load/libdcgm.so.4" in printed
    assert "GPUCTL_DCGM_LIBRARY" in printed


def test_version_4_is_looked_for_first():
    names = [path for path in library._candidates() if "/" not in path]
    assert names == ["libdcgm.so.4", "libdcgm.so.3"]
