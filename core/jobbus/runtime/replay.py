"""Feeding a recording through the processors again, with state in memory."""

import logging
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from pathlib import Path

from msgspec import Raw

from jobbus.config import Config, Entry
from jobbus.model import Table
from jobbus.plugin.discovery import Registry
from jobbus.plugin.recording import RECORDING_SUFFIX
from jobbus.runtime.monitor import Monitor
from jobbus.runtime.pipeline import Pipeline, TickOutput
from jobbus.runtime.runners.sink import SinkPool
from jobbus.runtime.services import Services
from jobbus.storage.journal import Journal
from jobbus.storage.recording import (
    Checkpoint,
    DamageError,
    Opening,
    Record,
    RecordingError,
    TickRecord,
    read_records,
)
from jobbus.transport.codec import EnvelopeFactory

log = logging.getLogger("jobbus.replay")

_LONGEST_PAUSE = 5.0
"""At real speed, a daemon's downtime is not waited out."""


@dataclass(frozen=True)
class RecordingFile:
    """One file of a recording."""

    path: Path
    opening: Opening


def find_files(path: Path) -> tuple[list[RecordingFile], bool]:
    """Also say whether any file had to be left out."""
    files, damaged = [], False
    for file in sorted(path.glob(f"*{RECORDING_SUFFIX}")) if path.is_dir() else [path]:
        try:
            with closing(read_records(file)) as records:
                if isinstance(opening := next(records, None), Opening):
                    files.append(RecordingFile(file, opening))
        except DamageError as error:
            if file == path:
                raise
            log.error("%s; going on without it", error)
            damaged = True
    if not files:
        raise RecordingError(f"{path} holds no recording")
    return files, damaged


def files_between(
    files: list[RecordingFile], start: float | None, end: float | None
) -> list[RecordingFile]:
    """Begin at the last checkpoint before `start`."""
    earlier = [index for index, it in enumerate(files) if start and it.opening.time <= start]
    chosen = files[max(earlier, default=0) :]
    return [file for file in chosen if end is None or file.opening.time <= end]


class Replay:
    """Plays a recording through the processors. Call `run` once, and `stop` from any thread."""

    def __init__(self, config: Config, registry: Registry, sinks: Sequence[Entry]) -> None:
        self._config = config
        self._sinks = sinks
        self._registry = registry
        self._stopping = threading.Event()
        self._pipeline: Pipeline | None = None
        self._pool: SinkPool | None = None
        self._shown = TickOutput()
        self._resync = True
        self._position = ("", 0)
        self._paced: tuple[float, float] | None = None
        self.failed = False
        self.ticks = 0
        """How many were within the window."""

    def stop(self) -> None:
        self._stopping.set()

    @property
    def stopped(self) -> bool:
        return self._stopping.is_set()

    def run(
        self,
        files: Sequence[RecordingFile],
        start: float | None,
        end: float | None,
        speed: float,
        on_read: Callable[[int], None],
    ) -> list[Table]:
        """Return the final tables."""
        self._monitor = Monitor(files[0].opening.cluster, files[0].opening.node)
        with ExitStack() as self._stack:
            # SQLite's nameless file is private, and keeps the facts out of memory.
            journal = Journal("", self._config.daemon.max_facts, self._on_overflow, durable=False)
            self._stack.callback(journal.close)
            self._services = Services.of(journal, self._registry, self._monitor)
            self._stack.callback(lambda: self._pipeline.close() if self._pipeline else None)
            for tick in self._ticks(files, on_read):
                if self.stopped or (end is not None and tick.time > end):
                    break
                if start is None or tick.time >= start:
                    self._pool = self._pool or self._start_sinks()
                    self._keep_pace(tick.time, speed)
                    self.ticks += 1
                self._step(tick)
            if self._pool:
                self._pool.offer(TickOutput(), True, last=True, wait=True)
                self._pool.join()
                self._note_failures("sink")
            return self._pipeline.tables() if self._pipeline else []

    def _ticks(
        self, files: Sequence[RecordingFile], on_read: Callable[[int], None]
    ) -> Iterator[TickRecord]:
        for file in files:
            for record in self._records(file, on_read):
                if isinstance(record, Checkpoint):
                    if self._open(file, record) and file.opening.tick:
                        yield TickRecord(file.opening.time, record.uptime)  # to make its tables
                elif isinstance(record, TickRecord) and self._pipeline:
                    self._position = self._position[0], self._position[1] + 1
                    yield record

    def _records(self, file: RecordingFile, on_read: Callable[[int], None]) -> Iterator[Record]:
        try:
            yield from read_records(file.path, on_read)
        except DamageError as error:
            log.error("%s; read up to there", error)
            self.failed = True

    def _open(self, file: RecordingFile, checkpoint: Checkpoint) -> bool:
        """Return False if the file follows on, so that the replay keeps its own state."""
        opening = file.opening
        before, self._position = self._position, (opening.boot_id, opening.tick)
        if before == self._position:
            return False
        if self._pipeline and opening.tick:
            log.warning("there is a gap before %s; going on from its checkpoint", file.path)
        # After a restart, only the checkpoint can tell whether the state folder was kept.
        self._services.journal.replace_state(checkpoint.state)
        if self._pipeline:
            self._shown = self._shown if self._resync else self._pipeline.current()
            self._pipeline.close()
        services = replace(self._services, envelopes=EnvelopeFactory(opening.node))
        self._pipeline, self._resync = Pipeline(self._config.of_role("processor"), services), True
        self._feed(checkpoint.snapshots)
        return True

    def _feed(self, inputs: list[tuple[float, Raw]]) -> None:
        assert self._pipeline
        for uptime, frame in inputs:
            try:
                self._pipeline.accept(self._services.codec.decode(frame), uptime)
            except ValueError as error:
                log.error("skipped an event: %s", error)

    def _step(self, tick: TickRecord) -> None:
        assert self._pipeline
        self._feed(tick.inputs)
        output = self._pipeline.tick(tick.time, tick.uptime)
        if self._pool:
            if self._resync:
                output = self._pipeline.current().in_place_of(self._shown)
                self._shown, self._resync = TickOutput(), False
            self._pool.offer(output, ready=True, wait=True)
        self._note_failures("processor")

    def _start_sinks(self) -> SinkPool:
        pool = self._stack.enter_context(closing(SinkPool(self._services)))
        for entry in self._sinks:
            pool.add(entry)
        return pool

    def _keep_pace(self, recorded: float, speed: float) -> None:
        now = time.monotonic()
        last_recorded, last_due = self._paced or (recorded, now)
        due = last_due + min(max(0.0, recorded - last_recorded), _LONGEST_PAUSE) / speed
        self._paced = recorded, max(due, now - 1)
        if due > now:
            self._wait(due - now)

    def _wait(self, seconds: float) -> None:
        self._stopping.wait(seconds)

    def _note_failures(self, role: str) -> None:
        self.failed |= any(status.role in (role, "journal") for status in self._monitor.failing())

    def _on_overflow(self, count: int) -> None:
        log.error("%d facts could not be stored, and reach no sink", count)
