"""The `metrics` processor."""

from collections.abc import Callable, Iterator
from typing import Any

from jobbus.model import (
    AllocationSummary,
    Capacity,
    Envelope,
    FairShare,
    Metrics,
    Queue,
    SchedulerLatency,
    SchedulerStats,
    Snapshot,
    Table,
)
from jobbus.plugin import Processor, Register, Tick, hookimpl
from jobbus_plugins.processors.metrics import capacity, queue, scheduling
from jobbus_plugins.processors.queue_labels import QueueLabels


def _own_tables(snapshot: Envelope[Metrics]) -> Iterator[Table]:
    for table in snapshot.event.tables:
        yield Table(table.family, snapshot.origin, table.rows, table.values)


_TABULATORS: dict[type[Snapshot], Callable[[Envelope[Any]], Iterator[Table]]] = {
    Capacity: capacity.tabulate,
    AllocationSummary: scheduling.tabulate_summary,
    SchedulerLatency: scheduling.tabulate_latency,
    SchedulerStats: scheduling.tabulate_statistics,
    FairShare: scheduling.tabulate_shares,
    Metrics: _own_tables,
}


class MetricsProcessor(Processor):
    """Tabulates snapshots as they are: queues, capacity and plugins' own metrics."""

    inputs = (Queue, *_TABULATORS)
    families = (*queue.FAMILIES, *capacity.FAMILIES, *scheduling.FAMILIES)
    order = 400
    always_on = True

    def process(self, tick: Tick) -> Iterator[Table]:
        for listing in tick.changed(Queue):
            yield from queue.tabulate(listing, QueueLabels(tick.state))
        for kind, tabulate in _TABULATORS.items():
            for snapshot in tick.changed(kind):
                yield from tabulate(snapshot)


@hookimpl
def register_plugins(register: Register) -> None:
    register("metrics", MetricsProcessor)
