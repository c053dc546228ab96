"""`top`, `job`, `tail` and `demo` on real terminals and pipes, and beside a real Slurm."""

import json
import re
import shutil
import signal
import subprocess
from contextlib import closing
from pathlib import Path

import psutil
import pytest
import tqdm

from tests.live.nomad import task_group
from tests.support.daemon import JOBBUS, run_jobbus
from tests.support.terminal import Terminal
from tests.support.waiting import eventually

TRAIN = "import time, tqdm\nfor _ in tqdm.trange(3000, desc='train'): time.sleep(0.1)"
DAEMON = """
state_dir: state
collectors:
  slurm: {interval: 1s, ttl: 20s, collect: [jobs]}
  logs: {interval: 1s, ttl: 20s}
sinks: {web: }
"""
ODD_NAME = "[red]\x1b[2Jx"


@pytest.fixture
def open_terminal(cleanup):
    return lambda *args: cleanup.enter_context(closing(Terminal(*args)))


class Cluster:
    """Alice and Bob each train, and Alice looks."""

    def __init__(self, slurm):
        self.slurm, self.sandbox = slurm, slurm.sandbox
        shutil.copytree(Path(tqdm.__file__).parent, self.sandbox.folder / "tqdm")
        (self.sandbox.folder / "train.py").write_text(TRAIN)
        self.own = slurm.submit("-J", "mine", "-t2", script="python3 train.py")
        self.other = slurm.submit("-J", "theirs", "-t2", script="python3 train.py", user="bob")
        slurm.wait_for("RUNNING", self.own, self.other)

    def command(self, *arguments):
        return self.sandbox.command("TERM=xterm", "jobbus", *arguments, user="alice")

    def run(self, *arguments):
        return subprocess.run(self.command(*arguments), capture_output=True, text=True, timeout=60)


def test_with_no_daemon_a_user_sees_their_own_job_alone(start_slurm, release, open_terminal):
    cluster = Cluster(start_slurm(release))
    top = open_terminal(cluster.command("top"))
    top.wait_for("No daemon", "mine", "░")
    result = cluster.run("job", cluster.own)
    assert re.search(r"Meter +bar: [\d,]+ of 3,000", result.stdout), result
    assert result.stderr.startswith("No daemon")
    result = cluster.run("job", cluster.other)
    assert (result.returncode, result.stdout) == (1, "")
    assert f"no job {cluster.other} is known" in result.stderr

    shown = top.wait_for("will be cut off", timeout=60)
    assert re.search(r"mine +alice .*░ +\d+% +[\d.]+/s", shown)
    assert "theirs" not in shown
    top.press(b"q")
    assert (top.exit_status(), top.as_it_was) == (0, True)
    assert not (cluster.sandbox.folder / ".local").exists()


def test_with_a_daemon_all_jobs_show_and_its_restart_is_outlasted(start_slurm, open_terminal):
    cluster = Cluster(start_slurm("22.05"))
    daemon = cluster.sandbox.start_jobbus(DAEMON)
    eventually(lambda: "the page is at" in daemon.log)
    top, tail = open_terminal(cluster.command("top")), open_terminal(cluster.command("tail"), 200)
    assert "No daemon" not in top.wait_for("mine", "theirs", "/s")
    detail = json.loads(cluster.run("job", cluster.other, "--json").stdout)
    assert (detail["meters"], "add alice to `admins`" in detail["withheld"]) == ([], True)
    detail = json.loads(cluster.run("job", cluster.own, "--json").stdout)
    assert detail["meters"][0]["total"] == 3000
    cluster.slurm.run("scancel", cluster.other)
    tail.wait_for(f"{cluster.other} theirs bob  cancelled")

    daemon.stop()
    top.wait_for("Not updated since", "mine")
    tail.wait_for("trying again")
    odd = cluster.slurm.submit("-J", ODD_NAME)
    cluster.sandbox.start_jobbus(DAEMON)
    assert "Not updated" not in top.wait_for(r"[red]\x1b")
    shown = tail.wait_for("answers again", rf"{odd} [red]\x1b[2Jx alice")
    assert shown.count("job_ended") == 1


def test_with_no_daemon_nomad_shows_what_the_token_may_read(start_nomad):
    nomad = start_nomad()
    nomad.submit("one", task_group("echo '#jobbus progress=3/4'; sleep 900"))
    token = nomad.make_token(
        'namespace "*" { capabilities = ["list-jobs","read-job","read-logs"] }'
    )

    def progress_shows():
        result = run_jobbus("top", env={"NOMAD_ADDR": nomad.url, "NOMAD_TOKEN": token})
        assert re.search("default/one .* running 75%", result.stdout), result

    eventually(progress_shows)


def test_the_demo_plays_stays_up_and_serves_the_other_commands(open_terminal, cleanup):
    demo = open_terminal([*JOBBUS, "demo", "--speed", "30"])
    shown = demo.wait_for("recording", "stand-in", "has ended", "! stalled", "! will be cut off")
    assert "QUEUE" not in shown
    url = re.search(r"http://127.0.0.1:\d+", shown)[0]
    demo.resize(200, 12)
    demo.wait_for("QUEUE", "FLAGS", "more; q quits")
    assert "Next time" in run_jobbus("job", "6", "--url", url).stdout

    for command, sign in [("top", "q quits"), ("tail", "job_summary")]:
        terminal = open_terminal([*JOBBUS, command, "--url", url])
        terminal.wait_for(sign)
        terminal.press(b"\x03")
        assert (terminal.exit_status(), terminal.as_it_was) == (0, True)
        assert not re.search(b"Traceback|Aborted", terminal.output)

    pipes = dict.fromkeys(["stdout", "stderr"], subprocess.PIPE)
    tail = cleanup.enter_context(subprocess.Popen([*JOBBUS, "tail", "-n1", "--url", url], **pipes))
    cleanup.callback(tail.kill)
    assert b"job_" in tail.stdout.readline()
    tail.stdout.close()
    assert tail.wait(20) == 0
    assert tail.stderr.read().decode().splitlines() == [
        "A recording of a real Slurm run, which has ended. Its GPUs were a stand-in."
    ]

    demo.press(b"\x1a")
    eventually(lambda: psutil.Process(demo.process.pid).status() == psutil.STATUS_STOPPED)
    assert demo.as_it_was
    demo.process.send_signal(signal.SIGCONT)
    eventually(lambda: not demo.as_it_was)
    demo.process.terminate()
    assert (demo.exit_status(), demo.as_it_was) == (0, True)
