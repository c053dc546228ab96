"""What a sink that records is given, and how it must store it for `jobbus replay`."""

import zlib
from collections.abc import Callable
from dataclasses import dataclass

from msgspec import Struct

from jobbus.plugin.context import Context

FORMAT_VERSION = 1
FIRST_LINE = b"jobbus recording %d\n" % FORMAT_VERSION
RECORDING_SUFFIX = ".jbr"


class Passage(Struct, frozen=True, array_like=True):
    """A stretch of the pipeline's inputs. It is given once, whether or not the write succeeds."""

    data: bytes
    time: float
    opens: bool = False
    """It starts a new file. One comes first, after any loss, and on request."""


@dataclass(kw_only=True)
class SinkContext(Context):
    request_opening: Callable[[], None]
    """Ask for a `Passage` that opens a new file."""


class RecordingEncoder:
    """Turns the passages of one file into its bytes. The file is readable after each call."""

    def __init__(self) -> None:
        self._stream = zlib.compressobj(3, wbits=zlib.MAX_WBITS | 16)
        self._unwritten = FIRST_LINE

    def encode(self, passage: Passage) -> bytes:
        start, self._unwritten = self._unwritten, b""
        return start + self._stream.compress(passage.data) + self._stream.flush(zlib.Z_SYNC_FLUSH)

    def finish(self) -> bytes:
        return self._stream.flush()
