"""Programs with one bottleneck each, run unmodified through `gpuctl run`. `-s` shows its output.

Their traces are kept if GPUCTL_TEST_TRACES names a folder.
"""

import importlib.util
import os
import sys
from pathlib import Path

import pytest

import gpuctl
from tests.support.tools import run

pytestmark = pytest.mark.hardware

PROGRAMS = Path(__file__).with_name("slow_jobs")
VERDICTS = {
    "slow_loader": "stalls",
    "tiny_cell": "small_kernels",
    "uploads": "transfers",
    "normalise": "memory_bandwidth",
    "wide_bf16": "compute",
    "wide_fp32": "compute",
}


@pytest.mark.parametrize("name", VERDICTS)
def test_a_program_is_explained(name, tmp_path, is_capped):
    if not importlib.util.find_spec("torch"):
        pytest.skip("needs torch")
    folder = Path(os.environ.get("GPUCTL_TEST_TRACES", tmp_path)).absolute() / name
    command = (
        "run",
        "--device",
        "0",
        "--trace",
        folder,
        "--",
        sys.executable,
        PROGRAMS / f"{name}.py",
    )
    done = run(sys.executable, "-m", "gpuctl", *command)
    print(f"\n$ gpuctl run -- python {name}.py\n{done.stderr}")
    assert done.returncode == 0

    trace = gpuctl.Trace.load(done.stderr.rpartition("Trace: ")[2].strip())
    found = trace.explain()
    print(f"worked from {found.start} to {found.end} s; {found.shares}")
    assert f"Bottleneck: {found.bottleneck or 'unknown'}\n" in done.stderr
    if not trace.summary()[0]["sm_active_percent"].samples:
        assert found.bottleneck in (VERDICTS[name], None)
        assert "GPM" in str(found)
        return
    kinds = [finding.kind for finding in found.findings]
    if is_capped and (name, found.bottleneck) == ("normalise", "mixed"):
        assert kinds[0] == "power_cap"
    else:
        assert found.bottleneck == VERDICTS[name]
    assert ("no_tensor_cores" in kinds) == (name == "wide_fp32")
