"""Where every thread reports how its plugin is doing, and what it has dropped."""

import logging
import threading
import time
from collections import Counter
from functools import partial

from jobbus import __version__
from jobbus.model import Drops, Health, PluginStatus
from jobbus.model.health import Component
from jobbus.plugin import Context, PluginError
from jobbus.plugin.deadline_thread import describe


class Monitor:
    """Gathers the health of one daemon, and logs each failure and recovery."""

    def __init__(self, cluster: str, node: str) -> None:
        self.cluster = cluster
        self.node = node
        self._lock = threading.Lock()
        self._statuses: dict[tuple[Component, str], PluginStatus] = {}
        self._drops: Counter[tuple[str, str]] = Counter()

    def context(self, role: Component, name: str, cluster: str | None = None) -> Context:
        return Context(
            name=name,
            cluster=cluster or self.cluster,
            node=self.node,
            log=logging.getLogger(f"jobbus.{role}.{name}".removesuffix(f".{role}")),
            dropped=partial(self.dropped, name),
        )

    def dropped(self, component: str, reason: str, count: int = 1) -> None:
        with self._lock:
            self._drops[component, reason] += count

    def journal_overflowed(self, count: int) -> None:
        logging.getLogger("jobbus.pipeline").error(
            "facts are being lost: the journal cannot be written, and `max_facts` are waiting"
        )
        self.dropped("journal", "journal_full", count)

    def report(
        self,
        role: Component,
        context: Context,
        error: Exception | None,
        duration: float | None = None,
    ) -> None:
        """Record how a call went. Only collectors are timed: the rest run because of reports."""
        with self._lock:
            previous = self._statuses.get((role, context.name))
            last_success = previous.last_success if previous else None
            self._statuses[role, context.name] = PluginStatus(
                role=role,
                name=context.name,
                cluster=context.cluster,
                error=describe(error) if error else "",
                duration=duration,
                last_success=last_success if error or duration is None else time.time(),
            )
        if error:
            foreseen = isinstance(error, PluginError | OSError)
            context.log.error("%s", describe(error), exc_info=None if foreseen else error)
        elif previous and previous.error:
            context.log.info("working again")

    def forget(self, role: Component, name: str) -> None:
        with self._lock:
            self._statuses.pop((role, name), None)

    def failing(self) -> list[PluginStatus]:
        with self._lock:
            return [status for status in self._statuses.values() if status.error]

    def health(self) -> Health:
        with self._lock:
            return Health(
                version=__version__,
                plugins=tuple(status for _, status in sorted(self._statuses.items())),
                drops=tuple(Drops(*key, count) for key, count in sorted(self._drops.items())),
            )
