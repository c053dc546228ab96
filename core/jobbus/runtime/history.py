"""A daemon's history, which outlasts the sinks that write and read it."""

import threading
from functools import partial
from typing import cast

from jobbus.config import Config
from jobbus.jobs.history_sink import HistoryContext, HistorySettings
from jobbus.jobs.past import PastJobs
from jobbus.model import Event
from jobbus.plugin import Context
from jobbus.runtime.services import Services
from jobbus.storage.history import History
from jobbus.storage.saved_state import SavedState
from jobbus.transport.local import LocalBus


def history_of(config: Config, hiding: str) -> History:
    settings = (
        cast(HistorySettings, config.history.settings) if config.history else HistorySettings()
    )
    return settings.history(config.daemon.state_path, hiding)


class DaemonHistory:
    """Lends the history to sinks, and publishes what they find in it."""

    def __init__(self, config: Config, services: Services, bus: LocalBus, hiding: str) -> None:
        self._services, self._hiding = services, hiding
        self._past = PastJobs(history_of(config, hiding))
        self._sender, self._lock = bus.publisher(), threading.Lock()

    def use(self, config: Config) -> None:
        """Call this while no sink is writing."""
        if (new := history_of(config, self._hiding)).location != self._past.history.location:
            self._past.history.close()
            self._past.history = new

    def lend(self, context: Context) -> Context:
        def publish(event: Event, cluster: str, ttl: float) -> None:
            envelope = self._services.envelopes.stamp(event, cluster, context.name, ttl)
            with self._lock:
                self._sender.send([self._services.codec.encode(envelope)])

        journal, owner = self._services.journal, f"sink {context.name}"
        state = SavedState(partial(journal.load, owner), context)

        def save_state() -> None:
            if changes := state.take_changes():
                journal.commit({owner: changes}, {})

        return HistoryContext(
            **vars(context), past=self._past, publish=publish, state=state, save_state=save_state
        )

    def close(self) -> None:
        self._past.history.close()
        with self._lock:
            self._sender.close()
