"""Counting facts, in saved state."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import get_args

from msgspec import Struct
from msgspec.structs import replace

from jobbus.model import (
    SCHEDULER_LABELS,
    Distribution,
    Family,
    JobEnded,
    JobFact,
    JobRequeued,
    JobStarted,
    JobSubmitted,
    Origin,
    Outcome,
    RequeueCause,
    Row,
    Table,
)
from jobbus.plugin import State
from jobbus_plugins.processors.queue_labels import QueueLabels

_LABELS = (*SCHEDULER_LABELS, "queue")
_MINUTE, _HOUR, _DAY = 60, 3600, 86400

SUBMITTED = Family(
    "jobbus_jobs_submitted_total",
    "Jobs submitted since jobbus first polled. A requeue is no submission.",
    _LABELS,
    type="counter",
    summable=True,
)
STARTED = Family(
    "jobbus_jobs_started_total",
    "Jobs started since jobbus first polled. A requeued job starts again.",
    _LABELS,
    type="counter",
    summable=True,
)
ENDED = Family(
    "jobbus_jobs_ended_total",
    "Jobs ended since jobbus first polled, by outcome. A requeue is no ending.",
    (*_LABELS, "outcome"),
    type="counter",
    summable=True,
)
WAIT = Family(
    "jobbus_queue_wait_seconds",
    "Time from a job's submission, or requeue, to its start.",
    _LABELS,
    type="histogram",
    summable=True,
    buckets=(
        *(1, 10, 30, _MINUTE, 5 * _MINUTE, 15 * _MINUTE, 30 * _MINUTE),
        *(_HOUR, 3 * _HOUR, 6 * _HOUR, 12 * _HOUR, _DAY, 3 * _DAY, 7 * _DAY),
    ),
)


ELIGIBLE_WAIT = replace(
    WAIT,
    name="jobbus_queue_eligible_wait_seconds",
    help="Time to a job's start from when it could first have started: no holds, dependencies or "
    "begin times.",
)
REQUEUED = Family(
    "jobbus_jobs_requeued_total",
    "Attempts that ended with their job back in the queue, by cause.",
    (*_LABELS, "cause"),
    type="counter",
    summable=True,
)
FAMILIES = (SUBMITTED, STARTED, REQUEUED, ENDED, WAIT, ELIGIBLE_WAIT)
_NO_WAITS = Distribution.empty(WAIT.buckets)


class _Counts(Struct, frozen=True):
    """The counts of one queue, or of one user or account in it."""

    submitted: int = 0
    started: int = 0
    ended: dict[str, int] = {}
    wait: Distribution = _NO_WAITS
    eligible_wait: Distribution = _NO_WAITS
    requeued: dict[str, int] = {}

    def __add__(self, other: "_Counts") -> "_Counts":
        return _Counts(
            self.submitted + other.submitted,
            self.started + other.started,
            dict(Counter(self.ended) + Counter(other.ended)),
            self.wait + other.wait,
            self.eligible_wait + other.eligible_wait,
            dict(Counter(self.requeued) + Counter(other.requeued)),
        )


class Counters:
    """Counts submissions, starts and endings, in saved state.

    Keys hold a user and an account, empty unless in `by`, so that `by` can be changed.
    """

    def __init__(self, state: State, by: tuple[str, ...]) -> None:
        self._totals = state.rows("counts", _Counts)
        self._by = tuple(label for label in ("user", "account") if label in by)
        self._labels = QueueLabels(state)
        self._labels.admit((row[2], "") for row in self._totals)  # a counter keeps its label

    def include_queue(self, cluster: str, scheduler: str, queue: str) -> None:
        """Start at zero, since Prometheus cannot see the rise of a series that begins at 1."""
        if not self._by:
            self._totals.setdefault((cluster, scheduler, queue, "", ""), _Counts())

    def count(self, facts: Sequence[JobFact]) -> None:
        self._labels.admit((fact.queue, fact.user) for fact in facts)
        added: defaultdict[Row, _Counts] = defaultdict(_Counts)
        for fact in facts:
            user = fact.user if "user" in self._by else ""
            account = fact.account if "account" in self._by else ""
            row: Row = fact.cluster, fact.scheduler, self._labels.of(fact.queue), user, account
            added[row] += _counts_of(fact)
        for row, counts in added.items():
            self._totals[row] = self._totals.get(row, _Counts()) + counts

    def tables(self) -> Iterator[Table]:
        groups: defaultdict[Origin, defaultdict[Row, _Counts]] = defaultdict(
            lambda: defaultdict(_Counts)
        )
        for (cluster, scheduler, queue, user, account), counts in self._totals.items():
            breakdown = [{"user": user, "account": account}[label] for label in self._by]
            row = cluster, scheduler, self._labels.of(queue), *breakdown
            groups[Origin(cluster, scheduler)][row] += counts
        labels = (*_LABELS, *self._by)
        for origin, rows in groups.items():
            plain = {SUBMITTED: "submitted", STARTED: "started", WAIT: "wait"}
            if any(it.eligible_wait != _NO_WAITS for it in rows.values()):  # not all schedulers say
                plain[ELIGIBLE_WAIT] = "eligible_wait"
            for family, field in plain.items():
                values = {row: getattr(counts, field) for row, counts in rows.items()}
                yield replace(family, labels=labels).table(values, origin)
            for family, field, words in [
                (ENDED, "ended", Outcome),
                (REQUEUED, "requeued", RequeueCause),
            ]:
                values = {
                    (*row, word): getattr(counts, field).get(word, 0)
                    for row, counts in rows.items()
                    for word in get_args(words)
                }
                yield replace(family, labels=(*labels, family.labels[-1])).table(values, origin)


def _counts_of(fact: JobFact) -> _Counts:
    if isinstance(fact, JobSubmitted):
        return _Counts(submitted=fact.tasks)
    if isinstance(fact, JobEnded):
        return _Counts(ended={fact.outcome: fact.tasks})
    if isinstance(fact, JobRequeued):
        return _Counts(requeued={fact.cause: fact.tasks})
    if not isinstance(fact, JobStarted):
        return _Counts()
    wait, eligible_wait = (
        _NO_WAITS if seconds is None else Distribution.of(seconds, WAIT.buckets)
        for seconds in (fact.wait_seconds, fact.eligible_wait_seconds)
    )
    return _Counts(started=fact.tasks, wait=wait, eligible_wait=eligible_wait)
