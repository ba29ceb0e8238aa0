import os
import signal
import sys
import textwrap
import threading

import pytest

import gpuctl
from gpuctl import errors, nvml
from gpuctl.testing import Node
from tests.support.tools import run


@pytest.fixture
def make(gpu_node):
    def privileged(preset):
        node = gpu_node(Node.of(preset))
        node.privileged = True
        return node

    return privileged


def locks(node):
    gpu = node.gpus[0]
    return tuple(lock and lock[1] for lock in (gpu.locked_graphics_mhz, gpu.locked_memory_mhz))


@pytest.mark.parametrize(
    ("spec", "expected"),
    [
        ("high", (1980, None)),
        ("highm1", (1965, None)),
        ("medium", (1170, None)),  # Element 54 of 110.
        ("LOW", (345, None)),
        (1000, (1005, None)),
        ("1005", (1005, None)),
        (1, (345, None)),
        (9999, (1980, None)),
        ("memory=medium", (None, 2619)),
        ("memory=highm1", (None, 1593)),
        ("high, memory=low", (1980, 1593)),
        ("cpu:low;gpu:memory=1594,graphics=low", (345, 2619)),
    ],
)
def test_the_grammar(make, spec, expected, capsys):
    node = make("h100")
    with gpuctl.device(0).locked_clocks(spec) as clocks:
        assert clocks == locks(node) == expected
    assert (locks(node), capsys.readouterr().err) == ((None, None), "")


def test_verbose(make, capsys):
    make("h100")
    with gpuctl.device(0).locked_clocks("verbose,low"):
        assert capsys.readouterr().err == "GPU 0: graphics_mhz=345\n"


@pytest.mark.parametrize(
    "spec",
    [
        "",
        "hihg",
        "0",
        -5,
        "1.5",
        "high,low",
        "high,",
        "verbose",
        "video=low",
        "memory=",
        "cpu:low",
        "²",
    ],
)
def test_a_bad_spec_changes_nothing(make, spec):
    node = make("h100")
    with pytest.raises(ValueError, match=repr(spec)):
        gpuctl.device(0).locked_clocks(spec)
    assert not node.calls.to("*Clocks")


def test_the_graphics_list_depends_on_the_memory_clock(make):
    make("rtx4090")
    gpu = gpuctl.device(0)
    table = gpu.supported_clocks()
    assert table[min(table)][0] < table[max(table)][0]
    with gpu.locked_clocks("memory=low"), gpu.locked_clocks("high") as inner:
        assert inner.graphics_mhz == table[min(table)][0]


def test_an_inner_block_goes_back_to_the_outer(make):
    node, gpu = make("h100"), gpuctl.device(0)
    with gpu.locked_clocks("low"):
        with pytest.raises(KeyError), gpuctl.device(0).locked_clocks("high,memory=low"):
            raise KeyError
        assert locks(node) == (345, None)
    assert locks(node) == (None, None)


def test_blocks_may_end_in_any_order(make):
    node, gpu = make("h100"), gpuctl.device(0)
    first, second = gpu.limited_power(300), gpu.limited_power(400.5)
    thread = threading.Thread(target=first.__enter__)
    thread.start()
    thread.join()
    with second:
        first.__exit__(None, None, None)
        assert node.gpus[0].read("power_limit_w") == 400.5
    assert node.gpus[0].read("power_limit_w") == 700


@pytest.mark.parametrize("code", ["NO_PERMISSION", "NOT_SUPPORTED"])
def test_half_a_change_is_undone(make, code):
    node = make("h100")
    node.fail("nvmlDeviceSetMemoryLockedClocks", code)
    with pytest.raises(nvml.NVMLError), gpuctl.device(0).locked_clocks("high,memory=low"):
        pytest.fail("it was entered")
    assert (locks(node), len(node.calls.to("*SetGpuLockedClocks"))) == ((None, None), 1)


def test_one_failed_reset_does_not_stop_the_other(make):
    node = make("h100")
    node.fail("nvmlDeviceResetMemoryLockedClocks", "UNKNOWN")
    with pytest.raises(nvml.NVMLError_Unknown), gpuctl.device(0).locked_clocks("low,memory=low"):
        pass
    assert locks(node) == (None, 1593)


def test_a_refusal_resets_nobody_elses_lock(make):
    node = make("h100")
    node.privileged = False
    with pytest.raises(errors.NoPermissionError), gpuctl.device(0).locked_clocks("high"):
        pytest.fail("it was entered")
    assert not node.calls.to("*Reset*")


@pytest.mark.parametrize(("capability", "spec"), [("6.0", "low"), ("7.5", "low,memory=high")])
def test_older_gpus_take_application_clocks(make, capability, spec):
    node = make("t4")
    node.gpus[0].set(compute_capability=capability)
    gpu, handle = gpuctl.device(0), nvml.nvmlDeviceGetHandleByIndex(0)
    nvml.nvmlDeviceSetApplicationsClocks(handle, 5001, 900)
    with gpu.locked_clocks(spec):
        assert nvml.nvmlDeviceGetApplicationsClock(handle, nvml.NVML_CLOCK_GRAPHICS) == 300
        assert locks(node) == (None, None)
    assert nvml.nvmlDeviceGetApplicationsClock(handle, nvml.NVML_CLOCK_GRAPHICS) == 900


@pytest.mark.parametrize("watts", [0, 701, float("nan")])
def test_a_power_limit_out_of_range(make, watts):
    make("h100")
    with pytest.raises(ValueError, match="takes 200 to 700 W"):
        gpuctl.device(0).limited_power(watts)


def test_a_handler_is_chained_and_restored(make):
    node, seen = make("h100"), []

    def handler(number, frame):
        seen.append(locks(node))

    before = signal.signal(signal.SIGTERM, handler)
    try:
        with gpuctl.device(0).locked_clocks("low"):
            signal.raise_signal(signal.SIGTERM)
            assert (seen, locks(node)) == ([(None, None)], (345, None))
        assert signal.getsignal(signal.SIGTERM) is handler
    finally:
        signal.signal(signal.SIGTERM, before)


def test_an_interrupt_during_the_change_is_not_lost_and_leaves_nothing(make, monkeypatch):
    node, real = make("h100"), nvml.nvmlDeviceSetGpuLockedClocks
    interrupted = lambda *args: (real(*args), signal.raise_signal(signal.SIGINT))  # noqa: E731
    monkeypatch.setattr(nvml, "nvmlDeviceSetGpuLockedClocks", interrupted)
    with pytest.raises(KeyboardInterrupt), gpuctl.device(0).locked_clocks("low,memory=low"):
        pytest.fail("it was entered")
    assert locks(node) == (None, None)
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler


@pytest.mark.parametrize(
    ("ending", "status"),
    [
        ("with block: os.kill(os.getpid(), 15); time.sleep(9)", -signal.SIGTERM),
        ("with block: os.kill(os.getpid(), 2); time.sleep(9)", -signal.SIGINT),
        ("t = threading.Thread(target=block.__enter__); t.start(); t.join()", 0),
        ("with block: os.wait() if os.fork() else sys.exit()", 0),
    ],
    ids=["SIGTERM", "SIGINT", "never left", "fork"],
)
def test_however_the_process_ends_it_resets_once(ending, status):
    node = Node.of("h100")
    node.privileged = True
    code = textwrap.dedent(f"""
        import os, signal, sys, threading, time, gpuctl
        from gpuctl import nvml
        signal.signal(2, signal.default_int_handler)
        reset, parent = nvml.nvmlDeviceResetGpuLockedClocks, os.getpid()
        def report(handle):
            reset(handle)
            os.write(1, b"reset " if os.getpid() == parent else b"child ")
        nvml.nvmlDeviceResetGpuLockedClocks = report
        block = gpuctl.device(0).locked_clocks("low")
        {ending}
    """)
    env = node.env(os.environ | {"GPUCTL_READ_ONLY": ""})
    done = run(sys.executable, "-c", code, env=env)
    assert (done.returncode, done.stdout) == (status, "reset "), done.stderr
