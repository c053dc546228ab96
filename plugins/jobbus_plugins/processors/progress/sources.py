"""Which job each collector's meters belong to."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

from jobbus.model import Job, JobIndex, JobKey, JobMeters, Meter, Origin, Owner
from jobbus_plugins.processors.progress.whole_job import precedence


@dataclass(frozen=True, slots=True, eq=False)
class Source:
    """One snapshot's meters, and what turns its collector's clock into ours."""

    origin: Origin
    jobs: Iterable[JobMeters]
    sent_at: float
    received_at: float
    ttl: float
    of_arrays: bool = False


Entry = tuple[Source, JobMeters]


class MeterMetadata:
    """What a job's entries say between them, besides their meters."""

    __slots__ = ("checked_at", "loss_not_finite", "problems", "resumable", "usual_gap")

    def __init__(self, entries: list[Entry]) -> None:
        self.usual_gap = self.checked_at = 0.0
        self.resumable = self.loss_not_finite = False
        self.problems: set[str] = set()
        for source, entry in entries:
            if source.ttl > self.usual_gap:
                self.usual_gap = source.ttl
            if entry.meters and source.received_at > self.checked_at:
                self.checked_at = source.received_at
            if entry.problem:
                self.problems.add(entry.problem)
            self.resumable |= entry.resumable
            self.loss_not_finite |= entry.loss_not_finite
        # A job that reports its counts, as under `jobbus exec`, needs no readable log.
        if self.problems and any(
            meter.source != "steps" for _, it in entries if not it.problem for meter in it.meters
        ):
            self.problems = set()


class Sources:
    """Keeps each collector's latest meters, by the job that they belong to."""

    def __init__(self) -> None:
        self.index = JobIndex()
        self._sources: dict[Origin, tuple[Source, set[JobKey]]] = {}
        self._of_job: defaultdict[JobKey, dict[Origin, list[Entry]]] = defaultdict(dict)

    def of(self, key: JobKey) -> list[Entry]:
        by_origin, entries = self._of_job.get(key, {}), []
        for origin in sorted(by_origin):
            entries += by_origin[origin]
        return entries

    def use(self, index: JobIndex) -> set[JobKey]:
        """Return the jobs with meters whose record has changed, and those that gain or lose any."""
        before, entries = self.index, self._of_job
        self.index, self._of_job = index, defaultdict(dict)
        self._sources = {at: (it, self._assign(it)) for at, (it, _) in self._sources.items()}
        return {
            key
            for key in {*entries, *self._of_job}
            if entries.get(key) != self._of_job.get(key) or before.get(key) != index.get(key)
        }

    def put(self, source: Source) -> set[JobKey]:
        """Return the jobs that it, or its predecessor, speaks of."""
        origin = source.origin
        _, before = self._sources.get(origin, (None, set()))
        keys = self._assign(source)
        self._sources[origin] = source, keys
        self._unassign(origin, before - keys)
        return before | keys

    def remove(self, origin: Origin) -> set[JobKey]:
        _, keys = self._sources.pop(origin, (None, set()))
        self._unassign(origin, keys)
        return keys

    def _unassign(self, origin: Origin, keys: set[JobKey]) -> None:
        for key in keys:
            del self._of_job[key][origin]
            if not self._of_job[key]:
                del self._of_job[key]

    def _assign(self, source: Source) -> set[JobKey]:
        keys = set()
        for entry in source.jobs:
            if key := self._key(source, entry):
                if key in keys:
                    self._of_job[key][source.origin].append((source, entry))
                else:
                    keys.add(key)
                    self._of_job[key][source.origin] = [(source, entry)]
        return keys

    def _key(self, source: Source, entry: JobMeters) -> JobKey | None:
        cluster = source.origin.cluster
        owned = entry.key and self.index.job_of(cluster, Owner(entry.scheduler, entry.key))
        key = owned or JobKey(cluster, entry.scheduler, entry.job_id or entry.key)
        if job := self.index.get(key):
            return key if job.active else None
        queue = self.index.queue(cluster, key.scheduler)
        return key if not queue or queue.event.restricted or source.of_arrays else None


def readings(entries: list[Entry], job: Job | None) -> list[tuple[Meter, float]]:
    """Give each meter once, with when it was read. Two collectors may see the same one."""
    restarted_at = job.start_time if job and job.attempt else None
    best: dict[str, tuple[Meter, float]] = {}
    for source, entry in entries:
        for meter in entry.meters:
            age = source.sent_at - meter.time
            seen_at = source.received_at - age if age > 0 else source.received_at
            rival = best.get(meter.name)
            if restarted_at and seen_at < restarted_at:
                continue
            if not rival or (precedence(meter), meter.done) > (precedence(rival[0]), rival[0].done):
                best[meter.name] = meter, seen_at
    return list(best.values())
