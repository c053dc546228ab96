"""From Jobs and their pods to the queue.

A Job is called active as soon as it has a pod, so only its pods tell waiting from running. They may
be deleted before it ends, so what they showed is kept from poll to poll.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field

from msgspec.structs import replace

from jobbus.model import Job, JobState, Meter, Outcome, Placement
from jobbus_plugins.collectors.kubernetes_jobs import schema
from jobbus_plugins.collectors.kubernetes_jobs.pods import Failure, JobPod
from jobbus_plugins.common.kubernetes.resources import holding, place
from jobbus_plugins.common.kubernetes.schema import Condition, Pod, seconds

REASON_TEXTS = {
    "new": "its pods have not been placed yet",
    "unschedulable": "no node has room for its pod, or fits it",
    "starting": "placed, and starting",
    "image": "its image cannot be pulled",
    "suspended": "suspended",
    "queued": "waiting for Kueue to admit it",
    "backoff": "waiting to be tried again",
}
_KUEUE_LABEL = "kueue.x-k8s.io/queue-name"
_MOST_LABELS = 16


@dataclass(slots=True)
class Run:
    """One Job, from poll to poll."""

    attempt: int = 0
    start_time: float | None = None
    not_before: float = 0.0
    """Pods that started earlier are of an earlier attempt."""
    failure: Failure | None = None
    placements: dict[str, Placement] = field(default_factory=dict)
    """Of the first two pods that ran."""
    steps: Meter | None = None
    ended: Job | None = None

    def advance(self, record: schema.Job, pods: Sequence[JobPod], now: float, deleted: bool) -> Job:
        if self.ended:
            return self.ended
        pods = [it for it in pods if (it.started or now) >= self.not_before]
        for pod in (it for it in pods if it.started):
            self.start_time = min(self.start_time or now, pod.started or now)
            if len(self.placements) < 2:
                self.placements[pod.name] = pod.placement
        failures = [self.failure, *(it.failure for it in pods)]
        self.failure = max(filter(None, failures), key=lambda it: it.time, default=None)
        running = [it.placement for it in pods if it.phase == "Running"]
        if (ending := _holds(record, "Complete", "Failed")) or deleted:
            self.ended = self._ended(record, ending, now)
            return self.ended
        if record.spec.suspend and self.start_time and not running:  # as when Kueue preempts it
            self.attempt, self.start_time, self.not_before = self.attempt + 1, None, now
        self._count_completions(record, now)
        if running:
            return holding(self._job(record, "running"), running)
        if not (reason := _reason(record, pods)):
            return self._job(record, "unknown")
        job = replace(self._job(record, "pending"), reason=reason)
        return replace(holding(job, _wanted(record)), placements=())

    def _job(self, record: schema.Job, state: JobState) -> Job:
        metadata, limit = record.metadata, record.spec.active_deadline_seconds
        # The deadline also counts the time for which its pods waited.
        if limit and self.start_time and (began := seconds(record.status.start_time)):
            limit = max(1, limit - max(0, round(self.start_time - began)))
        labels = (
            it
            for it in (metadata.labels or {}).items()
            if not it[0].endswith(("controller-uid", "job-name"))
        )
        return Job(
            id=metadata.key,
            state=state,
            name=metadata.name,
            queue=metadata.label(_KUEUE_LABEL) or metadata.namespace,
            template=next(
                (it.name for it in metadata.owner_references or () if it.kind == "CronJob"), ""
            ),
            attributes=tuple(sorted(labels))[:_MOST_LABELS],
            attempt=self.attempt,
            submit_time=seconds(metadata.creation_timestamp),
            eligible_time=None if record.spec.suspend else seconds(record.status.start_time),
            start_time=self.start_time,
            time_limit=float(limit) if limit else None,
            native_id=metadata.uid,
        )

    def _ended(self, record: schema.Job, ending: Condition | None, now: float) -> Job:
        outcome: Outcome = "cancelled"
        exit_code = None
        if ending and ending.type == "Complete":
            outcome, exit_code = "completed", 0
        elif ending and ending.reason == "DeadlineExceeded":
            outcome = "timeout"
        elif ending:
            outcome, exit_code = (
                (it.outcome, it.exit_code) if (it := self.failure) else ("failed", None)
            )
        if not self.start_time and ending and outcome != "timeout":  # its pods have gone
            self.start_time = seconds(record.status.start_time)
        end = seconds(
            record.status.completion_time or (ending.last_transition_time if ending else None)
        )
        job = self._job(record, "ended")
        if len(self.placements) == 1:  # so it held the same throughout
            job = holding(job, list(self.placements.values()))
        return replace(
            job,
            end_time=max(end or now, self.start_time or 0),
            outcome=outcome,
            exit_code=exit_code,
            ran_out_of_memory=bool(self.failure and self.failure.outcome == "oom"),
        )

    def _count_completions(self, record: schema.Job, now: float) -> None:
        done, total = record.status.succeeded, record.spec.completions or 1
        if total > 1 and not (self.steps and (self.steps.done, self.steps.total) == (done, total)):
            self.steps = Meter(
                name="completions", source="steps", done=done, total=total, whole=True, time=now
            )


def _holds(record: schema.Job, *types: str) -> Condition | None:
    found = (schema.condition(record, it) for it in types)
    return next((it for it in found if it and it.status == "True"), None)


def _reason(record: schema.Job, pods: Sequence[JobPod]) -> str:
    """Give nothing for a Job that is about to end, or to go on to its next pod."""
    if record.spec.suspend:
        return "queued" if record.metadata.label(_KUEUE_LABEL) else "suspended"
    if _holds(record, "FailureTarget", "SuccessCriteriaMet"):
        return ""
    if waiting := [it.waits_for for it in pods if it.phase == "Pending"]:
        return min(waiting, key=list(REASON_TEXTS).index)
    last = max(pods, key=lambda it: it.started or 0, default=None)
    return "new" if not last else "backoff" if last.phase == "Failed" else ""


def _wanted(record: schema.Job) -> list[Placement]:
    """What its next pods ask for between them."""
    spec = record.spec
    left = (
        spec.parallelism if spec.completions is None else spec.completions - record.status.succeeded
    )
    one, count = (
        place(Pod(record.metadata, spec.template.spec)),
        max(0, min(spec.parallelism, left)),
    )
    grants = tuple(replace(it, count=it.count * count) for it in one.gpus)
    return [Placement("", (), (one.cpus or 0) * count, (one.memory_bytes or 0) * count, grants)]
