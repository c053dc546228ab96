"""The processors' current results, by job."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple, TypeVar, get_args

from jobbus.model import Job, JobFigures, JobKey, JobProgress, JobResult, JobUsage, Result
from jobbus.model.results import Flag

ResultT = TypeVar("ResultT", bound=JobResult)

_GRAVITY = {flag: rank for rank, flag in enumerate(get_args(Flag))}


def gravest_first(flags: Iterable[str]) -> tuple[str, ...]:
    return tuple(sorted(flags, key=lambda flag: (_GRAVITY.get(flag, len(_GRAVITY)), flag)))


class FinalUsage(NamedTuple):
    start_time: float | None
    usage: JobUsage
    """With the whole run's means, and its peak of memory."""


class JobResults:
    """The latest result of each type, for each job.

    A method that takes `is_own` leaves out, without it, what has come from the job's output.
    """

    def __init__(self, indexed: bool = True) -> None:
        self._indexed = indexed
        self.usage: dict[JobKey, JobUsage] = {}
        self.progress: dict[JobKey, JobProgress] = {}
        self.others: dict[str, dict[JobKey, JobFigures]] = {}
        """Third parties', by the name of their processor."""
        self.by_scheduler: Mapping[JobKey, JobUsage] = {}
        """For running jobs that no node has measured."""
        self.final: Mapping[JobKey, FinalUsage] = {}
        """Of jobs that have ended."""
        # If it is `indexed`, these are kept up to date, so that no request need see every result.
        self.measured: set[JobKey] = set()
        """The jobs that a node has seen, or that have meters."""
        self.newly_measured: set[JobKey] = set()
        """Its reader empties it."""
        self.private: set[JobKey] = set()
        """Those that have figures from their output."""
        self.flagged: dict[JobKey, tuple[tuple[str, ...], tuple[str, ...]]] = {}
        """The flags that others may see, and all of them."""

    def update(self, results: Iterable[Result]) -> None:
        for result in results:
            is_alike: object
            if isinstance(result, JobUsage):
                old = _put(self.usage, result)
                is_alike = old and old.nodes and result.nodes and old.flags == result.flags
            elif isinstance(result, JobProgress):
                last = _put(self.progress, result)
                is_alike = (
                    last and not (last.flags or result.flags) and last.source == result.source
                )
                is_alike = is_alike and last and len(last.meters) == len(result.meters) > 0
            elif isinstance(result, JobFigures):
                is_alike = _put(self.others.setdefault(result.processor, {}), result) is result
            else:
                continue
            if self._indexed and not is_alike:
                self._index(result.job)

    def of(
        self, key: JobKey, job: Job, is_own: bool = True
    ) -> tuple[JobUsage, JobProgress, list[JobFigures]]:
        """What a job lacks is empty."""
        others = [it for it in self._others(key) if is_own or not it.private]
        usage, progress = self.usage_of(key, job), self.progress_of(key, job, is_own)
        return usage or JobUsage(job=key), progress or JobProgress(job=key), others

    def usage_of(self, key: JobKey, job: Job) -> JobUsage | None:
        """Figures can lag its record, so they count only while it runs. Then come its means."""
        if job.state == "ended":
            final = self.final.get(key)
            return final.usage if final and final.start_time == job.start_time else None
        return (self.usage.get(key) or self.by_scheduler.get(key)) if job.active else None

    def progress_of(self, key: JobKey, job: Job, is_own: bool) -> JobProgress | None:
        progress = self.progress.get(key) if job.active else None
        return None if progress and not is_own and progress.private else progress

    def flags(self, key: JobKey, job: Job, is_own: bool = True) -> tuple[str, ...]:
        """Return those of a job, the gravest first."""
        if job.active:
            return self.flagged.get(key, ((), ()))[is_own]
        return gravest_first({flag for it in self.of(key, job, is_own)[2] for flag in it.flags})

    def _others(self, key: JobKey) -> list[JobFigures]:
        return [its[key] for _, its in sorted(self.others.items()) if key in its]

    def _index(self, key: JobKey) -> None:
        usage, progress = self.usage.get(key), self.progress.get(key)
        own = [progress, *self._others(key)] if self.others else [progress]
        private = [it for it in own if it and it.private]
        is_measured = (usage and usage.nodes) or (progress and progress.meters)
        (self.measured.add if is_measured else self.measured.discard)(key)
        (self.newly_measured.add if is_measured else self.newly_measured.discard)(key)
        (self.private.add if private else self.private.discard)(key)
        if flagged := [it for it in (usage, *own) if it and it.flags]:
            public = {flag for it in flagged if it not in private for flag in it.flags}
            every = {flag for it in flagged for flag in it.flags}
            self.flagged[key] = gravest_first(public), gravest_first(every)
        else:
            self.flagged.pop(key, None)


def _put(current: dict[JobKey, ResultT], result: ResultT) -> ResultT | None:
    """Return the one that it replaces."""
    if result.empty:
        return current.pop(result.job, None)
    old, current[result.job] = current.get(result.job), result
    return old
