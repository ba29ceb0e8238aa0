"""Each fault gets one verdict from `check`, `pick`, the table and the exporters."""

import json
import pickle
import re
import sys
from textwrap import dedent

import numpy as np
import pytest

import gpuctl
from gpuctl import errors, host
from gpuctl.health import KINDS
from gpuctl.testing import Node, presets
from tests.support.exporting import Scrape, points
from tests.support.tools import ROOT, run

BAD = 3
GPUCTL = sys.executable, "-m", "gpuctl"
NONFATAL = "RLW_CTRL Nonfatal XC0 i0 Link 00"


@pytest.fixture(autouse=True)
def _clean_environment(monkeypatch):
    for name in ("CUDA_VISIBLE_DEVICES", "GPUCTL_CHECK_IGNORE"):
        monkeypatch.delenv(name, raising=False)


@pytest.fixture
def node(gpu_node):
    return gpu_node("dgx-h100")


def found(report=None, **options):
    findings = (report or gpuctl.check(**options)).findings
    return [(one.device and one.device.index, one.kind, one.level, one.action) for one in findings]


def does(method, *args, **keys):
    return lambda node: getattr(node.gpus[BAD], method)(*args, **keys)


def reads(**values):
    return does("set", **values)


def answers(symbol, code):
    return lambda node: node.fail(symbol, code, gpu=BAD)


def rises(field):
    def fault(node):
        node.gpus[BAD].set(**{field: 100})
        node.gpus[BAD].set(**{field: 130}, after=0.05)

    return fault


def falls_off_midway(node):
    gpuctl.devices()
    node.gpus[BAD].fall_off_bus()


def load_driver_anew(node):
    node.driver.unload()
    node.driver.reload()


# The fault; the gravest finding's kind, level and action; and the table's State.
FAULTS = {
    "off the bus": (falls_off_midway, "lost fail reboot", "lost"),
    "every call fails": (answers("nvmlDeviceGet[!HN]*", 999), "lost fail reset", "unreadable"),
    "reset advised": (does("require_reset"), "recovery fail reset", "needs reset"),
    "reboot advised": (does("require_reset", "reboot"), "recovery fail reboot", "needs reboot"),
    "drain advised": (
        does("require_reset", "drain_p2p"),
        "recovery fail restart_job",
        "needs restart",
    ),
    "a sensor asks for a reset": (
        answers("nvmlDeviceGetTemperature*", "RESET_REQUIRED"),
        "recovery fail reset",
        "needs reset",
    ),
    "remap pending": (does("remap_row"), "memory fail reset", "needs reset"),
    "remap failed": (does("remap_row", failed=True), "memory fail service", "needs service"),
    "repair pending": (does("require_repair"), "memory fail reset", "needs reset"),
    "unrepairable": (reads(memory_unrepairable=True), "memory fail service", "needs service"),
    "retirement pending": (reads(retirement_pending=True), "memory fail reset", "needs reset"),
    "11 pages": (reads(retired_uncorrected_pages=11), "memory fail service", "needs service"),
    "uncorrected": (does("ecc_errors", uncorrected=1), "ecc fail reset", "needs reset"),
    "corrected storm": (reads(ecc_corrected_errors=50_000_001), "ecc fail reset", "needs reset"),
    "SRAM uncorrected": (does("sram_errors", uncorrected=1), "ecc fail reset", "needs reset"),
    "SRAM threshold": (
        does("sram_errors", over_threshold=True),
        "ecc fail service",
        "needs service",
    ),
    "one NVLink": (does("fail_nvlinks", 5), "nvlink fail reset", "needs reset"),
    "all its NVLinks": (reads(nvlinks_up=0), "nvlink fail reset", "needs reset"),
    "NVLink retrained": (reads(nvlink_recovery_errors=2), "nvlink warn none", "ok"),
    "NVLink errors rise": (rises("nvlink_crc_errors"), "nvlink warn none", "ok"),
    "fabric failed": (reads(fabric_state="failed"), "fabric fail reset", "needs reset"),
    "fabric not joined": (
        reads(fabric_state="in_progress"),
        "fabric fail service",
        "needs service",
    ),
    "fabric unhealthy": (reads(fabric_health="unhealthy"), "fabric fail reset", "needs reset"),
    "fabric limited": (reads(fabric_health="limited_capacity"), "fabric warn none", "ok"),
    "PCIe x8": (reads(pcie_width=8), "pcie fail service", "needs service"),
    "PCIe generation": (reads(pcie_generation=3), "pcie warn none", "ok"),
    "PCIe replays rise": (rises("pcie_replays"), "pcie warn none", "ok"),
    "overheated": (does("throttle", "hardware_thermal"), "slowdown fail service", "too hot"),
    "power brake": (does("throttle", "power_brake"), "slowdown fail service", "slowed"),
    "slowdown stays": (does("throttle", "hardware_slowdown"), "slowdown fail service", "slowed"),
    "hot": (does("throttle", "software_thermal"), "slowdown warn none", "too hot"),
    "no margin": (reads(temperature_margin_c=0), "slowdown warn none", "ok"),
    "braked before": (reads(slowdown_power_brake_s=12), "slowdown warn none", "ok"),
    "VBIOS": (reads(vbios_version="96.00.00.00.01"), "uniformity warn none", "ok"),
    "power limit": (reads(power_limit_w=500), "uniformity warn none", "ok"),
    "ECC off": (reads(ecc_mode=False), "uniformity warn none", "ok"),
    "model": (reads(name="NVIDIA H800"), "uniformity warn none", "ok"),
    "Xid 79": (does("raise_xid", 79), "xid fail reboot", "needs reboot"),
    "Xid 119": (does("raise_xid", 119), "xid fail reset", "needs reset"),
    "Xid 54": (does("raise_xid", 54), "xid fail service", "needs service"),
    "Xid 94": (does("raise_xid", 94), "xid warn restart_job", "ok"),
    "a nonfatal Xid": (does("raise_xid", 145, message=NONFATAL), "xid warn none", "ok"),
    "an unknown Xid": (does("raise_xid", 999), "xid warn service", "ok"),
}


@pytest.mark.parametrize(("fault", "finding", "state"), FAULTS.values(), ids=FAULTS)
def test_one_verdict(node, cli, fault, finding, state):
    fault(node)
    report, (kind, level, action) = gpuctl.check(), finding.split()
    assert found(report)[0] == (BAD, kind, level, action)
    assert ({one.device.index for one in report.findings}, report.level) == ({BAD}, level)

    fit = [n for n in range(8) if n != BAD or level != "fail"]
    assert sorted(gpu.index for gpu in gpuctl.pick(len(fit))) == fit
    if level == "fail":
        with pytest.raises(gpuctl.PickError) as caught:
            gpuctl.pick(8)
        assert [*caught.value.reasons.values()] == [report.findings[0].evidence]

    table = cli().out
    states = [line.split("  ")[-1] for line in table.splitlines()[1:9]]
    assert states == ["ok"] * BAD + [state] + ["ok"] * 4
    assert (str(report.findings[0]) in table) == (level == "fail" and kind != "lost")

    healthy = [n in fit for n in range(8)]
    with gpuctl.export.PrometheusCollector(["power_w"]) as collector:
        assert [*Scrape(collector)("gpuctl_healthy").values()] == healthy
    with gpuctl.export.InfluxExporter(["power_w"], health=True) as exporter:
        assert [point["fields"]["healthy"] for point in points(exporter)] == healthy


def test_every_kind_has_a_fault_and_a_row_in_the_docs():
    elsewhere = {"driver", "count", "leftovers"}  # Below, since they fail no GPU for `pick`.
    assert {finding.split()[0] for _, finding, _ in FAULTS.values()} | elsewhere == set(KINDS)
    page = (ROOT / "docs/health-rules.md").read_text()
    assert [kind for kind in KINDS if f"| `{kind}` |" not in page] == []


class TestHealthyMachines:
    @pytest.mark.parametrize("preset", presets())
    def test_every_preset_passes_idle_and_at_its_power_cap(self, gpu_node, preset):
        node = gpu_node(preset)
        assert found(idle=True) == []
        for gpu in node.gpus:
            gpu.run(utilization=100)
        node.clock.advance(600)
        assert found() == []

    def test_a_real_h200(self, gpu_node):
        gpu_node(Node.load(ROOT / "tests/testing/stored/h200.xml"))
        assert found() == []

    def test_counts_that_stand_still_and_a_programs_own_faults(self, node):
        node.gpus[0].set(pcie_replays=174, nvlink_replay_errors=3, persistence_mode=False)
        node.gpus[1].ecc_errors(corrected=1)
        node.gpus[2].set(ecc_lifetime_uncorrected_errors=2, remapped_uncorrected_rows=2)
        node.gpus[3].set(retired_corrected_pages=10, slowdown_software_thermal_s=7.3)
        for xid in (13, 31, 43, 45):
            node.gpus[4].raise_xid(xid)
        assert found() == []

    def test_a_slowdown_that_passes(self, node):
        node.gpus[0].throttle("hardware_slowdown")
        node.gpus[0].throttle(after=0.15)
        assert found() == []

    def test_a_cloud_board_at_x8_only_warns_unless_that_is_expected(self, gpu_node):
        gpu_node("t4").gpus[0].set(pcie_width=8, pcie_generation=1)
        assert (found(), found(expect="pcie_width=8")) == ([(0, "pcie", "warn", "none")], [])

    def test_cards_in_slots_need_not_be_alike(self, gpu_node):
        gpu_node(Node.of("rtx4090", count=2)).gpus[1].set(pcie_width=4)
        assert (found(), len(gpuctl.pick(2))) == ([(1, "pcie", "warn", "none")], 2)

    def test_a_card_without_a_bridge(self, gpu_node):
        node = gpu_node("hgx-a100-4")
        for gpu in node.gpus:
            gpu.set(name="NVIDIA RTX A6000")
        node.gpus[3].set(nvlinks_up=0)
        assert found() == [(3, "nvlink", "warn", "none")]

    def test_a_virtual_machine_with_a_part_of_a_mesh(self, gpu_node):
        node = gpu_node("hgx-a100-4")
        for gpu, up in zip(node.gpus, (8, 8, 10, 10), strict=True):
            gpu.set(nvlinks_up=up)
        assert found() == [(n, "nvlink", "warn", "none") for n in (0, 1)]
        assert len(gpuctl.pick(4)) == 4

    def test_wsl_has_3d_controllers_that_are_no_gpus(self, gpu_node, monkeypatch):
        gpu_node("rtx4090")
        adapter = {"DRIVER": "dxgkrnl", "PCI_CLASS": "30200", "PCI_ID": "1414:008E"}
        bus = host.PciBus({"6e29:00:00.0": adapter, "ee7e:00:00.0": adapter}, [], False)
        monkeypatch.setattr(host.current, "pci_bus", lambda: bus)
        assert found() == []

    def test_mig_turns_the_links_off(self, node):
        node.gpus[0].partition("3g.40gb")
        node.gpus[0].set(nvlinks_up=0)
        assert found() == found(expect="nvlinks=18") == []


class TestTheNode:
    def test_a_gpu_that_is_only_on_the_bus(self, node):
        node.gpus[BAD].set(unplugged=True)
        report = gpuctl.check()
        assert found(report) == [(None, "count", "fail", "reboot")]
        assert node.gpus[BAD].pci_address in report.summary
        assert len(gpuctl.pick(7)) == 7

    def test_a_gpu_that_has_left_the_bus_takes_an_expectation(self, node):
        node.gpus[BAD].set(removed=True)
        assert (found(), found(expect={"gpus": np.int8(8)})) == (
            [],
            [(None, "count", "fail", "reboot")],
        )
        assert found(expect="gpus=6") == [(None, "count", "fail", "service")]

    def test_or_its_xid(self, node):
        node.gpus[BAD].fall_off_bus()
        node.gpus[BAD].set(removed=True)
        assert found() == [(None, "xid", "fail", "reboot")]

    @pytest.mark.parametrize("way", ["vfio", "hidden", "container"])
    def test_someone_elses_gpu_is_not_missing_and_its_xids_are_not_ours(self, node, way):
        node.gpus[BAD].raise_xid(119)
        node.gpus[BAD].set(**{"unplugged" if way == "container" else way: True})
        node.host.in_container = way == "container"
        report = gpuctl.check()
        unchecked = [one.kind for one in report.unchecked]
        assert (found(report), unchecked) == ([], [] if way == "vfio" else ["count"])

    def test_a_gpu_that_was_lost_from_the_start_is_not_missing_too(self, node):
        node.gpus[BAD].fall_off_bus()
        assert found() == [(BAD, "lost", "fail", "reboot"), (None, "xid", "fail", "reboot")]

    def test_every_nvlink_of_every_gpu(self, node):
        for gpu in node.gpus:
            gpu.set(nvlinks_up=0)
        assert found() == [(n, "nvlink", "fail", "reset") for n in range(8)]

    def test_a_dead_switch_takes_links_from_every_gpu(self, node):
        for gpu in node.gpus:
            gpu.set(nvlinks_up=14)
        report = gpuctl.check()
        assert found(report) == [(n, "nvlink", "warn", "none") for n in range(8)]
        assert "only 14 of its 18 NVLinks are up" in report.summary

    def test_a_job_that_sees_one_gpu_hears_of_its_links(self, node):
        for gpu in node.gpus[1:]:
            gpu.set(hidden=True)
        node.gpus[0].set(nvlinks_up=16)
        assert found() == [(0, "nvlink", "warn", "none")]

    def test_a_direct_link_fails_both_of_its_ends(self, gpu_node):
        gpu_node("hgx-a100-4").gpus[0].fail_nvlinks(0)
        assert found(ignore="xid") == [(n, "nvlink", "fail", "reset") for n in (0, 1)]

    def test_a_switch_fails_the_node_and_no_gpu(self, node):
        node.driver.raise_sxid(20034)
        assert (found(), len(gpuctl.pick(8))) == ([(None, "xid", "fail", "reset")], 8)

    @pytest.mark.parametrize(
        ("breakage", "kind"), [("mismatch", "driver"), ("unload", "count"), ("uninstall", "count")]
    )
    def test_gpus_without_a_working_driver(self, node, breakage, kind):
        getattr(node.driver, breakage)()
        assert found() == [(None, kind, "fail", "reboot")]

    def test_a_container_that_has_lost_its_devices(self, node):
        node.host.in_container = True
        node.driver.deny()
        assert found() == [(None, "driver", "fail", "restart_job")]

    def test_nothing_to_check_is_no_pass(self, node):
        node.fail("nvmlInit*", "NO_PERMISSION")
        with pytest.raises(errors.GpuError, match="Permission"):
            gpuctl.check()

    def test_nor_are_gpus_that_may_not_be_read(self, node):
        node.fail("nvmlDeviceGetHandleByIndex*", "NO_PERMISSION")
        with pytest.raises(errors.GpuError, match="Permission"):
            gpuctl.check()

    @pytest.mark.parametrize("model", ["max1550", "mi300x"])
    def test_another_vendor(self, gpu_node, model):
        node = gpu_node(Node.of(model, count=3))
        node.privileged = True
        node.gpus[1].ecc_errors(uncorrected=2)
        node.gpus[2].fall_off_bus()
        assert {one[:3] for one in found()} == {(1, "ecc", "fail"), (2, "lost", "fail")}
        assert [gpu.index for gpu in gpuctl.pick()] == [0]

    def test_it_only_reads(self, node):
        node.gpus[BAD].remap_row()
        gpuctl.check(idle=True)
        verbs = {call.symbol.removeprefix("nvml").removeprefix("Device")[:3] for call in node.calls}
        assert verbs <= {"Get", "Ini", "Sys", "Err"}


class TestTheLog:
    @pytest.mark.parametrize("cure", [does("reset"), load_driver_anew])
    def test_a_reset_or_a_driver_load_cures(self, node, cure):
        node.gpus[BAD].raise_xid(119)
        node.gpus[BAD].ecc_errors(uncorrected=1)
        node.gpus[BAD].require_reset()
        assert gpuctl.check().level == "fail"
        cure(node)
        assert found() == []
        node.gpus[BAD].raise_xid(119)
        assert found() == [(BAD, "xid", "fail", "reset")]

    def test_a_reset_does_not_cure_everything(self, node):
        node.gpus[BAD].remap_row(failed=True)
        node.gpus[BAD].fail_nvlinks()
        node.gpus[BAD].reset()
        assert found() == [(BAD, "memory", "fail", "service")]

    def test_a_reset_that_left_no_line_shows_in_the_drivers_advice(self, node):
        node.gpus[BAD].raise_xid(119)
        node.gpus[BAD].require_reset()
        node.gpus[BAD].set(recovery_action="none")
        assert found() == []

    def test_the_drivers_advice_outranks_the_catalogue(self, node):
        node.gpus[BAD].raise_xid(79)
        node.gpus[BAD].require_reset("reset")
        assert {action for *_, action in found()} == {"reset"}

    def test_a_log_that_may_not_be_read_is_listed(self, node):
        node.gpus[BAD].raise_xid(119)
        node.host.deny_log()
        report = gpuctl.check()
        (subject,) = report.unchecked
        assert (report.level, subject.kind, "systemd-journal" in subject.reason) == (
            "pass",
            "xid",
            True,
        )
        assert len(gpuctl.pick(8)) == 8


class TestOptions:
    def test_idle_waits_for_a_job_that_is_ending(self, node):
        node.gpus[0].run(memory="1GiB", duration=2)
        node.gpus[BAD].run(4242, memory="1GiB")
        node.gpus[5].set(memory_used_bytes="2GiB")
        began, report = node.clock.now, gpuctl.check(idle=True)
        assert found(report) == [
            (5, "leftovers", "fail", "reset"),
            (BAD, "leftovers", "fail", "restart_job"),
        ]
        assert "PID 4242" in report.findings[1].evidence
        assert (node.clock.now - began, found()) == (pytest.approx(3), [])

    def test_expectations(self, node):
        assert found(expect=" GPUs = 8, nvlinks=18,pcie_width=16,pcie_generation=5,") == []
        assert {one[1:] for one in found(expect={"nvlinks": 19, "pcie_generation": 6})} == {
            ("nvlink", "fail", "reset"),
            ("pcie", "fail", "service"),
        }

    def test_an_expectation_that_cannot_be_compared_is_listed(self, node):
        node.fail("nvmlDeviceGetMaxPcieLinkGeneration", 999, gpu=BAD)
        (subject,) = gpuctl.check(expect="pcie_generation=5").unchecked
        assert (subject.device.index, subject.kind) == (BAD, "pcie")

    def test_a_part_of_a_subject_that_fails_is_listed(self, node):
        node.fail("nvmlDeviceGetRemappedRows", 999, gpu=BAD)
        (subject,) = gpuctl.check().unchecked
        assert (subject.device.index, subject.kind) == (BAD, "memory")

    def test_chosen_gpus_are_still_compared_with_their_peers(self, node, cli, monkeypatch):
        node.gpus[BAD].set(nvlinks_up=17)
        node.gpus[0].remap_row()
        node.gpus[7].set(unplugged=True)
        assert (found(devices=[BAD]), found(devices=[1])) == (
            [(BAD, "nvlink", "fail", "reset")],
            [],
        )
        assert "needs reset" in cli("--device", BAD).out
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", node.gpus[BAD].uuid)
        with pytest.raises(gpuctl.PickError, match="17 NVLinks up, where its peers have 18"):
            gpuctl.pick()

    def test_a_slice_fails_with_its_gpu(self, node):
        (part,) = node.gpus[BAD].partition("3g.40gb")
        node.gpus[BAD].remap_row(failed=True)
        assert found(devices=[part.uuid])[0] == (BAD, "memory", "fail", "service")
        with pytest.raises(gpuctl.PickError, match="could not be remapped"):
            gpuctl.pick(profile="3g.40gb")

    def test_where_mig_hides_the_rows_only_the_log_tells(self, node):
        node.gpus[BAD].set(quirks=["mig_hides_remapped_rows"])
        assert gpuctl.check().unchecked == ()
        node.gpus[BAD].partition("3g.40gb")
        node.gpus[BAD].remap_row(failed=True)
        report = gpuctl.check()
        assert found(report) == [(BAD, "xid", "fail", "reset")]
        assert "memory of GPU 3: The driver does not report remapped rows" in str(report)

    def test_ignoring(self, node, cli, monkeypatch):
        node.gpus[BAD].fail_nvlinks(0)
        node.gpus[0].raise_xid(119)
        assert found(ignore=["NVLink", "xid:74"]) == [(0, "xid", "fail", "reset")]
        monkeypatch.setenv("GPUCTL_CHECK_IGNORE", "nvlink, xid")
        assert (found(), len(gpuctl.pick(8)), "needs" in cli().out) == ([], 8, False)
        with gpuctl.export.PrometheusCollector(["power_w"]) as collector:
            assert set(Scrape(collector)("gpuctl_healthy").values()) == {1}

    @pytest.mark.parametrize("command", [[], ["check"], ["doctor"], ["export", "prometheus"]])
    def test_a_mistake_in_the_variable(self, node, cli, monkeypatch, command):
        monkeypatch.setenv("GPUCTL_CHECK_IGNORE", "nvlinks")
        done = cli(*command, *["--listen", "127.0.0.1:0"] * ("export" in command))
        assert (done.status, "GPUCTL_CHECK_IGNORE: There is no kind" in done.err) == (2, True)

    @pytest.mark.parametrize(
        "options", [{"expect": 8}, {"expect": {"gpus": True}}, {"ignore": [63]}, {"timeout": 0}]
    )
    def test_a_mistake_in_python(self, node, options):
        with pytest.raises((TypeError, ValueError), match=r"expect|whole number|ignore|timeout"):
            gpuctl.check(**options)


class TestTheCommand:
    def test_statuses(self, node, cli):
        assert cli("check", "--strict")[:2] == (0, "pass: 8 GPUs checked\n")
        node.gpus[BAD].set(ecc_mode=False)
        assert [cli("check", *more).status for more in ([], ["--strict"])] == [0, 1]
        assert cli("check", "--strict", "--ignore", "uniformity").status == 0
        assert cli("check", "--expect", "nvlinks=18", "--expect", "gpus=9").status == 1

    def test_without_gpus(self, cli, gpu_node):
        gpu_node("h100").gpus[0].set(removed=True)
        done = cli("check")
        assert (done.status, done.out, "No GPU was found" in done.err) == (3, "", True)
        assert [cli("check", "--expect", f"gpus={n}").status for n in (0, 1)] == [0, 1]

    @pytest.mark.parametrize(
        ("words", "advice"),
        [
            ("--expect gpu=8", "Did you mean gpus"),
            ("--expect gpus", "as in gpus=8"),
            ("--expect pcie_width=x16", "whole number"),
            ("--expect gpus=-1", "whole number"),
            ("--expect gpus=8,gpus=4", "both 8 and 4"),
            ("--ignore 63", "xid:63"),
            ("--device 9", "There is no GPU"),
        ],
    )
    def test_mistakes(self, node, cli, words, advice):
        done = cli("check", *words.split())
        assert (done.status, advice in done.err) == (2, True)

    def test_the_first_line_is_short_and_stays_text(self, node, cli):
        node.gpus[BAD].set(name="\x1b[2J\n" + "x" * 80, ecc_mode=False)
        node.gpus[0].set(pcie_generation=1)
        first, gap, *rest = cli("check", "--ignore", "pcie").out.splitlines()
        assert (len(first), gap, first.isprintable()) == (120, "", True)
        assert all(line.isprintable() for line in rest)

    def test_what_was_not_checked_is_grouped(self, gpu_node, cli):
        gpu_node("dgx-h100").gpus[1].fall_off_bus()
        lines = cli("check").out.partition("Not checked:\n")[2].splitlines()
        kinds = "recovery, memory, ecc, nvlink, fabric, pcie, slowdown"
        assert lines == [f"  {kinds} of GPU 1: GPU is lost"]

    def test_json_and_pickle(self, node, cli):
        node.gpus[BAD].raise_xid(119)
        report = gpuctl.check()
        assert json.loads(cli("check", "--json").out)["findings"] == [
            {
                "device": BAD,
                "uuid": node.gpus[BAD].uuid,
                "kind": "xid",
                "level": "fail",
                "evidence": "Xid 119: The GPU's system processor did not answer in time",
                "action": "reset",
                "xid": 119,
            }
        ]
        assert pickle.loads(pickle.dumps(report)) == report

    def test_health_points_here_without_dcgm(self, cli):
        done = cli("health")
        assert (done.status, "`gpuctl check`" in done.err) == (3, True)

    @pytest.mark.parametrize("live", [[], ["--live"]])
    def test_a_child_sees_the_nodes_bus(self, tmp_path, live):
        node = Node.of("h100", count=2)
        node.gpus[1].set(unplugged=True)
        (tmp_path / "node.json").write_text(node.to_json())
        done = run(*GPUCTL, "simulate", *live, tmp_path / "node.json", "--", *GPUCTL, "check")
        assert (done.returncode, node.gpus[1].pci_address in done.stdout) == (1, True)


class TestDoctor:
    def test_it_leads_with_its_verdict(self, node, cli):
        assert cli("doctor").out.startswith("No problem was found.\n")
        node.gpus[BAD].remap_row(failed=True)
        done = cli("doctor")
        assert (done.status, done.out.splitlines()[0]) == (1, "1 problem: GPU 3.")

    def test_a_simulated_library_is_named(self, gpu_node, cli):
        gpu_node("mixed")
        assert "gpuctl's simulated Level Zero," in cli("doctor").out

    def test_an_absent_library_takes_one_line(self):
        unset = {f"GPUCTL_{name}_LIBRARY": "" for name in ("NVML", "DCGM", "ZE")}
        code = """
            import sys
            from gpuctl.cli import main

            def hide(event, args):
                if event == "ctypes.dlopen" and args[0]:
                    raise OSError(f"{args[0]}: hidden")

            sys.addaudithook(hide)
            main(sys.argv[1:])
        """
        brief, full = (
            run(sys.executable, "-c", dedent(code), "doctor", *more, env=unset).stdout
            for more in ([], ["--verbose"])
        )
        assert re.search(r"DCGM +Not found.*need it.\n", brief)
        assert ("libdcgm.so.4" in brief, "libdcgm.so.4" in full) == (False, True)

    def test_unless_a_card_needs_it(self, gpu_node, cli):
        node = gpu_node("h100")
        node.driver.uninstall()
        assert "a container needs GPU" in " ".join(cli("doctor").out.split())
        node.gpus[0].set(removed=True)
        assert re.search("NVML +Not found. It comes with NVIDIA's driver.\n", cli("doctor").out)


def test_a_gpu_without_an_address_is_not_taken_to_have_no_xids(node):
    node.gpus[BAD].raise_xid(48)
    node.fail("nvmlDeviceGetPciInfo", "UNKNOWN", gpu=BAD)
    unchecked = gpuctl.check([0, BAD]).unchecked
    assert [one.device.index for one in unchecked if one.kind == "xid"] == [BAD]


def test_a_bare_number_to_ignore_is_told_how_an_xid_is_written():
    with pytest.raises(TypeError, match='"xid:63", not 63'):
        gpuctl.check(ignore=63)


def test_choosing_no_gpus_is_a_mistake_and_not_a_missing_gpu(gpu_node):
    gpu_node("h100")
    with pytest.raises(ValueError, match="devices is empty"):
        gpuctl.check([])
