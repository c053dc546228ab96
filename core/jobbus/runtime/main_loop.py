"""Moving events from collectors and agents to the pipeline, and its output to sinks and hubs."""

import logging
import threading
import time
from collections.abc import Callable, Iterable
from contextlib import ExitStack, closing
from typing import TYPE_CHECKING, Any

from jobbus.config import Config, DaemonSettings, Entry
from jobbus.model import Envelope, Health, Progress, Snapshot
from jobbus.model.history import EarlierRuns
from jobbus.plugin import CollectorSettings, PluginError
from jobbus.plugin.context import SnapshotT
from jobbus.runtime.pipeline import Pipeline
from jobbus.runtime.recorder import Recorder
from jobbus.runtime.runners.collector import CollectorPool
from jobbus.runtime.runners.sink import SinkPool, SinkRunner
from jobbus.runtime.services import Services
from jobbus.transport.codec import Withdrawal
from jobbus.transport.local import LocalBus, Message
from jobbus.transport.reactor import Reactor
from jobbus.transport.settings import GATHER_SECONDS

if TYPE_CHECKING:
    from jobbus.runtime.history import DaemonHistory
    from jobbus.runtime.links import Links
    from jobbus.runtime.pseudonyms import Pseudonymizer

log = logging.getLogger("jobbus.pipeline")

WAKE_UP = [b""]
"""A message that only ends the wait for the inbox."""

_HEALTH_TTLS = (5.0, 60.0)
_CLOCK_STEP_SECONDS = 10.0
_DAMAGE_CHECK_SECONDS = 5.0
_TURN_SECONDS = 0.02


def pseudonymizer_for(settings: DaemonSettings, keep_key: bool) -> "Pseudonymizer | None":
    if not settings.hide:
        return None
    from jobbus.runtime import pseudonyms  # a daemon that hides nothing is spared the memory

    return pseudonyms.Pseudonymizer(settings, keep_key)


class MainLoop:
    """Connects the plugins of one configuration. One thread calls `receive` and `tick` in turn."""

    def __init__(
        self,
        config: Config,
        services: Services,
        sinks: list[Entry],
        pseudonymizer: "Pseudonymizer | None" = None,
        is_daemon: bool = False,
    ) -> None:
        self.config = config
        self.services = services
        self._journal, self._codec = services.journal, services.codec
        self._envelopes, self._monitor = services.envelopes, services.monitor
        self._pseudonymizer = pseudonymizer
        self._health: Health | None = None
        self._health_sent = 0.0
        self._next_look_for_damage = 0.0
        self._clock_offset = time.time() - time.monotonic()
        self._report_unloadable()
        with ExitStack() as stack:
            self.bus = bus = stack.enter_context(closing(LocalBus()))
            self._reactor = stack.enter_context(closing(Reactor()))
            self._reactor.watch(
                bus.inbox, lambda inbox: self._accept_message(inbox.recv_multipart())
            )
            self._links: Links | None = None
            if is_daemon and (config.daemon.bus.listen or config.daemon.bus.connect):
                from jobbus.runtime import links  # a daemon on its own is spared the memory

                self._links = links.Links(
                    config, self._reactor, services, self.accept, self._has_secrets
                )
            pipeline = Pipeline(config.of_role("processor"), services, self._on_an_agent)
            self.pipeline = stack.enter_context(closing(pipeline))
            self._recorder = Recorder(pipeline, services, config)
            self.collectors = CollectorPool(services, bus, self.latest)
            self._is_daemon = is_daemon
            self._history: DaemonHistory | None = None
            stack.callback(lambda: self._history.close() if self._history else None)
            self._use_history()
            self.sinks = stack.enter_context(closing(SinkPool(services)))
            for entry in sinks:
                self._add_sink(entry)
            self._stack = stack.pop_all()

    def latest(self, kind: type[SnapshotT]) -> list[Envelope[SnapshotT]]:
        """Return the live snapshots as they were published, whatever `hide` says."""
        store = self._pseudonymizer.originals if self._pseudonymizer else self.pipeline.snapshots
        return store.latest(kind)

    @property
    def _on_an_agent(self) -> bool:
        return bool(
            self._links and self.config.daemon.bus.connect and not self.config.of_role("sink")
        )

    def _has_secrets(self) -> bool:
        progress = self.pipeline.snapshots.latest(Progress)
        return self.pipeline.privacy.has_secrets() or any(it.event.jobs for it in progress)

    def reconfigure(self, config: Config) -> list[Entry]:
        """Replace the plugins whose entries differ. Return the entries that left or came."""
        old, self.config = self.config, config
        leaving = [entry for entry in old.entries if entry not in config.entries]
        coming = [entry for entry in config.entries if entry not in old.entries]
        self.collectors.stop(entry.name for entry in leaving if entry.plugin.role == "collector")
        self.accept_waiting()
        staying = {(entry.plugin.role, entry.name) for entry in config.entries}
        for entry in leaving:
            if entry.plugin.role == "sink":
                self._recorder.remove(self.sinks.remove(entry.name).chunks)
            if (entry.plugin.role, entry.name) not in staying:
                self._monitor.forget(entry.plugin.role, entry.name)
                if entry.plugin.role == "collector":
                    self._withdraw_all_of(entry.name)
        self.pipeline.use(config.of_role("processor"), self._on_an_agent)
        self._use_history()
        self._recorder.describe(config.processors_section)
        if self._links:
            self._links.use(config)
        current = self.pipeline.current()
        for entry in coming:
            if entry.plugin.role == "sink":
                self._add_sink(entry).offer(current, ready=False, last=False, wait=False)
        for broken in old.unloadable:
            self._monitor.forget(broken.role, broken.name)
        self._report_unloadable()
        self.collectors.start(entry for entry in coming if entry.plugin.role == "collector")
        return [*leaving, *coming]

    def _report_unloadable(self) -> None:
        for broken in self.config.unloadable:
            context = self._monitor.context(broken.role, broken.name)
            self._monitor.report(broken.role, context, PluginError(broken.error))

    def _use_history(self) -> None:
        if self._history:
            self._history.use(self.config)
        elif self._is_daemon and self.config.history:
            from jobbus.runtime import history  # an agent is spared the memory

            hiding = self._pseudonymizer.fingerprint if self._pseudonymizer else ""
            self._history = history.DaemonHistory(self.config, self.services, self.bus, hiding)

    def _add_sink(self, entry: Entry) -> SinkRunner:
        runner = self.sinks.add(entry, self._history.lend if self._history else None)
        if runner.chunks:
            self._recorder.add(runner.chunks, time.time(), time.monotonic())
        return runner

    def _withdraw_all_of(self, collector: str) -> None:
        for each in self.pipeline.snapshots.latest(Snapshot):
            if each.source == collector and not each.relayed:
                self.accept(
                    self._envelopes.stamp(Withdrawal(), each.cluster, collector, key=each.key)
                )

    def close(self) -> None:
        with self._stack:
            self.collectors.close()
            self.tick(last=True)
            if self._links:
                self._links.finish()
            self.sinks.join()

    def receive(self, timeout: float) -> None:
        """Wait until something has come, and take it in."""
        self._reactor.run(timeout)

    def receive_until(self, end: float, stopping: threading.Event) -> None:
        """Take events in until a time. Agents get a turn even if that has passed."""
        self.receive(max(0.0, end - time.monotonic()))
        while (seconds := end - time.monotonic()) > 0.001 and not stopping.is_set():
            self.receive(seconds)
            if self.config.daemon.bus.listen:
                time.sleep(min(seconds, GATHER_SECONDS))

    def receive_during(
        self, tasks: Iterable[Callable[[], None]], stopping: threading.Event | None = None
    ) -> None:
        """Run tasks, such as single polls, side by side, and take in what they publish."""
        threads = [threading.Thread(target=task, daemon=True) for task in tasks]
        for thread in threads:
            thread.start()
        while any(it.is_alive() for it in threads) and not (stopping and stopping.is_set()):
            self.receive(_TURN_SECONDS)
        self.accept_waiting()

    def accept_waiting(self) -> None:
        for message in self.bus.drain():
            self._accept_message(message)

    def accept(self, envelope: Envelope[Any]) -> None:
        uptime = time.monotonic()
        if self._pseudonymizer:
            envelope = self._pseudonymizer.hide(envelope, uptime)
        if self.pipeline.accept(envelope, uptime):
            self._recorder.note(envelope, uptime)
            if self._links and not (envelope.relayed or isinstance(envelope.event, EarlierRuns)):
                self._links.offer(envelope)

    def tick(self, last: bool = False) -> bool:
        """Run the pipeline, and pass its output on. Return whether the daemon is ready."""
        # Health is read first, so that `up` is never ahead of the events of the poll it reports.
        health = self._monitor.health()
        self.accept_waiting()
        self._publish(health)
        now, uptime = time.time(), time.monotonic()
        self._report_a_step(now - uptime)
        if self._pseudonymizer:
            self._pseudonymizer.originals.take_changes(uptime)
        if last or uptime > self._next_look_for_damage:
            self._next_look_for_damage = uptime + _DAMAGE_CHECK_SECONDS
            self._journal.look_for_damage(everywhere=last)
        output = self.pipeline.tick(now, uptime)
        self._recorder.after_tick(now, uptime)
        if self._links:
            self._links.after_tick(output.journal_problem)
        polled = {status.name for status in health.plugins if status.role == "collector"}
        ready = all(entry.name in polled for entry in self.config.of_role("collector"))
        ready &= not self._links or self._links.settled
        self.sinks.offer(output, ready, last)
        return ready

    def _report_a_step(self, clock_offset: float) -> None:
        step, self._clock_offset = clock_offset - self._clock_offset, clock_offset
        if abs(step) > _CLOCK_STEP_SECONDS:
            log.warning(
                "the clock has stepped %s by %.0f s",
                "forward" if step > 0 else "back",
                abs(step),
            )

    def _publish(self, health: Health) -> None:
        """It lasts as long as the collectors' snapshots, so that a silent node goes all at once."""
        settings = [entry.settings for entry in self.config.entries]
        ttls = [it.snapshot_ttl for it in settings if isinstance(it, CollectorSettings)]
        ttl = max(_HEALTH_TTLS[0], min([_HEALTH_TTLS[1], *ttls]))
        if health != self._health or time.monotonic() > self._health_sent + ttl / 2:
            self._health, self._health_sent = health, time.monotonic()
            self.accept(self._envelopes.stamp(health, self._monitor.cluster, "daemon", ttl))

    def _accept_message(self, message: Message) -> None:
        for frame in message if message != WAKE_UP else ():
            try:
                if envelope := self.bus.handoff.take(self._codec.decode(frame)):
                    self.accept(envelope)
            except (ValueError, PluginError) as error:
                sent = self._codec.peek(frame)
                log.error("dropped the %s of %s: %s", sent.kind, sent.source, error)
                self._monitor.dropped("pipeline", "malformed")
