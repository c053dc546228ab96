"""Finding which job a cgroup or a process belongs to."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Self

from jobbus.model import Owner

PROC = Path("/proc")
_DELEGATED_TO_A_USER = re.compile(r"user@[0-9]+\.service")
_WILDCARDS = {"*": ".*", "{id}": "(?P<id>.+)"}


@dataclass(frozen=True, eq=False)
class CgroupLayout:
    """Where a scheduler's jobs have their cgroups, below the cgroup mount."""

    name: str
    """The `Owner.scheduler` of what it matches."""
    levels: tuple[re.Pattern[str], ...]
    """An expression for each level, from the top."""
    underscores_are_dashes: bool = False
    """A dash in a systemd slice's name means nesting, so some write an id with underscores."""
    holds_schedulers: bool = False
    """Another scheduler's node may run in one of its containers, with jobs of its own."""
    other_folders: str | None = None
    """An expression for what else lies beside its jobs' folders. Anything more is reported."""

    @classmethod
    def of_expression(cls, name: str, expression: str) -> Self:
        """Read a regular expression, with `/` between levels and a group `id` for the key."""
        return cls(name, tuple(map(re.compile, expression.split("/"))))

    @classmethod
    def of_pattern(cls, name: str, pattern: str) -> Self:
        """Read a path in which `*` is any text within a level, and `{id}` is the job's key."""
        levels = pattern.strip("/").split("/")
        if pattern.count("{id}") != 1:
            raise ValueError(f"{pattern!r} must hold {{id}} exactly once")
        if pattern.startswith("/sys/fs/cgroup/"):
            raise ValueError(f"{pattern!r} must start below the cgroup mount")
        if "**" in pattern or {"", ".", ".."} & set(levels):
            raise ValueError(f"{pattern!r} must spell out each level, with no `**`, `.` or `..`")
        parts = re.split(r"(\*|\{id\})", "/".join(levels))
        return cls.of_expression(name, "".join(_WILDCARDS.get(it, re.escape(it)) for it in parts))

    def owner(self, folders: Sequence[str], skipped_levels: int = 0) -> Owner | None:
        """Name the job whose folder `folders` leads to, or into."""
        levels, key = self.levels[skipped_levels:], ""
        if len(folders) < len(levels):
            return None
        for level, folder in zip(levels, folders, strict=False):
            if not (match := level.fullmatch(folder)):
                return None
            key = match.groupdict().get("id", key)
        return Owner(self.name, key.replace("_", "-") if self.underscores_are_dashes else key)


@lru_cache(maxsize=1024)
def owner_of_path(layouts: tuple[CgroupLayout, ...], path: str) -> Owner | None:
    """Name the outermost job that a path is in, or that of a scheduler which runs inside it.

    The layout may start at any depth, as it does when the scheduler runs in a container.
    """
    folders = path.strip("/").split("/")
    outer = None
    for depth, folder in enumerate(folders):
        if _DELEGATED_TO_A_USER.fullmatch(folder):
            break
        # Seen from another cgroup namespace, `..` hides the levels that both have in common.
        top_is_hidden = depth > 0 and folders[depth - 1] == ".."
        for layout in layouts:
            for skipped in range(len(layout.levels) if top_is_hidden else 1):
                if owner := layout.owner(folders[depth:], skipped):
                    if not layout.holds_schedulers:
                        return owner
                    outer = outer or owner
    return outer


def cgroup_paths(pid: int, proc: Path = PROC) -> list[str]:
    """List a process's distinct cgroups, but for the top one. An unseen process has none."""
    try:
        lines = os.fsdecode((proc / str(pid) / "cgroup").read_bytes()).split("\n")
    except OSError:
        return []
    paths = (line.split(":", 2)[-1].removesuffix(" (deleted)").lstrip("/") for line in lines)
    return list(dict.fromkeys(filter(None, paths)))


def owner_of_process(
    layouts: tuple[CgroupLayout, ...], pid: int, proc: Path = PROC
) -> Owner | None:
    owners = (owner_of_path(layouts, path) for path in cgroup_paths(pid, proc))
    return next(filter(None, owners), None)
