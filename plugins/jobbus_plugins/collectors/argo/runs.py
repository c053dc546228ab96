"""What is known of each workflow, kept so that every ending is published."""

import threading
import time
from collections import deque
from dataclasses import dataclass, field

import msgspec
from msgspec import Raw
from msgspec.structs import replace

from jobbus.model import Job, Meter, Outcome
from jobbus.plugin import Context
from jobbus_plugins.collectors.argo import steps
from jobbus_plugins.collectors.argo.jobs import job_of
from jobbus_plugins.collectors.argo.schema import Workflow
from jobbus_plugins.collectors.argo.streams import StepPod, step_pods
from jobbus_plugins.common.kubernetes.schema import Identified

RESUMABLE = "jobbus/resumable"
WEIGHT_PARAMETER = "jobbus/weight-parameter"

KEEP_DELETED_SECONDS = 600
MAX_DELETED = 20_000
MAX_UNPUBLISHED_ENDINGS = 8
"""Of one name. A queue lists each once, so they go out in turn."""
SHOW_ENDING_SECONDS = 3
"""Of queues that come within one tick of the pipeline, it sees only the last."""


@dataclass(slots=True)
class Run:
    job: Job
    whole: Meter | None = None
    steps: dict[str, Meter] = field(default_factory=dict)
    pods: dict[str, StepPod] = field(default_factory=dict)
    resumable: bool = False
    published_at: float | None = None
    readable: bool = True

    @property
    def was_seen(self) -> bool:
        since = self.published_at
        return since is not None and time.monotonic() - since >= SHOW_ENDING_SECONDS


class Runs:
    """Keeps each workflow's latest record. Watches write to it, and polls read it."""

    def __init__(self, context: Context, weight_parameter: str | None) -> None:
        self._context = context
        self._weight_parameter = weight_parameter or ""
        self._lock = threading.Lock()
        self._runs: dict[str, Run] = {}
        self._replaced: dict[str, deque[Run]] = {}
        """Endings that a retry, or a new workflow of that name, followed before they were seen."""
        self._deleted: dict[str, float] = {}
        """When each went, oldest first."""

    def put(self, raw: Raw, deleted: bool = False) -> str:
        try:
            workflow = msgspec.json.decode(raw, type=Workflow)
        except (msgspec.ValidationError, RecursionError) as error:
            return self._put_unreadable(raw, deleted, error)
        key, run = workflow.metadata.key, self._read(workflow)
        with self._lock:
            if before := self._runs.get(key):
                self._succeed(before, run)
            if deleted and run.job.state != "ended":
                run = _ended_now(run.job, "cancelled")
            self._runs[key] = run
            self._deleted.pop(key, None)
            if deleted:
                self._forget_later(key)
        return key

    def end_unseen(self, key: str) -> None:
        """It stays listed as ended, so that an earlier run of its name cannot take its place."""
        with self._lock:
            self._runs[key] = _ended_now(self._runs[key].job, "unknown")

    def keep_only(self, namespace: str, keys: set[str]) -> None:
        with self._lock:
            for key in self._runs.keys() - keys - self._deleted.keys():
                if namespace in ("", self._runs[key].job.queue):
                    self._forget_later(key)

    def jobs(self) -> dict[str, Job]:
        with self._lock:
            return {key: run.job for key, run in self._runs.items()}

    def publish(self) -> list[Run]:
        with self._lock:
            expiry = time.monotonic() - KEEP_DELETED_SECONDS
            for key in [key for key, at in self._deleted.items() if at < expiry]:
                if self._runs[key].was_seen:
                    self._forget(key)
            for ended in self._replaced.values():
                if ended[0].was_seen:
                    ended.popleft()
            self._replaced = {key: ended for key, ended in self._replaced.items() if ended}
            shown = self._runs | {key: ended[0] for key, ended in self._replaced.items()}
            for run in shown.values():
                run.published_at = run.published_at or time.monotonic()
            return list(shown.values())

    def _read(self, workflow: Workflow) -> Run:
        metadata, now = workflow.metadata, time.time()
        nodes = {} if workflow.status.phase == "Succeeded" else self._nodes(workflow)
        running = steps.running_steps(nodes)
        job = job_of(workflow, nodes, running)
        if not job.active:
            return Run(job)
        parameter = metadata.annotation(WEIGHT_PARAMETER) or self._weight_parameter
        return Run(
            job,
            steps.whole_meter(workflow.status.progress, nodes, parameter, now),
            steps.step_meters(running, now),
            step_pods(metadata, nodes, running),
            resumable=metadata.annotation(RESUMABLE).lower() == "true",
        )

    def _nodes(self, workflow: Workflow) -> steps.Nodes:
        try:
            return steps.read_nodes(workflow.status)
        except steps.NodesUnavailableError as error:
            self._context.log.warning("%r shows no steps: %s", workflow.metadata.key, error)
            self._context.dropped(error.reason)
            return {}

    def _put_unreadable(self, raw: Raw, deleted: bool, error: Exception) -> str:
        identity = msgspec.json.decode(raw, type=Identified).metadata
        self._context.log.warning("cannot read the workflow %r: %s", identity.key, error)
        self._context.dropped("unreadable_workflow")
        unknown = Job(
            id=identity.key, state="unknown", queue=identity.namespace, native_id=identity.uid
        )
        with self._lock:
            self._runs.setdefault(identity.key, Run(unknown)).readable = False
            self._deleted.pop(identity.key, None)
            if deleted:
                self._forget(identity.key)
        return identity.key

    def _succeed(self, before: Run, run: Run) -> None:
        """Carry over what only an earlier sight of the workflow can tell."""
        old, new = before.job, run.job
        same_object = old.native_id == new.native_id
        retried = same_object and _was_retried(old, new)
        if same_object:
            run.job = replace(new, attempt=old.attempt + retried)
        if same_object and not retried:
            run.published_at = before.published_at if old.state == new.state else None
            run.whole = run.whole and _first_seen(run.whole, before.whole)
            run.steps = {k: _first_seen(it, before.steps.get(k)) for k, it in run.steps.items()}
        elif old.state == "ended" and not before.was_seen:
            waiting = self._replaced.setdefault(old.id, deque(maxlen=MAX_UNPUBLISHED_ENDINGS))
            if len(waiting) == MAX_UNPUBLISHED_ENDINGS:
                self._context.dropped("too_many_endings")
            waiting.append(before)

    def _forget_later(self, key: str) -> None:
        """One that had not ended goes at once: how it ended is not known."""
        self._deleted[key] = time.monotonic()
        if self._runs[key].job.state != "ended" or not self._runs[key].readable:
            self._forget(key)
        elif len(self._deleted) > MAX_DELETED:
            oldest = next(iter(self._deleted))
            if not self._runs[oldest].was_seen:
                self._context.dropped("too_many_endings")
            self._forget(oldest)

    def _forget(self, key: str) -> None:
        del self._runs[key]
        self._deleted.pop(key, None)


def _ended_now(job: Job, outcome: Outcome) -> Run:
    ended = replace(job, state="ended", outcome=outcome, end_time=time.time())
    return Run(replace(ended, reason="", placements=()))


def _was_retried(old: Job, new: Job) -> bool:
    """A manual retry reuses the object: it clears the phase, and resets the start."""
    if old.state == "ended" and new.state != "ended":
        return True
    return bool(old.start_time and new.start_time and new.start_time > old.start_time)


def _first_seen(meter: Meter, before: Meter | None) -> Meter:
    return replace(meter, time=before.time) if before and before.done == meter.done else meter
