"""Lists of jobs that cache what requests work out from them, for as long as their queue stands."""

from bisect import bisect
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable
from functools import cached_property
from itertools import accumulate
from typing import Any

from jobbus.model import Job, JobKey

Entry = tuple[JobKey, Job]
Sorted = tuple[list[tuple[Any, Entry]], list[Entry]]
"""Those that have a value, each with it and in its order; and those that have none."""

_CACHED_SUBSETS = 64


def id_order(job_id: str) -> tuple[int, str, int, str]:
    """Put 9 before 10, 6_9 before 6_10, and names after numbers."""
    head, _, tail = job_id.partition("_")
    return len(head) if head[:1].isdigit() and "-" not in head else 1000, head, len(tail), tail


class Roster:
    """Some jobs of one cluster and scheduler, in the order of their ids."""

    def __init__(
        self, place: tuple[str, str], entries: list[Entry], reason_texts: dict[str, str]
    ) -> None:
        self.place, self.entries, self.reason_texts = place, entries, reason_texts
        self._subsets: dict[Hashable, Roster] = {}
        self._sorted: dict[Hashable, Sorted] = {}

    @classmethod
    def of(cls, place: tuple[str, str], jobs: Iterable[Job], texts: dict[str, str]) -> "Roster":
        ordered = sorted(jobs, key=lambda job: id_order(job.id))
        return cls(place, [(JobKey(*place, job.id), job) for job in ordered], texts)

    def subset(self, name: Hashable, choose: Callable[["Roster"], list[Entry]]) -> "Roster":
        """The same `name` must always come with the same choice."""
        subset = self._subsets.pop(name, None)
        self._subsets[name] = subset = subset or Roster(self.place, choose(self), self.reason_texts)
        if len(self._subsets) > _CACHED_SUBSETS:
            del self._subsets[next(iter(self._subsets))]
        return subset

    def sorted_by(self, name: str, value_of: Callable[[Job], Any], descending: bool) -> Sorted:
        if (name, descending) not in self._sorted:
            pairs = [(value_of(entry[1]), entry) for entry in self.entries]
            known = [it for it in pairs if it[0] is not None]
            known.sort(key=lambda it: it[0], reverse=descending)
            self._sorted[name, descending] = known, [it[1] for it in pairs if it[0] is None]
        return self._sorted[name, descending]

    @cached_property
    def by_key(self) -> dict[JobKey, Job]:
        return dict(self.entries)

    @cached_property
    def by_state(self) -> dict[str, list[Entry]]:
        groups = defaultdict[str, list[Entry]](list)
        for entry in self.entries:
            groups[entry[1].state].append(entry)
        return dict(groups)

    def in_state(self, state: str) -> "Roster":
        return self.subset(state, lambda it: it.by_state.get(state, []))

    @cached_property
    def job_counts(self) -> Counter[str]:
        """By state, with an array as its tasks."""
        return Counter({it: sum(job.tasks for _, job in its) for it, its in self.by_state.items()})

    @cached_property
    def reason_counts(self) -> Counter[str]:
        counts = Counter[str]()
        for _, job in self.by_state.get("pending", ()):
            counts[job.reason] += job.tasks
        return counts

    @cached_property
    def requests(self) -> Counter[tuple[str, float | None, int | None]]:
        """How many pending jobs there are of each queue, number of CPUs and number of GPUs."""
        counts = Counter[tuple[str, float | None, int | None]]()
        for _, job in self.by_state.get("pending", ()):
            counts[job.queue, job.cpus, job.gpus] += job.tasks
        return +counts

    def with_word(self, word: str) -> list[Entry]:
        (text, starts), found, at = self._text, [], 0
        while (at := text.find(word, at)) >= 0:
            found.append(self.entries[(following := bisect(starts, at)) - 1])
            at = starts[following]
        return found

    @cached_property
    def _text(self) -> tuple[str, list[int]]:
        """All that a search looks through, and where each entry's part starts."""
        said = self.reason_texts
        parts = [
            f"{job.id} {job.name} {job.user} {job.account} {job.queue} {job.native_id} "
            f"{job.reason} {said.get(job.reason, '')} ".casefold()
            for _, job in self.entries
        ]
        return "".join(parts), list(accumulate(map(len, parts), initial=0))

    @cached_property
    def task_groups(self) -> list[Entry]:
        return [it for it in self.entries if it[1].array and it[1].array.grouped]
