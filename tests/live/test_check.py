"""`jobbus check --connect` on real Slurm, before a daemon runs and beside it."""

import re
import subprocess

from tests.support.waiting import eventually

CONFIG = """
state_dir: state
collectors:
  slurm: {interval: 20s}
  logs:
  reports: {socket: run/reports.sock}
  nvml:
sinks:
  prometheus: {exclude: "jobbus_scheduler_*mean*"}  # they appear once Slurm has had a cycle
  json: {path: events.jsonl}
"""
COMMANDS = ("squeue", "scontrol", "sinfo", "sdiag")


def test_what_it_says_is_what_slurm_and_the_daemon_say(start_slurm, release):
    slurm = start_slurm(release)
    sandbox, folder = slurm.sandbox, slurm.sandbox.folder
    marker = "echo '#jobbus progress=3/4'; sleep 900"
    running = [slurm.submit(script=marker), slurm.submit("-o", "private.out", script=marker)]
    slurm.submit("-H", "--array=1-30")
    slurm.wait_for("RUNNING", *running)
    for name in (f"slurm-{running[0]}.out", "private.out"):
        eventually((folder / name).read_text)
    (folder / "private.out").chmod(0o600)
    (folder / "jobbus.yaml").write_text(CONFIG)
    for name in COMMANDS:
        spy = sandbox.path(f"/usr/local/bin/{name}")
        spy.write_text(f'#!/bin/sh\necho {name} >>/tmp/calls-$(id -un)\nexec /usr/bin/{name} "$@"')
        spy.chmod(0o755)

    def check():
        command = sandbox.command(
            "jobbus", "check", "-c", "jobbus.yaml", "--connect", user="monitor"
        )
        result = subprocess.run(command, capture_output=True, text=True, timeout=90)
        assert not result.stderr
        return result.returncode, result.stdout

    status, said = check()
    assert status == 0
    assert not {"state", "run", "events.jsonl"} & {path.name for path in folder.iterdir()}
    assert "32 jobs: 30 pending, 2 running" in said
    nodes = dict(line.split() for line in slurm.run("sinfo", "-ahN", "-o%N %c").splitlines())
    assert f"{len(nodes)} nodes, with {sum(map(int, nodes.values()))} CPUs" in said
    assert "running jobs: 2; chosen, and with output: 2; readable: 1" in said
    assert f"cannot follow job {running[1]}" in said
    assert "no GPUs: " in said
    calls = sandbox.path("/tmp/calls-monitor").read_text().split()
    last_poll = len(calls[calls.index("sdiag") + 1 :])  # each poll ends with it
    assert f"{3 * last_poll} calls a minute: {last_poll} a poll, every 20s" in said

    daemon = sandbox.start_jobbus(CONFIG)
    page = daemon.wait_for(lambda page: page.select("jobbus_job_progress_ratio"))
    status, said = check()
    assert status == 0
    assert "127.0.0.1:9780 is in use" in said
    assert "run/reports.sock is in use" in said
    served = sum(sample.name.startswith("jobbus_") for sample in page.all)
    foreseen = int(re.search(r"takes (\d+) series", said)[1])
    assert served - len(page.select("jobbus_sink_up")) == foreseen

    slurm.controller.stop()
    status, said = check()
    assert (status, said.splitlines()[-1]) == (1, "Failed: collector slurm")
