"""Choosing and ordering jobs, before any row is made of them."""

from collections import Counter
from collections.abc import Callable
from typing import Annotated, Any, Literal

from msgspec import Meta, Struct

from jobbus.jobs.listed import Entry, id_order
from jobbus.jobs.results import JobResults
from jobbus.model import Job, JobKey, JobState

Sort = Literal[
    "attention",
    "id",
    "name",
    "user",
    "queue",
    "state",
    "submitted",
    "started",
    "ended",
    "progress",
    "rate",
    "remaining",
    "slack",
    "cpu",
    "memory",
    "gpu",
]

_STATE_ORDER = {"running": 0, "suspended": 1, "unknown": 2, "pending": 3, "ended": 4}
_SORT_FIELDS = {"submitted": "submit_time", "started": "start_time", "ended": "end_time"}
_PROGRESS_FIELDS = {
    "progress": "ratio",
    "rate": "rate",
    "remaining": "remaining_seconds",
    "slack": "slack_seconds",
}


class JobQuery(Struct, frozen=True, kw_only=True):
    """A job must fit every filter that is set, and any one value of each."""

    users: tuple[str, ...] = ()
    queues: tuple[str, ...] = ()
    states: tuple[JobState, ...] = ()
    flags: tuple[str, ...] = ()
    cluster: str = ""
    text: str = ""
    """Words that must all be in its id, name, user, account or queue, in any case."""
    sort: Sort = "attention"
    """`attention`: flagged, running, pending, and then the latest to end. Unknowns come last."""
    descending: bool = False
    limit: Annotated[int, Meta(ge=0)] | None = None
    offset: Annotated[int, Meta(ge=0)] = 0


def select(
    entries: list[Entry], query: JobQuery, results: JobResults
) -> tuple[list[Entry], Counter[str], Counter[str]]:
    """Return those that fit, in order, and the counts that `JobList` has by state and by flag."""
    entries = _narrowed(entries, query)
    flagged = results.flagged()
    flags = {key: results.flags(key, job) for key, job in entries if key in flagged}
    by_state = Counter[str](job.state for _, job in entries)
    by_flag = Counter[str](flag for its in flags.values() for flag in its)
    if query.states:
        entries = [it for it in entries if it[1].state in query.states]
    if wanted := set(query.flags):
        entries = [it for it in entries if not wanted.isdisjoint(flags.get(it[0], ()))]
    if query.sort == "attention":
        return _by_attention(entries, flags)[:: -1 if query.descending else 1], by_state, by_flag
    return _sorted(entries, _sort_value(query.sort, results), query.descending), by_state, by_flag


def _narrowed(entries: list[Entry], query: JobQuery) -> list[Entry]:
    if query.cluster:
        entries = [it for it in entries if it[0].cluster == query.cluster]
    if users := set(query.users):
        entries = [it for it in entries if it[1].user in users]
    if queues := set(query.queues):
        entries = [it for it in entries if not queues.isdisjoint(it[1].queue.split(","))]
    if words := set(query.text.casefold().split()):
        entries = [it for it in entries if all(map(_text_of(it[1]).__contains__, words))]
    return entries


def _text_of(job: Job) -> str:
    return f"{job.id} {job.name} {job.user} {job.account} {job.queue}".casefold()


def _by_attention(entries: list[Entry], flags: dict[JobKey, tuple[str, ...]]) -> list[Entry]:
    groups: dict[str, list[Entry]] = {name: [] for name in ("flagged", *_STATE_ORDER)}
    for entry in entries:
        key, job = entry
        # An unreadable log is the operator's to mend, and may be true of every job.
        troubled = flags.get(key, ()) not in ((), ("log_unreadable",))
        groups["flagged" if troubled else job.state].append(entry)
    groups["ended"].sort(key=lambda it: -(it[1].end_time or 0))
    return [entry for group in groups.values() for entry in group]


def _sort_value(sort: Sort, results: JobResults) -> Callable[[JobKey, Job], Any]:
    if sort == "id":
        return lambda key, job: id_order(job.id)
    if sort == "state":
        return lambda key, job: _STATE_ORDER[job.state]
    if sort in _SORT_FIELDS:
        return lambda key, job: getattr(job, _SORT_FIELDS[sort])
    if sort in ("name", "user", "queue"):
        return lambda key, job: getattr(job, sort).casefold() or None
    current = results.progress if sort in _PROGRESS_FIELDS else results.usage
    field = _PROGRESS_FIELDS.get(sort, f"{sort}_ratio")
    return lambda key, job: getattr(current.get(key), field, None) if job.active else None


def _sorted(
    entries: list[Entry], value_of: Callable[[JobKey, Job], Any], descending: bool
) -> list[Entry]:
    values = [value_of(*entry) for entry in entries]
    known = [position for position, value in enumerate(values) if value is not None]
    known.sort(key=values.__getitem__, reverse=descending)
    unknown = [entry for entry, value in zip(entries, values, strict=True) if value is None]
    return [entries[position] for position in known] + unknown
