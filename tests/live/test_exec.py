"""`jobbus exec` inside real Slurm jobs, as an ordinary user."""

import json
import shlex

import pytest

from tests.live.slurm import CONFINING, Slurm
from tests.support.nvml import StandIn
from tests.support.waiting import eventually
from tests.support.wrapped import SIGNAL_PRINTER

MIB = 1 << 20
ACCOUNTED = "JobAcctGatherType=jobacct_gather/cgroup\n"
LOAD = """
import time
held = b"x" * (200 << 20)
while time.process_time() < 1.5: pass
time.sleep(2)
"""
COUNTING_SQUEUE = '#!/bin/sh\necho "$SLURM_JOB_ID" >>/lab/calls; exec /usr/bin/squeue "$@"\n'


def read(slurm, name):
    return (slurm.sandbox.folder / name).read_text()


def report(slurm, name):
    return json.loads(read(slurm, name))


def check_signals_arrive_once(slurm, ways):
    """`ways` maps how the batch script starts jobbus to scancel's options."""
    (slurm.sandbox.folder / "printer.py").write_text(SIGNAL_PRINTER)
    jobs = {
        slurm.submit(script=f"{launch} jobbus exec python3 printer.py"): options
        for launch, options in ways
    }
    for job, options in jobs.items():

        def printed(job=job):
            lines = read(slurm, f"slurm-{job}.out").splitlines()
            return [line.split()[1] for line in lines if line.startswith("got ")]

        eventually(lambda job=job: "ready" in read(slurm, f"slurm-{job}.out"))
        for count, name in enumerate(["USR1", "USR2", "HUP"], 1):
            slurm.run("scancel", f"--signal={name}", *options, job)
            eventually(lambda count=count: len(printed()) >= count)
        assert printed() == ["SIGUSR1", "SIGUSR2", "SIGHUP"]


def test_batch_jobs_and_ranks_with_no_cgroup(start_slurm, release):
    slurm = start_slurm(release)
    (slurm.sandbox.folder / "squeue").write_text(COUNTING_SQUEUE)
    (slurm.sandbox.folder / "squeue").chmod(0o755)
    wrap = "PATH=/lab:$PATH; exec {} jobbus exec --report r-%j-%t.json {}".format
    array = slurm.submit("--array=7", "-c2", "--mem=1G", "-t90", "-Jfit", script=wrap("", "false"))
    ranks = slurm.submit("-N2", "-t5", script=wrap("srun -N2", "true"))
    cancelled = slurm.submit(script=wrap("", "sh -c 'touch began; exec sleep 900'"))
    eventually((slurm.sandbox.folder / "began").exists)
    slurm.run("scancel", cancelled)
    slurm.wait_for("FAILED", f"{array}_7")
    slurm.wait_for("COMPLETED", ranks)
    slurm.wait_for("CANCELLED", cancelled)

    task = report(slurm, f"r-{array}_7-0.json")
    expected = {"scheduler": "slurm", "job_id": f"{array}_7", "job_name": "fit", "user": "alice"}
    expected |= {"exit_code": 1, "time_limit": 5400, "cpus": 2, "memory_bytes": 1024 * MIB}
    assert task.items() >= expected.items()
    assert "what srun starts are missed" in read(slurm, f"slurm-{array}_7.out")

    first, second = (report(slurm, f"r-{ranks}-{rank}.json") for rank in (0, 1))
    assert (first["rank"], second["rank"], first["time_limit"]) == (0, 1, 300)
    assert (second["job_id"], second["nodes"], second["sampled_nodes"]) == (ranks, 2, 1)
    assert read(slurm, f"slurm-{ranks}.out").count("only 1 of the job's 2 nodes") == 2
    if release == "22.05":
        assert read(slurm, "calls").split().count(ranks) == 1
    else:
        assert not (slurm.sandbox.folder / "calls").exists()

    ended = report(slurm, f"r-{cancelled}-0.json")
    assert (ended["signal"], ended["outcome"], ended["time_limit"]) == (15, "cancelled", None)
    check_signals_arrive_once(slurm, [("exec", ["--batch"]), ("exec", ["--full"]), ("srun", [])])


def test_the_jobs_cgroup_shows_what_srun_starts(make_sandbox):
    sandbox = make_sandbox(controllers=(*CONFINING, "cpuacct", "memory"))
    slurm = Slurm(sandbox, "22.05", settings=ACCOUNTED)
    trapping = "sh -c 'trap \"kill \\$!; exit 0\" USR1; sleep 900 & wait'"
    warned = slurm.submit("-t2", "--signal=B:USR1@110", script=f"exec jobbus exec {trapping}")
    (sandbox.folder / "load.py").write_text(LOAD)
    earlier = shlex.quote("import time\nwhile time.process_time() < 1: pass")
    # The step waits for the first sample, since nothing of srun's is seen before it.
    step = shlex.quote(
        "until grep -qs node_usage seen.jsonl; do sleep 0.2; done; srun python3 load.py"
    )
    (sandbox.folder / "j.yaml").write_text("sinks: {json: {path: seen.jsonl, snapshots: true}}")
    script = f"python3 -c {earlier}; jobbus exec -c j.yaml --report r.json sh -c {step}"
    job = slurm.submit("-c2", "--mem=1G", "-t10", script=script)
    slurm.wait_for("COMPLETED", job)
    figures = report(slurm, "r.json")
    assert (figures["notes"], figures["warnings"], figures["time_limit"]) == ([], [], 600)
    assert figures["cpu_seconds"] == pytest.approx(1.65, abs=0.3)
    assert 200 * MIB < figures["peak_memory_bytes"] < 225 * MIB
    assert figures["memory_efficiency"] == figures["peak_memory_bytes"] / (1024 * MIB)
    check_signals_arrive_once(slurm, [("exec", ["--full"]), ("srun", [])])
    slurm.wait_for("COMPLETED", warned)
    assert "of the job's limit of 2m" in read(slurm, f"slurm-{warned}.out")


def test_gpus_that_a_device_cgroup_has_renumbered(make_sandbox):
    slurm = Slurm(make_sandbox(controllers=CONFINING), "22.05")
    nvml = StandIn(slurm.sandbox.folder / "nvml", gpus=4, seen_at="/lab/nvml")
    for index, percent in enumerate([100, 100, 60, 0]):
        nvml.set(index, utilization=percent)
    two = ["-w", "gpu01", "--gres=gpu:2"]
    slurm.wait_for("RUNNING", slurm.submit(*two))
    variables = [f"{name}={value}" for name, value in nvml.env.items()]
    (slurm.sandbox.folder / "j.yaml").write_text("sinks: {json: {path: seen, snapshots: true}}")
    waits = ["sh", "-c", 'until [ "$(grep -sc gpu_usage seen)" -gt 2 ]; do sleep 0.2; done']
    command = ["env", *variables, "jobbus", "exec", "-c", "j.yaml", "--report", "r.json", *waits]
    slurm.wait_for("COMPLETED", slurm.submit(*two, script=shlex.join(command)))
    figures = report(slurm, "r.json")
    assert (figures["gpus"], figures["gpus_used"]) == (2, 1)
    assert figures["gpu_efficiency"] == pytest.approx(0.3, abs=0.05)
    assert "No job cgroup gives CPU time or memory" in figures["notes"][0]
