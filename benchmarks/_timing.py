"""Timing that is fair to everyone: contenders take turns, and the median counts."""

import os
import platform
import random
import statistics
import time

os.environ["GPUCTL_READ_ONLY"] = "1"


class SelfTimed:
    """A contender that is given a number of calls, and returns the seconds that each took."""

    def __init__(self, function):
        self.function = function


def _seconds_each(contender, calls):
    if isinstance(contender, SelfTimed):
        return contender.function(calls)
    turns = range(calls)
    start = time.perf_counter()
    for _ in turns:
        contender()
    return (time.perf_counter() - start) / calls


def _turns(contenders):
    """What ran just before can change a time by a tenth, so each round has an order of its own."""
    return random.sample([*contenders.items()], len(contenders))


def tight_loop(contenders, *, calls, rounds):
    """Return the median seconds per call of each contender, over `rounds` loops of `calls`."""
    times = {name: [] for name in contenders}
    for _ in range(rounds + 1):
        for name, contender in _turns(contenders):
            times[name].append(_seconds_each(contender, calls))
    return {name: statistics.median(seen[1:]) for name, seen in times.items()}


def paced(contenders, *, pause, rounds):
    """Return the median seconds of one call that follows `pause` seconds of sleep."""
    times = {name: [] for name in contenders}
    for _ in range(rounds):
        for name, contender in _turns(contenders):
            time.sleep(pause)
            times[name].append(_seconds_each(contender, 1))
    return {name: statistics.median(seen) for name, seen in times.items()}


def report(title, times, baseline, unit):
    """Print each time, and its ratio to the baseline's both ways round."""
    scale = {"ms": 1e3, "us": 1e6, "ns": 1e9}[unit]
    print(f"\n{title}")
    for name, seconds in times.items():
        ratio = seconds / times[baseline]
        print(f"  {name:<34}{seconds * scale:>10.1f} {unit}  {ratio:7.2f}x the time", end="")
        print(f"  ({1 / ratio:.1f}x as fast)" if ratio < 0.5 else "")


def describe_machine(*packages):
    from importlib.metadata import version

    import gpuctl

    gpu = gpuctl.device(0)
    print(f"{gpu.name}, driver {gpu.driver_version}, Python {platform.python_version()}")
    print(", ".join(f"{name} {version(name)}" for name in packages))
