"""One job's record and figures, as the shapes that people are shown."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from jobbus.jobs.api_types import GpuView, JobView, MeterView, NodeView
from jobbus.jobs.figures import Figures, JobKey
from jobbus.model import Envelope, Gpu, GpuUsage, Job, Meter, Progress
from jobbus.model.names import NodeNames

_AS_IN_THE_RECORD = (
    *("id", "state", "name", "user", "account", "queue", "reason", "tasks", "attempt", "outcome"),
    *("exit_code", "submit_time", "start_time", "end_time", "time_limit"),
    *("cpus", "memory_bytes", "gpus"),
)
_JOB_FAMILIES = {
    "progress": "progress_ratio",
    "remaining_seconds": "remaining_seconds",
    "slack_seconds": "time_limit_slack_seconds",
    "silent_seconds": "silent_seconds",
    "cpu_ratio": "cpu_utilization_ratio",
    "memory_ratio": "memory_utilization_ratio",
    "gpu_ratio": "gpu_utilization_ratio",
    "gpu_power_ratio": "gpu_power_ratio",
    "idle_gpus": "idle_gpus",
}
_NODE_FAMILIES = {
    "cpu_seconds": "cpu_seconds_total",
    "memory_working_set_bytes": "memory_working_set_bytes",
    "memory_unreclaimable_bytes": "memory_unreclaimable_bytes",
    "memory_limit_bytes": "memory_limit_bytes",
    "oom_kills": "oom_kills_total",
}


def job_view(key: JobKey, job: Job, figures: Figures) -> JobView:
    fields: dict[str, Any] = {name: getattr(job, name) for name in _AS_IN_THE_RECORD}
    nodes = len({placement.node for placement in job.placements})
    if job.active:
        fields |= {name: figures.column(it).get(key) for name, it in _JOB_FAMILIES.items()}
        fields["rate"] = figures.rates().get(key)
        fields["progress_source"] = figures.labels("progress_info").get(key, "")
        fields["flags"] = figures.flags().get(key, ())
        nodes = nodes or figures.seen()[key]
    array = job.array.id if job.array else ""
    return JobView(cluster=key[0], scheduler=key[1], nodes=nodes or None, array=array, **fields)


def meter_views(
    key: JobKey, job: Job, figures: Figures, progress: Iterable[Envelope[Progress]]
) -> Iterator[MeterView]:
    """The tables have the figures, and only the collectors' snapshots have the messages."""
    reported = sorted(_reported_meters(key, job, progress), key=lambda it: it.source == "report")
    meters = {meter.name: meter for meter in reported}
    totals, rates = figures.of_job(key, "meter_expected"), figures.of_job(key, "meter_rate")
    for labels, done in sorted(figures.of_job(key, "meter_done").items()):
        meter = meters.get(labels[0])
        yield MeterView(
            name=labels[0],
            done=done,
            total=totals.get(labels),
            rate=rates.get(labels),
            source=meter.source if meter else "",
            message=meter.message if meter else "",
        )


def _reported_meters(
    key: JobKey, job: Job, progress: Iterable[Envelope[Progress]]
) -> Iterator[Meter]:
    cgroup_keys = {it for placement in job.placements for it in placement.keys}
    for snapshot in progress:
        for entry in snapshot.event.jobs if snapshot.cluster == key[0] else ():
            named = (entry.scheduler, entry.job_id or entry.key) == key[1:]
            # A workflow's pods are in the cgroups of another scheduler than its own.
            in_its_cgroup = entry.key in cgroup_keys and entry.scheduler in (key[1], "kubernetes")
            if named or in_its_cgroup:
                yield from entry.meters


def node_views(key: JobKey, job: Job, figures: Figures, names: NodeNames) -> Iterator[NodeView]:
    nodes: dict[str, dict[str, Any]] = {}
    for field, family in _NODE_FAMILIES.items():
        for (node,), value in figures.of_job(key, family).items():
            nodes.setdefault(node, {})[field] = value
    reporting = set(nodes)
    for placement in job.placements:
        fields = nodes.setdefault(names.among(reporting, placement.node), {})
        for field in ("cpus", "memory_bytes"):
            if (held := getattr(placement, field)) is not None:
                fields[field] = fields.get(field, 0) + held
    return (NodeView(name=name, **fields) for name, fields in sorted(nodes.items()))


def gpu_views(
    key: JobKey, figures: Figures, usage: Iterable[Envelope[GpuUsage]]
) -> Iterator[GpuView]:
    idle = figures.of_job(key, "gpu_idle_seconds")
    memory = figures.of_job(key, "gpu_memory_used_bytes")
    held = {*figures.of_job(key, "gpu_info"), *idle}
    nodes = {(key[0], node) for node, _ in held}
    cards: Mapping[tuple[str, str], Gpu] = {
        (it.node, gpu.uuid): gpu
        for it in usage
        if (it.cluster, it.node) in nodes
        for gpu in it.event.gpus
    }
    views = []
    for node, uuid in held:
        card = cards.get((node, uuid)) or Gpu(uuid=uuid)
        views.append(
            GpuView(
                node=node,
                uuid=uuid,
                name=card.name,
                index=card.index,
                utilization=card.utilization,
                idle_seconds=idle.get((node, uuid)),
                memory_used_bytes=memory.get((node, uuid)),
                memory_total_bytes=card.memory_total_bytes,
                power_watts=card.power_watts,
            )
        )
    return iter(sorted(views, key=lambda it: (it.node, not it.uuid, it.index or 0, it.uuid)))
