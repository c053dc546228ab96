"""Tracing a process to its job."""

from collections.abc import Iterator
from pathlib import Path, PurePosixPath

from jobbus.model import NodeUsage, Owner
from jobbus.plugin.cgroups import PROC, cgroup_paths, owner_of_process
from jobbus.plugin.context import CollectorContext

_MAX_ANCESTORS = 256


class ProcessOwners:
    """Finds the job of a process, as a GPU's collector must. Make a new one for each poll."""

    def __init__(self, context: CollectorContext, proc: Path = PROC) -> None:
        self._layouts = context.cgroup_layouts
        self._proc = proc
        groups = [
            group
            for usage in context.latest(NodeUsage)
            if usage.node == context.node
            for group in usage.event.groups
        ]
        self._by_root = {group.root_pid: group.owner for group in groups if group.root_pid}
        self._by_path = {group.path.strip("/"): group.owner for group in groups if group.path}

    def of(self, pid: int) -> Owner | None:
        """Return None for one that has ended, is in another PID namespace, or is no job's."""
        return (
            self._by_descent(pid)
            or owner_of_process(self._layouts, pid, self._proc)
            or self._by_cgroup(pid)
        )

    def _by_descent(self, pid: int) -> Owner | None:
        line = self._lineage(pid) if self._by_root else ()
        return next((self._by_root[each] for each in line if each in self._by_root), None)

    def _lineage(self, pid: int) -> Iterator[int]:
        for _ in range(_MAX_ANCESTORS):
            yield pid
            try:
                after_name = (self._proc / f"{pid}/stat").read_bytes().rpartition(b")")[2]
                pid = int(after_name.split()[1])
            except (OSError, IndexError, ValueError):
                return

    def _by_cgroup(self, pid: int) -> Owner | None:
        for path in cgroup_paths(pid, self._proc) if self._by_path else ():
            own = PurePosixPath(path.strip("/"))
            for folder in (own, *own.parents):
                if owner := self._by_path.get(str(folder)):
                    return owner
        return None
