"""What limits a GPU: each window's time is divided among the bottlenecks, and the sums decide."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

from gpuctl.analysis._data import Bottleneck, Samples, Verdict
from gpuctl.analysis._thresholds import (
    BALANCED,
    FILLED,
    LAUNCH_BOUND,
    MEMORY_ALONE,
    MUCH,
    NO_KERNELS,
    NOTABLE,
    ONE_NVLINK,
    PCIE_LANE,
    PIPE_ALONE,
    PIPE_SATURATED,
    SATURATED,
    SHORTEST_PAUSE_S,
)
from gpuctl.analysis._throttling import power_limit
from gpuctl.analysis._words import percent, rate
from gpuctl.analysis._work import (
    DRAM,
    FP32,
    INTEGER,
    KERNELS,
    MEMORY_BUSY,
    NVLINK,
    PCIE,
    PIPES,
    SM,
    TENSOR,
    UTILIZATION,
    Window,
    Work,
    mean_of,
    shares_of,
)

Seconds = Mapping[Bottleneck | None, float]

# For a link of unknown speed: the slowest and the fastest that are usual on a data-centre GPU.
_SLOW_PCIE, _FAST_PCIE = 16 * PCIE_LANE[3], 16 * PCIE_LANE[5]
_NEEDS_GPM = " It needs GPM, which NVIDIA's data-centre GPUs have from Hopper on."


def verdict_of(samples: Samples, work: Work | None) -> Verdict:
    """Return what limits one GPU."""
    if samples.is_divided:
        return Verdict(None, "A GPU in MIG mode has no one bottleneck; record its MIG devices.")
    if work is None:
        if why := _why_not(samples, UTILIZATION):
            return Verdict(None, f"Nothing can be told without {UTILIZATION} ({why}).")
        return Verdict(None, "Nothing can be told from fewer than two samples.")
    if work.is_idle:
        return Verdict("idle", f"The GPU was busy for {percent(work.busy_overall)} of the run.", {})
    seconds: dict[Bottleneck | None, float] = defaultdict(float)
    windows: dict[Bottleneck | None, list[Window]] = defaultdict(list)
    copies, is_heavy = _real_copies(work), _has_large_kernels(work)
    for window in work.windows:
        for bottleneck, share in _shares(window, work.step, copies, is_heavy):
            if share > 0:
                seconds[bottleneck] += share * window.seconds
                windows[bottleneck].append(window)
    notes = [*_notes(samples, work)]
    if (found := decide(seconds)) is None:
        reason = " ".join([f"The GPU was busy for {percent(work.busy)} of the time.", *notes])
        return Verdict(None, reason, dict(seconds))
    if found == "small_kernels" and work.busy < 1 - MUCH:
        notes.append("Waits between small kernels count as their cost, but may be a slow loader's.")
    return Verdict(found, _reason(found, seconds, windows[found]), dict(seconds), notes)


def decide(seconds: Seconds) -> Bottleneck | None:
    """Return the bottleneck of time that is divided among several."""
    whole, rest = sum(seconds.values()), defaultdict(float, seconds)
    stalls, unknown = rest.pop("stalls", 0), rest.pop(None, 0)
    if whole and stalls >= max(MUCH * whole, rest["transfers"], rest["small_kernels"]):
        return "stalls"
    if unknown >= (told := sum(rest.values())):
        return None
    largest = max(rest, key=rest.__getitem__)
    wasteful = largest in ("transfers", "small_kernels")
    return largest if wasteful or rest[largest] >= 2 * (told - rest[largest]) else "mixed"


def _shares(
    window: Window, step: float, real_copies: float, is_heavy: bool
) -> Iterator[tuple[Bottleneck | None, float]]:
    """Divide a window's time. Short waits between small kernels or copies are their cost."""
    values = window.values
    kernels = window.kernels
    copies = max(window.busy - kernels, 0) * real_copies
    waiting = max(1 - kernels - copies, 0)
    paused = min(window.paused, waiting)
    of_kernels = _of_kernels(window, kernels, step) if kernels else None
    of_copies: Bottleneck = "transfers"
    if copies and values.get(DRAM, 0) >= SATURATED * (kernels + copies):
        of_copies = "memory_bandwidth"  # They are copies within the GPU's own memory.

    of_waits: Bottleneck | None = "stalls"
    if kernels < MUCH * (kernels + copies):
        of_waits = of_copies if of_copies == "transfers" else "stalls"
    elif kernels < LAUNCH_BOUND * (1 - paused):
        of_waits = "stalls"
    elif of_kernels == "small_kernels" or (of_kernels == "transfers" and not is_heavy):
        of_waits = of_kernels
    elif of_kernels is None and (values[SM] < FILLED * kernels if SM in values else not is_heavy):
        of_waits = None  # The kernels may be small ones.
    yield from ((of_kernels, kernels), (of_copies, copies))
    yield from (("stalls", paused), (of_waits, waiting - paused))


def _real_copies(work: Work) -> float:
    """Return how much of the time that is busy without kernels is copies.

    The two fields are means over different periods, so each is at times ahead of the other.
    """
    ahead = [window.seconds * (window.busy - window.kernels) for window in work.windows]
    gross = sum(seconds for seconds in ahead if seconds > 0)
    return max(sum(ahead), 0) / gross if gross else 0


def _has_large_kernels(work: Work) -> bool:
    """Whether there is evidence, without GPM, that kernels did more than being launched."""
    memory = max(work.mean(MEMORY_BUSY) or 0, work.mean(DRAM) or 0)
    power, limit = work.peak("power_w", "power_average_w"), power_limit(work)
    return memory >= MUCH * work.busy or bool(power and limit and power >= (1 - MUCH) * limit)


def _of_kernels(window: Window, kernels: float, step: float) -> Bottleneck | None:
    values = window.values
    pcie, capacity = window.traffic(PCIE) or 0, window.pcie_capacity()
    memory = values.get(DRAM, 0) / kernels
    compute = max(values.get(pipe, 0) for pipe in PIPES) / kernels
    # A long sample of SM activity alone is the same for waiting as for small kernels.
    is_vague = step > SHORTEST_PAUSE_S and not {UTILIZATION, KERNELS} & values.keys()
    if is_vague and values.get(SM, 0) < (1 - MUCH) * kernels:
        return None
    if memory >= SATURATED and compute >= PIPE_SATURATED and abs(memory - compute) < BALANCED:
        return "mixed"
    if memory >= max(SATURATED, compute):
        return "memory_bandwidth"
    if compute >= PIPE_SATURATED:
        return "compute"
    if pcie >= SATURATED * (capacity or _FAST_PCIE):
        return "transfers"  # Even full kernels wait for the link, if they read the host's memory.
    if SM not in values:
        return None
    if values[SM] < FILLED * kernels:
        # Collectives are kernels of a few blocks, which move data over a link.
        over_pcie = pcie >= min(capacity or _SLOW_PCIE, _SLOW_PCIE) / 2
        over_nvlink = (window.traffic(NVLINK) or 0) >= ONE_NVLINK
        if over_pcie or over_nvlink:
            return "transfers"
        may_be_copies = KERNELS not in values and values[SM] < NO_KERNELS
        return None if may_be_copies else "small_kernels"
    return _of_full_kernels(values, kernels)


def _of_full_kernels(values: Mapping[str, float], kernels: float) -> Bottleneck | None:
    """With nothing saturated, the limit is a resource that has no rival, if there is one."""
    pipes = {pipe: values[pipe] / kernels for pipe in PIPES if pipe in values}
    if DRAM not in values or TENSOR not in pipes:
        return None
    memory, compute = values[DRAM] / kernels, max(pipes.values())
    if compute >= max(PIPE_ALONE, 2 * memory):
        return "compute"
    if FP32 not in pipes:  # That could be the busy unit, above all if the others do little.
        return "mixed" if memory + compute >= MUCH else None
    pipes.pop(INTEGER, None)  # Working out addresses is a part of moving data.
    only_moves = memory >= MEMORY_ALONE and max(pipes.values()) < NOTABLE
    return "memory_bandwidth" if only_moves else "mixed"


def _reason(found: Bottleneck, seconds: Seconds, windows: Sequence[Window]) -> str:
    """Return the evidence for a bottleneck, from the windows in which it took some time."""
    share = seconds.get(found, 0) / sum(seconds.values())
    if found == "stalls":
        return f"The GPU waited for the host for {percent(share)} of the time."
    if found == "mixed" and share < 1 / 2:
        return f"No bottleneck prevails: {phases(seconds)}."
    evidence = _evidence(found, share, windows)
    return evidence if share >= 1 - MUCH else f"{evidence} In all: {phases(seconds)}."


def _evidence(found: Bottleneck, share: float, windows: Sequence[Window]) -> str:
    if found == "transfers":
        links = {"PCIe": PCIE, "NVLink": NVLINK}
        rates = {link: max(mean_of(windows, n) or 0 for n in own) for link, own in links.items()}
        link = max(rates, key=rates.__getitem__)
        speed = f", at {rate(rates[link])} over {link}" * bool(rates[link])
        return f"Moving data took {percent(share)} of the time{speed}."
    busy, kernels = shares_of(windows)
    if found == "small_kernels":
        ran, filled = percent(kernels), percent((mean_of(windows, SM) or 0) / kernels)
        return f"Kernels ran for {ran} of the time, on {filled} of the multiprocessors."
    pipe, working = max(PIPES, key=lambda name: mean_of(windows, name) or 0), max(busy, kernels)
    compute, memory = (min((mean_of(windows, name) or 0) / working, 1) for name in (pipe, DRAM))
    of_compute = f"the {PIPES[pipe]} were active for {percent(compute)} of the time"
    of_memory = f"memory ran at {percent(memory)} of its peak rate"
    evidence = {"compute": of_compute, "memory_bandwidth": of_memory}
    return f"While the GPU was busy, {evidence.get(found, f'{of_compute} and {of_memory}')}."


def phases(seconds: Seconds) -> str:
    """Return the notable shares in words, the largest first."""
    whole = sum(seconds.values())
    largest = sorted(seconds, key=seconds.__getitem__, reverse=True)
    return ", ".join(
        f"{percent(seconds[kind] / whole)} {kind or 'unknown'}"
        for kind in largest
        if seconds[kind] >= NOTABLE * whole
    )


def _notes(samples: Samples, work: Work) -> Iterator[str]:
    """Yield what the missing fields hide, the most important first."""

    def lacking(field: str) -> float:
        return sum(w.seconds for w in work.windows if field not in w.values) / work.seconds

    if (share := lacking(SM)) >= NOTABLE:
        when = "" if share > 1 - NOTABLE else f" for {percent(share)} of the time"
        why = _why_not(samples, SM) or "it has gaps"
        yield (
            f"Full kernels, small kernels and copies look alike without {SM}, which is "
            f"missing{when} ({why}).{_NEEDS_GPM * ('GPM' not in why)}"
        )
        return
    if absent := [name for name in (DRAM, TENSOR, FP32) if lacking(name) > 1 - NOTABLE]:
        yield f"Some busy units cannot be seen without {' and '.join(absent)}."
    if lacking(KERNELS) > 1 - NOTABLE and (work.mean(SM) or 0) < NO_KERNELS:
        yield f"Without {KERNELS}, copies and tiny kernels look alike."
    if lacking(UTILIZATION) > 1 - NOTABLE:
        hidden = "copies between kernels count as waiting"
        if lacking(KERNELS) > 1 - NOTABLE and work.step > SHORTEST_PAUSE_S:
            hidden = "waiting and small kernels look alike"
        yield f"Without {UTILIZATION}, {hidden}."


def _why_not(samples: Samples, field: str) -> str | None:
    if field not in samples.columns:
        return 'it was not recorded; the fields named "performance" include it'
    return samples.missing[field].rstrip(".") if field in samples.missing else None
