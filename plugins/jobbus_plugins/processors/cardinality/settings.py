"""The limits, and which of them holds for a family."""

from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Annotated

from msgspec import Meta, field

from jobbus.model import MAX_METERS, Family, Job
from jobbus.plugin import NameKind, ProcessorSettings, Settings, doc, matches_any

_Count = Annotated[int, Meta(ge=0)]


class JobFilter(Settings, frozen=True, kw_only=True):
    users: Annotated[tuple[str, ...], doc("Patterns of user names.")] = ()
    accounts: Annotated[tuple[str, ...], doc("Patterns of accounts.")] = ()
    queues: Annotated[tuple[str, ...], doc("Patterns of partitions or namespaces.")] = ()
    names: Annotated[tuple[str, ...], doc("Patterns of job names.")] = ()
    min_gpus: Annotated[_Count, doc("The fewest GPUs that it must hold.")] = 0

    def accepts(self, job: Job) -> bool:
        tests = [
            (job.user, self.users),
            (job.account, self.accounts),
            (job.queue, self.queues),
            (job.name, self.names),
        ]
        fits = all(matches_any(value, patterns) for value, patterns in tests if patterns)
        return fits and (job.gpus or 0) >= self.min_gpus


class Override(Settings, frozen=True, kw_only=True):
    max_series: Annotated[
        _Count | None, doc("A limit of its own; it also bounds a node's or a job's family.")
    ] = None
    drop_labels: Annotated[
        tuple[str, ...], doc("Labels to remove first. Rows that become equal are added up.")
    ] = ()

    def __post_init__(self) -> None:
        if "cluster" in self.drop_labels:
            raise ValueError("`cluster` cannot be dropped: sinks choose rows by it")


@dataclass(frozen=True)
class Rule:
    max_series: int | None
    drop_labels: frozenset[str]


class CardinalitySettings(ProcessorSettings, frozen=True, kw_only=True):
    max_jobs: Annotated[_Count, doc("How many jobs have series of their own.")] = 20_000
    max_series: Annotated[
        _Count, doc("Rows of each other family, but for those of nodes and GPUs.")
    ] = 50_000
    max_meters: Annotated[
        _Count, doc("How many of a job's meters get series, over its whole run.")
    ] = MAX_METERS
    jobs: Annotated[
        JobFilter | None, doc("Which jobs qualify for series of their own. Default: all.")
    ] = None
    overrides: Annotated[
        dict[str, Override], doc("By family pattern. Of several limits that fit, the first holds.")
    ] = field(default_factory=dict)

    def name_patterns(self) -> tuple[str, ...]:
        return tuple(self.overrides)

    def names_needed(self) -> dict[str, NameKind]:
        needed: dict[str, NameKind] = {}
        if self.jobs and self.jobs.users:
            needed["jobs.users"] = "users"
        if self.jobs and self.jobs.names:
            needed["jobs.names"] = "job_names"
        return needed

    def rule_for(self, family: Family) -> Rule:
        fitting = [
            each for pattern, each in self.overrides.items() if fnmatchcase(family.name, pattern)
        ]
        limits = [each.max_series for each in fitting if each.max_series is not None]
        dropped = {label for each in fitting for label in each.drop_labels} & set(family.labels)
        return Rule(limits[0] if limits else None, frozenset(dropped))
