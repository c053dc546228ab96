"""Finding jobs' folders, by listing only those that could lead to one."""

import re
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from typing import NamedTuple

from jobbus.model import Owner
from jobbus.plugin import CgroupLayout
from jobbus_plugins.collectors.cgroup.files import inode, subfolders

MAX_FOLDERS = 20_000
_CONTAINERS = -1
"""The depth of a pod's folders. Each is the top of what runs in that container."""


class Found(NamedTuple):
    owner: Owner
    hierarchy: str
    inode: int


Report = Callable[[str, str], None]
"""Takes a problem, and the path that it is about."""


def find_jobs(
    hierarchies: Sequence[str], layouts: Sequence[CgroupLayout], report: Report
) -> dict[str, Found]:
    """Map each job's path to the first hierarchy that has it."""
    found: dict[str, Found] = {}
    for top in hierarchies:
        for path, layout in _matches(top, layouts, report):
            if path not in found and (owner := _owner(layout, path)):
                # Not the listing's number, which on overlayfs is another.
                found[path] = Found(owner, top, inode(f"{top}/{path}") or 0)
    return found


@lru_cache(maxsize=2048)
def _owner(layout: CgroupLayout, path: str) -> Owner | None:
    return layout.owner(path.split("/")[-len(layout.levels) :])


def _matches(
    top: str, layouts: Sequence[CgroupLayout], report: Report
) -> Iterator[tuple[str, CgroupLayout]]:
    nested = [it for it in layouts if not it.holds_schedulers]
    waiting, seen = deque([("", 0, layouts)]), 0
    while waiting:
        parent, depth, possible = waiting.popleft()
        for folder in subfolders(f"{top}/{parent}"):
            if (seen := seen + 1) > MAX_FOLDERS:
                report("too_many_folders", top)
                return
            path, deeper = parent + folder.name, []
            if depth == _CONTAINERS:
                waiting.append((f"{path}/", 0, possible))
                continue
            for layout in possible:
                if layout.levels[depth].fullmatch(folder.name):
                    if len(layout.levels) == depth + 1:
                        yield path, layout
                        if layout.holds_schedulers:
                            waiting.append((f"{path}/", _CONTAINERS, nested))
                        break  # Only earlier layouts go on, so no pattern hides a scheduler's jobs.
                    deeper.append(layout)
            else:
                if not deeper and _should_be_a_job(folder.name, depth, possible):
                    report("unknown_cgroup", f"{top}/{path}")
            if deeper:
                waiting.append((f"{path}/", depth + 1, deeper))


def _should_be_a_job(name: str, depth: int, layouts: Sequence[CgroupLayout]) -> bool:
    others = (it.other_folders for it in layouts if len(it.levels) == depth + 1)
    return any(it is not None and not re.fullmatch(it, name) for it in others)
