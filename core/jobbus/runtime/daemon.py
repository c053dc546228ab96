"""`jobbus run`: ticking once a second, with a state folder and links, and reloading."""

import logging
import threading
import time
from collections import defaultdict
from collections.abc import Callable
from contextlib import closing
from functools import partial

from msgspec.structs import asdict

from jobbus.config import Config, ConfigError
from jobbus.plugin import PluginError, Sink
from jobbus.plugin.discovery import Registry
from jobbus.runtime.main_loop import WAKE_UP, MainLoop, pseudonymizer_for
from jobbus.runtime.monitor import Monitor
from jobbus.runtime.runners.collector import next_poll
from jobbus.runtime.services import Services
from jobbus.runtime.systemd import Notifier
from jobbus.storage.state_dir import open_journal
from jobbus.transport.local import Sender

log = logging.getLogger("jobbus.journal")

_TICK_SECONDS = 1.0
_NOT_RELOADED = "not reloaded, and the old configuration stays"


class Daemon:
    """Runs the main loop until it is stopped. Any thread may call `stop` and `request_reload`."""

    def __init__(self, config: Config, registry: Registry) -> None:
        self._config = config
        self._registry = registry
        self._monitor = Monitor(config.daemon.cluster, config.daemon.node)
        self._stopping = threading.Event()
        self._reload_due = threading.Event()

    def stop(self) -> None:
        self._stopping.set()

    def request_reload(self) -> None:
        self._reload_due.set()

    def run(self, load_again: Callable[[], Config] | None = None) -> None:
        """Serve until stopped. Raise PluginError if it cannot start, or cannot save at the end."""
        config, settings, notifier = self._config, self._config.daemon, Notifier()
        pseudonymizer = pseudonymizer_for(settings, keep_key=True)
        fingerprint = pseudonymizer.fingerprint if pseudonymizer else ""
        overflowed = self._monitor.journal_overflowed
        with open_journal(settings.state_path, settings.max_facts, overflowed, fingerprint) as it:
            services = Services.of(it, self._registry, self._monitor)
            loop = MainLoop(config, services, config.of_role("sink"), pseudonymizer, is_daemon=True)
            with closing(loop):
                try:
                    self._serve(loop, notifier, load_again)
                finally:
                    notifier.stopping()
                    self.stop()
        self._require_saved(services)

    def _serve(
        self, loop: MainLoop, notifier: Notifier, load_again: Callable[[], Config] | None
    ) -> None:
        loop.collectors.start(loop.config.of_role("collector"))
        waker = partial(self._wake_on_stop, loop.bus.publisher())
        threading.Thread(target=waker, daemon=True).start()
        # Ticks fall between polls, so that collectors that are due together share one.
        next_tick = time.monotonic() - _TICK_SECONDS / 2
        reloaded = False
        while not self._stopping.is_set():
            now = max(next_tick, time.monotonic())  # a wait can end a little early
            next_tick = next_poll(next_tick, now, _TICK_SECONDS)
            if self._reload_due.is_set():
                self._reload_due.clear()
                reloaded |= self._reload(loop, load_again)
            ready = loop.tick()
            # A sink that cannot open is tried again, unless the daemon has no other output.
            if loop.sinks.all_failed_to_open and not (loop.config.daemon.bus.connect or reloaded):
                raise PluginError("no sink could be opened")
            notifier.after_tick(ready)
            loop.receive_until(next_tick, self._stopping)

    def _require_saved(self, services: Services) -> None:
        owners, frames = services.journal.unsaved()
        ids: defaultdict[str, list[str]] = defaultdict(list)
        for fact in map(services.codec.peek, frames):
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

    def _reload(self, loop: MainLoop, load_again: Callable[[], Config] | None) -> bool:
        """Return whether any plugin may have been replaced."""
        context, old = self._monitor.context("config", "config"), loop.config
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
        changed = loop.reconfigure(new)
        # Without its listener, the daemon could not even show that something is wrong.
        listeners = [it for it in new.entries if issubclass(it.plugin, Sink) and it.plugin.listens]
        for entry in listeners:
            if entry in changed and (why := loop.sinks.await_opening(entry.name)):
                loop.reconfigure(old)
                problem = PluginError(f"{_NOT_RELOADED}: sink {entry.name}: {why}")
                self._monitor.report("config", context, problem)
                return True
        self._monitor.report("config", context, None)
        names = sorted({entry.name for entry in changed})
        context.log.info("reloaded; changed: %s", ", ".join(names) or "nothing")
        return True

    def _wake_on_stop(self, sender: Sender) -> None:
        """End the wait for the inbox, so that an idle daemon need not keep waking to check."""
        with closing(sender):
            self._stopping.wait()
            sender.send(WAKE_UP)
