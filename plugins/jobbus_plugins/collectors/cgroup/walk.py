"""Finding jobs' folders, by listing only those that could lead to one."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from typing import NamedTuple

from jobbus.model import Owner
from jobbus.plugin import CgroupLayout
from jobbus_plugins.collectors.cgroup.files import inode, subfolders

MAX_FOLDERS = 20_000


class Found(NamedTuple):
    owner: Owner
    hierarchy: str
    inode: int


def find_jobs(
    hierarchies: Sequence[str], layouts: Sequence[CgroupLayout], on_limit: Callable[[], None]
) -> dict[str, Found]:
    """Map each job's path to the first hierarchy that has it."""
    found: dict[str, Found] = {}
    for top in hierarchies:
        for path, layout in _matches(top, layouts, on_limit):
            if path not in found and (owner := _owner(layout, path)):
                # Not the listing's number, which on overlayfs is another.
                found[path] = Found(owner, top, inode(f"{top}/{path}") or 0)
    return found


@lru_cache(maxsize=2048)
def _owner(layout: CgroupLayout, path: str) -> Owner | None:
    return layout.owner(path.split("/"))


def _matches(
    top: str, layouts: Sequence[CgroupLayout], on_limit: Callable[[], None]
) -> Iterator[tuple[str, CgroupLayout]]:
    waiting, seen = deque([("", 0, layouts)]), 0
    while waiting:
        parent, depth, possible = waiting.popleft()
        for folder in subfolders(f"{top}/{parent}"):
            if (seen := seen + 1) > MAX_FOLDERS:
                on_limit()
                return
            deeper = []
            for layout in possible:
                if layout.levels[depth].fullmatch(folder.name):
                    if len(layout.levels) == depth + 1:
                        yield parent + folder.name, layout
                        break  # Only earlier layouts go on, so no pattern hides a scheduler's jobs.
                    deeper.append(layout)
            if deeper:
                waiting.append((f"{parent}{folder.name}/", depth + 1, deeper))
