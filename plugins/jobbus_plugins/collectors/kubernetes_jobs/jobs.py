"""From Jobs and their pods to the queue.

A Job is called active as soon as it has a pod, so only its pods tell waiting from running. They may
be deleted before it ends, so what they showed is kept from poll to poll.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from msgspec import Struct
from msgspec.structs import replace

from jobbus.model import Job, JobState, Meter, Outcome, Placement, Requeue, RequeueCause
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
_CLOCK_SKEW_SECONDS = 2
"""Between the controller and the API server."""


class Seen(Struct, frozen=True, omit_defaults=True):
    """What a Job's pods have shown. It is saved, so it holds no names."""

    attempt: int = 0
    requeue: Requeue | None = None
    start_time: float | None = None
    failure: Failure | None = None
    ran_out_of_memory: bool = False
    placements: tuple[Placement, ...] = ()
    """Of the attempt's first two pods that ran."""

    def with_pods(self, pods: Sequence[JobPod]) -> "Seen":
        starts = [self.start_time, *(it.started for it in pods)]
        failures = [*(it.failure for it in pods), self.failure]
        ran = dict.fromkeys([*self.placements, *(it.placement for it in pods if it.started)])
        return replace(
            self,
            start_time=min(filter(None, starts), default=None),
            failure=max(filter(None, failures), key=lambda it: it.time, default=None),
            ran_out_of_memory=self.ran_out_of_memory or any(it.ran_out_of_memory for it in pods),
            placements=tuple(ran)[:2],
        )


@dataclass(slots=True)
class Run:
    """One Job, from poll to poll."""

    seen: Seen
    steps: Meter | None = None
    ended: Job | None = None

    def advance(self, record: schema.Job, pods: Sequence[JobPod], now: float, deleted: bool) -> Job:
        if self.ended:
            return self.ended
        # Its `startTime` is set anew when it is resumed, so earlier pods are an earlier attempt's.
        resumed = (seconds(record.status.start_time) or 0) - _CLOCK_SKEW_SECONDS
        pods = [it for it in pods if it.created >= resumed]
        running = [it.placement for it in pods if it.phase == "Running"]
        ending = ending_of(record)
        if ending or running or not _is_suspended(record):
            self.seen = self.seen.with_pods(pods)
        elif self.seen.start_time:
            cause: RequeueCause = (
                "preempted" if record.metadata.label(_KUEUE_LABEL) else "requested"
            )
            self.seen = Seen(self.seen.attempt + 1, Requeue(cause=cause, time=now))
        if ending or deleted:
            self.ended = self._ended(record, ending, now)
            return self.ended
        self._count_completions(record, now)
        if running:
            return holding(self._job(record, "running"), running)
        if not (reason := _reason(record, pods)):
            return self._job(record, "unknown")
        job = holding(self._job(record, "pending"), _wanted(record))
        return replace(job, reason=reason, cpus=job.cpus or 0, placements=())

    def _job(self, record: schema.Job, state: JobState) -> Job:
        metadata, limit = record.metadata, record.spec.active_deadline_seconds
        # The deadline also counts the time for which its pods waited.
        if limit and self.seen.start_time and (began := seconds(record.status.start_time)):
            limit = max(1, limit - max(0, round(self.seen.start_time - began)))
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
            attempt=self.seen.attempt,
            requeue=self.seen.requeue,
            submit_time=seconds(metadata.creation_timestamp),
            eligible_time=None if record.spec.suspend else seconds(record.status.start_time),
            start_time=self.seen.start_time,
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
                (it.outcome, it.exit_code) if (it := self.seen.failure) else ("failed", None)
            )
        end = seconds(
            record.status.completion_time or (ending.last_transition_time if ending else None)
        )
        job = self._job(record, "ended")
        if len(self.seen.placements) == 1:  # so it held the same throughout
            job = holding(job, self.seen.placements)
        return replace(
            job,
            end_time=max(end or now, self.seen.start_time or 0),
            outcome=outcome,
            exit_code=exit_code,
            ran_out_of_memory=self.seen.ran_out_of_memory,
        )

    def _count_completions(self, record: schema.Job, now: float) -> None:
        done, total = record.status.succeeded, record.spec.completions or 1
        if total > 1 and not (self.steps and (self.steps.done, self.steps.total) == (done, total)):
            self.steps = Meter(
                name="completions", source="steps", done=done, total=total, whole=True, time=now
            )


def ending_of(record: schema.Job) -> Condition | None:
    return _holds(record, "Complete", "Failed")


def _is_suspended(record: schema.Job) -> bool:
    return bool(record.spec.suspend or _holds(record, "Suspended"))


def _holds(record: schema.Job, *types: str) -> Condition | None:
    found = (schema.condition(record, it) for it in types)
    return next((it for it in found if it and it.status == "True"), None)


def _reason(record: schema.Job, pods: Sequence[JobPod]) -> str:
    """Give nothing for a Job that is about to end, or to go on to its next pod."""
    if _is_suspended(record):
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
