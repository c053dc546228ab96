"""Running a configuration: its collectors on their threads, and the engine's ticks."""

import logging
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

from msgspec.structs import asdict

from jobbus.bus.codec import Codec, Stamper
from jobbus.bus.journal import Journal
from jobbus.bus.local import Sender
from jobbus.config import Config, ConfigError, Entry
from jobbus.link.settings import GATHER_SECONDS
from jobbus.model import Envelope, Fact, PluginStatus, Snapshot, Table
from jobbus.plugin import LogReader, PluginError, Sink
from jobbus.plugin.context import SnapshotT
from jobbus.plugin.discovery import Registry
from jobbus.runtime.collecting import CollectorRunner, next_poll
from jobbus.runtime.crew import Crew
from jobbus.runtime.engine import WAKE_UP, Engine
from jobbus.runtime.monitor import Monitor
from jobbus.runtime.state_dir import open_journal
from jobbus.runtime.systemd import Notifier

if TYPE_CHECKING:
    from jobbus.runtime.hiding import Hider

log = logging.getLogger("jobbus.pipeline")

_TICK_SECONDS = 1.0
_CUE_TTL = 60.0
_NOT_RELOADED = "not reloaded, and the old configuration stays"


@dataclass(frozen=True)
class Round:
    """The result of polling every collector once."""

    tables: list[Table]
    failures: list[PluginStatus]
    interrupted: bool


class Daemon:
    """One `run`, `run_in_memory`, `run_once` or `stepping`. Call `stop` from anywhere."""

    def __init__(self, config: Config, registry: Registry) -> None:
        self._config = config
        self._codec = Codec(registry.events)
        self._stamper = Stamper(config.daemon.node)
        self._monitor = Monitor(config.daemon.cluster, config.daemon.node)
        self._log_readers: dict[str, LogReader] = {}
        self._hider: Hider | None = None
        self._stopping = threading.Event()
        self._reload_due = threading.Event()

    def stop(self) -> None:
        self._stopping.set()

    def request_reload(self) -> None:
        self._reload_due.set()

    def run(self, load_again: Callable[[], Config] | None = None) -> None:
        """Serve until stopped. Raise PluginError if there is no way to start."""
        settings, notifier = self._config.daemon, Notifier()
        hiding = self._start_hiding(keep_key=True)
        with (
            open_journal(
                settings.state_path, settings.max_facts, self._on_overflow, hiding
            ) as journal,
            self._running(journal, self._config.of_role("sink"), linked=True) as engine,
            closing(Crew(self._collector)) as crew,
        ):
            crew.start(self._config.of_role("collector"))
            waker = partial(self._wake_on_stop, engine.bus.publisher())
            threading.Thread(target=waker, daemon=True).start()
            # Ticks fall between polls, so that collectors that are due together share one.
            next_tick = time.monotonic() - _TICK_SECONDS / 2
            reloaded = False
            try:
                while not self._stopping.is_set():
                    now = max(next_tick, time.monotonic())  # a wait can end a little early
                    next_tick = next_poll(next_tick, now, _TICK_SECONDS)
                    if self._reload_due.is_set():
                        self._reload_due.clear()
                        reloaded |= self._reload(load_again, crew)
                    ready = engine.tick()
                    # A sink that cannot open is tried again, but with no way out all is in vain.
                    if engine.sinks.all_failed_to_open and not (settings.bus.connect or reloaded):
                        raise PluginError("no sink could be opened")
                    notifier.after_tick(ready)
                    self._receive_until(next_tick)
            finally:
                notifier.stopping()
                self.stop()

    def run_in_memory(self) -> None:
        """Poll and tick until stopped, with no state folder and no link to other hosts."""
        with (
            self._in_memory(self._config.of_role("sink")) as engine,
            closing(Crew(self._collector)) as crew,
        ):
            crew.start(self._config.of_role("collector"))
            while not self._stopping.is_set():
                self._receive_until(time.monotonic() + _TICK_SECONDS / 4)
                engine.tick()

    def run_once(self, send: bool) -> Round:
        sinks = [
            entry
            for entry in self._config.of_role("sink")
            if send and issubclass(entry.plugin, Sink) and not entry.plugin.listens
        ]
        with self._in_memory(sinks) as engine:
            with closing(Crew(self._collector)) as crew:
                crew.start(self._config.of_role("collector"), once=True)
                while crew.busy and not self._stopping.is_set():
                    engine.receive(0.1)
            engine.tick()
        return Round(engine.pipeline.tables(), self._monitor.failing(), self._stopping.is_set())

    @contextmanager
    def stepping(self, lead: Entry) -> Iterator[None]:
        """Run with state in memory, ticking only at each `step`, which also polls `lead`."""
        with (
            self._in_memory(self._config.of_role("sink")),
            closing(Crew(self._collector)) as crew,
            closing(self._collector(lead)) as self._lead,
        ):
            crew.start(self._config.of_role("collector"))
            yield

    def step(self, cue: Snapshot) -> None:
        """Show the lead collector a snapshot, and put its answer through the processors."""
        self._engine.accept(self._stamper.stamp(cue, self._monitor.cluster, "daemon", _CUE_TTL))
        self._engine.accept_waiting()
        self._lead.poll()
        self._engine.tick()

    def facts(self) -> list[Fact]:
        """Return those that the steps so far have given."""
        stored = self._engine.journal.facts_after(0, self._config.daemon.max_facts)
        return [self._codec.decode(frame).event for _, frame in stored]

    def latest(self, kind: type[SnapshotT]) -> list[Envelope[SnapshotT]]:
        """Return them as they were published, whatever `hide` says."""
        store = self._hider.originals if self._hider else self._engine.pipeline.snapshots
        return store.latest(kind)

    def _start_hiding(self, keep_key: bool) -> str:
        """Return a word that differs for each key and choice of names, or none."""
        if not self._config.daemon.hide:
            return ""
        from jobbus.runtime import hiding  # a daemon that hides nothing is spared the memory

        self._hider = hiding.Hider(self._config.daemon, keep_key)
        return self._hider.fingerprint

    @contextmanager
    def _in_memory(self, sinks: list[Entry]) -> Iterator[Engine]:
        self._start_hiding(keep_key=False)
        journal = Journal(":memory:", self._config.daemon.max_facts, self._on_overflow)
        with closing(journal), self._running(journal, sinks, linked=False) as engine:
            yield engine

    def _running(self, journal: Journal, sinks: list[Entry], linked: bool) -> closing[Engine]:
        self._report_unloadable()
        parts = (journal, self._codec, self._stamper, self._monitor)
        self._engine = Engine(self._config, sinks, *parts, linked, self._hider)
        return closing(self._engine)

    def _report_unloadable(self) -> None:
        for broken in self._config.unloadable:
            context = self._monitor.context(broken.role, broken.name)
            self._monitor.report(broken.role, context, PluginError(broken.error))

    def _reload(self, load_again: Callable[[], Config] | None, crew: Crew) -> bool:
        """Return whether any plugin may have been replaced."""
        context, old = self._monitor.context("config", "config"), self._config
        try:
            if not load_again:
                raise ConfigError("jobbus was started with no file")
            new = load_again()
            before, after = asdict(old.daemon), asdict(new.daemon)
            if fixed := [name for name in before if before[name] != after[name]]:
                raise ConfigError(f"a change of `{fixed[0]}` takes a restart")
            if old.of_role("sink") and not (new.of_role("sink") or new.daemon.bus.connect):
                raise ConfigError("the file lists no sinks; is it empty, or cut short?")
        except ConfigError as error:
            self._monitor.report("config", context, PluginError(f"{_NOT_RELOADED}: {error}"))
            return False
        changed = self._switch_to(new, crew)
        # Without its listener, the daemon could not even show that something is wrong.
        listeners = [it for it in new.entries if issubclass(it.plugin, Sink) and it.plugin.listens]
        for entry in listeners:
            if entry in changed and (why := self._engine.sinks.await_opening(entry.name)):
                self._switch_to(old, crew)
                problem = PluginError(f"{_NOT_RELOADED}: sink {entry.name}: {why}")
                self._monitor.report("config", context, problem)
                return True
        self._monitor.report("config", context, None)
        names = sorted({entry.name for entry in changed})
        context.log.info("reloaded; changed: %s", ", ".join(names) or "nothing")
        return True

    def _switch_to(self, new: Config, crew: Crew) -> list[Entry]:
        """Return the entries that left or came."""
        old, self._config = self._config, new
        leaving = [entry for entry in old.entries if entry not in new.entries]
        coming = [entry for entry in new.entries if entry not in old.entries]
        crew.stop(entry.name for entry in leaving if entry.plugin.role == "collector")
        self._engine.reconfigure(new, leaving, coming)
        for broken in old.unloadable:
            self._monitor.forget(broken.role, broken.name)
        self._report_unloadable()
        crew.start(entry for entry in coming if entry.plugin.role == "collector")
        return [*leaving, *coming]

    def _collector(self, entry: Entry) -> CollectorRunner:
        return CollectorRunner(
            entry,
            self._engine.bus.publisher(),
            codec=self._codec,
            stamper=self._stamper,
            monitor=self._monitor,
            latest=self.latest,
            log_readers=self._log_readers,
            shelf=self._engine.shelf,
        )

    def _receive_until(self, end: float) -> None:
        """Even after a tick that has overrun, agents get a turn."""
        self._engine.receive(max(0.0, end - time.monotonic()))
        while (seconds := end - time.monotonic()) > 0.001 and not self._stopping.is_set():
            self._engine.receive(seconds)
            if self._config.daemon.bus.listen:
                time.sleep(min(seconds, GATHER_SECONDS))

    def _wake_on_stop(self, sender: Sender) -> None:
        """End the wait for the inbox, so that an idle daemon need not keep waking to check."""
        with closing(sender):
            self._stopping.wait()
            sender.send(WAKE_UP)

    def _on_overflow(self, count: int) -> None:
        log.error("more facts came at once than the journal holds; raise `max_facts`")
        self._monitor.dropped("journal", "journal_full", count)
