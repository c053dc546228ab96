"""Running collectors: their schedules, their deadlines, and the publishing of what they yield."""

import math
import threading
import time
from collections.abc import Iterable
from functools import partial
from typing import Any, cast

from msgspec.structs import replace

from jobbus.config import Entry
from jobbus.model import (
    Envelope,
    Event,
    GpuUsage,
    Job,
    NodeUsage,
    Queue,
    SchedulerSnapshot,
    Snapshot,
    Standby,
)
from jobbus.plugin import (
    Collector,
    CollectorContext,
    CollectorSettings,
    Deadline,
    LogReader,
    PluginError,
)
from jobbus.plugin.context import ReadLatest
from jobbus.runtime.runners.handle import PluginHandle
from jobbus.runtime.services import Services
from jobbus.storage.saved_state import SavedState
from jobbus.transport.codec import Withdrawal
from jobbus.transport.handoff import validate_jobs
from jobbus.transport.local import LocalBus

_GRACE_SECONDS = 1.0
"""Past its deadline, for a collector to report in its own words what it was waiting for."""
_STOP_SECONDS = 2.0


def next_poll(scheduled: float, now: float, interval: float) -> float:
    """Keep to the original grid, skipping the polls that an overrun has missed."""
    return scheduled + interval * (math.floor((now - scheduled) / interval) + 1)


class CollectorRunner:
    """Polls one collector, and publishes what it yields on the bus."""

    def __init__(
        self,
        entry: Entry,
        services: Services,
        bus: LocalBus,
        latest: ReadLatest,
        log_readers: dict[str, LogReader],
    ) -> None:
        journal, self._codec = services.journal, services.codec
        self._envelopes, self._monitor = services.envelopes, services.monitor
        self._settings = settings = cast(CollectorSettings, entry.settings)
        self._sender = bus.publisher()
        self._log_readers = log_readers
        self._offered: LogReader | None = None
        self._handoff = bus.handoff
        self._checked_jobs: tuple[Job, ...] = ()
        self._stopping = threading.Event()
        self._ttl = settings.snapshot_ttl
        common = self._monitor.context("collector", entry.name, settings.cluster)
        owner = f"collector {entry.name}"
        self._state = SavedState(partial(journal.load, owner), common)
        self._stage = partial(journal.stage, owner)
        self._context = CollectorContext(
            **vars(common),
            publish=self._publish,
            latest=latest,
            state=self._state,
            cgroup_layouts=services.cgroup_layouts,
            offer_logs=self._offer_logs,
            log_reader=log_readers.get,
        )
        self._handle = PluginHandle(cast(type[Collector], entry.plugin), settings, self._context)
        self._live_keys: set[str] = set()

    def stop(self) -> None:
        self._stopping.set()

    def run(self) -> None:
        scheduled = time.monotonic()
        while not self._stopping.wait(max(0.0, scheduled - time.monotonic())):
            self.poll()
            scheduled = next_poll(scheduled, time.monotonic(), self._settings.interval)
        self.close()

    def poll(self) -> None:
        started = time.monotonic()
        frames: list[bytes] = []
        keys: set[str] = set()
        standing_by = threading.Event()

        def collect(collector: Collector) -> None:
            self._context.deadline = Deadline(self._settings.timeout, self._stopping)
            for event in collector.collect():
                envelope = self._stamp(event)
                if envelope.key in keys:
                    raise PluginError(f"one poll gave two of {envelope.key}: join them into one")
                frames.append(self._frame(envelope))
                if isinstance(event, Snapshot):
                    keys.add(envelope.key)
                if isinstance(event, NodeUsage | GpuUsage) and self._settings.private:
                    self._context.log.warning(
                        "`private` has no effect here: set it on the scheduler's collector, "
                        "or set `auth` on the sink"
                    )
                if isinstance(event, Standby):
                    standing_by.set()
            self._stage(self._state.take_changes())

        failure = None
        try:
            self._handle.call(collect, self._settings.timeout + _GRACE_SECONDS)
        except Exception as error:
            failure = error
        if failure is None or standing_by.is_set():
            for key in self._live_keys - keys:
                frames.append(self._codec.encode(self._stamp(Withdrawal(), key)))
            self._live_keys.clear()
        self._live_keys |= keys
        self._send(frames.copy())  # a copy, since an overdue poll may still be adding to it
        if not self._stopping.is_set():
            self._monitor.report("collector", self._context, failure, time.monotonic() - started)

    def _offer_logs(self, reader: LogReader) -> None:
        self._offered = self._log_readers[self._context.name] = reader

    def _publish(self, event: Event) -> None:
        self._send([self._frame(self._stamp(event))])

    def _frame(self, envelope: Envelope[Any]) -> bytes:
        if type(envelope.event) is Queue:
            self._checked_jobs = jobs = validate_jobs(envelope.event.jobs, self._checked_jobs)
            envelope = self._handoff.leave(envelope, jobs)
        frame = self._codec.encode(envelope)
        if self._context.checking:
            try:
                self._codec.decode(frame)
            except ValueError as error:
                raise PluginError(f"its {envelope.kind} does not fit its class: {error}") from None
        return frame

    def _stamp(self, event: Event, key: str = "") -> Envelope[Any]:
        if self._settings.private is not None and isinstance(event, SchedulerSnapshot):
            event = replace(event, private=self._settings.private)
        return self._envelopes.stamp(
            event, self._context.cluster, self._context.name, self._ttl, key
        )

    def _send(self, frames: list[bytes]) -> None:
        if frames and not self._sender.send(frames):
            self._context.log.error("the pipeline is not keeping up; events were dropped")
            self._context.dropped("queue_full", len(frames))

    def close(self) -> None:
        # After a reload, a poll that was slow to end may find its successor's reader there.
        if self._log_readers.get(self._context.name) is self._offered:
            self._log_readers.pop(self._context.name, None)
        self._handle.close()
        if not self._handle.stuck:
            self._stage(self._state.take_changes())
        self._sender.close()


class CollectorPool:
    """All the collectors of a configuration, by name."""

    def __init__(self, services: Services, bus: LocalBus, latest: ReadLatest) -> None:
        self._make = partial(
            CollectorRunner, services=services, bus=bus, latest=latest, log_readers={}
        )
        self._runners: dict[str, CollectorRunner] = {}
        self._threads: dict[str, threading.Thread] = {}

    def runner(self, entry: Entry) -> CollectorRunner:
        """Return a collector's runner, for a caller that polls it itself."""
        if entry.name not in self._runners:
            self._runners[entry.name] = self._make(entry)
        return self._runners[entry.name]

    def start(self, entries: Iterable[Entry]) -> None:
        """Poll each at its interval, on a thread of its own."""
        for entry in entries:
            self._threads[entry.name] = threading.Thread(target=self.runner(entry).run, daemon=True)
            self._threads[entry.name].start()

    def stop(self, names: Iterable[str]) -> None:
        leaving = {name: self._runners.pop(name) for name in list(names)}
        for runner in leaving.values():
            runner.stop()
        end = time.monotonic() + _STOP_SECONDS
        for name, runner in leaving.items():
            if thread := self._threads.pop(name, None):
                thread.join(max(0.0, end - time.monotonic()))
            else:
                runner.close()

    def close(self) -> None:
        self.stop(self._runners)
