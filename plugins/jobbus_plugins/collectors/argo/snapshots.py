"""Joining workflows with their pods, into what a poll publishes."""

from collections.abc import Mapping

from msgspec.structs import replace

from jobbus.model import Job, JobMeters, Meter, Progress, Queue
from jobbus.plugin import LogStream
from jobbus_plugins.collectors.argo.pods import RunningPod
from jobbus_plugins.collectors.argo.runs import Run
from jobbus_plugins.collectors.argo.streams import StepPod
from jobbus_plugins.common.kubernetes.resources import holding

PodsByWorkflow = Mapping[str, list[RunningPod]]

SCHEDULER = "argo"
_REASON_TEXTS = {
    "new": "not started yet",
    "parallelism": "too many workflows are running",
    "lock": "waiting for a lock",
    "unschedulable": "no node has room for its pod",
}


def snapshots(
    runs: list[Run], pods: PodsByWorkflow, namespaces: tuple[str, ...], term: str, private: bool
) -> tuple[Queue, Progress]:
    jobs, meters = [], []
    for run in runs:
        if run.readable and run.job.active:
            own = _pods_of(run.job, pods)
            jobs.append(holding(run.job, [it.placement for it in own]) if own else run.job)
            meters.append(_meters(run, own))
        elif run.readable:
            jobs.append(run.job)
    queue = Queue(
        scheduler=SCHEDULER,
        private=private,
        runs_in="kubernetes",
        jobs=tuple(jobs),
        queues=namespaces,
        unreadable=tuple(run.job.native_id for run in runs if not run.readable),
        term=term,
        attempts_guessed=True,
        reason_texts=_REASON_TEXTS,
    )
    return queue, Progress(jobs=tuple(meters))


def log_streams(run: Run, pods: PodsByWorkflow) -> list[LogStream]:
    """A pod that is seen has its true name and containers. Otherwise Argo's rules give them."""
    found: dict[str, tuple[StepPod, tuple[str, ...]]] = {
        step: (pod, ("main",)) for step, pod in run.pods.items()
    }
    for seen in _pods_of(run.job, pods):
        unlisted = StepPod(seen.name, seen.name, seen.step == run.job.name)
        found[seen.step] = (
            run.pods.get(seen.step, unlisted)._replace(name=seen.name),
            seen.containers,
        )
    streams = []
    for pod, containers in found.values():
        for container in containers:
            whole = pod.only_step and len(containers) == 1
            prefix = pod.step_name if len(containers) == 1 else f"{pod.step_name}.{container}"
            streams.append(LogStream(f"{pod.name}/{container}", "" if whole else prefix, whole))
    return streams


def _pods_of(job: Job, pods: PodsByWorkflow) -> list[RunningPod]:
    """A deleted workflow's pods may outlive it, and see its name used again."""
    return [pod for pod in pods.get(job.id, ()) if pod.workflow_uid in ("", job.native_id)]


def _meters(run: Run, pods: list[RunningPod]) -> JobMeters:
    by_step = {pod.step: pod for pod in pods}
    steps = [_annotated(meter, by_step.get(step)) for step, meter in run.steps.items()]
    return JobMeters(
        scheduler=SCHEDULER,
        job_id=run.job.id,
        meters=(run.whole, *steps) if run.whole else tuple(steps),
        resumable=run.resumable,
    )


def _annotated(meter: Meter, pod: RunningPod | None) -> Meter:
    """Argo takes a pod's annotation only as a starting value, so whichever is further counts."""
    if not pod or not pod.progress or pod.progress[1] == 1:
        return meter
    done, total = pod.progress
    if meter.source == "report" and done / total <= meter.done / (meter.total or 1):
        return meter
    return replace(meter, source="report", done=done, total=total, time=pod.progress_time)
