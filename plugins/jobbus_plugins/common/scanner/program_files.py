"""Reading the inputs and logs that patterns name, in the job's working folder."""

import fnmatch
import os
import posixpath
from collections.abc import Callable, Iterable
from contextlib import suppress
from itertools import islice

from msgspec import Struct

from jobbus.plugin import LogUnreadableError
from jobbus_plugins.common import owned_files
from jobbus_plugins.common.owned_files import OwnedFile, Position
from jobbus_plugins.common.scanner.text import MIDDLE, Text

_MAX_BYTES = 1 << 16
_MAX_ENTRIES = 2000
"""Of a folder, in a search for an input."""
_MAX_INPUTS = 16


class Wanted(Struct, frozen=True):
    """A file that a pattern needs. It is at the first of `paths` that leads to any."""

    pattern: int
    paths: tuple[str, ...]
    is_log: bool


class FileLines(Struct, frozen=True):
    wanted: Wanted
    texts: tuple[bytes, ...]
    """A log's new lines, or the whole of each file that may be the input."""
    continues: bool = True
    size: int = 0
    """How much a log has grown."""


class ProgramFiles:
    """One job's files. Those that are missing, or that its user does not own, are passed over."""

    def __init__(
        self,
        folder: str,
        uid: int | None,
        start_time: float,
        may_touch: Callable[[str], bool] = lambda path: True,
    ) -> None:
        self._folder = posixpath.normpath(folder).rstrip("/") + "/"
        self._uid, self._start_time, self._may_touch = uid, start_time, may_touch
        self._logs: dict[Wanted, tuple[Position, Text]] = {}
        self._inputs: dict[Wanted, list[str]] = {}

    def read(self, wanted: Iterable[Wanted]) -> list[FileLines]:
        wanted = tuple(wanted)
        self._logs = {it: self._logs[it] for it in wanted if it in self._logs}
        self._inputs = {it: self._inputs[it] for it in wanted if it in self._inputs}
        found = (self._read_log(it) if it.is_log else self._read_inputs(it) for it in wanted)
        return [it for it in found if it]

    def _read_log(self, wanted: Wanted) -> FileLines | None:
        position, text = self._logs.get(wanted, (None, MIDDLE))
        for path in self._inside_the_folder(wanted.paths):
            with suppress(LogUnreadableError), OwnedFile(path, self._uid) as file:
                if position is None and file.status.st_mtime < self._start_time:
                    continue  # an earlier job's
                chunk = owned_files.read_on(file, position, _MAX_BYTES)
                text = (text if chunk.continues else MIDDLE).followed_by(chunk.data)
                self._logs[wanted] = chunk.cursor, text.tail()
                return FileLines(
                    wanted, (text.new_lines(),), chunk.continues or not position, len(chunk.data)
                )
        return None

    def _read_inputs(self, wanted: Wanted) -> FileLines | None:
        """Read them each time, since a program may let its end be moved while it runs."""
        if wanted not in self._inputs:
            self._inputs[wanted] = self._find(wanted.paths)
        texts = []
        for path in self._inside_the_folder(self._inputs[wanted]):
            with suppress(LogUnreadableError), OwnedFile(path, self._uid) as file:
                if file.status.st_size <= _MAX_BYTES:
                    texts.append(file.read(0).replace(b"\r", b"\n") + b"\n")
        return FileLines(wanted, tuple(texts))

    def _find(self, paths: Iterable[str]) -> list[str]:
        """Give the first path that exists, or else all that fit those with a `*` in their names."""
        found: dict[str, None] = {}
        for path in self._inside_the_folder(paths):
            folder, name = posixpath.split(path)
            if "*" not in name and os.path.lexists(path):
                return [path]
            with suppress(OSError), os.scandir(folder) as entries:
                names = fnmatch.filter((it.name for it in islice(entries, _MAX_ENTRIES)), name)
                found |= dict.fromkeys(posixpath.join(folder, it) for it in names)
        return list(found) if len(found) <= _MAX_INPUTS else []

    def _inside_the_folder(self, paths: Iterable[str]) -> Iterable[str]:
        full = (posixpath.normpath(posixpath.join(self._folder, it)) for it in paths)
        inside = (it for it in full if it.startswith(self._folder) and "\0" not in it)
        real = os.path.realpath(self._folder).rstrip("/") + "/"
        # Links are followed only once that is known not to block.
        return (it for it in filter(self._may_touch, inside) if _is_really_in(real, it))


def _is_really_in(folder: str, path: str) -> bool:
    return (os.path.realpath(posixpath.dirname(path)) + "/").startswith(folder)
