"""Which job each collector's meters belong to."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

from jobbus.model import Envelope, Job, JobMeters, Meter, Origin, Owner, Queue, Row
from jobbus_plugins.processors.progress.outlook import precedence


@dataclass(frozen=True, slots=True)
class Source:
    """One snapshot's meters, and what turns its collector's clock into ours."""

    origin: Origin
    jobs: Iterable[JobMeters]
    sent_at: float
    received_at: float
    ttl: float
    of_arrays: bool = False


class Sources:
    def __init__(self) -> None:
        self._queues: dict[tuple[str, str], Queue] = {}
        self._jobs: dict[tuple[str, str], dict[str, Job]] = {}
        self._by_owner: dict[str, dict[Owner, Row]] = {}
        self._sources: dict[Origin, tuple[Source, set[Row]]] = {}
        self._of_job: defaultdict[Row, dict[Origin, list[JobMeters]]] = defaultdict(dict)

    def job(self, key: Row) -> Job | None:
        return self._jobs.get((key[0], key[1]), {}).get(key[2])

    def of(self, key: Row) -> list[tuple[Source, JobMeters]]:
        found = sorted(self._of_job.get(key, {}).items())
        return [(self._sources[origin][0], each) for origin, entries in found for each in entries]

    def see_queue(self, snapshot: Envelope[Queue], live: bool) -> set[Row]:
        """Return the jobs whose meters may now be another's, or nobody's."""
        here = (snapshot.cluster, snapshot.event.scheduler)
        self._by_owner.pop(snapshot.cluster, None)
        if live:
            self._queues[here] = snapshot.event
            self._jobs[here] = {it.id: it for it in snapshot.event.jobs if it.state != "pending"}
        else:
            self._queues.pop(here, None)
            self._jobs.pop(here, None)
        sources = [it for it, _ in self._sources.values() if it.origin.cluster == snapshot.cluster]
        return {key for source in sources for key in self.put(source)}

    def put(self, source: Source) -> set[Row]:
        """Return the jobs that it, or its predecessor, speaks of."""
        before, keys = self.remove(source.origin), set()
        for entry in source.jobs:
            if key := self._key(source, entry):
                keys.add(key)
                self._of_job[key].setdefault(source.origin, []).append(entry)
        self._sources[source.origin] = source, keys
        return before | keys

    def remove(self, origin: Origin) -> set[Row]:
        _, keys = self._sources.pop(origin, (None, set()))
        for key in keys:
            del self._of_job[key][origin]
            if not self._of_job[key]:
                del self._of_job[key]
        return keys

    def _key(self, source: Source, entry: JobMeters) -> Row | None:
        cluster = source.origin.cluster
        key: Row = (cluster, entry.scheduler, entry.job_id or entry.key)
        if entry.key:
            key = self._owners(cluster).get(Owner(entry.scheduler, entry.key), key)
        queue, job = self._queues.get((cluster, key[1])), self.job(key)
        unlisted_may_run = not queue or queue.restricted or source.of_arrays
        return key if (job.active if job else unlisted_may_run) else None

    def _owners(self, cluster: str) -> dict[Owner, Row]:
        if cluster not in self._by_owner:
            self._by_owner[cluster] = {
                Owner(queue.runs_in or queue.scheduler, key): (cluster, queue.scheduler, job.id)
                for (its_cluster, _), queue in self._queues.items()
                if its_cluster == cluster
                for job in queue.jobs
                for placement in (job.placements if job.active else ())
                for key in placement.keys
            }
        return self._by_owner[cluster]


def readings(entries: list[tuple[Source, JobMeters]], job: Job | None) -> list[tuple[Meter, float]]:
    """Give each meter once, with when it was read. Two collectors may see the same one."""
    restarted_at = job.start_time if job and job.attempt else None
    best: dict[str, tuple[Meter, float]] = {}
    for source, entry in entries:
        for meter in entry.meters:
            seen_at = source.received_at - max(0.0, source.sent_at - meter.time)
            rival = best.get(meter.name)
            if restarted_at and seen_at < restarted_at:
                continue
            if not rival or (precedence(meter), meter.done) > (precedence(rival[0]), rival[0].done):
                best[meter.name] = meter, seen_at
    return list(best.values())
