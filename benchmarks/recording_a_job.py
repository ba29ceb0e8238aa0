"""What recording to a file, with a span and a `poll()` in every step, costs and measures.

It needs a real GPU. Each part takes `--seconds`, and the time that PyTorch needs to start.

GPU-bound, Python-bound: stretches of training with and without a trace take turns in random order.
Each pair gives a ratio, so that drift cancels. The result is their mean and its standard error.
Python's speed varies by more than a trace costs, so the time that the trace takes from the process
is added up too: that of its calls in the job's thread, and the CPU time of its own threads.

joules: the sum of all spans, and that of all polls, against the driver's counter.

`--cpu` trains the small model without a GPU, to try the script under `gpuctl simulate`.
"""

import argparse
import math
import random
import statistics
import tempfile
import threading
import time

from recording import MODELS, timed, training_step

import gpuctl

STRETCH_S = 2  # Everything that a recorder does, it does at least this often.
WARM_UP_S = 1  # Until the sampling process has taken over.


def cpu_seconds_of_other_threads():
    others = set(threading.enumerate()) - {threading.current_thread()}
    return sum(time.clock_gettime(time.pthread_getcpuclockid(one.ident)) for one in others)


def slowdown(step, gpu, folder, seconds):
    each = timed(step, 10) / 10
    steps, warm_up = math.ceil(STRETCH_S / each), math.ceil(WARM_UP_S / each)
    in_calls, in_threads = [], []

    def without():
        timed(step, warm_up)
        return timed(step, steps)

    def with_trace():
        def traced_step():
            with trace.span("step"):
                in_steps.append(timed(step, 1))
            trace.poll()

        in_steps = []

        with gpuctl.record(devices=[gpu], to=folder) as trace:
            timed(traced_step, warm_up)
            before = cpu_seconds_of_other_threads()
            taken = timed(traced_step, steps)
            in_threads.append((cpu_seconds_of_other_threads() - before) / steps)
        in_calls.append((taken - sum(in_steps[warm_up:])) / steps)
        assert trace.write_error is None
        return taken

    ratios, end = [], time.monotonic() + seconds
    while len(ratios) < 2 or time.monotonic() < end:
        taken = {run: run() for run in random.sample([without, with_trace], 2)}
        ratios.append(math.log(taken[with_trace] / taken[without]))
    error = statistics.stdev(ratios) / len(ratios) ** 0.5
    print(
        f"{1000 * each:.1f} ms a step: slower by {statistics.mean(ratios):+.2%} ± {error:.2%} "
        f"(median {statistics.median(ratios):+.2%}, {len(ratios)} pairs). The target is 1%."
    )
    for name, spent in (("Its calls", in_calls), ("Its threads", in_threads)):
        mean = statistics.mean(spent)
        print(f"{name} take {mean * 1e6:.0f} µs a step, or {mean / each:.2%}.")


def counter_at_its_next_tick(gpu):
    before = gpu.read("energy_j")
    while (now := gpu.read("energy_j")) == before:
        time.sleep(0.001)
    return now


def joules(step, gpu, folder, seconds):
    """The GPU is idle at both ends, where it matters little just when the counter was read."""
    polled = 0
    with gpuctl.record(devices=[gpu], to=folder) as trace:
        time.sleep(1)
        start, began = counter_at_its_next_tick(gpu), trace.seconds
        with trace.span("pause"):
            time.sleep(0.5)
        while trace.seconds < seconds:
            with trace.span("step"):
                step()
            with trace.span("pause"):
                time.sleep(random.choice([0, 0, 0, 0.2]))
            polled += trace.poll().get("gpu/joules", 0)
        with trace.span("pause"):
            time.sleep(0.5)
            counted, ended = counter_at_its_next_tick(gpu) - start, trace.seconds
    polled += trace.poll()["gpu/joules"]
    spans = gpuctl.Trace.load(trace.path).summary(by="span")
    total = sum(span.joules for span in spans.values())
    print(spans)
    print(f"The counter has {counted:.0f} J in {ended - began:.2f} s.")
    print(f"The spans have {total:.0f} J: {total / counted - 1:+.2%}. The target is 2%.")
    print(f"The polls have {polled:.0f} J, and the whole trace {trace.energy}.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=[*MODELS, "joules"])
    parser.add_argument("--seconds", type=float, default=40)
    parser.add_argument("--folder", help="where the files are written; default: the temporary one")
    parser.add_argument("--cpu", action="store_true")
    args = parser.parse_args()
    random.seed(0)
    gpu = gpuctl.device(0 if args.cpu else "cuda:0")
    model = "Python-bound" if args.cpu else "GPU-bound" if args.part == "joules" else args.part
    step = training_step(**MODELS[model], device="cpu" if args.cpu else "cuda")
    timed(step, 10)
    print(f"{gpu.name}, {model}")
    with tempfile.TemporaryDirectory(dir=args.folder) as folder:
        (joules if args.part == "joules" else slowdown)(step, gpu, folder, args.seconds)
