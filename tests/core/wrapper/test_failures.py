"""Mistakes are refused before the command starts. After that, nothing of ours can harm it."""

import json
import os
import signal
import subprocess
import sys

import psutil
import pytest

from tests.support import third_party
from tests.support.daemon import run_jobbus
from tests.support.waiting import eventually
from tests.support.wrapped import report_on

WAITS = ["sh", "-c", "echo ready $$; read line; exit 7"]
KERNEL_COUNTS_KILLS = """
import itertools
from jobbus.wrapper import processes
processes.machine_oom_kills = itertools.count().__next__
"""


def has_ended(process):
    try:
        return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@pytest.mark.parametrize(
    ("options", "said"),
    [
        (["-c", "bad.yaml"], "bad.yaml:1: sinks.jsno"),
        (["--report", "nowhere/r.json"], "No such file or directory"),
        (["--report", "/dev/stderr"], "name a file of its own"),
        (["--report", "."], "is a folder"),
        (["--report", "r-%x.json"], "`%x` is none of"),
    ],
)
def test_a_usage_error_comes_before_the_command(tmp_path, options, said):
    (tmp_path / "bad.yaml").write_text("sinks: {jsno: }")
    result = run_jobbus("exec", *options, "touch", "ran", cwd=tmp_path)
    assert result.returncode == 2
    assert said in result.stderr
    assert [path.name for path in tmp_path.iterdir()] == ["bad.yaml"]


def test_killing_the_pipeline_costs_only_its_figures(wrap, tmp_path):
    wrapped = wrap("--report", "r.json", *WAITS)
    wrapped.await_command()
    wrapped.observer.kill()
    status, errors = wrapped.finish()
    report = json.loads((tmp_path / "r.json").read_text())
    assert status == report["exit_code"] == 7
    assert report["peak_memory_bytes"] > 0
    assert "The telemetry did not finish" in errors


@pytest.mark.parametrize("reaped", ["before the command", "after it"])
def test_an_observer_killed_for_memory_is_replaced(wrap, tmp_path, reaped):
    (tmp_path / "sitecustomize.py").write_text(KERNEL_COUNTS_KILLS)
    wrapped = wrap(*WAITS, env=os.environ | {"PYTHONPATH": str(tmp_path)})
    command, observer = wrapped.await_command(), wrapped.observer
    observer.suspend()
    for victim in (observer, command) if reaped == "before the command" else (command, observer):
        victim.kill()
        eventually(lambda victim=victim: not victim.is_running())
    assert "ran out of memory after" in wrapped.finish()[1]


def test_a_crash_while_the_file_is_checked_does_not_stop_the_command(tmp_path):
    environment = third_party.install(tmp_path, fatal="import os; os.kill(os.getpid(), 9)")
    (tmp_path / "j.yaml").write_text("sinks: {json: }")
    result, report = report_on(tmp_path, "echo", "hi", options=["-c", "j.yaml"], env=environment)
    assert (result.returncode, result.stdout, report["outcome"]) == (0, "hi\n", "completed")


def test_a_hung_pipeline_delays_no_start_and_a_signal_cuts_the_wait_short(wrap, tmp_path):
    environment = third_party.install(tmp_path, hung="import os; os.kill(os.getpid(), 19)")
    wrapped = wrap(*WAITS, env=environment)
    wrapped.await_command()
    observer = wrapped.observer
    eventually(lambda: observer.status() == psutil.STATUS_STOPPED)
    os.write(wrapped.process.stdin.fileno(), b"\n")
    eventually(lambda: [it for it in wrapped.children if not has_ended(it)] == [observer])
    eventually(lambda: wrapped.process.terminate() or has_ended(observer))
    assert wrapped.finish()[0] == 7


def test_killing_the_supervisor_spares_the_command_and_ends_the_pipeline(wrap):
    wrapped = wrap("sh", "-c", "echo ready $$; read line; echo alive")
    command = wrapped.await_command()
    eventually(lambda: [it.name() for it in wrapped.children].count("output-relay") == 2)
    ours = [it for it in wrapped.children if it != command and it.name() != "output-relay"]
    os.kill(wrapped.pid, signal.SIGKILL)
    eventually(lambda: all(map(has_ended, ours)))
    os.write(wrapped.process.stdin.fileno(), b"\n")
    assert wrapped.output.until("\n") == "alive\n"


def test_a_failing_sink_and_report_are_warnings_at_the_end(tmp_path):
    (tmp_path / "j.yaml").write_text("sinks: {json: {path: nowhere/events.jsonl}}")
    (tmp_path / "out").mkdir()
    options = ["-c", "j.yaml", "--report", "out/r.json"]
    result = run_jobbus("exec", *options, "rmdir", "out", cwd=tmp_path)
    assert result.returncode == 0
    assert result.stderr.startswith("jobbus: rmdir finished")
    assert "sink json: cannot write to nowhere/events.jsonl" in result.stderr
    assert "cannot write out/r.json: No such file" in result.stderr


def test_the_supervisor_loads_none_of_the_pipeline():
    source = "import sys, jobbus.cli.exec; print(*sys.modules)"
    loaded = set(subprocess.check_output([sys.executable, "-c", source], text=True).split())
    assert "jobbus.wrapper.supervisor" in loaded
    assert not loaded & {"jobbus.model", "jobbus.plugin", "msgspec", "psutil", "zmq"}
