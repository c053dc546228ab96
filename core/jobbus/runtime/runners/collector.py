"""Running one collector: its schedule, its deadline, and the publishing of what it yields."""

import math
import threading
import time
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
from jobbus.plugin import Collector, CollectorContext, CollectorSettings, Deadline, LogReader
from jobbus.plugin.context import ReadLatest
from jobbus.runtime.monitor import Monitor
from jobbus.runtime.runners.handle import PluginHandle
from jobbus.storage.journal import Journal
from jobbus.storage.saved_state import SavedState
from jobbus.transport.codec import Codec, EnvelopeFactory, Withdrawal
from jobbus.transport.handoff import JobHandoff, validate_jobs
from jobbus.transport.local import Sender

_GRACE_SECONDS = 1.0
"""Past its deadline, for a collector to report in its own words what it was waiting for."""
_RATE_SAMPLE_SECONDS = 0.5


def next_poll(scheduled: float, now: float, interval: float) -> float:
    """Keep to the original grid, skipping the polls that an overrun has missed."""
    return scheduled + interval * (math.floor((now - scheduled) / interval) + 1)


class CollectorRunner:
    def __init__(
        self,
        entry: Entry,
        sender: Sender,
        journal: Journal,
        codec: Codec,
        envelopes: EnvelopeFactory,
        monitor: Monitor,
        latest: ReadLatest,
        log_readers: dict[str, LogReader],
        handoff: JobHandoff | None = None,
    ) -> None:
        self._collector = cast(type[Collector], entry.plugin)
        self._settings = settings = cast(CollectorSettings, entry.settings)
        self._sender = sender
        self._codec = codec
        self._envelopes = envelopes
        self._monitor = monitor
        self._log_readers = log_readers
        self._offered: LogReader | None = None
        self._handoff = handoff
        self._checked_jobs: tuple[Job, ...] = ()
        self._stopping = threading.Event()
        self._ttl = settings.snapshot_ttl
        common = monitor.context("collector", entry.name, settings.cluster)
        owner = f"collector {entry.name}"
        self._state = SavedState(partial(journal.load, owner), common)
        self._stage = partial(journal.stage, owner)
        self._context = CollectorContext(
            **vars(common),
            publish=self._publish,
            latest=latest,
            state=self._state,
            offer_logs=self._offer_logs,
            log_reader=log_readers.get,
        )
        self._handle = PluginHandle(self._collector, settings, self._context)
        self._current: set[str] = set()
        self.finished = False

    def stop(self) -> None:
        self._stopping.set()

    def run(self) -> None:
        scheduled = time.monotonic()
        while not self._stopping.wait(max(0.0, scheduled - time.monotonic())):
            self.poll()
            scheduled = next_poll(scheduled, time.monotonic(), self._settings.interval)
        self.close()

    def run_once(self) -> None:
        """It stays open until `stop`, since `logs` may still need its reader."""
        self.poll()
        if self._collector.reports_rates and not self._stopping.wait(_RATE_SAMPLE_SECONDS):
            self.poll()
        self.finished = True
        self._stopping.wait()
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
            for key in self._current - keys:
                frames.append(self._codec.encode(self._stamp(Withdrawal(), key)))
            self._current.clear()
        self._current |= keys
        self._send(frames.copy())  # a copy, since an overdue poll may still be adding to it
        if not self._stopping.is_set():
            self._monitor.report("collector", self._context, failure, time.monotonic() - started)

    def _offer_logs(self, reader: LogReader) -> None:
        self._offered = self._log_readers[self._context.name] = reader

    def _publish(self, event: Event) -> None:
        self._send([self._frame(self._stamp(event))])

    def _frame(self, envelope: Envelope[Any]) -> bytes:
        if self._handoff and type(envelope.event) is Queue:
            self._checked_jobs = jobs = validate_jobs(envelope.event.jobs, self._checked_jobs)
            envelope = self._handoff.leave(envelope, jobs)
        return self._codec.encode(envelope)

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
