"""The usage of local disks."""

import logging
from collections.abc import Iterable
from functools import partial
from pathlib import Path

import psutil

from jobbus.model import Disk
from jobbus.plugin import PluginError
from jobbus.plugin.deadline_thread import DeadlineThread
from jobbus.plugin.mounts import Mount

_DISK_TYPES = frozenset({"btrfs", "ext2", "ext3", "ext4", "f2fs", "vfat", "xfs", "zfs"})
_MEASURE_TIMEOUT = 1.0


def local_disks(mounts: Iterable[Mount]) -> list[str]:
    """Pick one mount point for each local device, and `/` unless it is on the network."""
    by_device: dict[str, str] = {}
    for mount in sorted(mounts, key=lambda each: (len(each.path), each.path)):
        if mount.type in _DISK_TYPES or (mount.path == "/" and not mount.networked):
            by_device.setdefault(mount.device, mount.path)
    return list(by_device.values())


class DiskReader:
    """Reads the usage of local disks.

    A failing disk can block for ever, so each has a thread of its own.
    """

    def __init__(self, log: logging.Logger) -> None:
        self._log = log
        self._workers: dict[str, DeadlineThread] = {}

    def read(self, paths: list[str]) -> tuple[Disk, ...]:
        for path in self._workers.keys() - paths:
            self._workers.pop(path).close()
        disks = []
        for path in paths:
            if path not in self._workers:
                self._workers[path] = DeadlineThread(f"disk {path}")
            try:
                disks.append(self._workers[path].call(partial(_measure, path), _MEASURE_TIMEOUT))
            except (PermissionError, NotADirectoryError):
                continue
            except (OSError, PluginError) as error:
                self._log.warning("cannot measure %s: %s", path, error)
        return tuple(disks)

    def close(self) -> None:
        self.read([])


def _measure(path: str) -> Disk:
    if not Path(path).is_dir():  # containers get single files, such as /etc/hosts, as mounts
        raise NotADirectoryError(path)
    usage = psutil.disk_usage(path)
    return Disk(path.encode(errors="replace").decode(), usage.used, usage.total)
