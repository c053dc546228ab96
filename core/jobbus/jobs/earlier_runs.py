"""Telling the `progress` processor how long the running jobs' earlier runs took."""

from collections import defaultdict

from jobbus.model import Envelope, Queue, Row
from jobbus.model.history import EarlierRuns, kind_of
from jobbus.storage.history import History, reading

_CACHE_SECONDS_PER_KIND = 0.05
"""So that looking them all up again takes a fixed, small share of the time."""


class EarlierRunsCache:
    """Looks up each kind of job in one queue when it is first seen running, and now and then."""

    def __init__(self, history: History) -> None:
        self._history = history
        self._seconds: dict[Row, tuple[float, ...]] = {}
        self._stale_at = 0.0

    def of(self, queue: Envelope[Queue]) -> EarlierRuns:
        ids: defaultdict[Row, list[str]] = defaultdict(list)
        for job in queue.event.jobs:
            if job.state == "running" and (job.name or job.template):
                ids[kind_of(queue.cluster, queue.event.scheduler, job)].append(job.id)
        if queue.time >= self._stale_at:
            self._seconds, self._stale_at = {}, queue.time + _CACHE_SECONDS_PER_KIND * len(ids)
        with self._history.reading() as db:
            for kind in ids.keys() - self._seconds.keys():
                # A later attempt may have resumed from a checkpoint.
                runs = [
                    it for it in reading.latest_of_kind(db, kind, "completed") if not it.attempt
                ]
                self._seconds[kind] = tuple(filter(None, (it.run_seconds() for it in runs)))
        groups = ((tuple(its), self._seconds[kind]) for kind, its in ids.items())
        return EarlierRuns(
            scheduler=queue.event.scheduler, groups=tuple(it for it in groups if it[1])
        )
