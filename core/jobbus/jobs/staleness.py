"""Which schedulers are not answering. A failed poll is not an empty queue."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from jobbus.jobs.api_types import Stale
from jobbus.model import Envelope, Health, PluginStatus, Queue, SchedulerLatency

_KEPT_SECONDS = 7 * 86400
_OVERDUE = 2 / 3
"""Of a queue's TTL. By default, that is when a second poll should have come."""
_OVERDUE_WHEN_FAILING = 1 / 2

Collector = tuple[str, str]
"""Its node and its name."""


@dataclass
class _Heard:
    queue: Envelope[Queue]
    at: float
    """By our clock."""


class Staleness:
    """Follows when each queue last came, also once it has expired."""

    def __init__(self) -> None:
        self._heard: dict[str, _Heard] = {}
        self._failing_since: dict[tuple[str, str], float] = {}

    def see(self, queue: Envelope[Queue], now: float) -> None:
        self._heard[queue.key] = _Heard(queue, now)

    def to_forget(
        self, gone: Iterable[str], now: float, healths: Iterable[Envelope[Health]]
    ) -> list[str]:
        """A queue that has expired is kept for some days more, unless its collector is removed."""

        def has_expired(it: _Heard | None) -> bool:
            return bool(it and now - it.at >= _OVERDUE * it.queue.ttl)

        keys = [key for key in gone if not has_expired(self._heard.get(key))]
        keys += (key for key, it in self._heard.items() if now - it.at > _KEPT_SECONDS)
        if expired := {key: it.queue for key, it in self._heard.items() if has_expired(it)}:
            boots = {it.boot_id: it.event for it in healths}
            keys += (
                key
                for key, queue in expired.items()
                if (health := boots.get(queue.boot_id))
                and all(it.name != queue.source for it in health.plugins)
            )
        for key in keys:
            self._heard.pop(key, None)
        return keys

    def stale(
        self,
        now: float,
        healths: Iterable[Envelope[Health]],
        pollers: Iterable[Envelope[SchedulerLatency]],
    ) -> Iterator[tuple[Collector, Stale]]:
        """`pollers` name the scheduler of a collector that has failed ever since it started."""
        pollers = list(pollers)
        nodes = {*(it.node for it in pollers), *(it.queue.node for it in self._heard.values())}
        failing = {
            (health.node, it.name): it
            for health in healths
            if health.node in nodes
            for it in health.event.plugins
            if it.role == "collector" and it.error
        }
        places = set()
        for it in self._heard.values():
            queue = it.queue
            places.add((queue.cluster, queue.event.scheduler))
            status = failing.get((queue.node, queue.source))
            if _is_stale(queue, now - it.at, status):
                stale = Stale(
                    queue.cluster, queue.event.scheduler, it.at, status.error if status else ""
                )
                yield (queue.node, queue.source), stale
        before, self._failing_since = self._failing_since, {}
        for poller in pollers:
            place, status = (
                (poller.cluster, poller.event.scheduler),
                failing.get((poller.node, poller.source)),
            )
            if status and place not in places and not status.last_success:
                since = self._failing_since[place] = before.get(place, now)
                yield (poller.node, poller.source), Stale(*place, since, status.error, False)


def _is_stale(queue: Envelope[Queue], age: float, failure: PluginStatus | None) -> bool:
    """A poll may also fail after it has given its queue."""
    if not failure:
        return age > _OVERDUE * queue.ttl
    return queue.time <= (failure.last_success or 0) or age > _OVERDUE_WHEN_FAILING * queue.ttl
