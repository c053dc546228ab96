"""Which jobs, and which rows, have series of their own."""

from collections import Counter
from heapq import nsmallest
from math import inf

from jobbus.model import Family, Job, JobIndex, JobKey, Origin, Row, Table, make_key
from jobbus.model.names import WHOLE_JOB_METER
from jobbus.plugin import State
from jobbus_plugins.processors.cardinality.settings import CardinalitySettings


class JobAdmission:
    """Chooses the jobs that have series of their own.

    A job holds a slot for as long as some table has a row for it.
    """

    def __init__(self, settings: CardinalitySettings) -> None:
        self._max_jobs, self._max_meters = settings.max_jobs, settings.max_meters
        self._filter = settings.jobs
        self._meters: dict[Row, set[str]] = {}
        self._index = JobIndex()
        self._mentions: Counter[JobKey] = Counter()
        self._unsettled = False
        self._last_jobs_of: dict[Origin, tuple[list[Row], set[JobKey]]] = {}
        self.admitted: dict[JobKey, bool] = {}
        """With whether each holds GPUs."""
        self.refused: set[JobKey] = set()
        """Those that qualify, but for which there is no room."""

    def use(self, index: JobIndex) -> None:
        self._index, self._unsettled = index, True

    def see_table(self, table: Table, before: set[JobKey]) -> set[JobKey]:
        """Return its jobs. `before` are those of its predecessor."""
        # An origin's tables mostly have the same jobs, and can share one set.
        last_rows, last = self._last_jobs_of.pop(table.origin, ([], set()))
        now = last if table.rows is last_rows else {JobKey(*row[:3]) for row in table.rows}
        if now is not last and now == last:
            now = last
        if now:
            self._last_jobs_of[table.origin] = table.rows, now
        if now != before:
            self._unsettled = True
            self._mentions.update(now - before)
            for job in before - now:
                self._mentions[job] -= 1
                if not self._mentions[job]:
                    del self._mentions[job]
        return now

    def admit_meter(self, job: Row, meter: str) -> bool:
        """A name keeps its slot until the job ends, or a meter for each file would never stop."""
        names = self._meters.setdefault(job, set())
        if len(names) < self._max_meters:
            names.add(meter)
        return meter in names or meter == WHOLE_JOB_METER

    @property
    def all_admitted(self) -> bool:
        return len(self.admitted) == len(self._mentions)

    def settle(self) -> set[JobKey]:
        """Hand out the slots, and return the jobs that have gained or lost one."""
        if not self._unsettled:
            return set()
        self._unsettled = False
        self._meters = {key: it for key, it in self._meters.items() if key in self._mentions}
        if not self._filter and len(self._mentions) <= self._max_jobs:
            had_gpus, refused = self.admitted.get, set()
            admitted = {key: had_gpus(key) or self._has_gpus(key) for key in self._mentions}
        else:
            ranks = {key: rank for key in self._mentions if (rank := self._rank(key))}
            chosen = nsmallest(self._max_jobs, ranks, key=ranks.__getitem__)
            admitted = {key: not ranks[key][0] for key in chosen}
            refused = ranks.keys() - admitted
        changed = (admitted.keys() ^ self.admitted.keys()) | (refused ^ self.refused)
        self.admitted, self.refused = admitted, refused
        return changed

    def _job(self, key: JobKey) -> Job | None:
        job = self._index.get(key)
        return job if job and job.active else None

    def _has_gpus(self, key: JobKey) -> bool:
        return bool((job := self._job(key)) and job.gpus)

    def _rank(self, key: JobKey) -> tuple[bool, bool, float, JobKey] | None:
        """GPU jobs first, then those with a slot, then the oldest. None does not qualify."""
        job = self._job(key)
        newcomer = key not in self.admitted
        if job is None:  # only a node reports it, or its scheduler is silent
            if newcomer and self._filter:
                return None
            return not self.admitted.get(key), newcomer, inf, key
        if self._filter and not self._filter.accepts(job):
            return None
        return not job.gpus, newcomer, job.start_time or inf, key


class RowAdmission:
    """The first rows of one family to arrive are kept, for as long as they last."""

    def __init__(self, max_series: int, barred: "BarredRows | None") -> None:
        """Without `barred`, a row that was refused may take a slot that comes free."""
        self._max_series = max_series
        self._barred = barred
        self._kept: dict[Origin, set[Row]] = {}
        self._kept_count = 0

    def release(self, table: Table) -> None:
        """Free the slots of rows that are gone. Do so for every changed table before `admit`."""
        kept = self._kept.pop(table.origin, set())
        staying = kept.intersection(table.rows)
        self._kept_count -= len(kept) - len(staying)
        self._kept[table.origin] = staying

    def admit(self, table: Table) -> set[Row]:
        """Return the rows of `table` that are kept."""
        kept = self._kept.pop(table.origin)
        barred = self._barred.of(table.origin) if self._barred else set()
        waiting = [row for row in table.rows if row not in kept]
        entering = [row for row in waiting if row not in barred]
        entering = entering[: self._max_series - self._kept_count]
        before = len(kept)
        kept.update(entering)
        self._kept_count += len(kept) - before
        if kept:
            self._kept[table.origin] = kept
        if self._barred and table.rows:
            self._barred.replace(table.origin, set(waiting) - kept)
        return kept


class BarredRows:
    """A counter's folded rows. They stay folded, or their past would be counted twice.

    That holds across restarts, until the limit changes and the overflow row starts again.
    """

    def __init__(self, family: Family, max_series: int, state: State) -> None:
        self._name = family.name
        self._rule = make_key(max_series, *family.labels)
        self._saved = state.mapping("barred", tuple[str, set[Row]])

    def of(self, origin: Origin) -> set[Row]:
        rule, rows = self._saved.get(self._key(origin), ("", set()))
        return rows if rule == self._rule else set()

    def replace(self, origin: Origin, rows: set[Row]) -> None:
        if rows:
            self._saved[self._key(origin)] = self._rule, rows
        else:
            self._saved.pop(self._key(origin), None)

    def _key(self, origin: Origin) -> str:
        return make_key(self._name, origin.cluster, origin.key)
