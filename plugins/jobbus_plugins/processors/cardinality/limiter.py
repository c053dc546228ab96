"""Holding one family to its limits."""

from collections import Counter
from collections.abc import Container, Iterable
from itertools import compress
from operator import not_

from jobbus.model import Family, JobKey, Origin, Row, Table
from jobbus.plugin import State
from jobbus_plugins.processors.cardinality.admission import BarredRows, JobAdmission, RowAdmission
from jobbus_plugins.processors.cardinality.folding import LabelDropper, Overflow
from jobbus_plugins.processors.cardinality.settings import CardinalitySettings


class FamilyLimiter:
    """Holds one family to its limits.

    Call `receive` on every limiter, then settle the jobs, then call `limit`.
    """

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
        self._jobs_in: dict[Origin, set[JobKey]] = {}
        self._cut_to: dict[Origin, Table] = {}
        """What is shown of those that are not shown whole."""
        self._over_limit: dict[Origin, int] = {}
        self._over_limit_by_cluster: Counter[str] = Counter()
        self._hidden: list[Table] = []
        self._due: dict[Origin, Table | None] = {}
        """Those that have changed, each as it was before."""

    @property
    def is_due(self) -> bool:
        return bool(self._due or self._hidden)

    @property
    def drops(self) -> bool:
        return bool(self._over_limit or self._dropper)

    def receive(self, tables: list[Table], now: float) -> None:
        if self._dropper:
            for table in tables:
                self._dropper.add(table.origin, table.items(), now, {})
            self._hidden += [table.emptied() for table in tables if table.rows]
            tables = self._dropper.tables()
        elif not (self._jobs or self._rows):
            return
        for table in tables:
            origin = table.origin
            before = self._due[origin] = self._tables.get(origin)
            self._tables[origin] = table
            if self._jobs and not (before and before.rows == table.rows):
                jobs_before = self._jobs_in.get(origin, set())
                self._jobs_in[origin] = self._jobs.see_table(table, jobs_before)
            if not table.rows:
                del self._tables[origin]
                self._jobs_in.pop(origin, None)

    def limit(self, changed_jobs: set[JobKey], now: float) -> list[Table]:
        """Return the tables that are to stand in place of those received, or beside them."""
        due, self._due = self._due, {}
        all_fit = not (self._rows or self._cut_to) and (not self._jobs or self._jobs.all_admitted)
        if all_fit and not self._dropper and all(map(self._meters_fit, due)):
            return []
        for origin, jobs in self._jobs_in.items() if changed_jobs else ():
            if not changed_jobs.isdisjoint(jobs):
                due.setdefault(origin, self._tables[origin])
        wholes = [self._tables.get(it) or Table(self.family, it, [], []) for it in due]
        qualified = list(map(self._of_admitted_jobs, wholes))
        named = list(map(self._of_admitted_meters, qualified))
        if self._rows:
            for table in named:
                self._rows.release(table)
        replacing, self._hidden = self._hidden, []
        for whole, of_jobs, table in zip(wholes, qualified, named, strict=True):
            was_cut_to = self._cut_to.pop(whole.origin, None)
            shown = self._cut(whole, of_jobs, table, was_cut_to or due[whole.origin], now)
            # A withdrawal must pass as it is, since its key may have gone to another family.
            if self._dropper or shown is not whole or (was_cut_to and whole.rows):
                replacing.append(shown)
        return replacing + (self._overflow.tables() if self._overflow and due else [])

    def dropped(self) -> Counter[str]:
        """Count the rows that are over a limit, by cluster."""
        counts = self._over_limit_by_cluster
        # Either `+` leaves out the clusters that are back at zero.
        return counts + self._dropper.left_out if self._dropper else +counts

    def _of_admitted_jobs(self, table: Table) -> Table:
        if not self._jobs or self._jobs.admitted.keys() >= self._jobs_in.get(table.origin, set()):
            return table
        return _select(table, [row[:3] in self._jobs.admitted for row in table.rows])

    def _of_admitted_meters(self, table: Table) -> Table:
        if not self._jobs or "meter" not in self.family.labels:
            return table
        column = self.family.labels.index("meter")
        keep = [self._jobs.admit_meter(row[:3], row[column]) for row in table.rows]
        return table if all(keep) else _select(table, keep)

    def _meters_fit(self, origin: Origin) -> bool:
        table = self._tables.get(origin)
        return not table or self._of_admitted_meters(table) is table

    def _cut(
        self, whole: Table, qualified: Table, shown: Table, previous: Table | None, now: float
    ) -> Table:
        """`qualified` has the rows of admitted jobs, and `shown` those of their admitted meters."""
        origin = whole.origin
        if self._rows and len(kept := self._rows.admit(shown)) < len(shown.rows):
            shown = _select(shown, _among(shown.rows, kept))

        over_limit = len(qualified.rows) - len(shown.rows)
        if self._jobs and qualified is not whole:
            over_limit += sum(row[:3] in self._jobs.refused for row in whole.rows)
        self._over_limit_by_cluster[origin.cluster] += over_limit - self._over_limit.pop(origin, 0)
        if over_limit:
            self._over_limit[origin] = over_limit

        if shown is not whole:
            self._cut_to[origin] = shown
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
