"""The `cardinality` processor."""

from collections import defaultdict
from collections.abc import Iterator

from jobbus.model import NODE_LABELS, Family, Origin, Queue, Row, Table
from jobbus.plugin import Processor, Register, Tick, hookimpl
from jobbus_plugins.processors.cardinality.admission import JobAdmission
from jobbus_plugins.processors.cardinality.limiter import FamilyLimiter
from jobbus_plugins.processors.cardinality.settings import CardinalitySettings

SERIES_DROPPED = Family(
    "jobbus_series_dropped",
    'Rows over a limit: folded into one with overflow="true", or left out where a sum means '
    "nothing. Absent for a family within its limits.",
    (*NODE_LABELS, "family"),
    summable=True,
    scope="node",
)


class Cardinality(Processor):
    """Bounds the number of series, and keeps the totals."""

    inputs = (Queue, Table)
    families = (SERIES_DROPPED,)
    order = 900
    always_on = True
    rewrites_tables = True
    settings: CardinalitySettings

    def open(self) -> None:
        self._jobs = JobAdmission(self.settings)
        self._limiters: dict[Family, FamilyLimiter] = {}
        self._dropped: dict[str, dict[Row, int]] = {}

    def process(self, tick: Tick) -> Iterator[Table]:
        if tick.changed(Queue) or tick.gone(Queue):
            self._jobs.use(tick.jobs)
        by_family: defaultdict[Family, list[Table]] = defaultdict(list)
        for table in tick.tables:
            by_family[table.family].append(table)
        for family, tables in by_family.items():
            if family not in self._limiters:
                self._warn_of_missing_labels(family)
                self._limiters[family] = FamilyLimiter(
                    family, self.settings, self._jobs, tick.state
                )
            self._limiters[family].receive(tables, tick.now)
        changed_jobs = self._jobs.settle()
        limiters = [it for it in self._limiters.values() if changed_jobs or it.is_due]
        limited = [table for each in limiters for table in each.limit(changed_jobs, tick.now)]
        # Withdrawals first: a table whose family was declared anew has both kinds.
        yield from sorted(limited, key=lambda table: bool(table.rows))
        yield from self._report()

    def _warn_of_missing_labels(self, family: Family) -> None:
        override = self.settings.overrides.get(family.name)
        for label in sorted(set(override.drop_labels if override else ()) - set(family.labels)):
            self.context.log.warning(
                "%s has no label `%s` to drop, only %s",
                family.name,
                label,
                ", ".join(family.labels),
            )

    def _report(self) -> Iterator[Table]:
        before, self._dropped = self._dropped, {}
        for limiter in [it for it in self._limiters.values() if it.drops]:
            name = limiter.family.name
            for cluster, count in limiter.dropped().items():
                rows, row = (
                    self._dropped.setdefault(cluster, {}),
                    (cluster, self.context.node, name),
                )
                rows[row] = rows.get(row, 0) + count
                if row not in before.get(cluster, {}):
                    self.context.log.warning("limited %s in %s by %d rows", name, cluster, count)
        for cluster in sorted({*before, *self._dropped}):
            yield SERIES_DROPPED.table(self._dropped.get(cluster, {}), Origin(cluster, "limits"))


@hookimpl
def register_plugins(register: Register) -> None:
    register("cardinality", Cardinality)
