"""Which schedulers can be relied on to say what is a job."""

from math import inf

from jobbus.model import Envelope, Queue
from jobbus.plugin import State

_PATIENCE_SECONDS = 600
"""Through a restart or a short outage, so that jobs do not change their ids and back."""


class WholeQueues:
    """Remembers which schedulers list every job to us."""

    def __init__(self, state: State) -> None:
        self._last_seen = state.rows("whole_queues", tuple[float, float])
        """By cluster and scheduler: the queue's ttl, and when it last came."""

    def see(self, queue: Envelope[Queue], now: float) -> None:
        key = (queue.cluster, queue.event.scheduler)
        if queue.event.restricted:
            self._last_seen.pop(key, None)
        else:
            self._last_seen[key] = queue.ttl, now

    def of(self, cluster: str, now: float) -> dict[str, float]:
        """Say for each scheduler how long it may take to list a new job."""
        return {
            scheduler: ttl if now <= seen + ttl else inf
            for (its_cluster, scheduler), (ttl, seen) in self._last_seen.items()
            if its_cluster == cluster and now <= seen + ttl + _PATIENCE_SECONDS
        }
