"""Keeping reads apart by what they depend on, so that a dead server holds up only its own."""

import os
import threading
from collections import deque
from collections.abc import Callable, Iterable
from pathlib import PurePath
from typing import Generic, TypeVar

from jobbus.plugin import Deadline
from jobbus.plugin.mounts import Mount

TaskT = TypeVar("TaskT")

LOCAL = "local"
THREADS_PER_SERVER = 4
_MAX_LINKS = 40
_SHUTDOWN_CHECK_SECONDS = 0.1


class FileServers:
    """Finds which pool should read a path: that of its file server, or `LOCAL`."""

    def __init__(self, mounts: Iterable[Mount]) -> None:
        self._pools = {mount.path: _pool_of_mount(mount) for mount in mounts}

    def by_name(self, path: str) -> str:
        """Judge with no I/O, and so without regard to links."""
        while path and path not in self._pools:
            path = path.rpartition("/")[0]
        return self._pools.get(path or "/", LOCAL)

    def follow_links(self, path: str, pool: str) -> str:
        """Resolve links among a path's folders, but stop before touching another pool's."""
        for _ in range(_MAX_LINKS):
            if self.by_name(path) != pool:
                break
            link = next(filter(os.path.islink, reversed(PurePath(path).parents)), None)
            if link is None:
                break
            target = link.parent / os.readlink(link)  # noqa: PTH115 - a PurePath cannot
            path = os.path.normpath(target / PurePath(path).relative_to(link))
        return path

    def stays_on_server(self, known: str, path: str) -> bool:
        """Whether `path` leads to the file server that `known`, a path beside it, does."""
        pool = self.by_name(os.path.realpath(PurePath(known).parent))
        return self.by_name(self.follow_links(path, pool)) == pool


def _pool_of_mount(mount: Mount) -> str:
    """An automounter may make hundreds of mounts of one server."""
    server, colon, _ = mount.device.partition(":/")
    return f"files of {server if colon else mount.path}" if mount.networked else LOCAL


class PerServerPools(Generic[TaskT]):
    """A few threads for each file server. A stuck one is not replaced, nor waited for again."""

    def __init__(self, perform: Callable[[TaskT], None]) -> None:
        self._perform = perform
        self._overdue: dict[str, list[threading.Thread]] = {}

    def run(self, work: dict[str, deque[TaskT]], deadline: Deadline) -> None:
        """Perform each pool's tasks in order, for as long as there is time."""
        started, name = [], threading.current_thread().name  # their calls count as this one's
        for pool, tasks in work.items():
            threads = [thread for thread in self._overdue.get(pool, ()) if thread.is_alive()]
            width = 1 if pool == LOCAL else THREADS_PER_SERVER
            new = [
                threading.Thread(target=self._serve, args=[tasks], name=name, daemon=True)
                for _ in range(min(width - len(threads), len(tasks)))
            ]
            self._overdue[pool] = threads + new
            started += new
        for thread in started:
            thread.start()
        for thread in started:
            while thread.is_alive() and (seconds := deadline.remaining()):
                thread.join(min(seconds, _SHUTDOWN_CHECK_SECONDS))
        for tasks in work.values():
            tasks.clear()

    def _serve(self, tasks: deque[TaskT]) -> None:
        while True:
            try:
                task = tasks.popleft()
            except IndexError:
                return
            self._perform(task)
