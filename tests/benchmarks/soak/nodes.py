"""Nodes with an agent, as in a cloud: at each poll one joins, under a new name, and one leaves."""

from collections import defaultdict

from jobbus.model import (
    Gpu,
    GpuProcess,
    GpuUsage,
    GroupUsage,
    Health,
    HostUsage,
    JobMeters,
    Meter,
    NodeUsage,
    Owner,
    Progress,
)

UNMEASURED = [f"fixed{number}" for number in range(8)]
GPUS = 2


def newest(poll):
    return f"cloud{poll}"


def present(poll, lifetime):
    return [newest(joined) for joined in range(max(1, poll - lifetime + 1), poll + 1)]


def reports(names, jobs, now):
    running = defaultdict(list)
    for job in jobs:
        if job.state == "running":
            running[job.placements[0].node].append(job)
    for name in names:
        yield name, Health(version="0")
        yield name, HostUsage(cpus=256, load1=len(running[name]))
        yield name, NodeUsage(clock=now, groups=tuple(_group(it, now) for it in running[name]))
        gpus = tuple(_gpu(name, index, running[name]) for index in range(GPUS))
        yield name, GpuUsage(clock=now, gpus=gpus)
        yield name, Progress(tuple(_meters(it, now) for it in running[name] if it.gpus))


def _group(job, now):
    return GroupUsage(
        owner=Owner("slurm", job.id),
        path=f"job_{job.id}",
        instance=job.attempt,
        cpu_seconds=1.5 * (now - job.start_time),
        memory_working_set_bytes=1 << 29,
    )


def _gpu(node, index, jobs):
    grants = [(job, grant) for job in jobs for grant in job.placements[0].gpus]
    owners = [Owner("slurm", job.id) for job, grant in grants if index in grant.indexes]
    return Gpu(
        uuid=f"{node}-gpu{index}",
        scheduler_index=index,
        utilization=0.9 if owners else 0.0,
        processes=tuple(GpuProcess(1, owner, 1 << 30, 0.1) for owner in owners),
    )


def _meters(job, now):
    done = now - job.start_time
    steps = Meter(name="steps", source="report", done=done, total=3200, whole=True, time=now)
    return JobMeters(scheduler="slurm", job_id=job.id, meters=(steps,))
