"""Whole processes, from exec to exit. Needs a real GPU, or `gpuctl simulate NODE --` before it.

On the simulator every contender also pays for loading it, which brings the ratios nearer to 1.
An argument, such as `command`, keeps to the comparisons with that word in their titles.
"""

import os
import subprocess
import sys
import tempfile
from functools import partial

from _timing import report, tight_loop

READ_ONE = "n.nvmlInit(); n.nvmlDeviceGetPowerUsage(n.nvmlDeviceGetHandleByIndex(0))"
SAME_CALLS = (
    f"import sys; sys.path.append({os.path.dirname(__file__)!r}); import pynvml, _from_pynvml; "
    "pynvml.nvmlInit(); _from_pynvml.same_calls(pynvml.nvmlDeviceGetHandleByIndex(0))"
)
COMPARISONS = {
    "A first snapshot": {
        "pynvml: import, nvmlInit": "import pynvml; pynvml.nvmlInit()",
        "pynvml: the same 13 calls too": SAME_CALLS,
        "gpuctl: import, snapshot": "import gpuctl; gpuctl.device(0).snapshot()",
        "gpuctl: the same, of every GPU": "import gpuctl; gpuctl.snapshot()",
        "python alone": "pass",
    },
    "The whole command": {
        "nvitop -1": "import sys, nvitop.cli as c; sys.argv[1:] = ['-1']; sys.exit(c.main())",
        "gpuctl": "import sys, gpuctl.cli as c; sys.exit(c.main())",
    },
    "One value through the binding": {
        "pynvml": f"import pynvml as n; {READ_ONE}",
        "gpuctl.nvml": f"import gpuctl.nvml as n; {READ_ONE}",
        "gpuctl.nvml, every name loaded": f"import gpuctl.nvml as n; dir(n); {READ_ONE}",
    },
}


def main():
    with tempfile.TemporaryDirectory() as cache:
        # The round that is thrown away compiles everyone's bytecode into this folder.
        env = {**os.environ, "PYTHONPYCACHEPREFIX": cache}
        env.pop("PYTHONDONTWRITEBYTECODE", None)
        start = partial(subprocess.run, check=True, env=env, stdout=subprocess.DEVNULL)
        for title, programs in COMPARISONS.items():
            if not all(word in title for word in sys.argv[1:]):
                continue
            contenders = {
                name: partial(start, [sys.executable, "-c", code])
                for name, code in programs.items()
            }
            report(title, tight_loop(contenders, calls=1, rounds=50), next(iter(programs)), "ms")


if __name__ == "__main__":
    main()
