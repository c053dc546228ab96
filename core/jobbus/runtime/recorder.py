"""Turning the pipeline's inputs into chunks for the sinks that record."""

from collections.abc import Sequence
from typing import Any

from msgspec import Raw

from jobbus.config import Config
from jobbus.model import Envelope
from jobbus.plugin.recording import ChunkQueue, RecordingChunk
from jobbus.runtime.pipeline import Pipeline
from jobbus.runtime.services import Services
from jobbus.storage.journal import JournalError
from jobbus.storage.recording import Checkpoint, Opening, TickRecord, encode_record


class Recorder:
    """Encodes each tick's inputs, with a checkpoint at the start of each file."""

    def __init__(self, pipeline: Pipeline, services: Services, config: Config) -> None:
        self._pipeline = pipeline
        self._journal, self._codec, self._monitor = (
            services.journal,
            services.codec,
            services.monitor,
        )
        self._boot_id = services.envelopes.boot_id
        self._hidden = config.daemon.hide
        self._processors = config.processors_section
        self._sinks: list[ChunkQueue] = []
        self._inputs: list[tuple[float, Raw]] = []
        self._ticks = 0

    def add(self, sink: ChunkQueue, now: float, uptime: float) -> None:
        self._sinks.append(sink)
        self._open_files(now, uptime)

    def remove(self, sink: ChunkQueue | None) -> None:
        self._sinks = [each for each in self._sinks if each is not sink]
        if not self._sinks:
            self._inputs = []

    def describe(self, processors: dict[str, Any]) -> None:
        if processors != self._processors:
            self._processors = processors
            for sink in self._sinks:
                sink.wants_opening = True

    def note(self, envelope: Envelope[Any], uptime: float) -> None:
        if self._sinks:
            self._inputs.append((uptime, Raw(self._codec.encode(envelope))))

    def after_tick(self, now: float, uptime: float) -> None:
        self._ticks += 1
        if self._sinks:
            inputs, self._inputs = self._inputs, []
            _give(self._sinks, RecordingChunk(encode_record(TickRecord(now, uptime, inputs)), now))
            self._open_files(now, uptime)

    def _open_files(self, now: float, uptime: float) -> None:
        if not (wanting := [sink for sink in self._sinks if sink.wants_opening]):
            return
        try:
            state = self._journal.all_state()
        except JournalError:
            return  # the pipeline reports it, and the next tick tries again
        opening = Opening(
            time=now,
            cluster=self._monitor.cluster,
            node=self._monitor.node,
            boot_id=self._boot_id,
            tick=self._ticks,
            processors=self._processors,
            hide=self._hidden,
        )
        live = self._pipeline.snapshots.with_arrival()
        snapshots = [(arrival, Raw(self._codec.encode(envelope))) for arrival, envelope in live]
        checkpoint = Checkpoint(uptime=uptime, state=state, snapshots=snapshots)
        data = encode_record(opening) + encode_record(checkpoint)
        _give(wanting, RecordingChunk(data, now, opens=True))


def _give(sinks: Sequence[ChunkQueue], chunk: RecordingChunk) -> None:
    for sink in sinks:
        sink.add(chunk)
