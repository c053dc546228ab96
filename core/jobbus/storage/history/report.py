"""Totals for a period.

Whole days come from the table `days`. For the rest, the database adds up the runs that lie wholly
within, and the few that are under way at either end are cut here.
"""

from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime, timedelta
from math import ceil, floor
from operator import add
from typing import Literal

from jobbus.model import Row
from jobbus.model.history import Run
from jobbus.storage.history import sums
from jobbus.storage.history.databases import Connection
from jobbus.storage.history.reading import (
    Condition,
    Filters,
    Visible,
    all_of,
    condition_of,
    ended_between,
    queues,
    runs_where,
)
from jobbus.storage.history.schema import AMOUNTS, DAY, IS_LONG, LONG_SECONDS, OUTCOMES, SUMS

ReportKey = Literal["user", "account", "queue", "cluster", "name", "node", "day", "month"]
Totals = dict[Row, sums.Sums]

_COLUMNS = {"user": "user_name", "node": "nodes"}
_ROW_SUMS = ", ".join(
    [
        *(f"sum({it})" for it in AMOUNTS),
        *(f"sum(CASE outcome WHEN '{it}' THEN jobs ELSE 0 END)" for it in OUTCOMES),
    ]
)
_DAY_SUMS = ", ".join(f"sum({it})" for it in SUMS)
_ON_ONE_NODE = "nodes NOT LIKE ? AND nodes <> ',,'", [",%,%,"]


def report(
    db: Connection, by: Sequence[ReportKey], filters: Filters, visible: Visible | None
) -> Totals:
    """Give the sums for each row of values of `by`. Days and months are local."""
    summer = _Summer(db, [it for it in by if it not in ("day", "month")], filters, visible)
    since, until = summer.bounds()
    totals: Totals = {}
    unit = "day" if "day" in by else "month" if "month" in by else None
    for start, end in _periods(since, until, unit):
        dates = {"day": f"{datetime.fromtimestamp(start):%F}"}
        dates["month"] = dates["day"][:7]
        for row, its_sums in summer.between(start, end).items():
            values = iter(row)
            totals[tuple(dates[it] if it in dates else next(values) for it in by)] = its_sums
    return totals


def _periods(since: float, until: float, unit: str | None) -> Iterator[tuple[float, float]]:
    while since < until:
        start = datetime.fromtimestamp(since).replace(hour=0, minute=0, second=0, microsecond=0)
        if unit == "month":
            following = (start.replace(day=28) + timedelta(days=4)).replace(day=1)
        else:
            following = start + timedelta(days=1)
        end = min(until, following.timestamp()) if unit else until
        yield since, end
        since = end


class _Summer:
    """Adds up the runs that fit the filters, by some keys."""

    def __init__(
        self, db: Connection, keys: list[ReportKey], filters: Filters, visible: Visible | None
    ) -> None:
        self._db, self._keys, self._filters = db, keys, filters
        self._condition = condition_of(filters, visible)
        self._columns = [_COLUMNS.get(it, it) for it in keys]
        needs_rows = filters.names or filters.nodes or filters.outcomes
        self._has_day_totals = not needs_rows and {"name", "node"}.isdisjoint(keys)
        self._seen_at = queues(db)
        self._running = list(self._runs(("end_time IS NULL", ())))
        self._totals: Totals = {}

    def bounds(self) -> tuple[float, float]:
        """Narrow the period to that in which there is anything."""
        ((first,),) = self._db.execute("SELECT min(day) FROM days")
        ((last,),) = self._db.execute("SELECT max(day) FROM days")
        times = [] if first is None else [first * DAY, (last + 1) * DAY]
        for run in self._running:
            times += run.start_time or self._now(run), self._now(run) + 1
        since, until = min(times, default=0.0), max(times, default=0.0)
        return max(self._filters.since, since), min(self._filters.until, until)

    def between(self, since: float, until: float) -> Totals:
        self._totals = {}
        first_day, end_day = ceil(since / DAY), floor(until / DAY)
        if self._has_day_totals and first_day < end_day:
            self._add_groups("days", _DAY_SUMS, ("day >= ? AND day < ?", [first_day, end_day]))
            self._add_rows(since, first_day * DAY)
            self._add_rows(end_day * DAY, until)
        else:
            self._add_rows(since, until)
        self._cut((it for it in self._running if (it.start_time or 0) < until), since, until)
        return self._totals

    def _add_rows(self, since: float, until: float) -> None:
        if since >= until:
            return
        inside = all_of(
            ended_between(since, until), ("coalesce(start_time, end_time) >= ?", [since])
        )
        if "node" in self._keys:
            on_several = f"NOT ({_ON_ONE_NODE[0]})", _ON_ONE_NODE[1]
            self._cut(self._runs(all_of(inside, on_several)), since, until)
            inside = all_of(inside, _ON_ONE_NODE)
        self._add_groups("runs", _ROW_SUMS, inside)
        self._cut(self._under_way_at(since, until), since, until)
        self._cut(self._under_way_at(until, float("inf")), since, until)

    def _under_way_at(self, moment: float, ending_before: float) -> Iterator[Run]:
        begun = "start_time < ?", [moment]
        soon = min(ending_before, moment + LONG_SECONDS)
        yield from self._runs(all_of(begun, ended_between(moment, soon)))
        yield from self._runs(all_of(begun, ended_between(soon, ending_before), (IS_LONG, ())))

    def _runs(self, condition: Condition) -> Iterator[Run]:
        return runs_where(self._db, all_of(self._condition, condition))

    def _add_groups(self, table: str, its_sums: str, condition: Condition) -> None:
        where, parameters = all_of(self._condition, condition)
        keys = ", ".join(self._columns)
        query = f"SELECT {keys}{', ' * bool(keys)}{its_sums} FROM {table} WHERE {where} "
        for row in self._db.execute(query + (keys and f"GROUP BY {keys}"), parameters):
            values, figures = row[: len(self._keys)], row[len(self._keys) :]
            if figures[0] is not None:
                pairs = zip(self._keys, values, strict=True)
                self._add(
                    tuple(it.strip(",") if key == "node" else it for key, it in pairs), figures
                )

    def _cut(self, runs: Iterable[Run], since: float, until: float) -> None:
        for run in runs:
            now = self._now(run)
            if "node" in self._keys:
                parts = list(sums.amounts_by_node(run, now))
            else:
                parts = [("", sums.amounts(run, now))]
            for node, amounts in parts:
                if not (node and self._filters.nodes) or node in self._filters.nodes:
                    row = tuple(node if it == "node" else getattr(run, it) for it in self._keys)
                    self._add(row, sums.within(run, amounts, since, until, now))

    def _now(self, run: Run) -> float:
        return self._seen_at.get((run.cluster, run.scheduler)) or 0.0

    def _add(self, row: Row, more: Iterable[float]) -> None:
        before = self._totals.get(row)
        self._totals[row] = list(map(add, before, more) if before else map(float, more))
