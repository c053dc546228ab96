"""The `metrics` processor."""

from collections.abc import Callable, Iterator
from typing import Any

from jobbus.model import (
    AllocationSummary,
    Capacity,
    Envelope,
    FairShare,
    GpuUsage,
    HostUsage,
    Metrics,
    NodeUsage,
    Queue,
    SchedulerLatency,
    SchedulerStats,
    Snapshot,
    Table,
)
from jobbus.plugin import Processor, Register, Tick, hookimpl
from jobbus_plugins.processors.metrics import capacity, cgroups, gpus, host, queue, scheduling


def _own_tables(snapshot: Envelope[Metrics]) -> Iterator[Table]:
    for table in snapshot.event.tables:
        yield Table(table.family, snapshot.origin, table.rows, table.values)


_TABULATORS: dict[type[Snapshot], Callable[[Envelope[Any]], Iterator[Table]]] = {
    Queue: queue.tabulate,
    Capacity: capacity.tabulate,
    AllocationSummary: scheduling.tabulate_summary,
    SchedulerLatency: scheduling.tabulate_latency,
    SchedulerStats: scheduling.tabulate_statistics,
    FairShare: scheduling.tabulate_shares,
    HostUsage: host.tabulate,
    NodeUsage: cgroups.tabulate,
    Metrics: _own_tables,
}


class MetricsProcessor(Processor):
    """Tabulates snapshots as they are: queues, capacity, hosts, GPUs and plugins' own metrics."""

    inputs = (*_TABULATORS, GpuUsage)
    families = (
        *queue.FAMILIES,
        *capacity.FAMILIES,
        *scheduling.FAMILIES,
        *host.FAMILIES,
        *gpus.FAMILIES,
        *cgroups.FAMILIES,
    )
    order = 400
    always_on = True

    def open(self) -> None:
        self._gpus: dict[str, gpus.GpuTables] = {}

    def process(self, tick: Tick) -> list[Table]:
        tables: list[Table] = []
        for kind, tabulate in _TABULATORS.items():
            for snapshot in tick.changed(kind):
                tables += tabulate(snapshot)
        for usage in tick.gone(GpuUsage):
            if usage.key in self._gpus:
                tables += self._gpus.pop(usage.key).update(())
        for usage in tick.changed(GpuUsage):
            if usage.key not in self._gpus:
                self._gpus[usage.key] = gpus.GpuTables(usage)
            tables += self._gpus[usage.key].update(usage.event.gpus)
        return tables


@hookimpl
def register_plugins(register: Register) -> None:
    register("metrics", MetricsProcessor)
