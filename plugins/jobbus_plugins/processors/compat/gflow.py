"""The names of the gflow scheduler, for any scheduler's jobs."""

from collections import Counter
from collections.abc import Iterator

from msgspec.structs import replace

from jobbus.model import (
    LATENCY_BUCKETS,
    Capacity,
    Distribution,
    Family,
    Node,
    Origin,
    Queue,
    Row,
    SchedulerLatency,
    Supply,
    Table,
    TableKey,
)
from jobbus_plugins.processors.compat.profile import MIB, CompatSettings, Profile, View

_RECOUNTED = ("jobbus_jobs_submitted_total", "jobbus_jobs_ended_total")
_COUNTED_AS = {
    "": "submitted",
    "completed": "finished",
    "failed": "failed",
    "oom": "failed",
    "node_failed": "failed",
    "cancelled": "cancelled",
}

_COUNTERS = {
    name: Family(f"gflow_jobs_{name}_total", f"Jobs {name}.", ("user",), "counter", summable=True)
    for name in _COUNTED_AS.values()
}
QUEUED = Family("gflow_jobs_queued", "Jobs that are pending.", summable=True)
RUNNING = Family("gflow_jobs_running", "Jobs that are running.", summable=True)
_GPUS = (
    Family("gflow_gpus_available", "GPUs that a job could be given.", summable=True),
    Family("gflow_gpus_total", "All GPUs.", summable=True),
    Family("gflow_gpu_utilization_ratio", "1 - available/total: allocation, not load."),
)
_MEMORY = (
    Family("gflow_memory_available_mb", "MiB that a job could be given.", summable=True),
    Family("gflow_memory_total_mb", "All memory, in MiB.", summable=True),
    Family("gflow_memory_utilization_ratio", "1 - available/total: allocation, not use."),
)
LATENCY = Family(
    "gflow_scheduler_latency_seconds",
    "How long calls from jobbus to the scheduler took.",
    ("operation",),
    type="histogram",
    summable=True,
    buckets=tuple(bound for bound in LATENCY_BUCKETS if bound <= 5),
)


class Gflow(Profile):
    families = (*_COUNTERS.values(), QUEUED, RUNNING, *_GPUS, *_MEMORY, LATENCY)

    def __init__(self, settings: CompatSettings) -> None:
        super().__init__(settings)
        self._counts: dict[TableKey, Table] = {}

    def tables(self, view: View) -> Iterator[Table]:
        origin = Origin(view.cluster, "gflow")
        recounted = [it for it in view.tick.tables if it.family.name in _RECOUNTED]
        self._counts |= {table.key: table for table in recounted}
        if recounted or view.touched(Queue):
            yield from self._counters(origin)
            yield from _jobs(view, origin)
        if view.touched(Capacity):
            nodes = [node for each in view.latest(Capacity) for node in each.event.nodes]
            known = bool(view.latest(Capacity))
            gpus = _figures([(node, each) for node in nodes for each in node.gpus.values()], 1)
            memory = _figures([(node, node.memory_bytes) for node in nodes], MIB)
            for family, figure in zip([*_GPUS, *_MEMORY], [*gpus, *memory], strict=True):
                yield family.table({(): figure if known else None}, origin)
        if view.touched(SchedulerLatency):
            yield _latency(view, origin)

    def _counters(self, origin: Origin) -> Iterator[Table]:
        totals: dict[str, Counter[Row]] = {name: Counter() for name in _COUNTERS}
        by: tuple[str, ...] = ()
        for table in self._counts.values():
            if table.origin.cluster == origin.cluster and table.rows:
                by = ("user",) if "user" in table.family.labels else ()
                for row, count in table.items():
                    labels = dict(zip(table.family.labels, row, strict=True))
                    name = _COUNTED_AS.get(labels.get("outcome", ""))
                    if name and isinstance(count, int):
                        totals[name][tuple(labels[label] for label in by)] += count
        for name, family in _COUNTERS.items():
            yield replace(family, labels=by).table(totals[name], origin)


def _jobs(view: View, origin: Origin) -> Iterator[Table]:
    queues = view.latest(Queue)
    states: Counter[str] = Counter()
    for queue in queues:
        for job in queue.event.jobs:
            if job.native_state != "Hold":  # gflow does not count its held jobs as queued
                states[job.state] += job.tasks
    yield QUEUED.table({(): states["pending"] if queues else None}, origin)
    yield RUNNING.table({(): states["running"] if queues else None}, origin)


def _figures(supplies: list[tuple[Node, Supply]], unit: int) -> tuple[float, float, float]:
    total = sum(supply.total for _, supply in supplies)
    available = sum(
        max(0, it.total - it.allocated)
        for node, it in supplies
        if node.available and not node.reserved
    )
    return available // unit, total // unit, 1 - available / total if total else 0.0


def _latency(view: View, origin: Origin) -> Table:
    kept = len(LATENCY.buckets)
    rows: dict[Row, Distribution] = {}
    for snapshot in view.latest(SchedulerLatency):
        for operation, times in snapshot.event.operations.items():
            coarse = Distribution((*times.counts[:kept], sum(times.counts[kept:])), times.sum)
            rows[operation,] = rows.get((operation,), Distribution.empty(LATENCY.buckets)) + coarse
    return LATENCY.table(rows, origin)
