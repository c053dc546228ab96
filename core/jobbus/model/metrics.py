"""Metric families, and tables of their rows."""

import re
from bisect import bisect_left
from collections.abc import Iterable, Mapping
from itertools import chain
from operator import add
from typing import ClassVar, Literal, TypeVar, get_args

from msgspec import Struct

from jobbus.model.events import Origin, Snapshot

SCHEDULER_LABELS = ("cluster", "scheduler")
"""The first labels of a family about a queue."""
JOB_LABELS = (*SCHEDULER_LABELS, "job_id")
"""The first labels of a family with `scope="job"`."""
NODE_LABELS = ("cluster", "node")
"""The first labels of a family with `scope="node"`."""

_NAME = re.compile(r"(?!__)[a-zA-Z_][a-zA-Z0-9_]*")
NUMBERS = frozenset([int, float])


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
"""What a row holds. A histogram's is a `Distribution`."""

RowT = TypeVar("RowT", bound=Row)

MetricType = Literal["gauge", "counter", "histogram"]
Scope = Literal["cluster", "job", "node"]
Subject = Literal["jobs", "output", "progress", "fair_share", "nodes"]
"""What a row can reveal. Jobs' `output` is always private, and so is the `progress` that comes from
it. The rest is public unless its scheduler keeps it private."""

_LABELS_OF_TOTALS = frozenset(
    [
        *(*SCHEDULER_LABELS, "queue", "partition", "state", "reason", "outcome", "cause"),
        *("operation", "resource", "gpu_type", "overflow"),
    ]
)


class Family(Struct, frozen=True, omit_defaults=True, cache_hash=True):
    """A metric's declaration. Sinks, limits and the reference page all follow it."""

    name: str
    help: str
    labels: tuple[str, ...] = ()
    type: MetricType = "gauge"
    summable: bool = False
    """Whether adding rows up means something: true of counts and bytes, not of ratios or times."""
    scope: Scope = "cluster"
    """What bounds it: `max_series`, `max_jobs`, or the number of nodes and GPUs."""
    buckets: tuple[float, ...] = ()
    transient: bool = False
    """Its rows come and go with jobs. With `scope="job"` that goes without saying."""
    statsd_name: str = ""
    """Its name in tagged StatsD, where an older program has fixed one."""
    statsd_key: str = ""
    """Likewise its untagged key, with `{label}` for each value in it."""
    reveals: Subject | None = None
    """What decides who may see its rows, if that does not follow from its labels."""

    def __post_init__(self) -> None:
        if isinstance(self.labels, str):
            raise ValueError(f'the labels of {self.name} must be a tuple: ("{self.labels}",)')
        for value, choices in [(self.type, MetricType), (self.scope, Scope)]:
            if value not in get_args(choices):
                raise ValueError(f"{self.name}: {value!r} is not one of {get_args(choices)}")
        if self.reveals not in (None, *get_args(Subject)):
            raise ValueError(f"{self.name}: {self.reveals!r} is not one of {get_args(Subject)}")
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

    @property
    def subject(self) -> Subject | None:
        """None for totals and for hardware. Any label that we do not know might name a job."""
        harmless = self.scope == "node" or _LABELS_OF_TOTALS.issuperset(self.labels)
        names_someone = not {"job_id", "job_name", "user", "account"}.isdisjoint(self.labels)
        return self.reveals or ("jobs" if names_someone or not harmless else None)

    def table(
        self,
        values: Mapping[RowT, Value | None] | Iterable[tuple[RowT, Value | None]],
        origin: Origin = Origin(),  # noqa: B008 - it is frozen
    ) -> "Table":
        """Make a table of rows and their values, leaving out those that are None."""
        pairs = values.items() if isinstance(values, Mapping) else values
        table = Table(self, origin, [], [])
        for row, value in pairs:
            if value is not None:
                table.rows.append(row)
                table.values.append(value)
        return table


TableKey = tuple[str, Origin]
"""A family's name and an origin. A table replaces the last with its key."""


class Table(Struct, frozen=True, gc=False):
    """One family's rows from one origin. It replaces its predecessor; an empty one withdraws it."""

    family: Family
    origin: Origin
    rows: list[Row]
    values: list[Value]

    @property
    def key(self) -> TableKey:
        return self.family.name, self.origin

    @property
    def empty(self) -> bool:
        """Whether it has no rows, and so withdraws the last."""
        return not self.rows

    def items(self) -> Iterable[tuple[Row, Value]]:
        return zip(self.rows, self.values, strict=True)

    def emptied(self) -> "Table":
        """Return the table that withdraws this one."""
        return Table(self.family, self.origin, [], [])


def check_shape(table: Table) -> None:
    """Raise unless its rows and values fit its family."""
    family = table.family
    if len(table.rows) != len(table.values) or set(map(len, table.rows)) - {len(family.labels)}:
        raise ValueError(f"each row of {family.name} needs one value and {family.labels}")
    if wrong := set(map(type, table.values)) - ({Distribution} if family.buckets else NUMBERS):
        raise TypeError(f"{family.name} cannot hold a {wrong.pop().__name__}")
    for value in table.values if family.buckets else ():
        if isinstance(value, Distribution) and len(value.counts) != len(family.buckets) + 1:
            raise ValueError(f"{family.name} holds a distribution made for other buckets")


def check_labels(table: Table) -> None:
    """Raise unless each label value is text that UTF-8 can hold."""
    try:
        "".join(chain.from_iterable(table.rows)).encode()
    except (TypeError, UnicodeError):
        raise TypeError(f"a label of {table.family.name} is not valid text") from None


class Metrics(Snapshot, frozen=True):
    """A collector's own metrics, for what the rest of the model has no place for."""

    kind: ClassVar[str] = "metrics"

    tables: tuple[Table, ...]

    def __post_init__(self) -> None:
        for table in self.tables:
            check_shape(table)


LATENCY_BUCKETS = (0.001, 0.005, 0.01, 0.05, 0.1, 0.5, 1.0, 2.0, 5.0, 10.0, 30.0)
"""The upper bounds of `SchedulerLatency`'s buckets, in seconds."""


class SchedulerLatency(Snapshot, frozen=True, kw_only=True):
    """How long a collector's calls to its scheduler have taken, in `LATENCY_BUCKETS`."""

    kind: ClassVar[str] = "scheduler_latency"

    scheduler: str
    operations: dict[str, Distribution]
