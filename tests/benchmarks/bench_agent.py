"""What an agent costs on a node with real cgroups, and 8 GPUs behind the stand-in for NVML."""

import compileall
import os
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, closing
from pathlib import Path

import psutil

from tests.benchmarks.meters import cpu_seconds, megabytes
from tests.live.cgroups import Cgroups
from tests.support.daemon import JOBBUS, RunningDaemon, fetch
from tests.support.nvml import GIB, StandIn

JOB_COUNTS = (200, 8)
GPUS = 8
SCRAPE_SECONDS = 15
WARM_UP_SCRAPES, MEASURED_SCRAPES = 2, 6
CONFIG = """
state_dir: state
collectors:
  cgroup: {root: cgroup, interval: 10s}
  nvml: {interval: 10s}
sinks:
  prometheus: {listen: "127.0.0.1:0"}
"""
# Each job's figures must change from poll to poll, or the daemon would have little to do.
RESTLESS = ("sh", "-c", "while :; do sleep 7; done")
BARE = (sys.executable, "-c", "import time\nwhile True: time.sleep(10)")


class Node:
    """Slurm jobs of two steps each, the first of which have a GPU, and an agent that watches."""

    def __init__(self, jobs, stack):
        self.jobs = jobs
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        cgroups = stack.enter_context(closing(Cgroups(folder / "cgroup")))
        self._nvml = StandIn(folder / "nvml", gpus=GPUS)
        for number in range(jobs):
            job = f"slurm/uid_{1000 + number % 20}/job_{number + 1}"
            cgroups.make(f"{job}/step_extern/task_0")
            cgroups.write(job, "memory.limit_in_bytes", GIB)
            process = cgroups.start(f"{job}/step_batch/task_0", *RESTLESS)
            if number < GPUS:
                self._nvml.set(number, processes={process.pid: GIB}, memory_used=GIB)
        (folder / "jobbus.yaml").write_text(CONFIG)
        self.daemon = RunningDaemon(
            [*JOBBUS, "run", "-c", "jobbus.yaml"],
            folder / "log",
            cwd=folder,
            env=os.environ | self._nvml.env,
        )
        stack.callback(self.daemon.stop)
        self._url = f"{self.daemon.url}/metrics"

    def scrape(self, number):
        for index in range(GPUS):
            self._nvml.set(index, utilization=50 + number, power=200_000 + number)
        assert fetch(self._url, {"Accept-Encoding": "gzip"})[0] == 200

    def check(self):
        page = self.daemon.scrape()
        assert len(page.by("job_id", "jobbus_job_cpu_utilization_ratio")) == self.jobs
        assert len(page.select("jobbus_job_gpu_info")) == page.total("jobbus_gpu_up") == GPUS
        return len(page.all)


def scrape_for(nodes, scrapes):
    for number in range(scrapes):
        time.sleep(SCRAPE_SECONDS)
        for node in nodes:
            node.scrape(number)


def main():
    # As pip does on installing. A daemon that compiles its own source keeps some of that memory.
    for source in ("core", "plugins"):
        assert compileall.compile_dir(Path(__file__).parents[2] / source, quiet=1)
    with ExitStack() as stack:
        bare = stack.enter_context(subprocess.Popen(BARE))
        stack.callback(bare.kill)
        nodes = [Node(jobs, stack) for jobs in JOB_COUNTS]
        scrape_for(nodes, WARM_UP_SCRAPES)
        watched = {"bare interpreter": bare}
        for node in nodes:
            (child,) = psutil.Process(node.daemon.process.pid).children()
            watched[f"{node.jobs} jobs: daemon"] = node.daemon.process
            watched[f"{node.jobs} jobs: NVML's child"] = child

        began, before = time.monotonic(), {name: cpu_seconds(it) for name, it in watched.items()}
        scrape_for(nodes, MEASURED_SCRAPES)
        seconds = time.monotonic() - began
        print(f"{'':24}{'of a core':>10}{'RSS MB':>8}{'peak MB':>9}{'RSS / bare':>12}")
        for name, process in watched.items():
            share, rss = (
                (cpu_seconds(process) - before[name]) / seconds,
                megabytes(process, "VmRSS"),
            )
            peak, ratio = megabytes(process, "VmHWM"), rss / megabytes(bare, "VmRSS")
            print(f"{name:24}{share:10.2%}{rss:8.1f}{peak:9.1f}{ratio:12.1f}")
        for node in nodes:
            print(f"{node.jobs} jobs: {node.check()} series")


if __name__ == "__main__":
    main()
