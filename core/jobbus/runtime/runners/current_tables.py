"""The tables that one processor has given, and has not withdrawn."""

from collections.abc import Iterable

from jobbus.model import Origin, Table, TableKey
from jobbus.model.metrics import NUMBERS, check_labels, check_shape

_Group = dict[str, Table]
"""One origin's tables, by their family's name."""


class CurrentTables:
    """Keeps one processor's tables, under origins of its own, and works out which have changed."""

    def __init__(self, owner: str, default_cluster: str) -> None:
        self._owner = owner
        self._default_cluster = default_cluster
        self._groups: dict[Origin, _Group] = {}

    def origins(self) -> list[Origin]:
        return list(self._groups)

    def all(self) -> list[Table]:
        return [table for group in self._groups.values() for table in group.values()]

    def update(self, cleared: Iterable[Origin], tables: Iterable[Table]) -> list[Table]:
        """Return what has changed. Of a cleared origin, what is not given again is withdrawn.

        If a table does not fit its family, this raises, and `origins` must all be cleared.
        """
        given: dict[Origin, _Group] = {}
        origin = None
        for table in tables:
            if table.origin is not origin:
                group = given.setdefault(origin := table.origin, {})
            group[table.family.name] = table
        changed: list[Table] = []
        leaving: list[tuple[Origin, str]] = []
        for origin in filter(self._groups.__contains__, set(cleared)):
            leaving += [(origin, it) for it in self._groups[origin].keys() - given.get(origin, ())]
        for origin, group in given.items():
            self._put(origin, group, changed, leaving)
        return [self._withdraw(*place) for place in sorted(leaving)] + changed

    def _put(
        self, origin: Origin, group: _Group, changed: list[Table], leaving: list[tuple[Origin, str]]
    ) -> None:
        current = self._groups.get(origin, {})
        for name, table in group.items():
            family, rows, values, before = (
                table.family,
                table.rows,
                table.values,
                current.get(name),
            )
            if before and before.family == family and (before.rows is rows or before.rows == rows):
                if before.values == values:
                    continue
                plain = not family.buckets and NUMBERS.issuperset(map(type, values))
                if not plain or len(values) != len(rows):
                    check_shape(table)
                # With the rows that it had, later comparisons end at once.
                table = Table(family, before.origin, before.rows, values)
            elif rows or values:
                _check(table)
                table = Table(family, self._marked(origin), rows, values)
                self._groups[origin] = current
                if before and before.family != family:
                    changed.append(before.emptied())
            else:
                if before:
                    leaving.append((origin, name))
                continue
            current[name] = table
            changed.append(table)

    def _withdraw(self, origin: Origin, name: str) -> Table:
        table = self._groups[origin].pop(name)
        if not self._groups[origin]:
            del self._groups[origin]
        return table.emptied()

    def _marked(self, origin: Origin) -> Origin:
        return Origin(origin.cluster or self._default_cluster, f"{self._owner}:{origin.key}")


class Rewrites:
    """Keeps the tables with which one processor replaces earlier processors'."""

    def __init__(self) -> None:
        self._own: dict[TableKey, Table] = {}

    def over(self, earlier: list[Table]) -> list[Table]:
        """Return every current table, given every one of the earlier processors."""
        passing = [table for table in earlier if table.key not in self._own]
        return passing + [table for table in self._own.values() if table.rows]

    def update(self, earlier: list[Table], tables: list[Table]) -> list[Table]:
        """Return what has changed, given what had before. If it raises, nothing has."""
        if not (self._own or tables):
            return earlier
        given = {table.key: table for table in tables}
        changed = {key: table for key, table in given.items() if table != self._own.get(key)}
        for table in changed.values():
            _check(table)
        self._own |= changed
        passing = []
        for table in earlier:
            if (key := table.key) not in given:
                self._own.pop(key, None)
                passing.append(table)
            elif given[key].rows or table.rows:
                self._own[key] = given[key]
            else:
                self._own.pop(key, None)  # there is nothing left to hide
        return passing + list(changed.values())

    def withdraw(self, all_earlier: list[Table]) -> list[Table]:
        """Return what it takes to undo them all."""
        own, self._own = self._own, {}
        undone = {key: table.emptied() for key, table in own.items()}
        return list((undone | {it.key: it for it in all_earlier if it.key in own}).values())


def _check(table: Table) -> None:
    check_shape(table)
    check_labels(table)
