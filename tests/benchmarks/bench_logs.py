"""What following 1,000 growing logs costs: two daemons on one queue, with `logs` and without.

Each log has one tqdm bar. With the argument `programs`, each repeats one of the real recordings.
"""

import json
import os
import sys
import tempfile
import time
from contextlib import ExitStack, closing
from pathlib import Path

from tqdm import tqdm

from jobbus.model import Progress, Queue
from jobbus.transport.codec import EnvelopeFactory
from jobbus_plugins.collectors.logs import LogsCollector
from jobbus_plugins.collectors.slurm import SlurmCollector
from jobbus_plugins.processors.progress.rate import MAX_POINTS
from tests.benchmarks.meters import cpu_seconds, megabytes
from tests.support.daemon import JOBBUS, RunningDaemon, fetch
from tests.support.fake_slurm import FakeSlurm
from tests.support.programs import recordings
from tests.support.rig import PluginBench

JOBS = 1000
PROGRAMS = "programs" in sys.argv
INTERVAL, SCRAPE_SECONDS = 10, 15
WARM_UP_SECONDS = (MAX_POINTS + 3) * INTERVAL
"""An estimate costs most once it has all of its readings."""
MEASURED_SECONDS = 60
FRAMES_PER_SECOND = 10
"""tqdm's own limit, so these logs grow as fast as a bar can make them."""
CONFIG = """
state_dir: {name}-state
collectors:
  slurm: {{bin_dir: bin, collect: [jobs]}}
  {more}
sinks:
  prometheus: {{listen: "127.0.0.1:0"}}
"""


def output_by_second(recording):
    seconds = [""] * (int(recording.seconds) + 1)
    for time_of_line, stream, text in recording.lines:
        seconds[int(time_of_line)] += "" if stream.startswith("file:") else text
    return seconds


class Cluster:
    def __init__(self, folder):
        self.folder, self.steps = folder, 0
        self.programs = list(map(output_by_second, recordings("tuning"))) if PROGRAMS else []
        common = {
            "job_state": ["RUNNING"],
            "batch_flag": True,
            "user_id": os.getuid(),
            "partition": "gpu",
            "nodes": "n1",
            "start_time": int(time.time()),
            "time_limit": 600,
            "current_working_directory": str(folder),
        }
        records = [common | {"job_id": number + 1} for number in range(JOBS)]
        (folder / "jobs.json").write_text(json.dumps({"jobs": records}))
        FakeSlurm(folder).prints("squeue", folder / "jobs.json")
        self.work_for_a_second()

    def work_for_a_second(self):
        frames = ""
        for _ in range(FRAMES_PER_SECOND):
            self.steps += 1
            seconds = self.steps / FRAMES_PER_SECOND
            frames += "\r" + tqdm.format_meter(self.steps, 20_000, seconds, prefix="train")
        for number in range(JOBS):
            if self.programs:
                seconds = self.programs[number % len(self.programs)]
                frames = seconds[(self.steps // FRAMES_PER_SECOND + number) % len(seconds)]
            with (self.folder / f"slurm-{number + 1}.out").open("a") as log:
                log.write(frames)

    def start(self, name, more, stack):
        (self.folder / f"{name}.yaml").write_text(CONFIG.format(name=name, more=more))
        command = [*JOBBUS, "run", "-c", f"{name}.yaml"]
        daemon = RunningDaemon(command, self.folder / f"{name}.log", cwd=self.folder)
        stack.callback(daemon.stop)
        return daemon

    def collector(self, stack):
        """One in this process, whose time can be told from the rest of a daemon's."""
        slurm = PluginBench(SlurmCollector, bin_dir=self.folder / "bin", collect=("jobs",))
        queue = stack.enter_context(closing(slurm)).collect()[Queue]
        logs = PluginBench(LogsCollector, [EnvelopeFactory("n1").stamp(queue, "lab", "test", 999)])
        logs.log_readers.update(slurm.log_readers)
        return stack.enter_context(closing(logs))


def run_for(seconds, cluster, daemons, collector):
    """Return the CPU seconds of the collector's polls."""
    began, spent = time.monotonic(), 0.0
    for second in range(1, seconds + 1):
        time.sleep(max(0.0, began + second - time.monotonic()))
        cluster.work_for_a_second()
        if second % INTERVAL == 0:
            before = time.process_time()
            assert len(collector.collect()[Progress].jobs) >= JOBS * (0.5 if PROGRAMS else 1)
            spent += time.process_time() - before
        if second % SCRAPE_SECONDS == 0:
            for daemon in daemons:
                assert fetch(f"{daemon.url}/metrics", {"Accept-Encoding": "gzip"})[0] == 200
    return spent


def main():
    with ExitStack() as stack:
        cluster = Cluster(Path(stack.enter_context(tempfile.TemporaryDirectory())))
        following = cluster.start("with", f"logs: {{interval: {INTERVAL}s}}", stack)
        daemons = {"daemon with logs": following, "without": cluster.start("without", "", stack)}
        scene = (cluster, daemons.values(), cluster.collector(stack))
        run_for(WARM_UP_SECONDS, *scene)
        began = time.monotonic()
        before = {name: cpu_seconds(it.process) for name, it in daemons.items()}
        own = run_for(MEASURED_SECONDS, *scene)
        seconds = time.monotonic() - began
        shares = {
            name: (cpu_seconds(it.process) - before[name]) / seconds for name, it in daemons.items()
        }
        estimates = len(following.scrape().select("jobbus_job_remaining_seconds"))
        assert estimates if PROGRAMS else estimates == JOBS

        print(f"{'':24}{'of a core':>10}{'RSS MB':>8}")
        for name, daemon in daemons.items():
            print(f"{name:24}{shares[name]:10.2%}{megabytes(daemon.process, 'VmRSS'):8.1f}")
        print(f"{'the difference':24}{shares['daemon with logs'] - shares['without']:10.2%}")
        print(f"{'the collector alone':24}{own / seconds:10.2%}")


if __name__ == "__main__":
    main()
