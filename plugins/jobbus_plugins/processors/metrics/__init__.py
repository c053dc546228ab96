"""The `metrics` processor."""

from collections.abc import Iterator

from jobbus.model import (
    LATENCY_BUCKETS,
    SCHEDULER_LABELS,
    Capacity,
    Family,
    HostUsage,
    Metrics,
    Queue,
    SchedulerLatency,
    Table,
)
from jobbus.plugin import Processor, Register, Tick, hookimpl
from jobbus_plugins.processors.metrics import capacity, host, queue

LATENCY = Family(
    "jobbus_scheduler_latency_seconds",
    "How long calls from jobbus to the scheduler took, failed ones included.",
    (*SCHEDULER_LABELS, "operation"),
    type="histogram",
    summable=True,
    buckets=LATENCY_BUCKETS,
)


class MetricsProcessor(Processor):
    """Tabulates snapshots as they are: queues, capacity, hosts and plugins' own metrics."""

    inputs = (Queue, Capacity, HostUsage, SchedulerLatency, Metrics)
    families = (*queue.FAMILIES, *capacity.FAMILIES, LATENCY, *host.FAMILIES)
    order = 400
    always_on = True

    def process(self, tick: Tick) -> Iterator[Table]:
        for jobs in tick.changed(Queue):
            yield from queue.tabulate(jobs)
        for nodes in tick.changed(Capacity):
            yield from capacity.tabulate(nodes)
        for usage in tick.changed(HostUsage):
            yield from host.tabulate(usage)
        for calls in tick.changed(SchedulerLatency):
            here = (calls.cluster, calls.event.scheduler)
            rows = {(*here, name): times for name, times in calls.event.operations.items()}
            yield LATENCY.table(rows, calls.origin)
        for own in tick.changed(Metrics):
            for table in own.event.tables:
                yield Table(table.family, own.origin, table.rows, table.values)


@hookimpl
def register_plugins(register: Register) -> None:
    register("metrics", MetricsProcessor)
