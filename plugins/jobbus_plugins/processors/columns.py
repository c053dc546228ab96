"""Tables of several families that share their rows."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import compress
from operator import ne
from typing import Any

from jobbus.model import Family, Origin, Row, Table

Figures = Mapping[Row, tuple[float | None, ...]]
"""For each row, a value of each family."""


def column(family: Family, rows: list[Row], values: list[Any], origin: Origin) -> Table:
    """Like `Family.table`, and faster. The lists are kept."""
    if None in values:
        return family.table(zip(rows, values, strict=True), origin)
    return Table(family, origin, rows, values)


class Sheet:
    """It gives only the tables that have changed, so its origin must not be a snapshot's."""

    __slots__ = ("_columns", "_families", "_origin", "_rows")

    def __init__(self, families: Sequence[Family], origin: Origin) -> None:
        self._families = families
        self._origin = origin
        self._rows: list[Row] = []
        self._columns: list[list[float | None]] = []

    def update(self, figures: Figures) -> list[Table]:
        if not figures:
            withdrawn, self._rows, self._columns = self._families if self._rows else (), [], []
            return [Table(family, self._origin, [], []) for family in withdrawn]
        rows, columns = list(figures), list(map(list, zip(*figures.values(), strict=True)))
        changed: Iterable[int] = range(len(columns))
        if rows == self._rows:
            changed = compress(changed, map(ne, columns, self._columns))
        else:
            self._rows, self._columns = rows, columns
        tables = []
        for at in changed:
            self._columns[at] = columns[at]
            tables.append(column(self._families[at], self._rows, columns[at], self._origin))
        return tables
