"""What a large cluster's nodes add to a poll, from Slurm's JSON to a served page."""

import gzip
import json
import os
import random
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path

from tests.benchmarks.meters import cpu_seconds, wait_until_idle
from tests.support.daemon import JOBBUS, RunningDaemon, fetch
from tests.support.fake_slurm import FakeSlurm
from tests.support.samples import Samples

CONFIG = """
state_dir: state
collectors:
  slurm: {bin_dir: bin, collect: [nodes], format: json, interval: 1s, timeout: 1h, ttl: 2h}
sinks:
  prometheus: {listen: "127.0.0.1:0"}
  web: {listen: "127.0.0.1:0"}
"""
RECORDED = Path(__file__).parents[1] / "data/slurm/24.11/nodes.json"


def listing(count, dice):
    """Copies of a real node's record, each with a load of its own."""
    reply = json.loads(RECORDED.read_text())
    model = next(it for it in reply["nodes"] if it["gres"])

    def node(number):
        drained = number % 50 == 0
        return model | {
            "name": f"n{number}",
            "hostname": f"n{number}",
            "state": ["MIXED"] + ["DRAIN"] * drained,
            "reason": "repair" * drained,
            "partitions": ["all", f"rack{number // 500}"],
            "alloc_cpus": dice.randint(1, 32),
            "alloc_memory": dice.randint(1, 64) * 1000,
            "gres_used": f"gpu:a100:{dice.randint(0, 4)}",
        }

    return json.dumps(reply | {"nodes": list(map(node, range(count)))}, indent=2)


def third_poll(folder, count):
    slurm, dice = FakeSlurm(folder), random.Random(1)
    os.mkfifo(gate := folder / "gate")
    for command in ("sinfo", "scontrol"):
        asks = f'case "$*" in *--json*) read _ <{gate}; exec cat {folder}/nodes.json;; esac'
        slurm.script(command, asks)
    (folder / "jobbus.yaml").write_text(CONFIG)
    with ExitStack() as stack:
        daemon = RunningDaemon([*JOBBUS, "run", "-c", "jobbus.yaml"], folder / "log", cwd=folder)
        stack.callback(daemon.stop)
        for _ in range(3):
            (folder / "nodes.json").write_text(listing(count, dice))
            before = cpu_seconds(daemon.process)
            gate.write_text("\n")
            wait_until_idle(daemon.process)
            body = fetch(f"{daemon.url}/metrics", {"Accept-Encoding": "gzip"})[2]
            spent = cpu_seconds(daemon.process) - before
    page = Samples(gzip.decompress(body))
    assert page.total("jobbus_queue_nodes", queue="all") == count, daemon.log
    return spent, len(page.all), page.by("family", "jobbus_series_dropped")


if __name__ == "__main__":
    for count in map(int, sys.argv[1:] or ["10", "10000"]):
        with tempfile.TemporaryDirectory() as scratch:
            spent, series, dropped = third_poll(Path(scratch), count)
        print(f"{count:6} nodes: {spent:.2f} s of CPU, {series} series; over a limit: {dropped}")
