"""From a large queue's JSON to a served page, beside a plain exporter. `squeue` is not counted."""

import gzip
import os
import re
import subprocess
import sys
import tempfile
import threading
from contextlib import ExitStack
from pathlib import Path

from tests.benchmarks.big_queue import BigQueue
from tests.benchmarks.meters import cpu_seconds, megabytes, wait_until_idle
from tests.benchmarks.release import released_jobbus
from tests.support.daemon import JOBBUS, RunningDaemon, fetch

CONFIG = """
state_dir: {name}-state
collectors:
  slurm: {{bin_dir: bin, collect: [jobs], format: json, interval: 1s, timeout: 1h, ttl: 2h}}
processors:
  cardinality: {{max_jobs: 1000000, max_series: 1000000}}
  {more}
sinks:
  prometheus: {{listen: "127.0.0.1:0"}}
"""
DAEMONS = {"jobbus": "", "with slurm_exporter": "compat: {profiles: [slurm_exporter]}"}
GZIP = {"Accept-Encoding": "gzip"}


def start_baseline(stack, env):
    command = [sys.executable, "-m", "tests.benchmarks.plain_exporter"]
    process = stack.enter_context(subprocess.Popen(command, stdout=subprocess.PIPE, env=env))
    stack.callback(process.terminate)
    return process, f"http://127.0.0.1:{int(process.stdout.readline())}"


def start_daemon(stack, folder, command, more):
    name = f"daemon{len(more)}"
    (folder / f"{name}.yaml").write_text(CONFIG.format(name=name, more=more))
    daemon = RunningDaemon([*command, "run", "-c", f"{name}.yaml"], folder / "log", cwd=folder)
    stack.callback(daemon.stop)
    return daemon


def total(page, name):
    return sum(map(int, re.findall(rb"(?m)^%s\{.*\} (\d+)$" % name, page)))


def third_poll(folder, jobs, command, more):
    """Return its CPU seconds, the peak memory and the number of series."""
    queue = BigQueue(folder, jobs)
    with ExitStack() as stack:
        if more is None:
            path = f"{queue.bin_dir}:{os.environ['PATH']}"
            process, url = start_baseline(stack, os.environ | {"PATH": path})
        else:
            daemon = start_daemon(stack, folder, command, more)
            process, url = daemon.process, daemon.url
        for poll in range(3):
            if poll:
                queue.advance()
            before = cpu_seconds(process)
            if more is None:
                threading.Thread(target=queue.release).start()
            else:
                queue.release()
                wait_until_idle(process)
            page = gzip.decompress(fetch(f"{url}/metrics", GZIP, timeout=600)[2])
            spent = cpu_seconds(process) - before
        if more is not None:
            assert total(page, b"jobbus_jobs_ended_total") == queue.ended, daemon.log
            assert total(page, b"jobbus_jobs") == jobs - queue.ended
        assert more == "" or page.count(b"\nslurm_jobs{") == jobs
        return spent, megabytes(process, "VmHWM"), len(re.findall(rb"(?m)^\w", page))


def main():
    print(f"{'jobs':>7}  {'':20}{'series':>8}{'CPU s':>8}{'times less':>12}{'peak MB':>9}")
    for jobs in map(int, sys.argv[1:] or ["10000", "100000"]):
        for name, more in {"baseline": None, "the release": "", **DAEMONS}.items():
            command = released_jobbus() if name == "the release" else JOBBUS
            with tempfile.TemporaryDirectory() as folder:
                spent, peak, series = third_poll(Path(folder), jobs, command, more)
            if more is None:
                baseline = spent
            print(f"{jobs:7}  {name:20}{series:8}{spent:8.2f}{baseline / spent:12.1f}{peak:9.0f}")


if __name__ == "__main__":
    main()
