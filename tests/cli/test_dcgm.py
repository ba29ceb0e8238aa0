import json

import pytest

from gpuctl.testing import Node


@pytest.fixture
def node(gpu_node):
    return gpu_node(Node.of("hgx-a100-4"))


@pytest.mark.parametrize("command", [["health"], ["diag", "--level", 2]], ids=lambda c: c[0])
class TestExitStatus:
    def test_pass_and_fail(self, cli, node, command):
        assert cli(*command).out.endswith("Overall: pass\n")
        node.gpus[2].ecc_errors(uncorrected=1)
        status, out, _ = cli(*command)
        assert (status, out.splitlines()[-1]) == (1, "Overall: fail")
        assert cli(*command, "--device", "0,1").status == 0

    def test_another_host_as_json(self, cli, node, command):
        other = Node.of("hgx-a100-4")
        other.gpus[3].fall_off_bus()
        node.dcgm.add_host("other:5000", other)
        status, out, _ = cli(*command, "--host", "other:5000", "--json")
        assert (status, json.loads(out)["level"]) == (1, "fail")
        assert "gpu 3" in out

    def test_not_checked_is_neither(self, cli, node, command):
        status, out, err = cli(*command, "--host", "nowhere")
        assert (status, out) == (3, "")
        assert "no engine answers at nowhere" in err
        node.dcgm.uninstall()
        assert cli(*command).status == 3

    def test_a_mistake(self, cli, node, command):
        status, _, err = cli(*command, "--device", 9)
        assert status == 2
        assert "Its ids are: 0, 1, 2, 3" in err


def test_strict_counts_a_warning(cli, node):
    node.gpus[0].throttle("hardware_thermal")
    assert [cli("health", *extra).status for extra in ([], ["--strict"])] == [0, 1]


def test_progress_goes_to_standard_error(cli, node):
    _, out, err = cli("diag", "--level", 2, "--json")
    assert "3 of 3 tests done (pcie)" in err
    assert json.loads(out)["level"] == "pass"


def test_doctor_finds_dcgm_but_does_not_need_it(cli, node):
    def finding():
        status, out, _ = cli("doctor", "--json")
        return status, *(row["status"] for row in json.loads(out) if row["subject"] == "DCGM")

    assert finding() == (0, "ok")
    node.dcgm.uninstall()
    assert finding() == (0, "absent")
