"""Choosing and ordering jobs, before any row is made of them."""

import heapq
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import chain, islice, starmap
from operator import attrgetter, itemgetter
from typing import Annotated, Any, Literal, get_args

from msgspec import Meta, Struct

from jobbus.jobs.access import Rights
from jobbus.jobs.results import JobResults
from jobbus.jobs.rosters import Entry, Roster, id_order
from jobbus.model import Job, JobKey, JobResult, JobState, Outcome
from jobbus.model.ranges import holds_index

STATES_AND_OUTCOMES = tuple(dict.fromkeys([*get_args(JobState), *get_args(Outcome)]))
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
    "wasted",
    "priority",
]

_STATE_ORDER = {"running": 0, "suspended": 1, "unknown": 2, "pending": 3, "ended": 4}
_OF_THE_RECORD: dict[str, Callable[[Job], Any]] = {
    "id": lambda job: id_order(job.id),
    "name": lambda job: job.name.casefold() or None,
    "user": lambda job: job.user.casefold() or None,
    "queue": lambda job: job.queue.casefold() or None,
    "state": lambda job: _STATE_ORDER[job.state],
    "submitted": attrgetter("submit_time"),
    "started": attrgetter("start_time"),
    "ended": attrgetter("end_time"),
    "priority": attrgetter("priority"),
}
_OF_USAGE = {it: f"{it}_ratio" for it in ("cpu", "memory", "gpu")} | {"wasted": "gpu_hours_wasted"}
_FIGURES = _OF_USAGE | {
    "progress": "ratio",
    "rate": "rate",
    "remaining": "remaining_seconds",
    "slack": "slack_seconds",
}
_FEW_JOBS = 5000


class JobQuery(Struct, frozen=True, kw_only=True):
    """A job must fit every filter that is set, and any one value of each."""

    users: tuple[str, ...] = ()
    """In any case."""
    queues: tuple[str, ...] = ()
    states: tuple[JobState | Outcome, ...] = ()
    reasons: tuple[str, ...] = ()
    flags: tuple[str, ...] = ()
    cluster: str = ""
    array: str = ""
    text: str = ""
    """Words that must all be in its ids, name, user, account, queue or reason, in any case."""
    sort: Sort = "attention"
    """`attention`: flagged, running, pending, and then the latest to end. Unknowns come last."""
    descending: bool = False
    limit: Annotated[int, Meta(ge=0)] | None = None
    offset: Annotated[int, Meta(ge=0)] = 0


class Selection:
    """The jobs that fit a query, of those that a viewer may see.

    It does work for each job only where a roster has not cached it, or the job has figures.
    """

    def __init__(
        self, rosters: list[Roster], query: JobQuery, results: JobResults, rights: Rights
    ) -> None:
        self._query, self._results, self._rights = query, results, rights
        # Before any filter or order, or those would give away what is left out.
        self.visible = [self._visible(it) for it in rosters]
        self.counted = [
            self._narrowed(it) for it in self.visible if query.cluster in ("", it.place[0])
        ]
        """Those that fit all filters but the ones on state, reason and flag."""
        self.flags = (
            {
                key: flags
                for roster in self.counted
                for key in results.flagged.keys() & roster.by_key.keys()
                if (flags := results.flags(key, job := roster.by_key[key], rights.sees_output(job)))
            }
            if results.flagged
            else {}
        )
        self._fitting = [self._in_states(it) for it in self.counted]
        if wanted := set(query.flags):
            keys = {key for key, flags in self.flags.items() if not wanted.isdisjoint(flags)}
            self._fitting = [Roster(it.place, _among(it, keys), {}) for it in self._fitting]
        self.total = sum(len(it.entries) for it in self._fitting)

    def page(self) -> list[Entry]:
        query = self._query
        if query.sort == "attention":
            ordered = (
                reversed(list(self._by_attention())) if query.descending else self._by_attention()
            )
        elif query.sort in _OF_THE_RECORD:
            ordered = _merged(self._fitting, query.sort, query.descending)
        else:
            ordered = self._by_figure()
        return list(islice(ordered, query.offset, query.limit and query.offset + query.limit))

    def hides_progress(self) -> bool:
        private = () if self._rights.viewer.sees_all else self._results.private
        jobs = (it.by_key[key] for it in self.visible for key in private if key in it.by_key)
        return not all(map(self._rights.sees_output, jobs))

    def _visible(self, roster: Roster) -> Roster:
        rights = self._rights
        public = [rights.is_public(*roster.place, named) for named in (False, True)]
        if rights.viewer.sees_all or all(public):
            return roster
        name = rights.viewer, *public
        return roster.subset(name, lambda it: [e for e in it.entries if rights.sees_job(*e)])

    def _narrowed(self, roster: Roster) -> Roster:
        query = self._query
        if users := frozenset(map(str.casefold, query.users)):
            roster = roster.subset(("users", users), _where(lambda it: it.user.casefold() in users))
        if queues := frozenset(query.queues):
            in_one = _where(lambda it: not queues.isdisjoint(it.queue.split(",")))
            roster = roster.subset(("queues", queues), in_one)
        if array := query.array:
            roster = roster.subset(("array", array), _where(lambda it: _array_of(it) == array))
        for word in sorted(set(query.text.casefold().split())):
            roster = roster.subset(("word", word), partial(_with_word, word))
        return roster

    def _in_states(self, roster: Roster) -> Roster:
        states, reasons = self._query.states, self._query.reasons
        if states:
            outcomes = set(states) - {"unknown"}
            fits = _where(lambda it: it.state in states or it.outcome in outcomes)
            roster = roster.subset(("states", states), fits)
        if reasons:
            roster = roster.subset(("reasons", reasons), _where(lambda it: it.reason in reasons))
        return roster

    def _by_attention(self) -> Iterator[Entry]:
        # An unreadable log is the operator's to mend, and may be true of every job.
        troubled = {key for key, flags in self.flags.items() if flags != ("log_unreadable",)}
        for roster in self._fitting:
            yield from _among(roster, troubled)
        for state in _STATE_ORDER:
            groups = [it.in_state(state) for it in self._fitting]
            entries = chain.from_iterable(it.entries for it in groups)
            ordered = _merged(groups, "ended", True) if state == "ended" else entries
            yield from (it for it in ordered if it[0] not in troubled)

    def _by_figure(self) -> Iterator[Entry]:
        """Sort the results, and look up only the jobs of those that reach the page."""
        sort, results = self._query.sort, self._results
        figure_of = attrgetter(_FIGURES[sort])
        current: Iterable[JobResult]
        if is_of_usage := sort in _OF_USAGE:
            final = (it.usage for it in results.final.values())
            current = chain(results.usage.values(), results.by_scheduler.values(), final)
        else:
            current = results.progress.values()

        def result_of(key: JobKey, job: Job) -> JobResult | None:
            if is_of_usage:
                return results.usage_of(key, job)
            return results.progress_of(key, job, self._rights.sees_output(job))

        entries = [it.entries for it in self._fitting]
        if self.total < _FEW_JOBS:
            current = filter(None, starmap(result_of, chain(*entries)))
        known = [it for it in current if figure_of(it) is not None]
        known.sort(key=figure_of, reverse=self._query.descending)
        for result in known:
            for roster in self._fitting:
                if (job := roster.by_key.get(key := result.job)) and result_of(key, job) is result:
                    yield key, job
        for entry in chain(*entries):
            if not (its := result_of(*entry)) or figure_of(its) is None:
                yield entry


def added(counts: Iterable[Counter[str]]) -> dict[str, int]:
    return dict(sum(counts, Counter[str]()))


def _merged(rosters: list[Roster], sort: str, descending: bool) -> Iterator[Entry]:
    parts = [it.sorted_by(sort, _OF_THE_RECORD[sort], descending) for it in rosters]
    known = heapq.merge(*(it[0] for it in parts), key=itemgetter(0), reverse=descending)
    return chain(map(itemgetter(1), known), *(it[1] for it in parts))


def _where(fits: Callable[[Job], object]) -> Callable[[Roster], list[Entry]]:
    return lambda roster: [it for it in roster.entries if fits(it[1])]


def _among(roster: Roster, keys: set[JobKey]) -> list[Entry]:
    if len(keys) * 50 > len(roster.entries):  # so many that to sort them would cost more
        return [it for it in roster.entries if it[0] in keys]
    found = sorted(keys & roster.by_key.keys(), key=lambda key: id_order(key.id)) if keys else ()
    return [(key, roster.by_key[key]) for key in found]


def _array_of(job: Job) -> str:
    return job.array.id if job.array else ""


def _with_word(word: str, roster: Roster) -> list[Entry]:
    """A task's id also finds the group in which it waits."""
    found = roster.with_word(word)
    array, _, index = word.partition("_")
    for entry in roster.task_groups if index.isdecimal() and len(index) < 20 else ():
        tasks = entry[1].array
        if tasks and tasks.id == array and holds_index(tasks.indexes, int(index)):
            found.append(entry)
    return found
