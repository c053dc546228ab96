"""Metric families, and tables of their rows."""

import re
from bisect import bisect_left
from collections.abc import Iterable, Mapping
from itertools import chain
from operator import add, itemgetter
from typing import Any, ClassVar, Literal, TypeVar

from msgspec import Struct

from jobbus.model.events import Origin, Snapshot

SCHEDULER_LABELS = ("cluster", "scheduler")
JOB_LABELS = (*SCHEDULER_LABELS, "job_id")
NODE_LABELS = ("cluster", "node")

_NAME = re.compile(r"(?!__)[a-zA-Z_][a-zA-Z0-9_]*")
_FIRST, _SECOND = itemgetter(0), itemgetter(1)
_NUMBERS = frozenset([int, float])


class Distribution(Struct, frozen=True, array_like=True, gc=False):
    """A histogram's value: one count for each bucket (not cumulative), then one for the rest."""

    counts: tuple[int, ...]
    sum: float = 0.0

    @classmethod
    def empty(cls, buckets: tuple[float, ...]) -> "Distribution":
        return cls((0,) * (len(buckets) + 1))

    @classmethod
    def of(cls, value: float, buckets: tuple[float, ...]) -> "Distribution":
        """Hold one observation. Add distributions up to hold more."""
        hit = bisect_left(buckets, value)
        return cls(tuple(int(index == hit) for index in range(len(buckets) + 1)), value)

    def __add__(self, other: "Distribution") -> "Distribution":
        return Distribution(tuple(map(add, self.counts, other.counts)), self.sum + other.sum)


Row = tuple[str, ...]
"""Label values, in the order of the family's labels. An empty value is an absent label."""

Value = int | float | Distribution

RowT = TypeVar("RowT", bound=Row)


class Family(Struct, frozen=True, omit_defaults=True, cache_hash=True):
    """A metric's declaration. Sinks, limits and the reference page all follow it."""

    name: str
    help: str
    labels: tuple[str, ...] = ()
    type: Literal["gauge", "counter", "histogram"] = "gauge"
    summable: bool = False
    """Whether adding rows up means something: true of counts and bytes, not of ratios or times."""
    scope: Literal["cluster", "job", "node"] = "cluster"
    """What bounds it: `max_series`, `max_jobs`, or the number of nodes and GPUs."""
    buckets: tuple[float, ...] = ()
    transient: bool = False
    """Its rows come and go with jobs. With `scope="job"` that goes without saying."""
    statsd_name: str = ""
    """Its name in tagged StatsD, where an older program has fixed one."""
    statsd_key: str = ""
    """Likewise its untagged key, with `{label}` for each value in it."""

    def __post_init__(self) -> None:
        for name in (self.name, *self.labels):
            if not _NAME.fullmatch(name):
                raise ValueError(f"{name!r} is not a valid metric or label name")
        if len(set(self.labels)) < len(self.labels) or {"le", "quantile"} & set(self.labels):
            raise ValueError(f"{self.name} repeats a label, or uses `le` or `quantile`")
        if self.scope == "job" and self.labels[:3] != JOB_LABELS:
            raise ValueError(f"{self.name} is per job, so its labels must start with {JOB_LABELS}")
        if bool(self.buckets) != (self.type == "histogram"):
            raise ValueError(f"{self.name} must have buckets if, and only if, it is a histogram")
        if list(self.buckets) != sorted(set(self.buckets) - {float("inf")}):
            raise ValueError(f"{self.name} needs finite buckets in rising order")

    @property
    def cumulative(self) -> bool:
        return self.type != "gauge"

    def table(
        self,
        values: Mapping[RowT, Value | None] | Iterable[tuple[RowT, Value | None]],
        origin: Origin = Origin(),  # noqa: B008 - it is frozen
    ) -> "Table":
        """Make a table of rows and their values, leaving out those that are None."""
        if isinstance(values, dict):
            return self.column(list(values), list(values.values()), origin)
        pairs = list(values.items() if isinstance(values, Mapping) else values)
        return self.column(list(map(_FIRST, pairs)), list(map(_SECOND, pairs)), origin)

    def column(self, rows: list[Row], values: list[Any], origin: Origin) -> "Table":
        """Like `table`, and faster where several families share their rows. The lists are kept."""
        if None in values:
            rows = [row for row, value in zip(rows, values, strict=True) if value is not None]
            values = [value for value in values if value is not None]
        return Table(self, origin, rows, values)


TableKey = tuple[str, Origin]


class Table(Struct, frozen=True, gc=False):
    """One family's rows from one origin. It replaces its predecessor; an empty one withdraws it."""

    family: Family
    origin: Origin
    rows: list[Row]
    values: list[Value]

    def check(self) -> None:
        """Raise if it does not fit its family. The runtime does this for each that has changed."""
        family = self.family
        if set(map(len, self.rows)) - {len(family.labels)}:
            raise ValueError(f"each row of {family.name} needs one value and {family.labels}")
        self.check_values()

    def check_values(self) -> None:
        """The part of `check` that is needed when the rows are as they were."""
        family = self.family
        if len(self.rows) != len(self.values):
            raise ValueError(f"each row of {family.name} needs one value and {family.labels}")
        if not family.buckets and _NUMBERS.issuperset(map(type, self.values)):
            return
        if wrong := set(map(type, self.values)) - ({Distribution} if family.buckets else _NUMBERS):
            raise TypeError(f"{family.name} cannot hold a {wrong.pop().__name__}")
        if any(
            isinstance(value, Distribution) and len(value.counts) != len(family.buckets) + 1
            for value in self.values
        ):
            raise ValueError(f"{family.name} holds a distribution made for other buckets")

    def check_labels(self) -> None:
        """Raise unless each label value is text that UTF-8 can hold."""
        try:
            "".join(chain.from_iterable(self.rows)).encode()
        except (TypeError, UnicodeError):
            raise TypeError(f"a label of {self.family.name} is not valid text") from None

    @property
    def key(self) -> TableKey:
        return self.family.name, self.origin

    def items(self) -> Iterable[tuple[Row, Value]]:
        return zip(self.rows, self.values, strict=True)

    def emptied(self) -> "Table":
        """Return the table that withdraws this one."""
        return Table(self.family, self.origin, [], [])


class Metrics(Snapshot, frozen=True):
    """A collector's own metrics, for what the rest of the model has no place for."""

    kind: ClassVar[str] = "metrics"

    tables: tuple[Table, ...]

    def __post_init__(self) -> None:
        for table in self.tables:
            table.check()


LATENCY_BUCKETS = (0.001, 0.005, 0.01, 0.05, 0.1, 0.5, 1.0, 2.0, 5.0, 10.0, 30.0)


class SchedulerLatency(Snapshot, frozen=True, kw_only=True):
    """How long a collector's calls to its scheduler have taken, in `LATENCY_BUCKETS`."""

    kind: ClassVar[str] = "scheduler_latency"

    scheduler: str
    operations: dict[str, Distribution]
