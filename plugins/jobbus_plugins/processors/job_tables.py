"""Per-job rows in tables of moderate size, so that one job's change does not redo them all."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from jobbus.model import Family, Origin, Row, Table

Rows = Sequence[tuple[int, Row, float | None]]
"""Each with the position of its family, and its value."""


class JobTables:
    def __init__(self, families: Sequence[Family]) -> None:
        self._families = families
        self._origin_of: dict[Row, Origin] = {}
        self._rows: defaultdict[Origin, dict[Row, Rows]] = defaultdict(dict)
        self._due: set[Origin] = set()

    def put(self, job: Row, origin: Origin, rows: Rows) -> None:
        """Jobs that change together should share an origin."""
        if self._origin_of.get(job) != origin:
            self.remove(job)
            self._origin_of[job] = origin
        if self._rows[origin].get(job) != rows:
            self._rows[origin][job] = rows
            self._due.add(origin)

    def remove(self, job: Row) -> None:
        if origin := self._origin_of.pop(job, None):
            del self._rows[origin][job]
            self._due.add(origin)

    def take_changed(self) -> Iterator[Table]:
        due, self._due = self._due, set()
        for origin in sorted(due):
            tables = [Table(family, origin, [], []) for family in self._families]
            for rows in self._rows[origin].values():
                for position, row, value in rows:
                    if value is not None:
                        table = tables[position]
                        table.rows.append(row)
                        table.values.append(value)
            yield from tables
            if not self._rows[origin]:
                del self._rows[origin]
