"""The tables that one processor has given and that still stand."""

from collections.abc import Container, Iterable

from jobbus.model import Origin, Table
from jobbus.model.metrics import check_labels, check_shape

_Group = dict[str, Table]
"""One origin's tables, by their family's name."""


class StandingTables:
    """With an `owner`, origins are marked as its own, so that it replaces no other's tables."""

    def __init__(self, owner: str | None, default_cluster: str) -> None:
        self._owner = owner
        self._default_cluster = default_cluster
        self._groups: dict[Origin, _Group] = {}

    def origins(self) -> list[Origin]:
        return list(self._groups)

    def all(self) -> list[Table]:
        return [table for group in self._groups.values() for table in group.values()]

    def update(
        self, cleared: Iterable[Origin], tables: Iterable[Table], checked: Container[int] = ()
    ) -> list[Table]:
        """Return what has changed. Of a cleared origin, what is not given again is withdrawn.

        If a table does not fit its family, raise and change nothing. `checked` has the ids of
        those that are known to fit.
        """
        given: dict[Origin, _Group] = {origin: {} for origin in cleared}
        replaced_whole = set(given)
        origin = None
        for table in tables:
            if table.origin is not origin:
                group = given.setdefault(origin := table.origin, {})
            group[table.family.name] = table
        changes = {
            origin: self._changes(origin, group, origin in replaced_whole, checked)
            for origin, group in given.items()
        }
        for origin, changed in changes.items():
            standing = self._groups.setdefault(origin, {})
            for table in changed:
                if table.rows:
                    standing[table.family.name] = table
                else:
                    del standing[table.family.name]
            if not standing:
                del self._groups[origin]
        return [table for changed in changes.values() for table in changed]

    def _changes(
        self, origin: Origin, group: _Group, whole: bool, checked: Container[int]
    ) -> list[Table]:
        standing = self._groups.get(origin, {})
        gone = standing.keys() - group if whole else ()
        changed = [standing[name].emptied() for name in sorted(gone)]
        new_rows, old_rows, same_rows = None, None, False
        for name, table in group.items():
            before, family, rows = standing.get(name), table.family, table.rows
            if not (rows or table.values):
                if before:
                    changed.append(Table(family, before.origin, [], []))
                continue
            if checked and id(table) in checked:
                changed.append(table)
                continue
            # Families often share their list of rows, which is then compared once.
            if before and not (rows is new_rows and before.rows is old_rows):
                new_rows, old_rows, same_rows = rows, before.rows, rows == before.rows
            if not (before and same_rows and before.family == family):
                check_shape(table)
                check_labels(table)
                changed.append(Table(family, self._marked(origin), rows, table.values))
            elif before.values != table.values:
                check_shape(table)
                # With the rows that it had, later comparisons end at once.
                changed.append(Table(family, before.origin, before.rows, table.values))
        return changed

    def _marked(self, origin: Origin) -> Origin:
        if self._owner is None:
            return origin
        return Origin(origin.cluster or self._default_cluster, f"{self._owner}:{origin.key}")
