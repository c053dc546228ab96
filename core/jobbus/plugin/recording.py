"""What the `record` sink is given, and how it must store it for `jobbus replay`."""

import threading
import zlib
from abc import ABC
from dataclasses import dataclass
from typing import NamedTuple

from jobbus.plugin.base import Sink
from jobbus.plugin.context import Context
from jobbus.plugin.settings import SinkSettings

FORMAT_VERSION = 1
FIRST_LINE = b"jobbus recording %d\n" % FORMAT_VERSION
RECORDING_SUFFIX = ".jbr"
_MAX_WAITING_BYTES = 256 << 20


class RecordingChunk(NamedTuple):
    """A stretch of the pipeline's inputs."""

    data: bytes
    time: float
    opens: bool = False
    """It starts a new file. One comes first, after any loss, and on request."""


class ChunkQueue:
    """The chunks that wait for a sink. After an overflow it drops all until the next file opens."""

    def __init__(self, context: Context) -> None:
        self.wants_opening = True
        self._context = context
        self._lock = threading.RLock()
        self._waiting: list[RecordingChunk] = []
        self._bytes = 0
        self._broken = False

    def add(self, chunk: RecordingChunk) -> None:
        with self._lock:
            if self._bytes > _MAX_WAITING_BYTES:
                self._context.log.error("it is too far behind, so the recording will have a gap")
                self._context.dropped("queue_full", len(self.take()))
                self.wants_opening = self._broken = True
            if chunk.opens:
                self.wants_opening = self._broken = False
            if not self._broken:
                self._waiting.append(chunk)
                self._bytes += len(chunk.data)

    def take(self) -> list[RecordingChunk]:
        with self._lock:
            waiting, self._waiting, self._bytes = self._waiting, [], 0
        return waiting


@dataclass(kw_only=True)
class RecordingContext(Context):
    chunks: ChunkQueue


class RecordingSink(Sink, ABC):
    """Its batches are empty, and only say that passages may be waiting."""

    replays = False  # it could write into the very folder that is being read
    context: RecordingContext

    @classmethod
    def inputs(cls, settings: SinkSettings) -> tuple[()]:
        return ()


class RecordingEncoder:
    """Turns the chunks of one file into its bytes. The file is readable after each call."""

    def __init__(self) -> None:
        self._stream = zlib.compressobj(3, wbits=zlib.MAX_WBITS | 16)
        self._unwritten = FIRST_LINE

    def encode(self, chunk: RecordingChunk) -> bytes:
        start, self._unwritten = self._unwritten, b""
        return start + self._stream.compress(chunk.data) + self._stream.flush(zlib.Z_SYNC_FLUSH)

    def finish(self) -> bytes:
        return self._stream.flush()
