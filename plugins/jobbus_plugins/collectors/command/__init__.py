"""The `command` collector, which makes a job of the command that `jobbus exec` runs."""

import os
import signal
import time
from collections.abc import Iterator
from typing import Annotated

import psutil
from msgspec.structs import replace

from jobbus.model import (
    GpuUsage,
    Job,
    JobMeters,
    JobSummary,
    NodeUsage,
    Outcome,
    Owner,
    Placement,
    Progress,
    Queue,
    Snapshot,
    job_fact_fields,
)
from jobbus.model.commands import CommandExit, CommandView, WrappedCommand
from jobbus.plugin import (
    Collector,
    CollectorContext,
    CollectorSettings,
    PluginError,
    Register,
    doc,
    hookimpl,
)
from jobbus.plugin.cgroups import owner_of_process
from jobbus_plugins.collectors.cgroup.reader import OwnerReader
from jobbus_plugins.collectors.command.agent import Agent
from jobbus_plugins.collectors.command.meter import Meter
from jobbus_plugins.collectors.command.output import Output, whole_run
from jobbus_plugins.collectors.command.slurm import Allocation
from jobbus_plugins.common.scanner import Pattern
from jobbus_plugins.common.slurm_notation import REQUEST_FLAGS

_LAST_WAIT_SECONDS = 2.0
_TIME_LIMIT_SLACK_SECONDS = 2.0
_CANCELLING = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


class CommandSettings(CollectorSettings, frozen=True, kw_only=True):
    patterns: Annotated[
        tuple[Pattern, ...], doc("More ways to find a count in the command's output.")
    ] = ()


class CommandCollector(Collector):
    """The command of `jobbus exec`, which adds this collector itself."""

    settings: CommandSettings

    def open(self) -> None:
        self._run: _Run | None = None

    def close(self) -> None:
        if self._run:
            self._run.meter.close()
            self._run.agent.close()

    def collect(self) -> Iterator[Snapshot]:
        if not (shown := self.context.latest(WrappedCommand)):
            raise PluginError("there is no command: this collector works only in `jobbus exec`")
        command = shown[0].event
        self._run = self._run or _Run(command, self.settings, self.context)
        yield from self._run.advance(command)


class _Run:
    def __init__(
        self, command: WrappedCommand, settings: CommandSettings, context: CollectorContext
    ) -> None:
        self._context = context
        self._owner = Owner(command.scheduler, command.job_id)
        self._slurm, cgroup = None, None
        if command.scheduler == "slurm":
            self._slurm = Allocation(command, os.environ, context.node, context.log)
            confined_as = owner_of_process(context.cgroup_layouts, command.root_pid)
            if confined_as and confined_as.scheduler == "slurm":
                self._owner, cgroup = confined_as, OwnerReader(confined_as, context.cgroup_layouts)
        self.meter = Meter(command, self._owner, cgroup)
        self._user = psutil.Process().username()
        name = self._job(command).name
        patterns = [it for it in settings.patterns if it.applies_to(name)]
        self._output = Output(command, patterns, context)
        self.agent = Agent(context, command.name)

    def advance(self, command: WrappedCommand) -> Iterator[Snapshot]:
        if command.stage == "before":  # a job that is in the very first queue makes no facts
            yield Queue(scheduler=command.scheduler)
            return
        if command.stage == "running":
            self.meter.sample(command)
            self._output.catch_up(ended=command.exit is not None)
            if command.exit and self._slurm:
                self._slurm.await_time_limit(_LAST_WAIT_SECONDS)
        job = self._job(command)
        if self._slurm and _is_at_its_limit(job, time.time()):
            self._slurm.check_time_limit()
            job = self._job(command)
        if command.stage == "ended":
            job = self._ended(job, command)
        yield Queue(scheduler=command.scheduler, jobs=(job,))
        yield NodeUsage(clock=self.meter.clock, groups=(self.meter.usage,))
        scanner = self._output.scanner
        said = JobMeters(
            scheduler=command.scheduler,
            job_id=command.job_id,
            meters=scanner.meters(),
            resumable=scanner.resumable,
            loss_not_finite=scanner.loss_not_finite,
        )
        has_news = said.meters or said.resumable or said.loss_not_finite
        if has_news or self.agent.was_told or not self._slurm:  # no queue will list that one
            self.agent.tell(said)
            yield Progress((said,))
        yield CommandView(
            blind_spots=tuple(self._blind_spots(command)),
            progress=whole_run(said.meters, bool(command.exit and command.exit.exit_code)),
            request_flags=REQUEST_FLAGS if self._slurm else {},
            at_limit=self._so_far(job) if _is_at_its_limit(job, time.time()) else None,
        )

    def _so_far(self, job: Job) -> JobSummary:
        return JobSummary(
            **job_fact_fields(self._context.cluster, "slurm", job, JobSummary.kind),
            time=time.time(),
            outcome="timeout",
            run_seconds=job.run_seconds(time.time()),
            time_limit=job.time_limit,
            nodes=len(job.placements),
            sampled_nodes=1,
            cpus=job.cpus,
            memory_bytes=job.memory_bytes,
            node_memory_bytes=job.node_memory_bytes,
        )

    def _job(self, command: WrappedCommand) -> Job:
        job = Job(
            id=command.job_id,
            state="running",
            name=command.name,
            user=self._user,
            uid=os.getuid(),
            # It goes into the ids of facts, and so tells one job's commands apart.
            submit_time=command.start_time,
            start_time=command.start_time,
            placements=(Placement(self._context.node, keys=(self._owner.key,)),),
        )
        if not self._slurm:
            return job
        visible = tuple(gpu for it in self._context.latest(GpuUsage) for gpu in it.event.gpus)
        return self._slurm.describe(job, visible)

    def _ended(self, job: Job, command: WrappedCommand) -> Job:
        if not (ending := command.exit):
            return replace(job, state="ended", outcome="unknown")
        end_time = command.start_time + ending.wall_seconds
        start_time = min(job.start_time or end_time, command.start_time)
        out_of_time = _is_at_its_limit(replace(job, start_time=start_time), end_time)
        if command.rank and ending.exit_code <= 128:  # only rank 0 knows if the limit has moved
            out_of_time = False
        return replace(
            job,
            state="ended",
            start_time=start_time,
            end_time=end_time,
            outcome=self._outcome(ending, out_of_time),
            exit_code=None if ending.signal else ending.exit_code,
            signal=ending.signal,
        )

    def _outcome(self, ending: CommandExit, out_of_time: bool) -> Outcome:
        if ending.exit_code == 0:
            return "completed"
        # With no cgroup to ask, a kill on this machine as the command died of one is evidence.
        was_killed = ending.exit_code == 128 + signal.SIGKILL and ending.machine_oom_kills
        if self.meter.usage.oom_kills or (was_killed and not out_of_time):
            return "oom"
        if out_of_time:
            return "timeout"
        return "cancelled" if ending.signal in _CANCELLING else "failed"

    def _blind_spots(self, command: WrappedCommand) -> Iterator[str]:
        if command.second_observer:
            yield "jobbus's samples were lost when memory ran out: these are the kernel's totals."
        if self._slurm and not self._slurm.is_here:
            yield "This is none of the job's nodes: what runs on them is missed, so no advice."
        elif self._slurm and self.meter.unconfined:
            yield (
                f"No job cgroup gives {' or '.join(self.meter.unconfined)} here. Only the "
                "command's process tree is counted: other ranks and what srun starts are "
                "missed, so no advice."
            )


def _is_at_its_limit(job: Job, now: float) -> bool:
    seconds, limit = job.run_seconds(now), job.time_limit
    return bool(limit and seconds and seconds >= limit - _TIME_LIMIT_SLACK_SECONDS)


@hookimpl
def register_plugins(register: Register) -> None:
    register("command", CommandCollector)
