"""Every job that has reported and is still alive."""

import itertools
import threading
import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cache
from http import HTTPStatus
from typing import NamedTuple

from jobbus.model import POLLS_UNTIL_GONE, Envelope, Job, JobIndex, JobKey, JobMeters, Owner, Queue
from jobbus.plugin import CollectorContext
from jobbus_plugins.collectors.reports.bodies import RelayedMeters, Report
from jobbus_plugins.collectors.reports.callers import Callers, JobFolder, Presence, Steps
from jobbus_plugins.collectors.reports.meters import Meters
from jobbus_plugins.collectors.reports.quotas import SeenKeys
from jobbus_plugins.collectors.reports.saved_counts import SavedCount, SavedCounts
from jobbus_plugins.collectors.reports.settings import ReportsSettings
from jobbus_plugins.common.http_server import Peer, RequestError

_MAX_PRESENCES = 32


class JobName(NamedTuple):
    """As in `JobMeters`."""

    scheduler: str
    job_id: str = ""
    key: str = ""


@dataclass(frozen=True)
class Reporter:
    job: JobName
    user: str
    """Whose quotas it uses."""
    peer: Peer | None = None
    presence: Presence | None = None

    def count_key(self, meter: str) -> str:
        """A requeued job has a new cgroup folder, and so does not go on from its old counts."""
        folder = self.presence.inode if isinstance(self.presence, JobFolder) else None
        return SeenKeys.digest(*self.job, self.peer and self.peer.uid, folder, meter).hex()


@dataclass
class _Entry:
    user: str
    uid: int | None
    serial: int = field(default_factory=itertools.count().__next__)
    meters: Meters = field(default_factory=Meters)
    presences: tuple[Presence, ...] = ()
    """Several, since each task of a Nomad allocation has a cgroup of its own."""
    count_keys: dict[str, str] = field(default_factory=dict)
    """By name: the meters that have had an increment, and so must be saved."""
    heard_at: float = 0.0
    attempt: int | None = None
    """That which its queue has shown running."""
    unlisted_in: set[float] = field(default_factory=set)
    """The times of the queues that have left it out since."""


class ReportStore:
    """Keeps each job's meters, for any thread. It reads nothing that can block under its lock."""

    def __init__(
        self, settings: ReportsSettings, context: CollectorContext, callers: Callers
    ) -> None:
        self._queues: Sequence[Envelope[Queue]] = ()
        self._index = JobIndex()
        self._settings = settings
        self._context = context
        self._callers = callers
        self._lock = threading.Lock()
        self._entries: dict[JobName, _Entry] = {}
        self._jobs_of_user: Counter[str] = Counter()
        self._keys = SeenKeys(context)
        self._counts = SavedCounts(context.state, settings.forget_after)

    def find(self, name: JobName) -> Job | None:
        """Return the job's record, if this daemon has a queue that lists it."""
        index, cluster = self._index, self._context.cluster
        owned = name.key and index.job_of(cluster, Owner(name.scheduler, name.key))
        return index.get(owned or JobKey(cluster, name.scheduler, name.job_id))

    def take(self, reporter: Reporter, said: Report | RelayedMeters) -> None:
        known = self._entries.get(reporter.job)
        new_place = known and reporter.presence and reporter.presence not in known.presences
        if known and new_place and self._has_left(known, self._callers.processes.steps):
            self._forget(reporter.job, known)
        with self._lock:
            entry = self._entries.get(reporter.job) or self._new_entry(reporter)
            if isinstance(said, Report):
                self._take_report(entry, said, reporter)
            else:
                self._take_relay(entry, said, reporter)
            entry.heard_at = time.monotonic()
            if reporter.presence and reporter.presence not in entry.presences:
                entry.presences = (*entry.presences, reporter.presence)[-_MAX_PRESENCES:]
            if reporter.job not in self._entries:
                self._entries[reporter.job] = entry
                self._jobs_of_user[entry.user] += 1
                self._note_attempt(reporter.job, entry)

    def living(self) -> tuple[JobMeters, ...]:
        """Forget the jobs that are over, and give the rest."""
        self._queues = [
            it for it in self._context.latest(Queue) if it.cluster == self._context.cluster
        ]
        self._index = JobIndex(self._queues)
        steps = cache(self._callers.processes.steps)
        for name, entry in self._entries.copy().items():
            if self._has_left(entry, steps) or self._is_over(name, entry):
                self._forget(name, entry)
            else:
                self._note_attempt(name, entry)
        with self._lock:
            self._jobs_of_user = +self._jobs_of_user
            self._keys.keep_only(self._jobs_of_user)
            return tuple(
                JobMeters(
                    **name._asdict(),
                    meters=tuple(entry.meters.by_name.values()),
                    resumable=entry.meters.resumable,
                    loss_not_finite=entry.meters.loss_not_finite,
                )
                for name, entry in self._entries.items()
            )

    def save(self) -> None:
        with self._lock:
            live = {}
            for entry in self._entries.values():
                meters = entry.meters.by_name
                entry.count_keys = {it: key for it, key in entry.count_keys.items() if it in meters}
                for name, key in entry.count_keys.items():
                    meter = meters[name]
                    live[key] = SavedCount(meter.done, meter.total, entry.attempt, meter.time)
            self._counts.save(live)

    def _new_entry(self, reporter: Reporter) -> _Entry:
        if self._jobs_of_user[reporter.user] >= self._settings.max_jobs_per_user:
            limit = "max_jobs_per_user"
        elif len(self._entries) >= self._settings.max_jobs:
            limit = "max_jobs"
        else:
            return _Entry(reporter.user, reporter.peer.uid if reporter.peer else None)
        problem = f"as many jobs are reporting as the daemon's `{limit}` allows"
        raise RequestError(HTTPStatus.TOO_MANY_REQUESTS, problem, "too_many_jobs")

    def _take_report(self, entry: _Entry, report: Report, reporter: Reporter) -> None:
        digest = SeenKeys.digest(entry.serial, report.meter, report.key)
        if not self._keys.holds(entry.user, digest):
            key, job = reporter.count_key(report.meter), self.find(reporter.job)
            saved = self._counts.find(key, job.attempt if job else None)
            entry.meters.take_report(report, time.time(), saved)
            if report.counts:
                self._counts.claim(key)
            if report.increment or saved:
                entry.count_keys.setdefault(report.meter, key)
            if report.key:
                self._keys.add(entry.user, digest)

    def _take_relay(self, entry: _Entry, relay: RelayedMeters, reporter: Reporter) -> None:
        pid, is_running = (
            reporter.peer.pid if reporter.peer else None,
            self._callers.processes.is_running,
        )
        if left_out := entry.meters.take_relay(relay, pid, is_running, time.time()):
            self._context.dropped("too_many_meters", left_out)

    def _note_attempt(self, name: JobName, entry: _Entry) -> None:
        job = self.find(name)
        if job and job.active:
            entry.attempt = job.attempt

    def _has_left(self, entry: _Entry, steps: Steps) -> bool:
        presences = entry.presences
        return bool(presences) and not any(self._callers.is_here(it, steps) for it in presences)

    def _is_over(self, name: JobName, entry: _Entry) -> bool:
        job, has_run = self.find(name), entry.attempt is not None
        if job:
            entry.unlisted_in.clear()
            requeued = has_run and (job.state == "pending" or job.attempt != entry.attempt)
            anothers = None not in (job.uid, entry.uid) and job.uid != entry.uid
            if job.state == "ended" or requeued or anothers:
                return True
        elif has_run and (polled_at := self._should_be_listed_at(name)):
            entry.unlisted_in.add(polled_at)
            if len(entry.unlisted_in) >= POLLS_UNTIL_GONE:
                return True
        if entry.presences or (job and job.active):
            return False
        return time.monotonic() - entry.heard_at > self._settings.forget_after

    def _should_be_listed_at(self, name: JobName) -> float | None:
        """Return the time of the queue that should list the job, if one should."""
        its = [
            it for it in self._queues if name.scheduler in (it.event.scheduler, it.event.runs_in)
        ]
        return its[0].time if its and not any(it.event.unreadable for it in its) else None

    def _forget(self, name: JobName, entry: _Entry) -> None:
        with self._lock:
            if self._entries.get(name) is entry:
                del self._entries[name]
                self._jobs_of_user[entry.user] -= 1
