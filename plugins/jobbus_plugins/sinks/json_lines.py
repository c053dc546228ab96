"""The `json` sink."""

import os
import stat
import sys
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Annotated

from jobbus.model import Event, Fact, Snapshot
from jobbus.plugin import (
    Batch,
    PluginError,
    Register,
    Sink,
    SinkSettings,
    check_writable,
    doc,
    hookimpl,
)
from jobbus_plugins.common.json_events import json_line

_STANDARD_OUTPUT = Path("-")


class JsonSettings(SinkSettings, frozen=True, kw_only=True):
    path: Annotated[Path, doc("The file to append to; `-` is standard output.")] = _STANDARD_OUTPUT
    snapshots: Annotated[bool, doc("Write snapshots too. A queue's can be very large.")] = False


class JsonSink(Sink):
    """Writes each fact as one line of JSON."""

    settings: JsonSettings

    @classmethod
    def inputs(cls, settings: JsonSettings) -> tuple[type[Event], ...]:  # type: ignore[override]
        return (Fact, Snapshot) if settings.snapshots else (Fact,)

    def open(self) -> None:
        path = self.settings.path
        self._last_written: set[str] = set()
        """A write that was overdue is asked for again, though it may have succeeded since."""
        if not self.context.checking:
            self._emit(b"")
        elif path != _STANDARD_OUTPUT:
            check_writable(path)
            self.context.found(f"can write to {path}")
        if path != _STANDARD_OUTPUT and path.is_file() and path.stat().st_mode & stat.S_IROTH:
            self.context.log.warning("other accounts may read %s, which was there already", path)

    def write(self, batch: Batch) -> None:
        lines = []
        facts = [fact for fact in batch.facts if fact.key not in self._last_written]
        for envelope in [*facts, *batch.snapshots]:
            try:
                lines.append(json_line(envelope))
            except (ValueError, TypeError, OverflowError, OSError) as error:
                # Raising would bring the same event back for ever, and block those behind it.
                self.context.log.error("cannot write %s as JSON: %s", envelope.key, error)
                self.context.dropped("malformed")
        if lines:
            self._emit(b"".join(lines))
        self._last_written = {fact.key for fact in batch.facts}

    def _emit(self, lines: bytes) -> None:
        path = self.settings.path
        try:
            if path == _STANDARD_OUTPUT:
                # Not through sys.stdout, whose lock would hold up the exit if the reader stalls.
                _write_whole(sys.stdout.fileno(), lines)
            else:
                _append(path, lines)
        except OSError as error:
            raise PluginError(f"cannot write to {path}: {error.strerror}") from None


def _append(path: Path, lines: bytes) -> None:
    """Open the file anew each time, so that every kind of rotation just works."""
    regular = path.is_file() or not path.exists()  # a pipe must not get us for its reader
    with open(path, "a+b" if regular else "ab", opener=partial(os.open, mode=0o600)) as file:
        if regular and file.tell() and os.pread(file.fileno(), 1, file.tell() - 1).strip(b"\n"):
            lines = b"\n" + lines  # a crash has torn the last line
        _write_whole(file.fileno(), lines)


def _write_whole(descriptor: int, lines: bytes) -> None:
    """Leave a file with all of the lines or none, since after a failure they all come again."""
    before, written = os.fstat(descriptor), 0
    try:
        while written < len(lines):
            written += os.write(descriptor, memoryview(lines)[written:])
        if stat.S_ISREG(before.st_mode):
            os.fsync(descriptor)  # the journal is about to treat these facts as delivered
    except OSError:
        with suppress(OSError):
            if written and os.fstat(descriptor).st_size == before.st_size + written:
                os.ftruncate(descriptor, before.st_size)
                os.lseek(descriptor, 0, os.SEEK_END)
        raise


@hookimpl
def register_plugins(register: Register) -> None:
    register("json", JsonSink)
