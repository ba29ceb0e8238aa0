"""`gpuctl record`, `gpuctl run --trace` and `gpuctl report`."""

import base64
import io
import json
import re
import signal
import sqlite3
import subprocess
import sys
import time

import pandas as pd
import pytest
from pytest import approx  # noqa: PT013

import gpuctl
from gpuctl import ThrottleReason, Trace
from gpuctl.monitor._files import writing
from gpuctl.monitor._live import appender
from gpuctl.testing import Node, simulate
from tests.support.tools import ROOT, run
from tests.support.traces import BUSY_W, IDLE_W, Page, eventful, machine, sql, train

HOSTILE = "<script>alert(1)</script>\x1b[31m\"'"
GPUCTL = sys.executable, "-m", "gpuctl"


def test_record_takes_every_gpu_of_the_machine(gpu_node, cli, tmp_path, monkeypatch):
    gpu_node(Node.of("h100", count=2))
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "1")
    monkeypatch.chdir(tmp_path)
    done = cli("record", "--duration", "1min", "--fields", "power_w,pstate", "--interval", 2)
    trace = Trace.load(done.out.strip())
    assert (done.status, trace.seconds, trace.fields) == (0, approx(60), ("power_w", "pstate"))
    assert (len(trace.devices), len(trace.series("pstate"))) == (2, 31)
    again = cli("record", done.out.strip(), "--duration", "3d")
    assert (again.status, "never overwritten" in again.err) == (1, True)
    wrong = cli("record", "--fields", "powr_w")
    assert (wrong.status, "Did you mean power_w" in wrong.err) == (2, True)
    assert len([*tmp_path.iterdir()]) == 1


@pytest.mark.parametrize("ending", [signal.SIGTERM, signal.SIGINT, signal.SIGKILL])
def test_record_until_a_signal(tmp_path, ending):
    command = [*GPUCTL, "--simulate", "h100", "record", tmp_path / "file", "--interval", "0.2"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, cwd=ROOT) as job:
        while b"Recording into" not in job.stderr.readline():
            assert job.poll() is None
        while Trace.load(tmp_path).seconds < 1:
            time.sleep(0.1)
        job.send_signal(ending)
        status = job.wait()
    is_clean = ending != signal.SIGKILL
    assert (status == 0, sql(tmp_path / "file", "SELECT finished FROM recordings")) == (
        is_clean,
        [(is_clean,)],
    )
    assert ("Killed or still running" in run(*GPUCTL, "report", tmp_path).stdout) != is_clean


@pytest.mark.parametrize("command", ["record {} --duration 1", "run --trace {} -- true"])
def test_a_command_waits_at_its_end_for_a_slow_disk(gpu_node, cli, tmp_path, monkeypatch, command):
    gpu_node("h100")
    monkeypatch.setattr(appender, "_PATIENCE_S", 0.1)
    monkeypatch.setattr(appender, "insert", lambda *a: time.sleep(0.2) or writing.insert(*a))
    done = cli(*(word.format(tmp_path) for word in command.split()))
    assert (done.status, "incomplete" in done.err) == (0, False)
    assert sql(next(tmp_path.iterdir()), "SELECT finished FROM recordings") == [(1,)]


def test_a_full_disk_fails_record_but_not_a_job(gpu_node, cli, tmp_path, monkeypatch):
    def full(*arguments):
        raise sqlite3.OperationalError("database or disk is full")

    gpu_node("h100")
    monkeypatch.setattr(writing, "insert", full)
    recorded = cli("record", tmp_path, "--duration", 1)
    ran = cli("run", "--trace", tmp_path, "--", "true")
    assert (recorded.status, ran.status, [*tmp_path.iterdir()]) == (1, 0, [])
    assert all("is incomplete: No space left on device." in done.err for done in (recorded, ran))


def test_ranks_on_two_hosts_under_a_launcher(tmp_path):
    def rank(number):
        simulated = "simulate", "h100", "--seed", str(number), "--hostname", f"node{number}", "--"
        traced = "run", "--json", "--trace", tmp_path / "job", "--", "sh", "-c", "sleep 2; exit 3"
        return subprocess.Popen([*GPUCTL, *simulated, *GPUCTL, *traced], stderr=-1, cwd=ROOT)

    ranks = [rank(number) for number in (1, 1, 2)]
    told = [json.loads(process.communicate()[1].splitlines()[-1]) for process in ranks]
    assert [process.returncode for process in ranks] == [3] * 3
    assert {own["trace"]["path"] for own in told} == {str(p) for p in (tmp_path / "job").iterdir()}
    report = json.loads(run(*GPUCTL, "report", tmp_path / "job", "--json").stdout)
    assert (report["hosts"], len(report["recordings"]), len(report["devices"])) == (
        ["node1", "node2"],
        3,
        2,
    )
    for gpu in report["energy"]["devices"]:
        assert 2 <= gpu["seconds"] <= report["seconds"] + 1e-6
        assert gpu["mean_watts"] == approx(IDLE_W, rel=0.1)


def test_run_says_where_its_trace_is_or_why_it_has_none(gpu_node, cli, tmp_path, monkeypatch):
    gpu_node(Node.of("h100", count=2))
    done = cli("run", "--trace", tmp_path, "-d", 1, "--", "true")
    assert [gpu.index for gpu in Trace.load(done.err.split("Trace: ")[1].strip()).devices] == [1]
    (tmp_path / "file").touch()
    done = cli("run", "--trace", tmp_path / "file", "--", "touch", tmp_path / "ran")
    assert (done.status, "Cannot record into" in done.err) == (125, True)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert not (tmp_path / "ran").exists()
    done = cli("run", "--trace", tmp_path, "--", "true")
    assert (done.status, "Nothing is recorded" in done.err) == (0, True)


def test_the_report_for_a_terminal_and_as_json(cli, tmp_path):
    trace = eventful(tmp_path / "job")
    done = cli("report", tmp_path / "job")
    lines = [" ".join(line.split()) for line in done.out.splitlines()]
    assert lines[:2] == [
        "2 GPUs on node1, 6.0 s from 2027-01-15 08:00:00 UTC",
        f"Energy: 2.15 kJ ± {trace.energy.uncertainty_j:.3g} J (0.596 Wh), 358 W on average",
    ]
    for start in (
        "compute 2 2.00",
        "power_cap 2.5 s 2.5 s 0",
        "2.0 s 1 1 Xid 13",
        "all fields 1 1.5 s",
    ):
        assert any(line.startswith(start) for line in lines), start
    assert max(map(len, done.out.splitlines())) <= 80
    data = json.loads(cli("report", "--json", tmp_path).out)
    first, compute = data["devices"][0], data["spans"][2]
    assert data["energy"] == trace.energy.to_dict()
    assert first["readings"]["power_w"] == trace.summary()[0]["power_w"]._asdict()
    assert (first["host"], first["throttled_s"]["power_cap"]) == ("node1", 2.5)
    assert (compute["name"], compute["devices"][0]["joules"]) == (
        "compute",
        approx(2 * BUSY_W, rel=0.02),
    )
    assert (data["marks"][0]["label"], data["events"][0]["xid"]) == ("start", 13)


def test_a_file_that_cannot_be_read_hides_no_other(cli, tmp_path):
    eventful(tmp_path / "good.gpuctl")
    (tmp_path / "bad.gpuctl").write_text("nonsense")
    done = cli("report", tmp_path, tmp_path / "absent")
    assert (done.status, done.out.startswith("2 GPUs on node1")) == (1, True)
    assert ("absent': No such file" in done.err, "bad.gpuctl' is not a trace" in done.err) == (
        True,
        True,
    )
    assert cli("report", tmp_path / "bad.gpuctl")[:2] == (1, "")
    before = (tmp_path / "good.gpuctl").read_bytes()
    for mistake in (
        ["--html", tmp_path / "good.gpuctl"],
        ["--html", "--json"],
        ["--max-bytes", "x"],
    ):
        assert cli("report", tmp_path, *mistake).status == 2
    assert (tmp_path / "good.gpuctl").read_bytes() == before
    assert "Cannot write" in cli("report", tmp_path, "--html", tmp_path / "no/page.html").err


def test_text_from_a_file_stays_text(cli, tmp_path):
    path = tmp_path / "job"
    eventful(path)
    text = HOSTILE.replace("'", "''")
    places = (
        "recordings.host devices.name spans.name marks.label gaps.reason meters.method fields.unit"
    )
    for table, column in (place.split(".") for place in places.split()):
        sql(path, f"UPDATE {table} SET {column} = '{text}'")
    sql(path, f"ALTER TABLE samples ADD `{HOSTILE}` REAL;; UPDATE samples SET `{HOSTILE}` = 1")
    sql(path, f"INSERT INTO fields VALUES (1, '{text}', 'real', '{text}')")
    assert "\x1b" not in cli("report", path).out + repr(Trace.load(path).summary(by="span"))
    html = cli("report", path, "--html").out
    page = Page(html)
    assert (html.isascii(), "script" in page.tags, "\x1b" in html) == (True, False, False)
    assert page.text.count("<script>alert(1)</script>") >= 8
    assert not re.search(r"""(src|href)=["'](?!data:)|url\(|@import""", html)


def test_a_cluster_is_shown_by_host_and_its_straggler_stands_out(cli, tmp_path):
    from matplotlib import image

    for number in range(3):
        with machine(number, gpus=6) as node, gpuctl.record(interval=1, to=tmp_path) as trace:
            for place, gpu in enumerate(node.gpus):
                gpu.run(utilization=20 if (number, place) == (1, 4) else 100)
            if number == 1:
                node.gpus[4].set(throttle_reasons=ThrottleReason.HARDWARE_THERMAL)
            train(node, trace, steps=2, data=1, compute=3)
    lines = [line.split() for line in cli("report", tmp_path).out.splitlines()]
    starts = [line[:2] for line in lines]
    assert starts[starts.index(["Host", "GPUs"]) + 1 :][:3] == [[f"node{n}", "6"] for n in range(3)]
    assert ["Warning:", "straggler", "on", "GPU", "node1:4"] in [line[:5] for line in lines]
    assert ["hardware_thermal", "7.0", "s", "7.0", "s", "node1:4"] in lines
    assert cli("report", tmp_path, "--html", tmp_path / "page.html")[:2] == (0, "")
    html = (tmp_path / "page.html").read_text()
    assert "mean of 18 GPUs" in html
    pixels = image.imread(io.BytesIO(base64.b64decode(re.search('base64,([^"]+)', html)[1])))
    assert [*pixels[:, -1, 3]] == approx([1] * 10 + [0.2] + [1] * 7, abs=0.02)


def test_ranks_that_each_call_their_gpu_0_are_told_apart(cli, tmp_path):
    """So it is under `srun --gpus-per-task=1`, where a cgroup hides the other GPUs."""
    for rank in range(2):
        with simulate("h100", seed=rank) as node, gpuctl.record(to=tmp_path):
            node.clock.advance(1)
    job = Trace.load(tmp_path)
    report, page = cli("report", tmp_path).out, cli("report", tmp_path, "--html").out
    assert len(job.devices) == 2
    for gpu in job.devices:
        assert all(f"0 {gpu.uuid[:12]}" in text for text in (report, page, repr(job.summary())))
        assert job.summary()[gpu.uuid[:12]] == job.summary()[gpu]
    with pytest.raises(KeyError, match=f"means several GPUs. Name one of '{job.devices[0].uuid}'"):
        job.summary()[0]


def test_of_very_many_gpus_the_least_busy_are_named(cli, tmp_path):
    rows = [
        (t, f"n{h}", g, 30 if (h, g) == (3, 5) else 90)
        for t in range(9)
        for h in range(8)
        for g in range(8)
    ]
    Trace.from_pandas(
        pd.DataFrame(rows, columns=["seconds", "host", "gpu", "utilization_percent"])
    ).save(tmp_path / "job")
    texts = Page(cli("report", tmp_path, "--html").out).pieces
    first = texts.index("Each GPU over time") + 2
    assert (texts[first], texts[first + 12]) == ("n3:5", "52 others")
