"""5,000 pending jobs on real Slurm 24.11, beside a plain exporter, with squeue's own costs."""

import shutil
import subprocess
import tempfile
import time
from contextlib import closing
from pathlib import Path

import psutil

from jobbus_plugins.collectors.slurm.lines import LineFormat
from tests.benchmarks import plain_exporter
from tests.benchmarks.meters import cpu_seconds, megabytes
from tests.live.network import private_network
from tests.live.sandbox import Sandbox
from tests.live.slurm import Slurm
from tests.support.daemon import fetch
from tests.support.waiting import eventually

JOBS, POLLS, INTERVAL = 5000, 3, 30
CONFIG = "{state_dir: state, collectors: {slurm: }, sinks: {prometheus: }}"
GZIP = {"Accept-Encoding": "gzip"}
PEAK_OF = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL, check=True)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * 1024 / 1e6)
"""


def with_children(process):
    """CPU seconds of the process, and of the commands that it has run."""
    times = process.cpu_times()
    return cpu_seconds(process) + times.children_user + times.children_system


def squeue_peak(sandbox, *arguments):
    """Run it again from a small parent: a child's peak starts at its parent's."""
    return float(sandbox.run("python3", "-S", "-c", PEAK_OF, *arguments, user="monitor"))


def baseline(sandbox):
    shutil.copy(plain_exporter.__file__, sandbox.folder)
    command = sandbox.command("python3", "plain_exporter.py", user="monitor")
    with subprocess.Popen(command, stdout=subprocess.PIPE) as outer:
        url = f"http://127.0.0.1:{int(outer.stdout.readline())}/metrics"
        (process,) = psutil.Process(outer.pid).children()
        assert fetch(url, timeout=300)[2].count(b"\nslurm_jobs{") == JOBS
        before = with_children(process)
        for _ in range(POLLS):
            fetch(url, GZIP, timeout=300)
        spent, peak = with_children(process) - before, megabytes(process, "VmHWM")
        process.terminate()
    return spent / POLLS, peak, squeue_peak(sandbox, "squeue", "--json")


def jobbus(sandbox):
    """Whole intervals, so that its idle ticks count too."""
    daemon = sandbox.start_jobbus(CONFIG)
    daemon.wait_for(lambda page: page.total("jobbus_jobs", state="pending") == JOBS)
    time.sleep(INTERVAL / 2)
    before, own_before = with_children(process := daemon.inner), cpu_seconds(process)
    for _ in range(POLLS):
        time.sleep(INTERVAL)
        fetch(f"{daemon.url}/metrics", GZIP)
    spent = with_children(process) - before
    print(f"Slurm's commands take {1 - (cpu_seconds(process) - own_before) / spent:.0%} of ours")
    assert daemon.scrape().total("jobbus_scheduler_latency_seconds_count", operation="jobs") > POLLS
    variables = (f"{name}={value}" for name, value in LineFormat().env.items())
    listing = ["env", *variables, "squeue", "--all", "--states=all"]
    return spent / POLLS, megabytes(process, "VmHWM"), squeue_peak(sandbox, *listing)


def main():
    with (
        private_network(),
        tempfile.TemporaryDirectory() as folder,
        closing(Sandbox("trixie", Path(folder))) as sandbox,
    ):
        slurm = Slurm(sandbox, "24.11")
        for first in range(0, JOBS, 500):
            submit = "xargs -P2 -I@ sbatch -Q --begin=now+1day --gpus=1 -J job@ --wrap=true"
            sandbox.run("sh", "-c", f"seq {first} {first + 499} | {submit}", user="alice")
        eventually(lambda: len(slurm.queue("%i")) == JOBS)
        figures = {"baseline": baseline(sandbox), "jobbus": jobbus(sandbox)}
    print(f"{'':10}{'CPU s a poll':>14}{'own MB':>8}{'squeue MB':>11}")
    for name, (spent, own, squeue) in figures.items():
        print(f"{name:10}{spent:14.3f}{own:8.0f}{squeue:11.0f}")
    theirs, ours = figures.values()
    print(
        f"times less: CPU {theirs[0] / ours[0]:.0f}, memory {sum(theirs[1:]) / sum(ours[1:]):.1f}"
    )


if __name__ == "__main__":
    main()
