"""The `record` sink."""

import contextlib
import os
import re
import time
from functools import partial
from pathlib import Path
from typing import Annotated, BinaryIO

from msgspec import Meta

from jobbus.plugin import (
    Batch,
    Duration,
    PluginError,
    Register,
    SinkSettings,
    check_writable,
    doc,
    hookimpl,
)
from jobbus.plugin.recording import (
    RECORDING_SUFFIX,
    RecordingChunk,
    RecordingEncoder,
    RecordingSink,
)

_OWN_FILE = re.compile(rf"(\d{{8,}})-\d{{8}}T\d{{6}}Z{re.escape(RECORDING_SUFFIX)}")
_FILES_WITHIN_CAP = 8
_RETRY_SECONDS = 10.0


class RecordSettings(SinkSettings, frozen=True, kw_only=True):
    path: Annotated[Path, doc("A folder of its own.")] = Path("recordings")
    rotate: Annotated[Duration, doc("A new file starts after this long.")] = Duration(3600)
    max_mib: Annotated[
        int, Meta(ge=1), doc("The oldest files go to keep the folder within this size.")
    ] = 1024

    def __post_init__(self) -> None:
        if self.include or self.exclude:
            raise ValueError("a recording must be whole, so it takes no `include` or `exclude`")


class RecordSink(RecordingSink):
    """Keeps the pipeline's inputs, for `jobbus replay`."""

    settings: RecordSettings

    def open(self) -> None:
        self._make_folder()
        self._max_bytes = self.settings.max_mib << 20
        self._file: BinaryIO | None = None
        self._encoder = RecordingEncoder()
        self._full_at = self._older_bytes = 0
        self._next_file_at = 0.0
        self._failure = ""

    def close(self) -> None:
        self._finish_file()

    def write(self, batch: Batch) -> None:
        try:
            for chunk in self.context.chunks.take():
                self._append(chunk)
        except OSError as error:
            self._failure = f"cannot write to {self.settings.path}: {error.strerror}"
            self._abandon_file()
            self._next_file_at = time.monotonic() + _RETRY_SECONDS
        if time.monotonic() >= self._next_file_at:
            self._next_file_at = float("inf")
            self.context.chunks.wants_opening = True
        if self._failure:
            raise PluginError(self._failure)

    def _make_folder(self) -> None:
        if self.context.checking:
            check_writable(self.settings.path, makes_folders=True)
            self.context.found(f"can write to {self.settings.path}")
            return
        try:
            self.settings.path.mkdir(mode=0o700, parents=True, exist_ok=True)
        except OSError as error:
            raise PluginError(f"cannot make {self.settings.path}: {error.strerror}") from None

    def _append(self, chunk: RecordingChunk) -> None:
        if chunk.opens:
            self._finish_file()
            self._start_file(chunk.time)
        if not self._file:
            if self._failure:
                self.context.dropped("not_recorded")
            return
        self._file.write(self._encoder.encode(chunk))
        self._file.flush()
        size = self._file.tell()
        if chunk.opens:  # a large checkpoint must not fill its file at once
            self._full_at = size + max(size, self._max_bytes // _FILES_WITHIN_CAP)
            self._failure = ""
        if size >= self._full_at:
            self._next_file_at = 0.0
        if self._older_bytes and self._older_bytes + size > self._max_bytes:
            self._make_room(size)

    def _start_file(self, moment: float) -> None:
        """Number the files, since the clock may step."""
        number = max(self._files(), default=(0, None))[0] + 1
        name = f"{number:08}-{time.strftime('%Y%m%dT%H%M%SZ', time.gmtime(moment))}"
        self._make_room(0)
        path = self.settings.path / f"{name}{RECORDING_SUFFIX}"
        self._file = open(path, "xb", opener=partial(os.open, mode=0o600))  # noqa: SIM115
        self._encoder = RecordingEncoder()
        self._next_file_at = time.monotonic() + self.settings.rotate

    def _make_room(self, current_bytes: int) -> None:
        files = sorted(self._files())[: -1 if self._file else None]
        self._older_bytes = sum(path.stat().st_size for _, path in files)
        for _, path in files:
            if self._older_bytes + current_bytes > self._max_bytes:
                self._older_bytes -= path.stat().st_size
                path.unlink()

    def _files(self) -> list[tuple[int, Path]]:
        matches = [(_OWN_FILE.fullmatch(it.name), it) for it in self.settings.path.iterdir()]
        return [(int(match[1]), path) for match, path in matches if match]

    def _finish_file(self) -> None:
        if self._file:
            with self._file as file:
                self._file = None
                file.write(self._encoder.finish())
                file.flush()
                os.fsync(file.fileno())

    def _abandon_file(self) -> None:
        """On a full disk, each try would otherwise leave an empty file."""
        if file := self._file:
            self._file = None
            with contextlib.suppress(OSError):
                file.close()
            with contextlib.suppress(OSError):
                if not Path(file.name).stat().st_size:
                    Path(file.name).unlink()


@hookimpl
def register_plugins(register: Register) -> None:
    register("record", RecordSink)
