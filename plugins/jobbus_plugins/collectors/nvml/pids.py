"""Tracing the driver's PIDs to jobs, though they may be of another PID namespace than ours."""

import re
from pathlib import Path

from jobbus.model import Owner
from jobbus.plugin import CollectorContext, ProcessOwners

_HOSTS_NAMESPACE = "pid:[4026531836]"  # a constant of the kernel's
_DRIVER = re.compile(rb"/dev/nvidia|/libcuda\.so")


class GpuProcessOwners(ProcessOwners):
    """Some drivers give the host's PIDs in a container too, where they name other processes."""

    def __init__(self, context: CollectorContext, proc: Path) -> None:
        super().__init__(context, proc)
        self._containers_proc = proc if _is_a_containers(proc) else None

    def of(self, pid: int) -> Owner | None:
        if self._containers_proc and _uses_no_gpu(self._containers_proc / str(pid)):
            return None
        return super().of(pid)


def _is_a_containers(proc: Path) -> bool:
    """The host's, when mounted in a container, gives us a PID in both namespaces."""
    try:
        has_one_pid = re.search(rb"NSpid:\t\d+\n", (proc / "self/status").read_bytes())
        return bool(has_one_pid) and str((proc / "self/ns/pid").readlink()) != _HOSTS_NAMESPACE
    except OSError:
        return False


def _uses_no_gpu(process: Path) -> bool:
    try:
        return not _DRIVER.search((process / "maps").read_bytes())
    except OSError:
        return False
