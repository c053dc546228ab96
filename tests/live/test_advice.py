"""Advice, followed on a real Slurm that kills a job for using more memory than it asked for."""

import json
import re

import pytest

from tests.live.slurm import CONFINING, Slurm
from tests.support.waiting import eventually

CONFINED = "JobAcctGatherType=jobacct_gather/cgroup\nDefMemPerCPU=500\n"
LIMITED = "ConstrainRAMSpace=yes\nConstrainSwapSpace=yes\n"
HOLD = """
import mmap, sys, time
flags = mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | mmap.MAP_POPULATE
held = mmap.mmap(-1, int(sys.argv[1]) << 20, flags=flags)
time.sleep(float(sys.argv[2]))
"""
STEPS = """
import time
for step in range(1, 3001):
    print(f"#jobbus progress={step}/3000", flush=True)
    time.sleep(0.1)
"""
EXEC = "jobbus exec --report r-%j.json"
WORKERS = "for i in 1 2 3 4; do python3 hold.py 200 0.3 & done; wait"
JOBS = {
    # Each is given how long to idle: there is no advice for a run of under a minute.
    "spike": ("--mem=8G", "sleep 3; python3 hold.py 800 0; sleep $1"),
    "workers": ("--mem=8G", f'{EXEC} sh -c "sleep 6; {WORKERS}; sleep $1"'),
    "earlier": ("--mem=8G", f"python3 hold.py 800 0; {EXEC} sleep $1"),
    "shm": (
        "--mem=8G",
        f'{EXEC} sh -c "sleep 9; head -c 800M /dev/zero >/dev/shm/f; rm /dev/shm/f; sleep $1"',
    ),
    "per-cpu": ("-c4", f"{EXEC} python3 hold.py 1200 $1"),
    "ranks": ("-n4 --mem=8G", f"{EXEC} srun sleep $1"),
}


@pytest.fixture
def slurm(make_sandbox):
    sandbox = make_sandbox(controllers=(*CONFINING, "cpuacct", "memory"))
    (sandbox.folder / "hold.py").write_text(HOLD)
    (sandbox.folder / "steps.py").write_text(STEPS)
    return Slurm(sandbox, "22.05", settings=CONFINED, cgroup_conf=LIMITED)


def output(slurm, job):
    return (slurm.sandbox.folder / f"slurm-{job}.out").read_text()


def submit(slurm, name, *flags, idle):
    options, script = JOBS[name]
    (slurm.sandbox.folder / f"{name}.sh").write_text(
        f"#!/bin/sh\n#SBATCH {options} -t600\n{script}"
    )
    return slurm.run("sbatch", "--parsable", *flags, f"{name}.sh", str(idle), user="alice").strip()


def test_jobs_finish_when_they_ask_for_what_they_were_advised_to(slurm):
    config = {
        "node": "gpu01",
        "collectors": {"slurm": {"interval": 1}, "cgroup": {"interval": 2}},
        "sinks": {"web": {}},
        "state_dir": "state",
    }
    slurm.sandbox.start_jobbus(json.dumps(config))
    first = {name: submit(slurm, name, "-wgpu01", idle=66) for name in JOBS}
    eventually(lambda: not slurm.run("squeue", "-h").strip(), 120)
    slurm.wait_for("COMPLETED", *first.values())

    def flags_for(name):
        by_the_daemon = EXEC not in JOBS[name][1]
        said = (
            slurm.run("jobbus", "job", first[name]) if by_the_daemon else output(slurm, first[name])
        )
        found = re.search(r"Next time +(--.*)", said)
        assert found, said
        return found[1].split()

    advised = {name: eventually(lambda name=name: flags_for(name)) for name in JOBS}
    print(advised)
    for name, (memory, cpus, _) in advised.items():
        assert re.fullmatch(r"--mem=([12]G|\d{3,4}M)", memory), name
        assert cpus == "--cpus-per-task=1"
    again = [submit(slurm, name, *flags, idle=0) for name, flags in advised.items()]
    slurm.wait_for("COMPLETED", *again)
    assert [it for it in again if re.search("oom|Killed", output(slurm, it))] == []


def test_exec_says_what_ran_out_and_how_much_to_ask_for(slurm):
    cut_off = slurm.submit("-t1", script=f"{EXEC} python3 steps.py; echo never")
    greedy = f"{EXEC} sh -c 'echo \"#jobbus progress=5/9\"; sleep 3; python3 hold.py 800 1'"
    killed = slurm.submit("--mem=500M", script=greedy)
    slurm.wait_for("OUT_OF_MEMORY", killed)
    said = output(slurm, killed)
    assert "ran out of memory after" in said
    assert "5 of 9" in said
    assert "Next time  --mem=1000M" in said

    eventually(lambda: [cut_off, "TIMEOUT"] in slurm.queue("%i|%T"), 150)
    said = output(slurm, cut_off)
    assert "at the job's time limit" in said
    assert "Next time  --time=0:10:00" in said
    assert (
        json.loads((slurm.sandbox.folder / f"r-{cut_off}.json").read_text())["outcome"] == "timeout"
    )


def test_a_step_that_ran_out_of_memory_is_told_of_though_its_script_went_on(slurm):
    config = {"collectors": {"slurm": {"interval": 1}}, "sinks": {"web": {}}, "state_dir": "state"}
    slurm.sandbox.start_jobbus(json.dumps(config))
    job = slurm.submit("--mem=300M", script="srun python3 hold.py 800 0; true")

    def told():
        assert "it ran out" in slurm.run("jobbus", "job", job), slurm.run(
            "scontrol", "-d", "show", "job", job
        )

    eventually(told)
