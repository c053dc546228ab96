"""One job's record and results, as the API's types."""

from collections.abc import Iterator
from typing import Any

from jobbus.jobs.api_types import GpuView, JobView, NodeView
from jobbus.jobs.results import JobResults
from jobbus.model import Envelope, Job, JobIndex, JobKey, JobProgress, JobUsage, Queue
from jobbus.model.names import NodeNames
from jobbus.model.own_jobs import StepUsage

_UNBUFFER = "Run it under `jobbus exec` or `python -u`; or, if it is in C or C++, `stdbuf -oL`."
_MARK = "Print one that does, such as `Epoch 3/10` or `#jobbus progress=25/100`."
_FROM_THE_RECORD = (
    *("id", "state", "name", "user", "account", "queue", "reason", "tasks", "attempt", "outcome"),
    *(
        "dependency",
        "priority",
        "signal",
        "exit_code",
        "submit_time",
        "start_time",
        "end_time",
        "time_limit",
    ),
    *("suspended_seconds", "suspended_since", "cpus", "memory_bytes", "gpus"),
)
_FROM_PROGRESS = (
    *("rate", "stage", "remaining_seconds", "bar_remaining_seconds", "slack_seconds"),
    "silent_seconds",
)
_FROM_USAGE = (
    *("cpu_ratio", "memory_ratio", "gpu_ratio", "gpu_power_ratio", "gpu_hours_wasted"),
    "idle_gpus",
)
_FROM_A_NODE = (
    *("cpu_seconds", "oom_kills"),
    *("memory_working_set_bytes", "memory_unreclaimable_bytes", "memory_limit_bytes"),
)


def job_view(
    key: JobKey, job: Job, results: JobResults, is_own: bool, queue: Envelope[Queue] | None
) -> JobView:
    usage, progress, others = results.of(key, job, is_own)
    is_ahead = queue and (job.expected_start or 0) > queue.time
    return JobView(
        cluster=key.cluster,
        scheduler=key.scheduler,
        array=job.array.id if job.array else "",
        nodes=len({placement.node for placement in job.placements}) or len(usage.nodes) or None,
        progress=progress.ratio,
        progress_source=progress.source,
        reason_text=queue.event.reason_texts.get(job.reason, "") if queue else "",
        expected_start=job.expected_start if is_ahead else None,
        flags=results.flags(key, job, is_own),
        figures={name: figure for it in others for name, figure in it.figures.items()},
        **_fields(job, _FROM_THE_RECORD),
        **_fields(progress, _FROM_PROGRESS),
        **_fields(usage, _FROM_USAGE),
    )


def node_views(job: Job, usage: JobUsage, names: NodeNames) -> Iterator[NodeView]:
    nodes = {it.node: _fields(it, _FROM_A_NODE) for it in usage.nodes}
    reporting = set(nodes)
    for placement in job.placements:
        fields = nodes.setdefault(names.among(reporting, placement.node), {})
        for field in ("cpus", "memory_bytes"):
            if (held := getattr(placement, field)) is not None:
                fields[field] = fields.get(field, 0) + held
    return (NodeView(name=name, **fields) for name, fields in sorted(nodes.items()))


def gpu_views(usage: JobUsage, progress: JobProgress) -> list[GpuView]:
    outliers = {it.uuid for it in progress.outlier_gpus}
    views = [
        GpuView(
            node=part.node,
            outlier=held.gpu.uuid in outliers,
            idle_seconds=held.idle_seconds,
            memory_used_bytes=held.memory_bytes,
            **_fields(held.gpu, ("uuid", "name", "vendor", "index", "utilization")),
            **_fields(held.gpu, ("memory_total_bytes", "power_watts")),
        )
        for part in usage.nodes
        for held in part.gpus
    ]
    return sorted(views, key=lambda it: (it.node, not it.uuid, it.index or 0, it.uuid))


def _fields(source: object, names: tuple[str, ...]) -> dict[str, Any]:
    return {name: getattr(source, name) for name in names}


def progress_hint(job: Job, progress: JobProgress) -> str:
    if job.state != "running" or job.tasks > 1:
        return ""
    if any(it.caveat == "buffered" for it in progress.meters):
        return f"Its output is buffered, so its counts arrive late. {_UNBUFFER}"
    if progress.source or progress.problems:
        return ""
    if progress.meters:
        return f"None of its counts is known to cover the whole job. {_MARK}"
    return (
        "No progress has been read. A daemon needs its `logs` or `reports` collector for that. "
        f"If it has one, the job's output may be buffered. {_UNBUFFER}"
    )


def usage_by_steps(steps: Envelope[StepUsage], index: JobIndex) -> dict[JobKey, JobUsage]:
    keys = {
        JobKey(steps.cluster, steps.event.scheduler, id): it for id, it in steps.event.jobs.items()
    }
    return {
        key: JobUsage(
            job=key,
            cpu_ratio=it.cores / job.cpus if job.cpus else None,
            memory_ratio=it.memory_bytes / job.memory_bytes if job.memory_bytes else None,
        )
        for key, it in keys.items()
        if (job := index.get(key))
    }
