"""What the processes below the supervisor use, told apart from jobbus's own."""

import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

from jobbus.model.commands import WrappedCommand

_KIB_FIGURE = re.compile(rb"(?m)^(\w+):\s+(\d+) kB$")


@dataclass(frozen=True)
class ProcessTree:
    """The processes as they were a moment ago, each before its children."""

    supervisor: psutil.Process
    job: list[psutil.Process]
    own: list[psutil.Process]


def list_family(command: WrappedCommand) -> ProcessTree:
    family = ProcessTree(psutil.Process(command.root_pid), [], [])
    ours = set(command.own_pids)
    for process in family.supervisor.children(recursive=True):
        with suppress(psutil.Error):
            if process.pid in ours or process.ppid() in ours:
                ours.add(process.pid)
                family.own.append(process)
            else:
                family.job.append(process)
    return family


def cpu_seconds(processes: Iterable[psutil.Process]) -> float:
    """Include the children that each has reaped. With parents first, none is counted twice."""
    seconds = 0.0
    for process in processes:
        with suppress(psutil.Error):
            seconds += sum(process.cpu_times()[:4])
    return seconds


def memory_bytes(processes: list[psutil.Process]) -> int:
    """Add up anonymous and shared memory, with each shared page divided among its users."""
    shares = {each.pid: _share(each.pid) for each in processes}
    total = 0
    # When a process ends or execs meanwhile, the later ones' shares grow. It must not count too.
    for pid, share in shares.items():
        status = _figures(pid, "status")
        whole = status.get(b"RssAnon", 0) + status.get(b"RssShmem", 0)
        total += whole if share is None else min(share, whole)
    return total


def most_mapped_bytes(processes: Iterable[psutil.Process]) -> int:
    """Return the most page cache that any one of them has mapped."""
    return max((_figures(each.pid, "status").get(b"RssFile", 0) for each in processes), default=0)


def _share(pid: int) -> int | None:
    rollup = _figures(pid, "smaps_rollup")
    if b"Pss_Anon" in rollup:
        return rollup[b"Pss_Anon"] + rollup[b"Pss_Shmem"]
    return rollup.get(b"Pss")  # before Linux 5.3


def _figures(pid: int, name: str) -> dict[bytes, int]:
    try:
        content = Path(f"/proc/{pid}/{name}").read_bytes()
    except OSError:
        return {}
    return {key: int(kib) * 1024 for key, kib in _KIB_FIGURE.findall(content)}
