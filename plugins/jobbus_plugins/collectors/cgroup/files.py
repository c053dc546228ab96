"""Reading the kernel's small files. One that is missing, or goes while it is read, is unknown.

Paths are plain strings, since a poll reads thousands and pathlib would cost more than the kernel.
"""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Self

_MAX_BYTES = 1 << 16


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


def whole(text: bytes | None) -> int | None:
    """Read a number. `max` and `-1`, which both mean that there is no limit, give None."""
    digits = (text or b"").strip()
    return int(digits) if digits.isdigit() and len(digits) <= 20 else None


def entry(content: bytes | None, key: bytes) -> int | None:
    """Find a number among lines of `key number`."""
    after_key = (b"\n" + (content or b"")).partition(b"\n" + key + b" ")[2]
    return whole(after_key.partition(b"\n")[0])


def subfolders(folder: str) -> Iterator[os.DirEntry[str]]:
    try:
        with os.scandir(folder) as entries:
            yield from (each for each in entries if each.is_dir(follow_symlinks=False))
    except OSError:
        return


def inode(path: str) -> int | None:
    try:
        return os.stat(path).st_ino  # noqa: PTH116
    except OSError:
        return None
