"""What no real library here can do: profiling, switches, time in leaps, and faults of DCGM."""

import json

import pandas as pd
import pytest

from gpuctl import dcgm, engine, errors
from gpuctl.testing import Node
from tests.engine.contract import GIB, leftovers, make_node

ACTIVE = "DCGM_FI_PROF_SM_ACTIVE"


def test_profiling_is_missing_while_paused(node, e):
    assert getattr(dcgm, ACTIVE) in [getattr(dcgm, name) for name in e.profiling_fields(1)]
    with e.watch(ACTIVE, "temperature_c", on=1) as watch:
        assert watch.latest()[1, ACTIVE] == 0.8
        with e.profiling_paused():
            node.clock.advance(1)
            assert watch.latest()[1, ACTIVE] is None
            assert watch.latest()[1, "temperature_c"] == node.gpus[1].read("temperature_c")
        node.clock.advance(1)
        assert watch.latest()[1, ACTIVE] == 0.8


def test_each_mig_instance_has_its_own_activity(node, e):
    node.gpus[3].mig_devices[1].run(activity={"tensor_active_percent": 40})
    with e.watch("tensor_active_percent", on=e.mig_instances()) as watch:
        assert [sample.value for sample in watch.latest()] == [0, 0, 40, 40]


def test_profiling_says_whether_it_is_busy_or_forbidden(node, e):
    def reason():
        with e.watch(ACTIVE, on=0) as watch:
            return watch.latest().sample(0, ACTIVE).reason

    node.dcgm.profiler_busy = True
    assert isinstance(reason(), errors.BusyError)
    node.privileged = False
    assert isinstance(reason(), errors.NoPermissionError)


def test_switches(gpu_node):
    gpu_node(Node.of("dgx-h100"))
    with engine.embedded() as e, e.group(e.switches()) as group:
        assert [str(switch) for switch in group] == [f"switch {n}" for n in range(4)]
        with pytest.raises(ValueError, match="whole GPUs only, not on switch 0"):
            e.config(group)


def test_slowing_by_heat_is_a_warning_of_a_watch(node, e):
    with e.watch_health(systems="thermal") as watch:
        assert watch.check().level == "pass"
        node.gpus[1].throttle("hardware_thermal")
        node.clock.advance(5)
        (incident,) = watch.check().incidents
    assert (incident.entity.id, incident.system, incident.level) == (1, "thermal", "warn")


def test_spare_room_gives_no_settings(e):
    with e.group() as group:
        found = dcgm.dcgmConfigGet(e.handle, group.id, dcgm.DCGM_CONFIG_CURRENT_STATE, 9, None)
    assert [config.gpuId for config in found] == [0, 1, 2, 3]


def test_history_in_pandas(node, e):
    with e.watch("power_w", "fan_percent", on=0, interval=2) as watch:
        node.clock.advance(6)
        frame = watch.history().to_pandas()
        assert list(watch.history().to_pandas().columns) == list(frame.columns)
    power, fan = (frame[frame.field == name] for name in ("power_w", "fan_percent"))
    assert power.value.tolist() == [60.0] * 4
    assert set(power.time.diff().dropna()) == {pd.Timedelta(seconds=2)}
    assert (fan.value.isna().all(), fan.reason.notna().all()) == (True, True)


def test_a_failed_read_loses_no_history(node, e):
    with e.watch("pstate", on=0) as watch:
        node.clock.advance(3)
        node.fail("dcgmGetValuesSince_v2", "TIMEOUT", times=1)
        with pytest.raises(errors.GpuTimeoutError):
            watch.history()
        assert len(watch.history()) == 4


@pytest.mark.parametrize(
    "symbol",
    ["dcgmGroupAddEntity", "dcgmFieldGroupCreate", "dcgmWatchFields", "dcgmUpdateAllFields"],
)
def test_a_watch_that_fails_to_start_leaves_nothing(node, e, symbol):
    node.fail(symbol, "MEMORY", times=1)
    with pytest.raises(dcgm.DCGMError_Memory):
        e.watch()
    assert leftovers(e) == []


def test_a_host_is_an_address_and_a_node(node):
    for wrong in [("a", 3), ("a", node.gpus[0]), (node, "a")]:
        with pytest.raises(TypeError, match="takes an address and a Node"):
            node.dcgm.add_host(*wrong)


def test_many_hosts_as_a_table(node):
    node.dcgm.add_host("good", make_node())
    fleet = engine.snapshot(["good", "gone\x1b[2J"], "memory_used_bytes", timeout=2)
    assert "\x1b" not in repr(fleet)
    rows = json.loads(fleet.to_json())
    assert (rows[1]["memory_used_bytes"], rows[1]["error"]) == (10 * GIB, None)
    assert "no engine answers" in rows[4]["error"]
    frame = fleet.to_pandas()
    assert frame["gpu"].tolist() == [0, 1, 2, 3, pd.NA]
    assert frame.memory_used_bytes.isna().tolist() == [False] * 4 + [True]


def test_without_a_library_the_error_says_so(node):
    node.dcgm.uninstall()
    for call in (engine.embedded, engine.connect, lambda: engine.snapshot(["a"])):
        with pytest.raises(errors.LibraryNotFoundError, match="DCGM library was not found"):
            call()


@pytest.mark.parametrize(
    ("call", "kind", "message"),
    [
        (lambda e: e.watch("powr_w"), ValueError, "power_w"),
        (lambda e: e.watch(interval=0), ValueError, "interval must be a positive"),
        (lambda e: e.watch(interval="1"), TypeError, "interval must be a number"),
        (lambda e: e.watch(keep=float("nan")), ValueError, "keep must be a positive"),
        (lambda e: e.watch(on=[]), errors.NotFoundError, "Nothing is selected"),
        (lambda e: e.watch(on=[1.5]), TypeError, "1.5"),
        (lambda e: e.health(systems=["memroy"]), ValueError, "memory"),
        (lambda e: e.policy(), ValueError, "at least one of"),
        (lambda e: e.policy(power_w=300.5), ValueError, "power_w must be a whole number"),
        (lambda e: e.configure(), ValueError, "power_limit_w"),
        (lambda e: e.configure(compute_mode="mine"), ValueError, "compute_mode"),
        (lambda e: engine.connect(" "), ValueError, "host:port"),
        (lambda e: engine.snapshot("host"), TypeError, "is a list"),
    ],
)
def test_a_mistake_is_named_and_leaves_nothing(e, call, kind, message):
    with pytest.raises(kind, match=message):
        call(e)
    assert leftovers(e) == []


def test_a_gpu_is_named_as_for_gpuctl_device(node, e):
    gpu = node.gpus[1]
    for name in ("01", gpu.uuid[:12], gpu.uuid[4:].upper(), gpu.pci_address[5:]):
        with e.group(name) as group:
            assert [entity.uuid for entity in group] == [gpu.uuid]
    with pytest.raises(TypeError, match=r"a GPU's id or its UUID, got 1\.5"):
        e.group(1.5)


def test_the_start_of_several_uuids_is_refused(gpu_node):
    uuids = [gpu.uuid for gpu in gpu_node(Node.of("t4", count=17)).gpus]
    start = next(u[:5] for u in uuids if sum(other[:5] == u[:5] for other in uuids) > 1)
    with engine.embedded() as e, pytest.raises(errors.NotFoundError, match="several UUIDs"):
        e.group(start)
