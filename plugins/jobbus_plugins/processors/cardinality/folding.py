"""The two ways in which a family's rows become fewer: dropped labels, and the overflow row."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from typing import cast

from msgspec.structs import replace

from jobbus.model import JOB_LABELS, SCHEDULER_LABELS, Family, Origin, Row, Table, Value, make_key
from jobbus.plugin import State
from jobbus_plugins.processors.cardinality.totals import CounterTotals, GaugeTotals, Target


class _Folder:
    """Keeps some of a family's labels, and gives one table for each cluster."""

    def __init__(self, source: Family, result: Family, suffix: Row, lasting: bool) -> None:
        self.family = result
        kept = result.labels[: len(result.labels) - len(suffix)]
        self._columns = [source.labels.index(label) for label in kept]
        self._suffix = suffix
        self._origin_key = make_key(type(self).__name__, *source.labels)
        self._totals = CounterTotals(lasting) if source.cumulative else GaugeTotals()
        self._clusters: set[str] = set()

    def add(
        self,
        origin: Origin,
        rows: Iterable[tuple[Row, Value]],
        now: float,
        shown: Mapping[Row, Value],
    ) -> None:
        """Replace the rows that `origin` contributes."""
        contributions = (
            (
                row,
                (origin.cluster, (*[row[index] for index in self._columns], *self._suffix)),
                value,
            )
            for row, value in rows
        )
        self._totals.update(origin, contributions, now, shown)

    def _tables(self, totals: Mapping[Target, Value]) -> list[Table]:
        by_cluster: defaultdict[str, dict[Row, Value]] = defaultdict(dict)
        for (cluster, row), value in totals.items():
            by_cluster[cluster][row] = value
        before, self._clusters = self._clusters, set(by_cluster)
        return [
            self.family.table(by_cluster[cluster], Origin(cluster, self._origin_key))
            for cluster in sorted(before | self._clusters)
        ]


class LabelDropper(_Folder):
    def __init__(self, family: Family, dropped: frozenset[str]) -> None:
        labels = tuple(label for label in family.labels if label not in dropped)
        scope = "cluster" if family.scope == "job" and dropped & set(JOB_LABELS) else family.scope
        super().__init__(family, replace(family, labels=labels, scope=scope), (), lasting=False)
        if not family.summable:
            self._totals = GaugeTotals()
        self.left_out: Counter[str] = Counter()
        """By cluster: rows that became equal, in a family where their sum would mean nothing."""

    def tables(self) -> list[Table]:
        totals = self._totals.totals()
        self.left_out = Counter()
        if not self.family.summable:
            for target, size in cast(GaugeTotals, self._totals).sizes().items():
                if size > 1:
                    self.left_out[target[0]] += size
                    del totals[target]
        return self._tables(totals)


class Overflow(_Folder):
    def __init__(self, family: Family, max_series: int | None, state: State) -> None:
        labels = (*(label for label in SCHEDULER_LABELS if label in family.labels), "overflow")
        result = replace(family, labels=labels, scope="cluster")
        super().__init__(family, result, ("true",), lasting=True)
        self._max_series = max_series
        self._published = state.mapping("overflow", tuple[int | None, Value])

    def tables(self) -> list[Table]:
        totals = self._totals.totals()
        if isinstance(self._totals, CounterTotals):
            # After a restart the rows that had left are forgotten, but their sum must not be.
            for target in totals:
                key = make_key(self.family.name, self._origin_key, target[0], *target[1])
                limit, floor = self._published.get(key, (None, 0))
                if limit == self._max_series:
                    self._totals.raise_to(target, floor)
                self._published[key] = self._max_series, totals[target]
        return self._tables(totals)
