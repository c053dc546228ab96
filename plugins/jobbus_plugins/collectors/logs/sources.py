"""The kinds of thing that are followed. Each gives what is new in it."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from math import inf
from typing import Any

from jobbus.model import Job
from jobbus.plugin import Deadline, LogChunk, LogReader, LogStream, LogUnreadableError
from jobbus_plugins.common import owned_files
from jobbus_plugins.common.owned_files import OwnedFile, Position
from jobbus_plugins.common.scanner import FileLines, ProgramFiles, Wanted

_SET_UP_SECONDS = 10
"""A scheduler may create the file a little before it calls the job started."""


class Source(ABC):
    def __init__(self, stream: LogStream) -> None:
        self.stream = stream
        self.cursor: Any = None
        self.head: bytes | None = None
        """If the first read did not reach back to the run's first output: as much as is known."""

    @abstractmethod
    def read(self, job: Job, max_bytes: int, seconds: float) -> LogChunk: ...


class SchedulerLog(Source):
    def __init__(self, stream: LogStream, reader: LogReader) -> None:
        super().__init__(stream)
        self._reader = reader

    def read(self, job: Job, max_bytes: int, seconds: float) -> LogChunk:
        chunk = self._reader.read(job, self.stream, self.cursor, max_bytes, Deadline(seconds))
        if self.cursor is None and len(chunk.data) >= max_bytes:
            self.head = b""
        if len(chunk.data) > max_bytes:
            return LogChunk(chunk.data[-max_bytes:], chunk.cursor, continues=False)
        return chunk


class LogFile(Source):
    """A job's output file.

    `earlier` is how far another run, of this job or any, was read in the same file.
    """

    def __init__(self, stream: LogStream, earlier: Position | None) -> None:
        super().__init__(stream)
        self._earlier = earlier

    def read(self, job: Job, max_bytes: int, seconds: float) -> LogChunk:
        with OwnedFile(self.stream.path, job.uid) as file:
            if self.cursor is None and self._may_hold_an_earlier_run(file, job):
                self.head = b""
                return owned_files.skip_to_end(file)
            if self.cursor is None and file.status.st_size > max_bytes:
                self.head = file.head(max_bytes)
            return owned_files.read_on(file, self.cursor, max_bytes)

    def _may_hold_an_earlier_run(self, file: OwnedFile, job: Job) -> bool:
        if self._earlier:
            return file.holds(self._earlier) or _predates(file, job)
        made_before = (file.created_at() or inf) < (job.start_time or 0) - _SET_UP_SECONDS
        return job.attempt > 0 or made_before or _predates(file, job)


class ProgressFile(Source):
    """Gives its last line as a marker, whenever that has changed. Most jobs have no such file."""

    _left_over: int | None = None
    """When it was written, if that was before this run."""

    def read(self, job: Job, max_bytes: int, seconds: float) -> LogChunk:
        try:
            with OwnedFile(self.stream.path, job.uid) as file:
                # Only the first look compares clocks, since a file server's may be behind.
                if self._left_over is None:
                    self._left_over = file.status.st_mtime_ns if _predates(file, job) else -1
                stale = file.status.st_mtime_ns == self._left_over
                fraction = None if stale else owned_files.last_fraction(file)
        except LogUnreadableError as error:
            if error.problem != "not_found":
                raise
            self._left_over, fraction = -1, None
        if fraction is None or fraction == self.cursor:
            return LogChunk(b"", self.cursor)
        return LogChunk(b"\n#jobbus progress=%s\n" % fraction, fraction)


class ProgramFolder(Source):
    """The inputs and logs of the job's program. They are no output, so it keeps them in `found`."""

    def __init__(
        self, stream: LogStream, files: ProgramFiles, wanted: Callable[[], list[Wanted]]
    ) -> None:
        super().__init__(stream)
        self._files, self._wanted = files, wanted
        self.found: list[FileLines] = []

    def read(self, job: Job, max_bytes: int, seconds: float) -> LogChunk:
        self.found = self._files.read(self._wanted())
        return LogChunk(b"", ())


def _predates(file: OwnedFile, job: Job) -> bool:
    return file.status.st_mtime < (job.start_time or 0)
