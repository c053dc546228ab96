"""Processes, and the Slurm steps that they descend from, as an unprivileged reader sees them."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

_MAX_ANCESTORS = 256
_STEP_TITLE = re.compile(rb"slurmstepd: \[([0-9]+)\.[^\]\0]+\][\0 ]*")
_UIDS = re.compile(rb"^Uid:\s+(\d+)\s+(\d+)", re.MULTILINE)


@dataclass(frozen=True)
class Process:
    pid: int
    name: bytes
    parent: int
    started_at: float
    """In seconds since boot. With the pid, it names one process for good."""


class Processes:
    """Reads processes from /proc."""

    def __init__(self, root: Path) -> None:
        self._root = root

    def read(self, pid: int, file: str) -> bytes:
        with suppress(OSError):
            return (self._root / str(pid) / file).read_bytes()
        return b""

    def get(self, pid: int) -> Process | None:
        before, _, after = self.read(pid, "stat").rpartition(b")")
        fields = after.split()
        if not fields or fields[0] == b"Z":
            return None
        started_at = int(fields[19]) / os.sysconf("SC_CLK_TCK")
        return Process(pid, before.partition(b"(")[2], int(fields[1]), started_at)

    def is_running(self, pid: int) -> bool:
        return self.get(pid) is not None

    def still_runs(self, process: Process) -> bool:
        now = self.get(process.pid)
        return now is not None and now.started_at == process.started_at

    def uids(self, pid: int) -> tuple[int, int] | tuple[None, None]:
        """Return the real and the effective one."""
        found = _UIDS.search(self.read(pid, "status"))
        return (int(found[1]), int(found[2])) if found else (None, None)

    def step_above(self, process: Process) -> tuple[str, Process] | None:
        """Name the job of the outermost slurmstepd: what is below that is the user's to arrange."""
        steps = [(job, it) for it in self._ancestors(process) if (job := self._job_of_step(it))]
        return steps[-1] if steps else None

    def steps(self) -> dict[str, Process]:
        """Give one running step of each Slurm job."""
        pids = (int(it.name) for it in self._root.iterdir() if it.name.isdigit())
        processes = filter(None, map(self.get, pids))
        return {job: it for it in processes if (job := self._job_of_step(it))}

    def _ancestors(self, process: Process) -> Iterator[Process]:
        for _ in range(_MAX_ANCESTORS):
            parent = self.get(process.parent)
            # A parent that is younger than its child has only been given the same pid.
            if not parent or parent.started_at > process.started_at:
                return
            yield parent
            process = parent

    def _job_of_step(self, process: Process) -> str:
        # Anyone can give a set-uid program a title, but not root's real uid and no arguments.
        if process.name != b"slurmstepd" or self.uids(process.pid)[0] != 0:
            return ""
        title = _STEP_TITLE.fullmatch(self.read(process.pid, "cmdline"))
        return title[1].decode() if title and self.still_runs(process) else ""
