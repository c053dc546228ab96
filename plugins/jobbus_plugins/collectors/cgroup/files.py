"""Reading the kernel's small files. One that is missing, or goes while it is read, is unknown.

Paths are plain strings, since a poll reads thousands and pathlib would cost more than the kernel.
"""

import os
import re
import resource
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Self

_MAX_BYTES = 1 << 16
_MAX_KEPT_OPEN = 6_000
_DESCRIPTORS_FOR_OTHERS = 512


@dataclass(frozen=True)
class Hierarchies:
    """Where each controller is mounted. One that is not on v1 may be on `unified`, the v2 mount."""

    unified: str | None = None
    cpuacct: str | None = None
    cpu: str | None = None
    cpuset: str | None = None
    memory: str | None = None
    blkio: str | None = None

    @classmethod
    def below(cls, root: Path) -> Self:
        def first(*names: str) -> str | None:
            return next((str(root / name) for name in names if (root / name).is_dir()), None)

        together = ("cpu,cpuacct", "cpuacct,cpu")
        split = cls(
            unified=first("unified"),
            cpuacct=first("cpuacct", *together),
            cpu=first("cpu", *together),
            cpuset=first("cpuset"),
            memory=first("memory"),
            blkio=first("blkio"),
        )
        is_v2 = split == cls() or (root / "cgroup.controllers").exists()
        return cls(unified=str(root)) if is_v2 else split

    @property
    def accounting(self) -> list[str]:
        """Those in which a folder has something to measure, the best source of CPU time first."""
        return [top for top in (self.cpuacct, self.unified, self.memory) if top]


def read(path: str) -> bytes | None:
    try:
        descriptor = os.open(path, os.O_RDONLY)
    except OSError:
        return None
    try:
        content = b""
        while chunk := os.read(descriptor, _MAX_BYTES - len(content)):
            content += chunk
        return content
    except OSError:
        return None
    finally:
        os.close(descriptor)


class OpenFiles:
    """Keeps the files of real cgroups open between polls: opening one costs three reads of it."""

    def __init__(self) -> None:
        allowed, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
        self._capacity = min(_MAX_KEPT_OPEN, (allowed - _DESCRIPTORS_FOR_OTHERS) // 2)
        self._used: dict[str, int] = {}
        self._unused: dict[str, int] = {}

    def read(self, path: str) -> bytes | None:
        if (descriptor := self._unused.pop(path, None)) is not None:
            try:
                content = os.pread(descriptor, _MAX_BYTES, 0)  # statistics come whole, in one read
            except OSError:  # its cgroup was removed, though there may be a new one by now
                os.close(descriptor)
            else:
                self._used[path] = descriptor
                return content
        if path not in self._used and len(self._used) + len(self._unused) < self._capacity:
            try:
                self._used[path] = os.open(path, os.O_RDONLY)
            except OSError:
                return None
        return read(path)

    def close_unused(self) -> None:
        """Close what has not been read since the last call."""
        for descriptor in self._unused.values():
            os.close(descriptor)
        self._unused, self._used = self._used, {}

    def close(self) -> None:
        self.close_unused()
        self.close_unused()


def whole(text: bytes | None) -> int | None:
    """Read a number. `max` and `-1`, which both mean that there is no limit, give None."""
    digits = (text or b"").strip()
    return int(digits) if digits.isdigit() and len(digits) <= 19 else None


def entry(content: bytes | None, key: bytes) -> int | None:
    """Find a number among lines of `key number`."""
    match = _line_of(key).search(b"\n" + content) if content else None
    return int(match[1]) if match else None


@cache
def _line_of(key: bytes) -> re.Pattern[bytes]:
    return re.compile(rb"\n%s (\d{1,19})(?!\S)" % key)


def subfolders(folder: str) -> Iterator[os.DirEntry[str]]:
    try:
        with os.scandir(folder) as entries:
            for each in entries:
                if each.is_dir(follow_symlinks=False):
                    yield each
    except OSError:
        return


def inode(path: str) -> int | None:
    try:
        return os.stat(path).st_ino  # noqa: PTH116
    except OSError:
        return None
