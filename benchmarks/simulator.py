"""Entering and leaving a simulation. Needs no GPU."""

import statistics
import time

import pynvml

import gpuctl
from gpuctl.testing import simulate


def once(use):
    start = time.perf_counter()
    with simulate("dgx-h100"):
        use()
    return (time.perf_counter() - start) * 1e3


def main():
    print(f"first time{once(pynvml.nvmlInit):38.2f} ms")
    for title, use in {
        "later": pynvml.nvmlInit,
        "later, with a snapshot of 8 GPUs": gpuctl.snapshot,
    }.items():
        print(f"{title:<36}{statistics.median(once(use) for _ in range(200)):12.2f} ms")


if __name__ == "__main__":
    main()
