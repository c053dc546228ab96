"""The meters in the command's output."""

import os
import struct
import time
from collections.abc import Iterable, Sequence
from pathlib import Path

from jobbus.model import Meter
from jobbus.model.commands import WrappedCommand
from jobbus.plugin import Context
from jobbus_plugins.common.scanner import Pattern, ProgramFiles, Scanner

_WRITTEN = struct.Struct("Q")
_BLOCK_BYTES = 1 << 16
_HEAD_START_BYTES = 1 << 18
"""The oldest part of a ring may be written over while it is read."""


class Output:
    """Scans the command's output for meters."""

    def __init__(
        self, command: WrappedCommand, patterns: Iterable[Pattern], context: Context
    ) -> None:
        self.scanner = Scanner(patterns, is_array_task="_" in command.job_id)
        self._context = context
        # A file's times come from a coarser clock than ours.
        self._files = ProgramFiles(
            str(Path("/proc/self/cwd").readlink()), os.getuid(), command.start_time - 1
        )
        self._read_to = dict.fromkeys(command.output_rings, 0)

    def catch_up(self, ended: bool) -> None:
        now = time.time()
        for ring in self._read_to:
            self._scan(ring, now)
        if wanted := self.scanner.wanted_files():
            self.scanner.feed_files(self._files.read(wanted), now)
        if ended:
            self.scanner.finish(now)

    def _scan(self, ring: int, now: float) -> None:
        size, stream = os.fstat(ring).st_size - _WRITTEN.size, str(ring)
        at, end = self._read_to[ring], _written(ring)
        self.scanner.feed(stream, b"", now)
        while at < end:
            length = min(_BLOCK_BYTES, end - at, size - at % size)
            block = os.pread(ring, length, _WRITTEN.size + at % size)
            if (oldest := _written(ring) - size + _HEAD_START_BYTES) > at:
                self._context.dropped("output_bytes_skipped", oldest - at)
                self.scanner.feed(stream, b"", now, continues=False)
                at = oldest
            else:
                self.scanner.feed(stream, block, now)
                at += length
        self._read_to[ring] = at


def _written(ring: int) -> int:
    return int(_WRITTEN.unpack(os.pread(ring, _WRITTEN.size, 0))[0])


def whole_run(meters: Sequence[Meter], has_failed: bool) -> Meter | None:
    """Choose the command's own report, or its only named one, or else the last bar to move."""
    if has_failed:  # then a bar that had finished was of some stage
        meters = [it for it in meters if not (it.assumed and it.done == it.total)]
    reports = [it for it in meters if it.source == "report"]
    fit = [it for it in meters if it.total and (it.whole or reports == [it])]
    return max(fit, key=lambda it: (it.source == "report", not it.assumed, it.time), default=None)
