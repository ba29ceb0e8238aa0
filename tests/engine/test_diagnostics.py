import json
import threading

import pytest

from gpuctl import dcgm, errors


def failures(diagnosis):
    return {(r.test, r.entity.id) for r in diagnosis.results if r.result == "fail"}


def test_each_level_adds_tests(e):
    names = [{r.test for r in e.diagnose(level, on=0).results} for level in (1, 2, 3, 4)]
    assert names[0] < names[1] < names[2] < names[3]
    assert names[1] - names[0] == {"memory", "pcie"}


def test_a_failure_names_its_test_and_gpu(node, e):
    node.gpus[2].ecc_errors(uncorrected=3)
    diagnosis = e.diagnose(2, on=[0, 2])
    assert (diagnosis.level, failures(diagnosis)) == ("fail", {("memory", 2)})
    (row,) = (r for r in json.loads(json.dumps(diagnosis.to_dict()))["results"] if r["messages"])
    assert (row["uuid"], row["result"]) == (node.gpus[2].uuid, "fail")
    assert "3 uncorrected" in str(diagnosis)
    assert e.diagnose(2, on=0).level == "pass"


def test_a_lost_gpu_fails_and_the_others_are_tested(node, e):
    node.gpus[1].fall_off_bus()
    diagnosis = e.diagnose(2, on=[0, 1])
    assert failures(diagnosis) == {("presence", 1)}
    assert ("memory", "pass") in [(r.test, r.result) for r in diagnosis.results]


def test_progress_comes_in_the_callers_thread(node, e):
    seen = []
    e.diagnose(2, on=0, progress=lambda p: seen.append((threading.current_thread(), p)))
    thread, last = seen[-1]
    assert thread is threading.current_thread()
    expected = (3, 3, "pcie") if node.dcgm.version == 4 else (None, None, None)
    assert (last.completed, last.total, last.test) == expected


def test_an_interrupt_stops_the_tests(node, e):
    def interrupt(_):
        raise KeyboardInterrupt

    node.clock.follow_real_time()
    with pytest.raises(KeyboardInterrupt):
        e.diagnose(4, on=0, progress=interrupt)
    assert node.calls.to("dcgmStopDiagnostic")
    assert e.diagnose(1, on=0).level == "pass"  # Not "already running".


def test_an_error_is_never_a_pass(node, e):
    node.fail("dcgmActionValidate_v2", "MODULE_NOT_LOADED")
    with pytest.raises(dcgm.DCGMError_ModuleNotLoaded):
        e.diagnose()


@pytest.mark.parametrize("level", [0, 5, True, "1"])
def test_a_bad_level(e, level):
    with pytest.raises(ValueError, match="level is 1, 2, 3 or 4"):
        e.diagnose(level)


def test_it_needs_a_gpu_that_exists(e):
    with pytest.raises(errors.NotFoundError):
        e.diagnose(on=17)
