"""One sample of the jobs' cgroups."""

import os
import re
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import accumulate
from pathlib import Path

from jobbus.model import GroupUsage, NodeUsage, Owner
from jobbus.plugin import CgroupLayout, PluginError
from jobbus.plugin.cgroups import cgroup_paths, owner_of_path
from jobbus.plugin.mounts import mount_holding
from jobbus_plugins.collectors.cgroup import docker
from jobbus_plugins.collectors.cgroup.figures import GroupFigures
from jobbus_plugins.collectors.cgroup.files import Hierarchies, OpenFiles, entry, inode, read
from jobbus_plugins.collectors.cgroup.sluids import JobIdFinder
from jobbus_plugins.collectors.cgroup.subtree import Subtree
from jobbus_plugins.collectors.cgroup.walk import Found, find_jobs
from jobbus_plugins.common.cgroup_layouts import is_sluid

CGROUP_ROOT, PROC_ROOT = Path("/sys/fs/cgroup"), Path("/proc")
MAX_GROUPS = 2_000


@dataclass(slots=True)
class _Group:
    """What is kept about a folder from one sample to the next."""

    found: Found
    job_id: str = ""
    subtree: Subtree = field(default_factory=Subtree)


class UsageReader:
    """Finds the jobs' cgroups on this node, and samples them."""

    def __init__(
        self,
        layouts: Sequence[CgroupLayout],
        root: Path,
        proc: Path,
        max_groups: int = MAX_GROUPS,
        dropped: Callable[[str, int, str], None] = lambda reason, count, where: None,
    ) -> None:
        self._layouts = layouts
        self._root = root
        self._proc = proc
        self._max_groups = max_groups
        self._dropped = dropped
        self._job_ids = JobIdFinder(proc)
        self._files = OpenFiles()
        self._at = Hierarchies()
        self._containers: dict[str, Owner | None] = {}
        self._groups: dict[str, _Group] = {}

    def read(self) -> NodeUsage:
        if not os.access(self._root, os.R_OK) or not self._root.is_dir():
            raise PluginError(f"the cgroup root {self._root} is not a folder that can be read")
        found = self._find()
        matched = dict.fromkeys((layout.name for layout in self._layouts), 0)
        for each in found.values():
            matched[each.owner.scheduler] = matched.get(each.owner.scheduler, 0) + 1
        self._groups = {path: self._follow(path, found[path]) for path in self._admit(found)}

        figures = GroupFigures(self._at, self._files.read if self._is_this_kernels else read)
        machine_kills, clock = self._machine_kills(), time.monotonic()
        groups = []
        for path, group in self._groups.items():
            usage = self._measure(path, group, figures, machine_kills)
            if inode(f"{group.found.hierarchy}/{path}") == group.found.inode:
                groups.append(usage)
        self._files.close_unused()
        return NodeUsage(clock=clock, groups=tuple(groups), matched=matched)

    def close(self) -> None:
        self._job_ids.close()
        self._files.close()

    def _find(self) -> dict[str, Found]:
        self._at = Hierarchies.below(self._root)
        found = find_jobs(self._at.accounting, self._layouts, self._report)
        # A search of its own, so that a host's many containers cannot crowd out its jobs.
        containers = find_jobs(self._at.accounting, docker.LAYOUTS, lambda problem, path: None)
        self._containers = {
            path: self._containers.get(path)
            or docker.allocation_of(f"{it.hierarchy}/{path}", self._proc)
            for path, it in containers.items()
        }
        tasks = {
            path: containers[path]._replace(owner=it) for path, it in self._containers.items() if it
        }
        return found | tasks

    def _report(self, problem: str, path: str) -> None:
        populated = GroupFigures(self._at, read).v2_populated(path.removeprefix(f"{self._root}/"))
        if problem != "unknown_cgroup" or populated or Subtree().has_processes(path):
            self._dropped(problem, 1, _as_text(path))

    def _admit(self, found: dict[str, Found]) -> list[str]:
        """Past the limit, those that are being followed keep their places."""
        paths = sorted(found, key=lambda path: (path not in self._groups, path))
        if excess := paths[self._max_groups :]:
            self._dropped("too_many_groups", len(excess), _as_text(excess[0]))
        return sorted(paths[: self._max_groups])

    def _follow(self, path: str, found: Found) -> _Group:
        if not (known := self._groups.get(path)):
            return _Group(found)
        if known.found == found:
            return known
        # v1 folders go one hierarchy at a time. What is left of a job is not a new one, whose
        # counters would be counted again.
        order = self._at.accounting
        if known.found.hierarchy in order[: order.index(found.hierarchy)]:
            return known
        self._files.close()  # v1 can rename a cgroup, and its open files would follow it
        return _Group(found)

    def _measure(
        self, path: str, group: _Group, figures: GroupFigures, machine_kills: int | None
    ) -> GroupUsage:
        owner, folder = group.found.owner, f"{group.found.hierarchy}/{path}"
        if not group.job_id and is_sluid(owner):
            group.job_id = self._job_ids.job_id(folder)
        cpu, memory = figures.cpu_time(path), figures.memory(path)
        io_read, io_written = figures.io_bytes(path)
        if self._at.memory:
            oom_kills = group.subtree.oom_kills(f"{self._at.memory}/{path}", machine_kills)
        else:
            oom_kills = figures.v2_oom_kills(path)
        populated = figures.v2_populated(path)
        if populated is None:
            populated = group.subtree.has_processes(folder)
            if not populated and memory.anonymous_bytes:
                populated = None  # v1 does not list the processes of other PID namespaces
        return GroupUsage(
            owner=Owner(owner.scheduler, _as_text(owner.key)),
            job_id=group.job_id,
            path=_as_text(path),
            instance=group.found.inode,
            populated=populated,
            cpu_seconds=cpu.used_seconds,
            throttled_seconds=cpu.throttled_seconds,
            oom_kills=oom_kills,
            io_read_bytes=io_read,
            io_written_bytes=io_written,
            cpu_stall_seconds=figures.stall_seconds(path, "cpu"),
            memory_stall_seconds=figures.stall_seconds(path, "memory"),
            io_stall_seconds=figures.stall_seconds(path, "io"),
            cpu_limit=figures.cpu_limit(path),
            memory_working_set_bytes=memory.working_set_bytes,
            memory_unreclaimable_bytes=memory.unreclaimable_bytes,
            memory_limit_bytes=memory.limit_bytes,
            memory_peak_bytes=memory.peak_bytes,
        )

    def _machine_kills(self) -> int | None:
        if not (self._at.memory and self._is_this_kernels):
            return None
        return entry(read(f"{self._proc}/vmstat"), b"oom_kill")

    @cached_property
    def _is_this_kernels(self) -> bool:
        """Whether the root leads to real cgroups, rather than to a copy of their files."""
        mounts = (mount_holding(Path(top).resolve()) for top in self._at.accounting)
        return all(mount and mount.type in ("cgroup", "cgroup2") for mount in mounts)


class OwnerReader(UsageReader):
    """Reads one job alone. The job that we are in is found at whatever depth it is."""

    def __init__(
        self,
        owner: Owner,
        known: tuple[CgroupLayout, ...],
        root: Path = CGROUP_ROOT,
        proc: Path = PROC_ROOT,
    ) -> None:
        layouts = [layout for layout in known if layout.name == owner.scheduler]
        self._own_folders = set()
        for path in cgroup_paths(os.getpid(), proc):
            ancestors = accumulate(path.split("/"), "{}/{}".format)
            if folder := next((it for it in ancestors if owner_of_path(known, it) == owner), None):
                self._own_folders.add(folder)
                layouts.append(CgroupLayout.of_expression(owner.scheduler, re.escape(folder)))
        super().__init__(layouts, root, proc)
        self._owner = owner

    def _find(self) -> dict[str, Found]:
        return {
            path: found._replace(owner=self._owner)
            for path, found in super()._find().items()
            if found.owner == self._owner or path in self._own_folders
        }


def _as_text(name: str) -> str:
    """A folder's name may be any bytes."""
    return name if name.isascii() else os.fsencode(name).decode(errors="backslashreplace")
