"""What `sstat` says of running jobs, for a user who has no daemon to ask."""

import re
import time
from collections import Counter

from jobbus.model import Job
from jobbus.model.own_jobs import StepTotals, StepUsage
from jobbus_plugins.collectors.slurm.accounting.times import duration
from jobbus_plugins.collectors.slurm.commands import Commands
from jobbus_plugins.collectors.slurm.schema import SCHEDULER

_MOST_JOBS = 100
"""`sstat` calls every node of each."""
_SHORTEST_SECONDS = 5
"""Start times are whole seconds, so a younger step's mean would be far off."""
_START = re.compile(r"^([\d_+]+)\.(\w+)\|(\d+)$", re.MULTILINE)
_USE = re.compile(r"^([\d_+]+)\.(\w+)\|cpu=([\d:.-]+),.*?\bmem=(\d+)([KMGT]?)", re.MULTILINE)


def step_usage(commands: Commands, running: list[Job]) -> StepUsage:
    """With no `JobAcctGatherType`, Slurm measures nothing, and no job is listed."""
    running = [job for job in running[:_MOST_JOBS] if not job.suspended_seconds]
    starts, use = commands.steps([job.native_id for job in running]) if running else ("", "")
    ids = {name: job.id for job in running for name in (job.id, job.native_id)}
    began = {(ids.get(job), step): int(start) for job, step, start in _START.findall(starts)}
    now, cores, memory, too_young = time.time(), dict[str, float](), Counter[str](), set[str]()
    for job, step, cpu_time, amount, unit in _USE.findall(use):
        if (job_id := ids.get(job)) and step != "extern":
            seconds = now - began.get((job_id, step), now)
            if seconds < _SHORTEST_SECONDS:
                too_young.add(job_id)
            cores[job_id] = cores.get(job_id, 0) + (duration(cpu_time) or 0) / max(1, seconds)
            memory[job_id] += int(amount) << 10 * " KMGT".index(unit or " ")
    jobs = {it: StepTotals(cores[it], memory[it]) for it in cores.keys() - too_young}
    return StepUsage(scheduler=SCHEDULER, jobs=jobs)
