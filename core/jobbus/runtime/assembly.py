"""What every way of running a configuration needs: an engine, and collectors that feed it."""

import logging
import threading
import time
from contextlib import closing
from typing import TYPE_CHECKING

from jobbus.config import Config, Entry
from jobbus.model import Envelope
from jobbus.plugin import LogReader, PluginError
from jobbus.plugin.context import SnapshotT
from jobbus.plugin.discovery import Registry
from jobbus.runtime.main_loop import Engine
from jobbus.runtime.monitor import Monitor
from jobbus.runtime.runners.collector import CollectorRunner
from jobbus.storage.journal import Journal
from jobbus.transport.codec import Codec, EnvelopeFactory
from jobbus.transport.settings import GATHER_SECONDS

if TYPE_CHECKING:
    from jobbus.runtime.pseudonyms import Pseudonymizer

log = logging.getLogger("jobbus.pipeline")


class Assembly:
    """For one run. Call `stop` from anywhere."""

    def __init__(self, config: Config, registry: Registry) -> None:
        self._config = config
        self._codec = Codec(registry.events)
        self._envelopes = EnvelopeFactory(config.daemon.node)
        self._monitor = Monitor(config.daemon.cluster, config.daemon.node)
        self._log_readers: dict[str, LogReader] = {}
        self._pseudonymizer: Pseudonymizer | None = None
        self._stopping = threading.Event()

    def stop(self) -> None:
        self._stopping.set()

    def latest(self, kind: type[SnapshotT]) -> list[Envelope[SnapshotT]]:
        """Return them as they were published, whatever `hide` says."""
        store = (
            self._pseudonymizer.originals
            if self._pseudonymizer
            else self._engine.pipeline.snapshots
        )
        return store.latest(kind)

    def _start_hiding(self, keep_key: bool) -> str:
        """Return a word that differs for each key and choice of names, or none."""
        if not self._config.daemon.hide:
            return ""
        from jobbus.runtime import pseudonyms  # a daemon that hides nothing is spared the memory

        self._pseudonymizer = pseudonyms.Pseudonymizer(self._config.daemon, keep_key)
        return self._pseudonymizer.fingerprint

    def _running(self, journal: Journal, sinks: list[Entry], linked: bool) -> closing[Engine]:
        self._report_unloadable()
        parts = (journal, self._codec, self._envelopes, self._monitor)
        self._engine = Engine(self._config, sinks, *parts, linked, self._pseudonymizer)
        return closing(self._engine)

    def _report_unloadable(self) -> None:
        for broken in self._config.unloadable:
            context = self._monitor.context(broken.role, broken.name)
            self._monitor.report(broken.role, context, PluginError(broken.error))

    def _collector(self, entry: Entry) -> CollectorRunner:
        return CollectorRunner(
            entry,
            self._engine.bus.publisher(),
            journal=self._engine.journal,
            codec=self._codec,
            envelopes=self._envelopes,
            monitor=self._monitor,
            latest=self.latest,
            log_readers=self._log_readers,
            handoff=self._engine.handoff,
        )

    def _receive_until(self, end: float) -> None:
        """Even after a tick that has overrun, agents get a turn."""
        self._engine.receive(max(0.0, end - time.monotonic()))
        while (seconds := end - time.monotonic()) > 0.001 and not self._stopping.is_set():
            self._engine.receive(seconds)
            if self._config.daemon.bus.listen:
                time.sleep(min(seconds, GATHER_SECONDS))

    def _on_overflow(self, count: int) -> None:
        log.error(
            "facts are being lost: the journal cannot be written, and `max_facts` are waiting"
        )
        self._monitor.dropped("journal", "journal_full", count)
