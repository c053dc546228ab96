"""The processors' current results, by job."""

from collections.abc import Container, Iterable
from dataclasses import dataclass, field
from itertools import chain
from typing import TypeVar, get_args

from jobbus.model import Job, JobFigures, JobKey, JobProgress, JobResult, JobUsage, Result
from jobbus.model.results import Flag

ResultT = TypeVar("ResultT", bound=JobResult)

_GRAVITY = {flag: rank for rank, flag in enumerate(get_args(Flag))}


def gravest_first(flags: Iterable[str]) -> tuple[str, ...]:
    return tuple(sorted(flags, key=lambda flag: (_GRAVITY.get(flag, len(_GRAVITY)), flag)))


@dataclass
class JobResults:
    """The latest result of each type, for each job."""

    usage: dict[JobKey, JobUsage] = field(default_factory=dict)
    progress: dict[JobKey, JobProgress] = field(default_factory=dict)
    others: dict[str, dict[JobKey, JobFigures]] = field(default_factory=dict)
    """Third parties', by the name of their processor."""

    def update(self, results: Iterable[Result]) -> None:
        for result in results:
            if isinstance(result, JobUsage):
                _put(self.usage, result)
            elif isinstance(result, JobProgress):
                _put(self.progress, result)
            elif isinstance(result, JobFigures):
                _put(self.others.setdefault(result.processor, {}), result)

    def of(self, key: JobKey, job: Job) -> tuple[JobUsage, JobProgress, list[JobFigures]]:
        """What a job lacks is empty. Figures can lag its record, so only a running one has any."""
        usage = self.usage.get(key) if job.active else None
        progress = self.progress.get(key) if job.active else None
        others = [its[key] for _, its in sorted(self.others.items()) if key in its]
        return usage or JobUsage(job=key), progress or JobProgress(job=key), others

    def flags(self, key: JobKey, job: Job) -> tuple[str, ...]:
        """Return those of a job, the gravest first."""
        usage, progress, others = self.of(key, job)
        return gravest_first({flag for it in (usage, progress, *others) for flag in it.flags})

    def flagged(self) -> set[JobKey]:
        others = (it for its in self.others.values() for it in its.values())
        return {
            it.job for it in chain(self.usage.values(), self.progress.values(), others) if it.flags
        }

    def measured(self) -> set[JobKey]:
        """Name the jobs that a node has seen, or that have meters."""
        with_meters = (key for key, it in self.progress.items() if it.meters)
        return {*with_meters, *(key for key, it in self.usage.items() if it.nodes)}

    def private(self) -> set[JobKey]:
        """Name the jobs that have figures from their output."""
        keys = {key for key, it in self.progress.items() if it.private}
        return keys | {key for its in self.others.values() for key, it in its.items() if it.private}

    def without_private(self, jobs: Container[JobKey]) -> "JobResults":
        """Return a copy that lacks what has come from the output of those jobs."""
        return JobResults(
            self.usage,
            {key: it for key, it in self.progress.items() if not (it.private and key in jobs)},
            {
                name: {key: it for key, it in its.items() if not (it.private and key in jobs)}
                for name, its in self.others.items()
            },
        )


def _put(current: dict[JobKey, ResultT], result: ResultT) -> None:
    if result.empty:
        current.pop(result.job, None)
    else:
        current[result.job] = result
