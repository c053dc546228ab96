"""What Slurm has given the job that we are in, as its variables tell."""

import re
import threading
import time
from collections.abc import Mapping
from contextlib import suppress
from logging import Logger
from math import inf

from msgspec.structs import replace

from jobbus.model import Gpu, GpuGrant, Job, Placement
from jobbus.model.commands import WrappedCommand
from jobbus.plugin import CommandError, Deadline, run_command
from jobbus_plugins.common.slurm_notation import MAX_HOSTS, MIB, expand_hosts

_ASK_SECONDS, _CHECK_SECONDS, _CHECK_EVERY_SECONDS = 15.0, 1.5, 60.0
_NO_LIMIT_SECONDS = 365 * 86400
"""What the scheduler gives a job that has no limit."""
_SPAN = re.compile(r"(?:(\d+)-)?(?:(\d+):)?(\d+):(\d+)")
_CPUS = re.compile(r"(\d{1,6})(?:\(x(\d{1,6})\))?")


class Allocation:
    """The CPUs, memory, GPUs and time that Slurm has given this job."""

    def __init__(
        self, command: WrappedCommand, environment: Mapping[str, str], node: str, log: Logger
    ) -> None:
        self._environment = environment
        self._node = node
        self._log = log
        self._nodes: list[str] = []
        with suppress(ValueError):
            self._nodes = expand_hosts(self._text("JOB_NODELIST"))
        self._name = environment.get("SLURMD_NODENAME", node)
        self._nodes = self._nodes or [self._name]
        self.is_here = self._name in self._nodes
        """False where `salloc` has left its shell on a login node."""
        self.raw_id = self._text("JOB_ID")
        self._times: tuple[float, float | None] | None = None
        """When the job started, and its time limit."""
        self._suspended_seconds: float | None = None
        self._job_id = command.job_id
        self._next_check = inf if command.rank else 0.0
        self._asking = threading.Thread(target=self._learn_times, daemon=True)
        start, end = self._number("JOB_START_TIME"), self._number("JOB_END_TIME")
        if start and end:
            self._times = start, end - start
        elif command.rank == 0:
            self._asking.start()

    def await_time_limit(self, seconds: float) -> None:
        if self._asking.is_alive():
            self._asking.join(seconds)

    def check_time_limit(self) -> None:
        """Ask Slurm whether a suspension or an extension has moved the limit."""
        if self._times and time.monotonic() >= self._next_check:
            self._next_check = time.monotonic() + _CHECK_EVERY_SECONDS
            with suppress(CommandError):
                used, limit = self._ask(_CHECK_SECONDS)
                if used is not None:
                    start, _ = self._times
                    self._times = start, limit
                    self._suspended_seconds = max(0, int(time.time() - start - used))

    def describe(self, job: Job, visible: tuple[Gpu, ...]) -> Job:
        """Add what it was given to a job whose one placement is this node."""
        start_time, time_limit = self._times or (job.start_time, None)
        job = replace(
            job,
            name=self._text("JOB_NAME") or job.name,
            account=self._text("JOB_ACCOUNT"),
            queue=self._text("JOB_PARTITION"),
            attempt=self._number("RESTART_COUNT") or 0,
            native_id=self.raw_id,
            ranks=self._number("NTASKS"),
            start_time=start_time,
            suspended_seconds=self._suspended_seconds,
            time_limit=time_limit if 0 < (time_limit or 0) < _NO_LIMIT_SECONDS else None,
        )
        if not self.is_here:
            return job
        placements = [
            Placement(name, cpus=cpus, memory_bytes=self._memory_bytes(cpus))
            for name, cpus in zip(self._nodes, self._cpus_by_node(), strict=True)
        ]
        here, grants = self._nodes.index(self._name), self._gpus(visible)
        keys = job.placements[0].keys
        placements[here] = replace(placements[here], node=self._node, keys=keys, gpus=grants)
        return replace(
            job,
            placements=tuple(placements),
            cpus=sum(each.cpus or 0 for each in placements) or None,
            memory_bytes=sum(each.memory_bytes or 0 for each in placements) or None,
            gpus=grants[0].count if grants and len(placements) == 1 else None,
        )

    def _cpus_by_node(self) -> list[int | None]:
        """Read `4(x2),8`."""
        counts: list[int | None] = []
        for cpus, repeats in _CPUS.findall(self._text("JOB_CPUS_PER_NODE")):
            counts += [int(cpus)] * min(int(repeats or 1), MAX_HOSTS - len(counts))
        return counts if len(counts) == len(self._nodes) else [None] * len(self._nodes)

    def _memory_bytes(self, cpus: int | None) -> int | None:
        by_cpu = (self._number("MEM_PER_CPU") or 0) * (cpus or 0)
        return (self._number("MEM_PER_NODE") or by_cpu) * MIB or None

    def _gpus(self, visible: tuple[Gpu, ...]) -> tuple[GpuGrant, ...]:
        # A step inherits JOB_GPUS from the batch script, whose node may be another.
        listed = self._text("STEP_GPUS" if self._text("STEP_ID") else "JOB_GPUS")
        indexes = tuple(map(int, re.findall(r"\d{1,4}", listed)))
        if not indexes:
            return ()
        partitioned = {gpu.parent for gpu in visible}
        uuids = tuple(gpu.uuid for gpu in visible if gpu.uuid not in partitioned)
        if 0 < len(uuids) <= len(indexes):
            # A device cgroup hides all other GPUs, and NVML numbers those that are left from 0.
            return (GpuGrant(len(indexes), uuids=uuids),)
        return (GpuGrant(len(indexes), indexes=indexes),)

    def _learn_times(self) -> None:
        """Before 23.02 no variable has the limit."""
        try:
            used, limit = self._ask(_ASK_SECONDS)
        except CommandError as error:
            self._log.warning("the job's time limit is unknown: %s", error)
            return
        if used is not None:
            self._times = time.time() - used, limit

    def _ask(self, seconds: float) -> tuple[float | None, float | None]:
        """Return the time that the job has used, and its limit."""
        environment = {k: v for k, v in self._environment.items() if not k.startswith("SQUEUE_")}
        command = ["squeue", "--noheader", f"--jobs={self._job_id}", "--format=%M %l"]
        used, limit, *_ = [*run_command(command, Deadline(seconds), environment).split(), "", ""]
        return _seconds(used), _seconds(limit)

    def _text(self, name: str) -> str:
        value = self._environment.get(f"SLURM_{name}", "")
        return value.encode(errors="surrogateescape").decode(errors="replace")

    def _number(self, name: str) -> int | None:
        text = self._text(name)
        return int(text) if re.fullmatch("[0-9]{1,12}", text) else None


def _seconds(span: str) -> float | None:
    """Read `1-02:03:04` or `3:04`. `UNLIMITED` gives None."""
    if not (match := _SPAN.fullmatch(span)):
        return None
    days, hours, minutes, seconds = (int(part or 0) for part in match.groups())
    return ((days * 24 + hours) * 60 + minutes) * 60.0 + seconds
