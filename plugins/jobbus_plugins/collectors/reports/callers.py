"""Which job a caller on the Unix socket is in, and whether that job is still here."""

import errno
import os
import select
import socket
import stat
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from http import HTTPStatus
from pathlib import Path

from jobbus.model import NodeUsage, Owner
from jobbus.model.own_jobs import EXEC
from jobbus.plugin import CollectorContext
from jobbus.plugin.cgroups import owner_of_path
from jobbus_plugins.collectors.reports.processes import Process, Processes
from jobbus_plugins.collectors.reports.settings import ReportsSettings
from jobbus_plugins.common.http_server import Peer, RequestError

_SO_PEERPIDFD = 77

Steps = Callable[[], dict[str, Process]]


@dataclass(frozen=True)
class JobFolder:
    path: Path
    inode: int
    """A requeued job has the same path, but a new folder."""


@dataclass(unsafe_hash=True)
class JobStep:
    job_id: str
    daemon: Process = field(compare=False)


Presence = JobFolder | JobStep
"""What shows that a job is on this node."""


class Callers:
    """Identifies the job of a process that has connected."""

    def __init__(self, settings: ReportsSettings, context: CollectorContext) -> None:
        self.processes = Processes(settings.proc_root)
        self._cgroups = settings.cgroup_root
        self._context = context
        self._owner_of = partial(owner_of_path, context.cgroup_layouts)

    def identify(
        self, peer: Peer, connection: socket.socket, is_a_command: bool
    ) -> tuple[Owner, Presence]:
        """A command of `jobbus exec` that is in no job is a job of its own."""
        process = self.processes.get(peer.pid)
        found = process and (self._by_cgroup(process) or self._by_step(process))
        if process and is_a_command and not found:
            job_id = f"{self._context.node}:{process.pid}"
            found = Owner(EXEC, job_id), JobStep(job_id, process)
        # Checked last, so that all that was read above is known to be of the caller.
        if not process or not self._is_the_caller(process, peer) or _has_exited(connection):
            problem = "the process that connected has ended, or the daemon cannot see it"
            raise RequestError(HTTPStatus.FORBIDDEN, problem, "caller_unseen")
        if not found:
            problem = "the caller is in no job's cgroup, and below no Slurm step"
            raise RequestError(HTTPStatus.FORBIDDEN, problem, "not_in_a_job")
        return found

    def is_here(self, presence: Presence, steps: Steps) -> bool:
        if isinstance(presence, JobFolder):
            with suppress(FileNotFoundError):
                return presence.path.stat().st_ino == presence.inode
            return False
        if self.processes.still_runs(presence.daemon):
            return True
        if another := steps().get(presence.job_id):
            presence.daemon = another
        return another is not None

    def _is_the_caller(self, process: Process, peer: Peer) -> bool:
        return (
            process.started_at <= peer.accepted_at
            and self.processes.uids(peer.pid)[1] == peer.uid
            and self.processes.still_runs(process)
        )

    def _by_step(self, process: Process) -> tuple[Owner, Presence] | None:
        step = self.processes.step_above(process)
        return (Owner("slurm", step[0]), JobStep(*step)) if step else None

    def _by_cgroup(self, process: Process) -> tuple[Owner, Presence] | None:
        for hierarchy, path in self._memberships(process.pid):
            if owner := self._owner_of(path):
                for levels in self._ways_to_job(path, owner):
                    if folder := _made_by_the_system(hierarchy, levels):
                        return owner, folder
        return None

    def _memberships(self, pid: int) -> Iterator[tuple[Path, str]]:
        for line in os.fsdecode(self.processes.read(pid, "cgroup")).split("\n")[:-1]:
            controllers, _, path = line.partition(":")[2].partition(":")
            hierarchy = self._cgroups / (controllers.removeprefix("name=") or "unified")
            yield hierarchy if controllers or hierarchy.is_dir() else self._cgroups, path.strip("/")

    def _ways_to_job(self, path: str, owner: Owner) -> list[list[str]]:
        """List the folders from the top down to the job's own."""
        levels = path.split("/")
        ends = range(1, len(levels) + 1)
        levels = levels[: next(end for end in ends if self._owner_of("/".join(levels[:end])))]
        if ".." not in levels:
            return [levels]
        # Our own cgroup namespace hides the top levels. The `cgroup` collector has seen them.
        seen = [level for level in levels if level != ".."]
        known = (
            group.path.strip("/").split("/")
            for usage in self._context.latest(NodeUsage)
            if usage.node == self._context.node
            for group in usage.event.groups
            if group.owner == owner
        )
        return [whole for whole in known if whole[-len(seen) :] == seen]


def _made_by_the_system(hierarchy: Path, levels: list[str]) -> JobFolder | None:
    """A folder's name proves nothing if a user could have made it, or any folder above it."""
    with suppress(OSError):
        folder, administrator = hierarchy, hierarchy.stat().st_uid
        for level in levels:
            status = folder.stat()
            if status.st_uid != administrator or status.st_mode & (stat.S_IWGRP | stat.S_IWOTH):
                return None
            folder /= level
        return JobFolder(folder, folder.stat().st_ino)
    return None


def _has_exited(connection: socket.socket) -> bool:
    """From Linux 6.5, the kernel names the very process that connected, and not just its pid."""
    try:
        descriptor = connection.getsockopt(socket.SOL_SOCKET, _SO_PEERPIDFD)
    except OSError as error:
        return error.errno != errno.ENOPROTOOPT
    try:
        poller = select.poll()
        poller.register(descriptor, select.POLLIN)
        return bool(poller.poll(0))
    finally:
        os.close(descriptor)
