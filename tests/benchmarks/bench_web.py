"""The CPU time that the web API takes to answer, beside that of encoding the queue as JSON once."""

import itertools
import statistics
import tempfile
import time
from contextlib import closing
from pathlib import Path

import msgspec

from jobbus.plugin import Batch
from tests.benchmarks import cluster
from tests.support.daemon import fetch
from tests.support.jobs import job, queue
from tests.support.rig import START
from tests.support.web import WebRig

ROUNDS = 5
_REQUESTS = itertools.count()
RUNNING_SHARE = 0.2
PATHS = (
    "jobs?limit=100",
    "jobs?limit=100&sort=gpu",
    "jobs?limit=100&sort=user",
    "jobs?limit=100&q={}",
    "jobs/77",
)


def timed(action, before=lambda: None):
    took = []
    for _ in range(ROUNDS):
        before()
        began = time.process_time()
        action()
        took.append(time.process_time() - began)
    return statistics.median(took)


def measure(rig, jobs):
    nodes = int(jobs * RUNNING_SHARE) // cluster.JOBS
    running = cluster.poller_events(nodes, START)[0][1].jobs
    listed = queue(*running, *(job(it, "pending") for it in range(len(running), jobs)))
    for clock in (10, 20):
        for node in range(nodes):
            for source, event in cluster.agent_events(node, clock):
                rig.publish(event, node=cluster.node_name(node), source=source)
        snapshot = rig.publish(listed)
        rig.publish(rig.meters({it.id: clock for it in running}))
        rig.now += 10
        rig.tick_without_page()
    samples = Batch(results=rig.output.results)
    everything = Batch(results=samples.results, snapshots=[snapshot])
    assert rig.get("jobs?limit=0")["total"] == jobs
    assert rig.get("jobs/77")["job"]["gpu_ratio"] > 0

    baseline = timed(lambda: msgspec.json.encode(listed))
    rows = {"baseline: the queue as JSON": baseline}
    rows["taking a sample of every node"] = timed(lambda: rig.live.update(samples))
    for path in PATHS:
        rows[path] = timed(ask(rig, path), before=lambda: rig.live.update(samples))
    rows[f"{PATHS[0]}, nothing new"] = timed(ask(rig, PATHS[0]))
    rows[f"{PATHS[0]}, a new queue too"] = timed(
        ask(rig, PATHS[0]), before=lambda: rig.live.update(everything)
    )
    print(f"{jobs:,} jobs, {len(running):,} of them running")
    for name, seconds in rows.items():
        print(f"  {name:<36} {1000 * seconds:7.1f} ms {seconds / baseline:6.1f} x")


def ask(rig, path):
    def action():
        word = 770 + next(_REQUESTS)  # a new one each time
        assert fetch(f"{rig.url}/api/v1/{path.format(word)}")[0] == 200

    return action


if __name__ == "__main__":
    for size in (10_000, 100_000):
        with tempfile.TemporaryDirectory() as folder, closing(WebRig(Path(folder))) as web:
            measure(web, size)
