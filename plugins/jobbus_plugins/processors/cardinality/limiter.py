"""Holding one family to its limits."""

from collections import Counter
from collections.abc import Container, Iterable
from itertools import compress
from operator import not_

from jobbus.model import Family, Origin, Row, Table
from jobbus.plugin import State
from jobbus_plugins.processors.cardinality.admission import (
    BarredRows,
    JobAdmission,
    JobKey,
    RowAdmission,
)
from jobbus_plugins.processors.cardinality.folding import LabelDropper, Overflow
from jobbus_plugins.processors.cardinality.settings import CardinalitySettings


class FamilyLimiter:
    """Call `receive` on every limiter, then settle the jobs, then call `limit`."""

    def __init__(
        self, family: Family, settings: CardinalitySettings, jobs: JobAdmission, state: State
    ) -> None:
        rule = settings.rule_for(family)
        self._dropper = LabelDropper(family, rule.drop_labels) if rule.drop_labels else None
        self.family = family = self._dropper.family if self._dropper else family
        self._jobs = jobs if family.scope == "job" else None
        max_series = rule.max_series
        if max_series is None and family.scope == "cluster":
            max_series = settings.max_series
        self._rows = None
        if max_series is not None:
            barred = BarredRows(family, max_series, state) if family.cumulative else None
            self._rows = RowAdmission(max_series, barred)
        self._overflow = Overflow(family, max_series, state) if family.summable else None
        self._tables: dict[Origin, Table] = {}
        self._shown: dict[Origin, Table] = {}
        self._due: dict[Origin, Table] = {}
        self._folding: set[Origin] = set()
        self._over_limit: dict[Origin, int] = {}

    @property
    def has_no_limit(self) -> bool:
        return not (self._dropper or self._jobs or self._rows)

    def receive(self, tables: list[Table], now: float) -> None:
        if self._dropper:
            for table in tables:
                self._dropper.add(table.origin, table.items(), now, {})
            tables = self._dropper.tables()
        for table in tables:
            before = self._tables.get(table.origin)
            self._tables[table.origin] = self._due[table.origin] = table
            if self._jobs and not (before and before.rows == table.rows):
                self._jobs.see_table(table)
            if not table.rows:
                del self._tables[table.origin]

    def limit(self, changed_jobs: set[JobKey], now: float) -> list[Table]:
        """Return the tables that may have changed."""
        if self._jobs and changed_jobs:
            for origin, table in self._tables.items():
                if not changed_jobs.isdisjoint(self._jobs.jobs_in[table.key]):
                    self._due[origin] = table
        if not self._due:
            return []
        due, self._due = self._due, {}
        if not self._rows and not self._folding and (not self._jobs or self._jobs.all_admitted):
            self._shown |= due
            for origin in [origin for origin, table in due.items() if not table.rows]:
                del self._shown[origin]
            return list(due.values())
        qualified = {origin: self._of_admitted_jobs(table) for origin, table in due.items()}
        if self._rows:
            for table in qualified.values():
                self._rows.release(table)
        shown = [self._cut(due[origin], table, now) for origin, table in qualified.items()]
        return shown + (self._overflow.tables() if self._overflow else [])

    def dropped(self) -> Counter[str]:
        """Count the rows that are over a limit, by cluster."""
        counts = Counter(self._dropper.left_out if self._dropper else ())
        for origin, count in self._over_limit.items():
            counts[origin.cluster] += count
        return counts

    def _of_admitted_jobs(self, table: Table) -> Table:
        if not self._jobs or self._jobs.admitted.keys() >= self._jobs.jobs_in.get(table.key, set()):
            return table
        return _select(table, [row[:3] in self._jobs.admitted for row in table.rows])

    def _cut(self, whole: Table, qualified: Table, now: float) -> Table:
        origin, shown = whole.origin, qualified
        if self._rows and len(kept := self._rows.admit(qualified)) < len(qualified.rows):
            shown = _select(qualified, _among(qualified.rows, kept))

        over_limit = len(qualified.rows) - len(shown.rows)
        if self._jobs and qualified is not whole:
            over_limit += sum(row[:3] in self._jobs.refused for row in whole.rows)
        self._over_limit.pop(origin, None)
        if over_limit:
            self._over_limit[origin] = over_limit

        (self._folding.discard if shown is whole else self._folding.add)(origin)
        previous = self._shown.pop(origin, None)
        if shown.rows:
            self._shown[origin] = shown
        if self._overflow and shown is whole:
            self._overflow.add(origin, [], now, {})
        elif self._overflow:
            folded = compress(whole.items(), map(not_, _among(whole.rows, set(shown.rows))))
            self._overflow.add(origin, folded, now, dict(previous.items()) if previous else {})
        return shown


def _among(rows: Iterable[Row], chosen: Container[Row]) -> list[bool]:
    return [row in chosen for row in rows]


def _select(table: Table, keep: list[bool]) -> Table:
    rows, values = compress(table.rows, keep), compress(table.values, keep)
    return Table(table.family, table.origin, list(rows), list(values))
