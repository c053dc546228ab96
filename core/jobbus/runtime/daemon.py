"""`jobbus run`: ticking once a second, with a state folder and links, and reloading."""

import logging
import threading
import time
from collections import defaultdict
from collections.abc import Callable
from contextlib import closing
from functools import partial

from msgspec.structs import asdict

from jobbus.config import Config, ConfigError, Entry
from jobbus.plugin import PluginError, Sink
from jobbus.plugin.discovery import Registry
from jobbus.runtime.assembly import Assembly
from jobbus.runtime.main_loop import WAKE_UP
from jobbus.runtime.runners.collector import next_poll
from jobbus.runtime.runners.collector_pool import CollectorPool
from jobbus.runtime.systemd import Notifier
from jobbus.storage.journal import Journal
from jobbus.storage.state_dir import open_journal
from jobbus.transport.local import Sender

log = logging.getLogger("jobbus.journal")

_TICK_SECONDS = 1.0
_NOT_RELOADED = "not reloaded, and the old configuration stays"


class Daemon(Assembly):
    def __init__(self, config: Config, registry: Registry) -> None:
        super().__init__(config, registry)
        self._reload_due = threading.Event()

    def request_reload(self) -> None:
        self._reload_due.set()

    def run(self, load_again: Callable[[], Config] | None = None) -> None:
        """Serve until stopped. Raise PluginError if it cannot start, or cannot save at the end."""
        settings, notifier = self._config.daemon, Notifier()
        hiding = self._start_hiding(keep_key=True)
        with (
            open_journal(
                settings.state_path, settings.max_facts, self._on_overflow, hiding
            ) as journal,
            self._running(journal, self._config.of_role("sink"), linked=True) as engine,
            closing(CollectorPool(self._collector)) as collectors,
        ):
            collectors.start(self._config.of_role("collector"))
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
                        reloaded |= self._reload(load_again, collectors)
                    ready = engine.tick()
                    # A sink that cannot open is tried again, but with no way out all is in vain.
                    if engine.sinks.all_failed_to_open and not (settings.bus.connect or reloaded):
                        raise PluginError("no sink could be opened")
                    notifier.after_tick(ready)
                    self._receive_until(next_tick)
            finally:
                notifier.stopping()
                self.stop()
        self._require_saved(journal)

    def _require_saved(self, journal: Journal) -> None:
        owners, frames = journal.unsaved()
        ids: defaultdict[str, list[str]] = defaultdict(list)
        for fact in map(self._codec.peek, frames):
            ids[fact.kind].append(fact.key)
        for kind, lost in ids.items():
            log.error("not saved: %d %s, from %s to %s", len(lost), kind, lost[0], lost[-1])
        if owners:
            log.error("not saved: the latest state of %s", ", ".join(owners))
        if owners or frames:
            raise PluginError(
                f"stopped with {len(frames)} facts unsaved, since {self._config.daemon.state_path} "
                "cannot be written. Only jobs that their scheduler still lists at the next start "
                "will be counted then"
            )

    def _reload(self, load_again: Callable[[], Config] | None, collectors: CollectorPool) -> bool:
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
        changed = self._switch_to(new, collectors)
        # Without its listener, the daemon could not even show that something is wrong.
        listeners = [it for it in new.entries if issubclass(it.plugin, Sink) and it.plugin.listens]
        for entry in listeners:
            if entry in changed and (why := self._engine.sinks.await_opening(entry.name)):
                self._switch_to(old, collectors)
                problem = PluginError(f"{_NOT_RELOADED}: sink {entry.name}: {why}")
                self._monitor.report("config", context, problem)
                return True
        self._monitor.report("config", context, None)
        names = sorted({entry.name for entry in changed})
        context.log.info("reloaded; changed: %s", ", ".join(names) or "nothing")
        return True

    def _switch_to(self, new: Config, collectors: CollectorPool) -> list[Entry]:
        """Return the entries that left or came."""
        old, self._config = self._config, new
        leaving = [entry for entry in old.entries if entry not in new.entries]
        coming = [entry for entry in new.entries if entry not in old.entries]
        collectors.stop(entry.name for entry in leaving if entry.plugin.role == "collector")
        self._engine.reconfigure(new, leaving, coming)
        for broken in old.unloadable:
            self._monitor.forget(broken.role, broken.name)
        self._report_unloadable()
        collectors.start(entry for entry in coming if entry.plugin.role == "collector")
        return [*leaving, *coming]

    def _wake_on_stop(self, sender: Sender) -> None:
        """End the wait for the inbox, so that an idle daemon need not keep waking to check."""
        with closing(sender):
            self._stopping.wait()
            sender.send(WAKE_UP)
