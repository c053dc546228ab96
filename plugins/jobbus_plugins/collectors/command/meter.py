"""The command's usage since it started: from its process tree, or from its job's cgroup."""

import time
from contextlib import suppress

import psutil
from msgspec.structs import replace

from jobbus.model import GroupUsage, Owner
from jobbus.model.commands import WrappedCommand
from jobbus_plugins.collectors.cgroup.reader import OwnerReader
from jobbus_plugins.collectors.command import tree

_REST_PER_WORK = 50
"""The kernel walks a process's page tables to divide its shared pages, which is slow if large."""


class Meter:
    """Samples the command's CPU time and memory."""

    def __init__(self, command: WrappedCommand, owner: Owner, cgroup: OwnerReader | None) -> None:
        self._cgroup = cgroup
        self._nothing = GroupUsage(owner=owner, root_pid=command.root_pid)
        self.usage = replace(self._nothing, cpu_seconds=0.0)
        self.clock = command.start_clock
        self.unconfined = ["CPU time", "memory"]
        """The figures that no cgroup has given."""
        self._earlier_cpu_seconds: float | None = None
        self._earlier_kills: int | None = None
        self._mapped_bytes = 0
        self._tree_bytes: int | None = None
        self._tree_bytes_due = 0.0

    def close(self) -> None:
        if self._cgroup:
            self._cgroup.close()

    def sample(self, command: WrappedCommand) -> None:
        with suppress(psutil.NoSuchProcess):  # the supervisor has been killed
            self._sample(command, tree.list_family(command))

    def _sample(self, command: WrappedCommand, family: tree.ProcessTree) -> None:
        ending, supervisor = command.exit, family.supervisor.cpu_times()
        reaped = (
            ending.cpu_seconds if ending else sum(supervisor[2:4]) - command.earlier_cpu_seconds
        )
        cpu = reaped + tree.cpu_seconds(family.job)
        self._mapped_bytes = max(self._mapped_bytes, tree.most_mapped_bytes(family.job))

        group = next(iter(self._cgroup.read().groups), None) if self._cgroup else None
        group = group or self._nothing
        if group.cpu_seconds is not None:
            others = group.cpu_seconds - tree.cpu_seconds(family.own) - sum(supervisor[:2])
            if self._earlier_cpu_seconds is None:
                self._earlier_cpu_seconds = others - cpu
            cpu = max(cpu, others - self._earlier_cpu_seconds)
        memory = self._memory(family, group)
        if ending:
            memory = max(memory, ending.peak_resident_bytes - self._mapped_bytes)
        if self._earlier_kills is None:
            # For a second observer, only the first one's death is none of the command's.
            self._earlier_kills = (
                min(1, group.oom_kills or 0) if command.second_observer else group.oom_kills
            )
        figures = {"CPU time": group.cpu_seconds, "memory": group.memory_unreclaimable_bytes}
        self.unconfined = [name for name in self.unconfined if figures[name] is None]
        now = command.start_clock + ending.wall_seconds if ending else time.monotonic()
        self.clock = max(now, self.clock + 1e-6)  # a sample with the same clock would be ignored
        self.usage = replace(
            self._nothing,
            cpu_seconds=max(cpu, self.usage.cpu_seconds or 0.0),
            oom_kills=group.oom_kills and group.oom_kills - (self._earlier_kills or 0),
            memory_unreclaimable_bytes=memory,
            memory_working_set_bytes=memory,
            memory_limit_bytes=group.memory_limit_bytes,
            memory_peak_bytes=group.memory_peak_bytes,
        )

    def _memory(self, family: tree.ProcessTree, group: GroupUsage) -> int:
        if (charged := group.memory_unreclaimable_bytes) is not None:
            return max(0, charged - tree.memory_bytes([family.supervisor, *family.own]))
        if self._tree_bytes is None or time.monotonic() >= self._tree_bytes_due:
            began = time.thread_time()
            self._tree_bytes = tree.memory_bytes(family.job)
            self._tree_bytes_due = time.monotonic() + (time.thread_time() - began) * _REST_PER_WORK
        return self._tree_bytes
