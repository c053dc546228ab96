"""Make the recording that `jobbus demo` plays. No suite collects this file; to run it:

tests/live/prepare.sh .venv/bin/python && .venv/bin/pytest tests/live/record_demo.py
"""

import gzip
import random
import re
import shutil
import time
from pathlib import Path

import tqdm

from tests.live.slurm import CONFINING, Slurm
from tests.support.nvml import GIB, StandIn
from tests.support.waiting import eventually

RECORDING = Path(__file__).parents[2] / "core/jobbus/cli/demo.jbr"
SECONDS = 95

CONFIG = """
cluster: demo
node: gpu01
state_dir: state
collectors:
  slurm: {interval: 3s, ttl: 1m}
  cgroup: {interval: 3s, ttl: 1m}
  nvml: {interval: 3s, ttl: 1m, slurm_order: pci}
  logs: {interval: 2s, ttl: 1m}
processors:
  utilization: {grace: 5s}
  progress: {stall_after: 10s}
sinks:
  prometheus:
  record: {path: recording}
"""
WORK = """
import os, sys, time
from tqdm import trange

style, (steps, hang_at, mebibytes, step_ms, busy_ms) = sys.argv[1], map(int, sys.argv[2:])
with open(f"pid-{os.environ['SLURM_JOB_NAME']}", "w") as file:
    print(os.getpid(), file=file)
held = b"x" * (mebibytes << 20)
for step in trange(steps, desc="train", disable=style != "bar"):
    if style == "marker":
        print(f"#jobbus progress={step + 1}/{steps} message=shard {step // 50 + 1}", flush=True)
    until = time.monotonic() + busy_ms / 1000
    while time.monotonic() < until:
        pass
    time.sleep(900 if step == hang_at else (step_ms - busy_ms) / 1000)
"""
JOBS = [
    # name, user, sbatch's options, work.py's arguments
    ("pretrain", "alice", "-t3 --mem=400 --gres=gpu:1", "bar 2000 -1 160 125 40"),
    ("finetune", "bob", "-t5 --mem=400 --gres=gpu:1", "bar 300 -1 120 400 100"),
    ("diffusion", "alice", "-t60 --mem=400 --gres=gpu:1", "bar 200 60 90 80 20"),
    ("notebook", "bob", "-t480 --mem=4000 -c4 --gres=gpu:1", "quiet 2 0 30 0 0"),
    ("assemble", "bob", "-t30 --mem=256", "marker 900 -1 226 200 40"),
    ("tokenize", "alice", "-t120 --mem=16000 -c8", "marker 1240 -1 70 50 12"),
]
GPU_LOADS = {"pretrain": (94, 61), "finetune": (78, 23), "diffusion": (88, 38)}
"""Percent busy, and GiB. These jobs get the first GPUs, in this order."""


def play_the_gpus(nvml, pids, elapsed):
    for index, (name, (percent, gibibytes)) in enumerate(GPU_LOADS.items()):
        hung = name == "diffusion" and elapsed > 6
        busy = 100 if hung else percent + random.randint(-6, 6)
        milliwatts = 95_000 if hung else 3800 * busy
        nvml.set(
            index,
            utilization=busy,
            power=milliwatts,
            energy=int(3800 * percent * elapsed),
            memory_used=gibibytes * GIB,
            processes={pids[name]: gibibytes * GIB},
        )


def test_record(make_sandbox):
    sandbox = make_sandbox(controllers=(*CONFINING, "cpuacct", "memory"))
    accounting = "JobAcctGatherType=jobacct_gather/cgroup\n"
    slurm = Slurm(sandbox, "22.05", settings=accounting, cgroup_conf="ConstrainRAMSpace=yes")
    folder = sandbox.folder
    shutil.copytree(Path(tqdm.__file__).parent, folder / "tqdm")
    (folder / "work.py").write_text(WORK)
    (folder / "jobbus.yaml").write_text(CONFIG)
    nvml = StandIn(folder / "nvml", 4, seen_at="/lab/nvml")
    variables = [f"{key}={value}" for key, value in nvml.env.items()]
    daemon = sandbox.start("env", *variables, "jobbus", "run", "-c", "jobbus.yaml")
    daemon.wait_for(lambda page: page.value("jobbus_collector_up", collector="slurm") == 1)

    def submit(name, user, options, script):
        return slurm.submit("-J", name, "-w", "gpu01", *options.split(), script=script, user=user)

    for name, user, options, arguments in JOBS:
        submit(name, user, options, f"python3 work.py {arguments}")
    began = time.monotonic()
    submit("convert", "bob", "-t10", "sleep 8; exit 3")
    submit("sweep", "bob", "-t10 --array=1-3%1", "python3 work.py bar 112 -1 20 250 25")
    submit("evaluate", "alice", "-t20 --gres=gpu:2", "sleep 900")
    pids = eventually(lambda: {it: int((folder / f"pid-{it}").read_text()) for it in GPU_LOADS})
    while (elapsed := time.monotonic() - began) < SECONDS:
        play_the_gpus(nvml, pids, elapsed)
        time.sleep(1)
    page = daemon.wait_for(lambda page: page.total("jobbus_job_stalled"))
    assert daemon.stop() == 0

    (recording,) = (folder / "recording").iterdir()
    assert page.total("jobbus_job_will_miss_limit") == page.total("jobbus_job_idle_gpus") == 1
    assert page.total("jobbus_job_memory_limit_bytes")
    content = gzip.decompress(recording.read_bytes().partition(b"\n")[2])
    assert not re.search(rb"/(tmp|home|root|var|usr|sys|proc)/|jobbus-test", content)
    assert recording.stat().st_size < 300_000
    shutil.copyfile(recording, RECORDING)
