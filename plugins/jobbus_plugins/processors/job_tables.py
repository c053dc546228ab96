"""Per-job rows in tables of moderate size, so that one job's change does not redo them all."""

from collections.abc import Sequence
from typing import NamedTuple

from jobbus.model import Family, Origin, Row, Table
from jobbus_plugins.processors.columns import Figures, Sheet


class _Part(NamedTuple):
    sheets: list[Sheet]
    jobs: dict[Row, Sequence[Figures]]


class JobTables:
    """Groups jobs' rows into tables. Each of the `layouts` is families that share their rows."""

    def __init__(self, *layouts: Sequence[Family]) -> None:
        self._layouts = layouts
        self._origin_of: dict[Row, Origin] = {}
        self._parts: dict[Origin, _Part] = {}
        self._due: set[Origin] = set()

    def put(self, job: Row, origin: Origin, *figures: Figures) -> None:
        """Take its rows in each layout. Jobs that change together should share an origin."""
        if self._origin_of.get(job) != origin:
            self.remove(job)
            self._origin_of[job] = origin
            if origin not in self._parts:
                self._parts[origin] = _Part([Sheet(it, origin) for it in self._layouts], {})
        self._parts[origin].jobs[job] = figures
        self._due.add(origin)

    def remove(self, job: Row) -> None:
        if origin := self._origin_of.pop(job, None):
            del self._parts[origin].jobs[job]
            self._due.add(origin)

    def take_changed(self) -> list[Table]:
        tables = []
        for origin in sorted(self._due):
            sheets, jobs = self._parts[origin]
            for position, sheet in enumerate(sheets):
                rows: dict[Row, tuple[float | None, ...]] = {}
                for figures in jobs.values():
                    rows.update(figures[position])
                tables += sheet.update(rows)
            if not jobs:
                del self._parts[origin]
        self._due.clear()
        return tables
