"""The look-alike on a capture of this machine, beside the real nvidia-smi. Both only read."""

import contextlib
import difflib
import json
import re
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

from gpuctl.testing import Node
from tests.support.smi import MOVING, steady
from tests.support.tools import ROOT

pytestmark = pytest.mark.hardware

RECORDED_NAMES = (ROOT / "tests/smi/recordings/h100/query-names.txt").read_text().splitlines()
SECTIONS = "MEMORY,UTILIZATION,ECC,TEMPERATURE,POWER,CLOCK,COMPUTE,PIDS,PERFORMANCE,ROW_REMAPPER"
# A capture replaces UUIDs, serial numbers, and the 64-bit ids of a chip and its fabric.
# The real program leaves out the leading zeros of a chip's.
REPLACED = r"[\da-f]{8}(-[\da-f]{4}){3}-[\da-f]{12}|\b\d{13}\b|0x[\da-f]{12,16}\b"
READING_COMMANDS = (
    "",
    "-L",
    "--version",
    "-i 999",
    "-q",
    "-q -x",
    f"-q -d {SECTIONS}",
    "-q -d SUPPORTED_CLOCKS,PAGE_RETIREMENT,ACCOUNTING,SUPPORTED_GPU_TARGET_TEMP",
    "--query-compute-apps=pid,process_name,used_memory,gpu_uuid --format=csv",
    "--query-remapped-rows=gpu_uuid,remapped_rows.correctable,remapped_rows.pending --format=csv",
    "--query-supported-clocks=memory,graphics --format=csv",
    "topo -m",
    "nvlink -s",
    "nvlink -e",
    "mig -lgip",
    "mig -lgipp",
    "mig -lgi",
    "mig -lci",
    "dmon -s pucvmet -c 1",
    "pmon -s um -c 1",
)


def printed(command, env=None):
    words = ["nvidia-smi", *command.split()]
    done = subprocess.run(words, env=env, capture_output=True, text=True, timeout=60, check=False)
    return done.returncode, re.sub(REPLACED, "ID", done.stdout)


def every_property():
    """Return a query of the recorded properties that this machine's driver has."""
    listed = printed("--help-query-gpu")[1]
    names = (line.split()[0] for line in RECORDED_NAMES)
    return "--query-gpu=" + ",".join(n.strip('"') for n in names if n in listed) + " --format=csv"


def captured(file, pynvml):
    """A capture names a process as `ps` does, and NVML by its path, so put that in."""

    def with_path(entry):
        if "pid" in entry:
            with contextlib.suppress(pynvml.NVMLError):
                entry["name"] = pynvml.nvmlSystemGetProcessName(entry["pid"])
        return entry

    file.write_text(json.dumps(json.loads(Node.capture().to_json(), object_hook=with_path)))
    return Node.load(file)


def test_the_reading_commands_print_the_same(load, pynvml, tmp_path):
    if not shutil.which("nvidia-smi"):
        pytest.skip("needs the real nvidia-smi")
    env = captured(tmp_path / "node.json", pynvml).env()

    def compare(command):
        real, ours = printed(command), printed(command, env)
        try:
            lines = [[f"exit {code}", *steady(command, out, MOVING)] for code, out in (real, ours)]
        except IndexError:  # One of them printed no table. The other commands still count.
            return [f"{command}: {real}, but the look-alike {ours}"]
        return [*difflib.unified_diff(*lines, command[:60], "look-alike", lineterm="", n=1)]

    with ThreadPoolExecutor(4) as pool:
        each = pool.map(compare, (*READING_COMMANDS, every_property()))
    differences = [line for lines in each for line in lines]
    assert not differences, "\n".join(differences)
