"""What one node's GPU snapshot costs, from the pipeline to the page, beside queues of any size."""

import logging
import statistics
import time

from msgspec.structs import replace

from jobbus.config import config_from_section
from jobbus.exposition import Page
from jobbus.model import GpuUsage
from jobbus.plugin.discovery import discover
from jobbus.runtime.monitor import Monitor
from jobbus.runtime.pipeline import Pipeline
from jobbus.runtime.services import Services
from jobbus.storage.journal import Journal
from jobbus.transport.codec import Codec, EnvelopeFactory
from jobbus_plugins.sinks.prometheus.body import Body
from tests.benchmarks import cluster

START = 1_800_000_000
LIFTED = {"cardinality": {"max_jobs": 10**6}}


def cost(jobs, processors):
    """Three jobs in ten run, on nodes that do not report, but for one."""
    registry = discover()
    entries = config_from_section(processors, "bench", registry).of_role("processor")
    parts = Journal("", 1000, print, durable=False), Codec(registry.events), EnvelopeFactory("hub")
    pipeline, page, body = (
        Pipeline(entries, Services(*parts, Monitor("lab", "hub"))),
        Page(),
        Body({}),
    )
    (_, queue), (_, capacity) = cluster.poller_events(3 * jobs // 10 // cluster.JOBS, START)
    waiting = replace(queue.jobs[0], state="pending", start_time=None, placements=())
    more = (replace(waiting, id=str(number)) for number in range(len(queue.jobs), jobs))
    for event in (replace(queue, jobs=(*queue.jobs, *more)), capacity):
        pipeline.accept(EnvelopeFactory("poller").stamp(event, "lab", "slurm", 9999), 0)
    times = []
    for second in range(200):
        events = [
            it for it in cluster.agent_events(0, second) if not second or type(it[1]) is GpuUsage
        ]
        began = time.process_time()
        for source, event in events:
            envelope = EnvelopeFactory(cluster.node_name(0)).stamp(event, "lab", source, 9999)
            pipeline.accept(envelope, second)
        page.update(pipeline.tick(START + second, second).tables)
        body = Body(page.blocks(), body)
        times.append(time.process_time() - began)
    assert b'job_id="0"' in page.blocks()["jobbus_job_gpu_utilization_ratio"]
    pipeline.close()
    return 1000 * statistics.median(times[1:])


def main():
    logging.disable(logging.WARNING)
    print(f"{'jobs':>8}{'ms, limits lifted':>20}{'ms, default limits':>20}")
    for jobs in (100, 10_000, 100_000):
        print(f"{jobs:8}{cost(jobs, LIFTED):20.2f}{cost(jobs, {}):20.2f}")


if __name__ == "__main__":
    main()
