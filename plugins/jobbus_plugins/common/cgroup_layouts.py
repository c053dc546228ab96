"""Whose a cgroup is, from its path."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Self

from jobbus.model import Owner

_UUID = r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}"
_SLURM_JOB = r"job_(?P<id>[0-9]+)"
_SLURM_SCOPE = r".+\.slice/(?:.+_)?slurmstepd\.scope"
_SLUID = r"(?P<id>s[0-9A-HJKMNP-TV-Z]{13})"
_NOMAD_TASK = rf"(?P<id>{_UUID})\..+"
_POD = rf"pod(?P<id>{_UUID.replace('-[', '[-_][')}|[0-9a-f]{{32}})"
_QOS = "(?:burstable|besteffort)"
_DELEGATED_TO_A_USER = re.compile(r"user@[0-9]+\.service")
_WILDCARDS = {"*": ".*", "{id}": "(?P<id>.+)"}


@dataclass(frozen=True, eq=False)
class Layout:
    """Where one kind of job has its folder: an expression for each level, from the top."""

    name: str
    levels: tuple[re.Pattern[str], ...]

    @classmethod
    def of_expression(cls, name: str, expression: str) -> Self:
        return cls(name, tuple(map(re.compile, expression.split("/"))))

    @classmethod
    def of_pattern(cls, name: str, pattern: str) -> Self:
        """Read a path in which `*` is any text within a level, and `{id}` is the job's id."""
        levels = pattern.strip("/").split("/")
        if pattern.count("{id}") != 1:
            raise ValueError(f"{pattern!r} must hold {{id}} exactly once")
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
        # A dash in a slice's name means nesting, so the kubelet writes a uid with underscores.
        return Owner(self.name, key.replace("_", "-") if self.name == "kubernetes" else key)


_KUBERNETES = tuple(
    Layout.of_expression("kubernetes", expression)
    for top, prefix in (("", ""), (r"kubelet(?:\.slice)?/", "kubelet-"))
    for expression in (
        rf"{top}kubepods/{_POD}",
        rf"{top}kubepods/{_QOS}/{_POD}",
        rf"{top}{prefix}kubepods\.slice/{prefix}kubepods-{_POD}\.slice",
        rf"{top}{prefix}kubepods\.slice/{prefix}kubepods-{_QOS}\.slice"
        rf"/{prefix}kubepods-{_QOS}-{_POD}\.slice",
    )
)
SCHEDULER_LAYOUTS = (
    Layout.of_expression("slurm", rf"slurm(?:_.+)?/uid_[0-9]+/{_SLURM_JOB}"),
    Layout.of_expression("slurm", rf"{_SLURM_SCOPE}/{_SLURM_JOB}"),
    Layout.of_expression("slurm", rf"{_SLURM_SCOPE}/{_SLUID}"),
    Layout.of_expression("nomad", rf"nomad/{_NOMAD_TASK}"),
    Layout.of_expression("nomad", rf"nomad\.slice/{_NOMAD_TASK}\.scope"),
    Layout.of_expression("nomad", rf"nomad\.slice/(?:share|reserve)\.slice/{_NOMAD_TASK}\.scope"),
    *_KUBERNETES,
)


@lru_cache(maxsize=1024)
def owner_of_path(path: str) -> Owner | None:
    """Name the outermost scheduler's job that a path below the cgroup mount is in.

    The layout may start at any depth, as it does when the scheduler runs in a container.
    """
    folders = path.strip("/").split("/")
    for depth, folder in enumerate(folders):
        if _DELEGATED_TO_A_USER.fullmatch(folder):
            return None
        # Seen from another cgroup namespace, `..` hides the levels that both have in common.
        top_is_hidden = depth > 0 and folders[depth - 1] == ".."
        for layout in SCHEDULER_LAYOUTS:
            for skipped in range(len(layout.levels) if top_is_hidden else 1):
                if owner := layout.owner(folders[depth:], skipped):
                    return owner
    return None


def cgroup_paths(pid: int, proc: Path = Path("/proc")) -> list[str]:
    """List a process's distinct cgroups, but for the top one. An unseen process has none."""
    try:
        lines = os.fsdecode((proc / str(pid) / "cgroup").read_bytes()).split("\n")
    except OSError:
        return []
    paths = (line.split(":", 2)[-1].removesuffix(" (deleted)").lstrip("/") for line in lines)
    return list(dict.fromkeys(filter(None, paths)))


def owner_of_process(pid: int, proc: Path = Path("/proc")) -> Owner | None:
    return next(filter(None, map(owner_of_path, cgroup_paths(pid, proc))), None)


def is_sluid(owner: Owner) -> bool:
    return owner.scheduler == "slurm" and re.fullmatch(_SLUID, owner.key) is not None
