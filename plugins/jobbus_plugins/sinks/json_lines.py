"""The `json` sink."""

import os
import re
import sys
from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated, Any

import msgspec

from jobbus.model import Envelope, Event, Fact, ForeignFact, ForeignSnapshot, Snapshot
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

_STANDARD_OUTPUT = Path("-")
_OTHER_LINE_ENDS = re.compile("[\x85\u2028\u2029]")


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
        if not self.context.checking:
            self._emit(b"")
        elif self.settings.path != _STANDARD_OUTPUT:
            check_writable(self.settings.path)
            self.context.found(f"can write to {self.settings.path}")

    def write(self, batch: Batch) -> None:
        lines = []
        for envelope in [*batch.facts, *batch.snapshots]:
            try:
                lines.append(_line(envelope))
            except (ValueError, TypeError, OverflowError, OSError) as error:
                # Raising would bring the same event back for ever, and block those behind it.
                self.context.log.error("cannot write %s as JSON: %s", envelope.key, error)
                self.context.dropped("malformed")
        if lines:
            self._emit(b"".join(lines))

    def _emit(self, lines: bytes) -> None:
        path = self.settings.path
        try:
            if path == _STANDARD_OUTPUT:
                # Not through sys.stdout, whose lock would hold up the exit if the reader stalls.
                with open(sys.stdout.fileno(), "wb", closefd=False) as output:
                    output.write(lines)
            else:
                _append(path, lines)
        except OSError as error:
            raise PluginError(f"cannot write to {path}: {error.strerror}") from None


def _append(path: Path, lines: bytes) -> None:
    """Open the file anew each time, so that every kind of rotation just works."""
    regular = path.is_file() or not path.exists()  # a pipe must not get us for its reader
    with path.open("a+b" if regular else "ab") as file:
        if regular and file.tell() and os.pread(file.fileno(), 1, file.tell() - 1).strip(b"\n"):
            file.write(b"\n")  # a crash or a full disk has torn the last line
        file.write(lines)
        file.flush()
        if regular:
            os.fsync(file.fileno())  # the journal is about to treat these facts as delivered


def _line(envelope: Envelope[Any]) -> bytes:
    event = envelope.event
    moment = event.time if isinstance(event, Fact) else envelope.time
    common = {
        "time": datetime.fromtimestamp(moment, UTC),
        "type": envelope.kind,
        "cluster": envelope.cluster,
        "node": envelope.node,
        "source": envelope.source,
    }
    foreign = isinstance(event, ForeignFact | ForeignSnapshot)
    fields = event.fields if foreign else msgspec.structs.asdict(event)
    own = {name: value for name, value in fields.items() if value is not None}
    common["node"] = own.get("node", envelope.node)  # where it happened, not the hub that saw it
    text = msgspec.json.encode(common | own | common).decode()
    # JSON allows these raw in a string, but some readers would split the line at them.
    return _OTHER_LINE_ENDS.sub(lambda match: f"\\u{ord(match[0]):04x}", text).encode() + b"\n"


@hookimpl
def register_plugins(register: Register) -> None:
    register("json", JsonSink)
