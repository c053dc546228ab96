"""The processors' tables, read by job. They are only indexed when somebody asks."""

from collections import Counter
from collections.abc import Callable, Container, Iterable, Iterator
from itertools import chain
from typing import Any, TypeVar, cast

from jobbus.jobs.api_types import Flag
from jobbus.model import Origin, Row, Table

T = TypeVar("T")

JobKey = Row
"""Cluster, scheduler and job id."""

_PREFIX = "jobbus_job_"
_NEAR_LIMIT = 0.9
_ON_A_NODE = ("cpu_seconds_total", "memory_working_set_bytes", "gpu_info")
_FLAG_COLUMNS: dict[Flag, str] = {
    "stalled": "stalled",
    "will_be_cut_off": "will_miss_limit",
    "idle_gpus": "idle_gpus",
}


class Figures:
    """Families go by their names without `jobbus_job_`."""

    def __init__(self) -> None:
        self._tables: dict[str, dict[Origin, Table]] = {}
        self._derived: dict[str, tuple[tuple[str, ...], Any]] = {}
        """By name: the families that each rests on, and its value."""
        self._whole: Figures | None = None
        self._narrowed: set[str] = set()
        """In a copy: the families that differ from the whole's. It shares the cache of the rest."""

    def update(self, tables: Iterable[Table]) -> None:
        changed = set()
        for table in tables:
            if table.family.scope == "job":
                changed.add(name := table.family.name.removeprefix(_PREFIX))
                if table.rows:
                    self._tables.setdefault(name, {})[table.origin] = table
                else:
                    self._tables.get(name, {}).pop(table.origin, None)
        self._derived = {
            name: it for name, it in self._derived.items() if changed.isdisjoint(it[0])
        }

    def with_output_of(self, jobs: Container[JobKey]) -> "Figures":
        """Give a copy that lacks what has come from any other job's output."""
        copy = Figures()
        copy._tables, copy._whole = dict(self._tables), self
        for name, tables in self._tables.items():
            if any(table.family.reveals == "output" for table in tables.values()):
                copy._tables[name] = {
                    origin: table.family.table(it for it in table.items() if it[0][:3] in jobs)
                    for origin, table in tables.items()
                }
                copy._narrowed.add(name)
        return copy

    def with_progress(self) -> Container[JobKey]:
        """Give the jobs that have a figure from their output."""
        columns = ("meter_done", "progress_ratio", "log_unreadable")
        return self._cached(
            "with progress",
            columns,
            lambda: {row[:3] for it in columns for row, _ in self._rows(it)},
        )

    def column(self, family: str) -> dict[Row, float]:
        return self._cached(family, (family,), lambda: dict(self._rows(family)))

    def of_job(self, key: JobKey, family: str) -> dict[Row, float]:
        """Give a job's values by the labels that follow its own."""
        job_id = key[2]
        rows = self._rows(family)
        return {row[3:]: value for row, value in rows if row[2] == job_id and row[:3] == key}

    def labels(self, family: str) -> dict[JobKey, str]:
        """Give each job's value of the label that follows its own."""
        rows = self._rows(family)
        return self._cached(
            f"{family} labels", (family,), lambda: {it[:3]: it[3] for it, _ in rows}
        )

    def seen(self) -> Counter[JobKey]:
        """Give each job that is measured or has meters, with the number of nodes that report it."""

        def count() -> Counter[JobKey]:
            on_nodes = {row[:4] for family in _ON_A_NODE for row, _ in self._rows(family)}
            nodes = Counter(row[:3] for row in on_nodes)
            nodes.update({row[:3]: 0 for row, _ in self._rows("meter_done")})
            return nodes

        return self._cached("seen", (*_ON_A_NODE, "meter_done"), count)

    def rates(self) -> dict[JobKey, float]:
        """Give the rate of the meter that the job's progress comes from, or of its only one."""

        def find() -> dict[JobKey, float]:
            done, totals = self.column("meter_done"), self.column("meter_expected")
            progress, meters = self.column("progress_ratio"), Counter(row[:3] for row in done)
            return {
                row[:3]: rate
                for row, rate in self._rows("meter_rate")
                if meters[row[:3]] == 1
                or (totals.get(row) and done.get(row, -1) / totals[row] == progress.get(row[:3]))
            }

        families = ("meter_rate", "meter_done", "meter_expected", "progress_ratio")
        return self._cached("rates", families, find)

    def flags(self) -> dict[JobKey, tuple[Flag, ...]]:
        """Give those of each job that has any, the gravest first."""

        def gather() -> dict[JobKey, tuple[Flag, ...]]:
            raised: dict[Flag, Iterable[JobKey]] = {
                flag: [key for key, value in self._rows(family) if value]
                for flag, family in _FLAG_COLUMNS.items()
            }
            limits = self.column("memory_limit_bytes")
            raised["near_memory_limit"] = {
                row[:3]
                for row, used in self._rows("memory_unreclaimable_bytes")
                if limits.get(row) and used >= _NEAR_LIMIT * limits[row]
            }
            raised["log_unreadable"] = self.labels("log_unreadable")
            flags: dict[JobKey, tuple[Flag, ...]] = {}
            for flag, keys in raised.items():
                flags |= {key: (*flags.get(key, ()), flag) for key in keys}
            return flags

        memory = ("memory_limit_bytes", "memory_unreclaimable_bytes")
        return self._cached("flags", (*_FLAG_COLUMNS.values(), *memory, "log_unreadable"), gather)

    def _rows(self, family: str) -> Iterator[tuple[Row, float]]:
        rows = chain.from_iterable(map(Table.items, self._tables.get(family, {}).values()))
        return cast(Iterator[tuple[Row, float]], rows)

    def _cached(self, name: str, families: tuple[str, ...], make: Callable[[], T]) -> T:
        if self._whole and self._narrowed.isdisjoint(families):
            return self._whole._cached(name, families, make)
        if name not in self._derived:
            self._derived[name] = families, make()
        return cast(T, self._derived[name][1])
