"""The latest facts, numbered so that a reader can go on from where it was."""

from collections import Counter, defaultdict, deque
from collections.abc import Iterable
from itertools import chain, takewhile

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from jobbus.jobs.access import OTHERS_PROGRESS, PRIVATE_JOBS, Rights
from jobbus.jobs.api_types import EventPage, EventView
from jobbus.model import Envelope, Fact, ForeignFact, ProgressFact
from jobbus.plugin import matches_any

MAX_EVENTS = 10_000
RECALLED_EVENTS = 100_000
"""At a start. Many more than are kept, since most of them may be of one user's array."""
_FOLDED_WITHIN_SECONDS = 600
_SAME_IN_EACH_TASK = (
    "cluster",
    "scheduler",
    "job_name",
    "user",
    "account",
    "queue",
    "outcome",
    "cause",
    "attempt",
)


class EventFilter(Struct, frozen=True, kw_only=True):
    """An event must fit every filter that is set, and any one value of each."""

    users: tuple[str, ...] = ()
    """In any case."""
    queues: tuple[str, ...] = ()
    jobs: tuple[str, ...] = ()
    """Ids of jobs or of arrays."""
    types: tuple[str, ...] = ()
    """Patterns."""
    cluster: str = ""

    def __call__(self, event: EventView) -> bool:
        def field(name: str) -> str:
            return str(event.fields.get(name, ""))

        return (
            (not self.users or field("user").casefold() in map(str.casefold, self.users))
            and (not self.queues or any(it in self.queues for it in field("queue").split(",")))
            and (not self.jobs or field("job_id") in self.jobs or _array_of(event) in self.jobs)
            and (not self.types or matches_any(event.type, self.types))
            and (not self.cluster or self.cluster == field("cluster"))
        )


def in_time_order(events: Iterable[EventView], fold: bool) -> list[EventView]:
    """With `fold`, like events of one array's tasks become one, under the array's id."""
    ordered: list[EventView] = []
    firsts: dict[object, int] = {}
    more_tasks = Counter[int]()
    for event in sorted(events, key=lambda it: (it.time, it.number)):
        if fold and (array := _array_of(event)):
            fields = event.fields
            kind = (
                array,
                event.type,
                fields.get("cluster"),
                fields.get("outcome"),
                fields.get("cause"),
                fields.get("attempt"),
            )
            if kind in firsts and event.time - ordered[firsts[kind]].time < _FOLDED_WITHIN_SECONDS:
                more_tasks[firsts[kind]] += fields.get("tasks", 1)
                continue
            firsts[kind] = len(ordered)
        ordered.append(event)
    for at, more in more_tasks.items():
        first = ordered[at]
        same = {it: first.fields[it] for it in _SAME_IN_EACH_TASK if it in first.fields}
        tasks = {"job_id": _array_of(first), "tasks": first.fields.get("tasks", 1) + more}
        ordered[at] = replace(first, fields=same | tasks)
    return ordered


def _array_of(event: EventView) -> str | None:
    array, _, task = str(event.fields.get("job_id", "")).partition("_")
    return array if array.isdecimal() and task else None


class Events:
    """Keeps the latest facts. When it is full, the user who has most loses their oldest."""

    def __init__(self) -> None:
        self.last = self._first = 0
        self._by_user: defaultdict[object, deque[tuple[Fact, EventView]]] = defaultdict(deque)
        self._count = 0
        self._evicted: deque[int] = deque(maxlen=RECALLED_EVENTS)

    def add(self, number: int, fact: Envelope[Fact]) -> None:
        self._first, self.last = self._first or number, number
        if not fact.event.internal:
            view = _view(number, fact.kind, fact.event)
            self._by_user[str(view.fields.get("user"))].append((fact.event, view))
            self._count += 1

    def trim(self) -> None:
        while (excess := self._count - MAX_EVENTS) > 0:
            user, its = max(self._by_user.items(), key=lambda it: len(it[1]))
            for _ in range(min(excess, 1 + len(its) // 10)):
                self._evicted.append(its.popleft()[1].number)
                self._count -= 1
            if not its:
                del self._by_user[user]

    def following(self, after: int, limit: int, wanted: EventFilter, rights: Rights) -> EventPage:
        if after > self.last:  # the reader's number is from another journal
            after = 0
        fitting, withheld = self._fitting(after, wanted, rights)
        fitting.sort(key=lambda it: it.number)
        fitting = fitting[after:] if after < 0 else fitting
        last = fitting[limit].number - 1 if len(fitting) > limit else self.last
        missed = 0
        # How many events other users have had is none of this one's business.
        if after > 0 and after < last and not rights.viewer.only_own:
            missed = max(0, self._first - after - 1) + sum(
                after < it <= last for it in self._evicted
            )
        return EventPage(last=last, events=tuple(fitting[:limit]), missed=missed, withheld=withheld)

    def latest(self, offset: int, limit: int, wanted: EventFilter, rights: Rights) -> EventPage:
        fitting, withheld = self._fitting(0, wanted, rights)
        ordered = in_time_order(fitting, fold=not wanted.jobs)[::-1]
        shown = tuple(ordered[offset : offset + limit])
        return EventPage(last=self.last, events=shown, total=len(ordered), withheld=withheld)

    def _fitting(
        self, after: int, wanted: EventFilter, rights: Rights
    ) -> tuple[list[EventView], str]:
        """Also say what is withheld."""
        newer = chain.from_iterable(
            takewhile(lambda it: it[1].number > after, reversed(its))
            for its in self._by_user.values()
        )
        fitting, withheld = [], ""
        for fact, view in newer:
            if not rights.sees_fact(fact):
                is_progress = isinstance(fact, ProgressFact) and withheld != PRIVATE_JOBS
                withheld = OTHERS_PROGRESS if is_progress else PRIVATE_JOBS
            elif wanted(view):
                fitting.append(view)
        return fitting, rights.hidden_jobs or ("" if rights.viewer.only_own else withheld)


def _view(number: int, kind: str, fact: Fact) -> EventView:
    fields = msgspec.structs.asdict(fact)
    if isinstance(fact, ForeignFact):
        fields = fields.pop("fields") | fields
    known = {name: it for name, it in fields.items() if it is not None and name != "time"}
    return EventView(number=number, type=kind, time=fact.time, fields=msgspec.to_builtins(known))
