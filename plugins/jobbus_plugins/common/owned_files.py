"""Reading files whose paths users choose, with privileges that may be greater than theirs."""

import ctypes
import errno
import os
import re
import stat
import struct

from msgspec import Struct

from jobbus.plugin import LogChunk, LogProblem, LogUnreadableError

_statx = getattr(ctypes.CDLL(None), "statx", None)  # from glibc 2.28
_STATX_BYTES, _STATX_BTIME, _AT_EMPTY_PATH = 256, 0x800, 0x1000
_MASK_AND_BTIME = struct.Struct("=I76xq")
_FINGERPRINT_BYTES = 64
_LAST_LINE_BYTES = 256
_FRACTION_AT_END = re.compile(rb"[\r\n][ \t]*(\d+(?:\.\d+)?)[ \t]*/[ \t]*(\d+(?:\.\d+)?)\s*\Z")
_PROBLEMS: dict[int | None, LogProblem] = {
    errno.EACCES: "permission_denied",
    errno.EPERM: "permission_denied",
    errno.ENOENT: "not_found",
    errno.ENOTDIR: "not_found",
}


class Position(Struct, frozen=True, gc=False):
    """Where a read ended. The bytes before it tell a file that grew from one written anew."""

    inode: int
    offset: int
    fingerprint: bytes


class OwnedFile:
    """A regular file of one user's, open for reading within `with`."""

    __slots__ = ("_descriptor", "_path", "_uid", "status")

    def __init__(self, path: str, uid: int | None) -> None:
        self._path, self._uid = path, uid

    def __enter__(self) -> "OwnedFile":
        try:
            # This opens nothing, so a FIFO or a device never notices. What it pins is what is
            # checked and then opened, whatever the path has come to mean meanwhile.
            pinned = os.open(self._path, os.O_PATH | os.O_NOFOLLOW)
            try:
                self._check(os.fstat(pinned))
                self._descriptor = os.open(f"/proc/self/fd/{pinned}", os.O_RDONLY | os.O_NONBLOCK)
            finally:
                os.close(pinned)
        except OSError as error:
            problem = _PROBLEMS.get(error.errno, "failed")
            raise LogUnreadableError(problem, f"{self._path!r}: {error.strerror}") from None
        try:
            # On NFS, only a real open brings this up to date.
            self.status = os.fstat(self._descriptor)
        except OSError:
            os.close(self._descriptor)
            raise
        return self

    def __exit__(self, *_: object) -> None:
        os.close(self._descriptor)

    def read(self, start: int) -> bytes:
        """Read up to the size that the file had when it was opened."""
        return os.pread(self._descriptor, max(0, self.status.st_size - start), start)

    def head(self, max_bytes: int) -> bytes:
        return os.pread(self._descriptor, max_bytes, 0)

    def holds(self, position: Position) -> bool:
        """Whether what was read up to there is still in place."""
        length = len(position.fingerprint)
        return (
            self.status.st_ino == position.inode
            and os.pread(self._descriptor, length, position.offset - length) == position.fingerprint
        )

    def created_at(self) -> int | None:
        """Return when the file was made, if its file system says. `os.stat` omits that on Linux."""
        buffer = ctypes.create_string_buffer(_STATX_BYTES)
        if not _statx or _statx(self._descriptor, b"", _AT_EMPTY_PATH, _STATX_BTIME, buffer):
            return None
        mask, seconds = _MASK_AND_BTIME.unpack_from(buffer)
        return seconds if mask & _STATX_BTIME else None

    def _check(self, status: os.stat_result) -> None:
        if not stat.S_ISREG(status.st_mode):
            raise LogUnreadableError("not_regular", f"{self._path!r} is not a regular file")
        if status.st_uid != self._uid:
            raise LogUnreadableError("wrong_owner", f"{self._path!r} is not the job's user's")


def read_on(file: OwnedFile, position: Position | None, max_bytes: int) -> LogChunk:
    """Read what is new, or the file's end if that is too much or the file has been replaced."""
    if position and position.inode == file.status.st_ino:
        known = position.fingerprint
        if file.status.st_size - position.offset <= max_bytes:
            start = position.offset - len(known)
            data = file.read(start)
            if data.startswith(known):
                return LogChunk(data[len(known) :], _position(file, start, data))
    start = max(0, file.status.st_size - max_bytes)
    data = file.read(start)
    return LogChunk(_from_line_start(data, start), _position(file, start, data), continues=False)


def skip_to_end(file: OwnedFile) -> LogChunk:
    """Give only the last byte, which says whether what comes next begins a line."""
    start = max(0, file.status.st_size - _FINGERPRINT_BYTES)
    data = file.read(start)
    return LogChunk(data[-1:] or b"\n", _position(file, start, data), continues=False)


def last_fraction(file: OwnedFile) -> bytes | None:
    """Return the `N/M` that is the whole of the last line."""
    start = max(0, file.status.st_size - _LAST_LINE_BYTES)
    match = _FRACTION_AT_END.search(_from_line_start(file.read(start), start))
    return match[1] + b"/" + match[2] if match else None


def _from_line_start(data: bytes, start: int) -> bytes:
    """A file's first line is whole, though nothing comes before it."""
    return data if start else b"\n" + data


def _position(file: OwnedFile, start: int, data: bytes) -> Position:
    return Position(file.status.st_ino, start + len(data), data[-_FINGERPRINT_BYTES:])
