"""A synthetic cluster: each node has 8 GPUs and 4 jobs, and every measurement keeps changing."""

import random

from jobbus.model import (
    Capacity,
    Gpu,
    GpuGrant,
    GpuProcess,
    GpuUsage,
    GroupUsage,
    Health,
    Job,
    Node,
    NodeUsage,
    Owner,
    Placement,
    PluginStatus,
    Queue,
    Supply,
)

GIB = 1 << 30
GPUS, JOBS = 8, 4
INTERVAL, POLL_INTERVAL = 10, 30


def node_name(number):
    return f"gpu{number:04}"


def poller_events(nodes, started):
    def job(node, slot):
        key, indexes = str(node * JOBS + slot), (2 * slot, 2 * slot + 1)
        placement = Placement(
            node_name(node), (key,), 16, 64 * GIB, (GpuGrant(2, "h100", indexes),)
        )
        return Job(
            id=key,
            state="running",
            name=f"train-{key}",
            queue="gpu",
            user=f"user{node % 200}",
            account=f"group{node % 40}",
            time_limit=86400,
            submit_time=started - 900,
            start_time=started - 600,
            cpus=16,
            gpus=2,
            memory_bytes=64 * GIB,
            placements=(placement,),
        )

    full = {"cpus": Supply(64, 64), "memory_bytes": Supply(256 * GIB, 256 * GIB)}
    listed = [
        Node(name=node_name(it), available=True, gpus={"h100": Supply(8, 8)}, **full)
        for it in range(nodes)
    ]
    jobs = tuple(job(node, slot) for node in range(nodes) for slot in range(JOBS))
    return [
        ("slurm", Queue(scheduler="slurm", jobs=jobs, queues=("gpu",))),
        ("slurm", Capacity(scheduler="slurm", nodes=tuple(listed))),
    ]


def agent_events(node, clock):
    """Return what one node sends in one interval, each with its source."""
    chance = random.Random(node * 1_000_003 + int(clock))
    owners = [Owner("slurm", str(node * JOBS + slot)) for slot in range(JOBS)]
    groups = tuple(
        GroupUsage(
            owner=owner,
            path=f"system.slice/slurmstepd.scope/job_{owner.key}",
            populated=True,
            cpu_seconds=12 * clock + chance.random(),
            cpu_stall_seconds=clock / 100,
            memory_stall_seconds=0.0,
            io_stall_seconds=0.0,
            throttled_seconds=0.0,
            oom_kills=0,
            io_read_bytes=1 << 20,
            io_written_bytes=0,
            cpu_limit=16,
            memory_working_set_bytes=30 * GIB + chance.getrandbits(30),
            memory_unreclaimable_bytes=20 * GIB + chance.getrandbits(30),
            memory_limit_bytes=64 * GIB,
            memory_peak_bytes=40 * GIB,
        )
        for owner in owners
    )
    gpus = tuple(
        Gpu(
            uuid=f"GPU-{node:08x}-0000-4000-8000-{index:012x}",
            name="NVIDIA H100",
            index=index,
            scheduler_index=index,
            utilization=chance.uniform(0.7, 0.9),
            observed_seconds=clock,
            busy_seconds=0.8 * clock,
            energy_joules=500 * clock,
            memory_used_bytes=60 * GIB,
            memory_total_bytes=80 * GIB,
            temperature_celsius=chance.randint(60, 70),
            power_watts=chance.uniform(450, 550),
            power_limit_watts=700,
            processes=(GpuProcess(1000 + index, owners[index // 2], 60 * GIB),),
        )
        for index in range(GPUS)
    )
    polls = {
        "role": "collector",
        "cluster": "lab",
        "duration": chance.random(),
        "last_success": clock,
    }
    statuses = tuple(PluginStatus(name=name, **polls) for name in ("cgroup", "nvml"))
    return [
        ("cgroup", NodeUsage(clock=clock, groups=groups, matched={"slurm": JOBS})),
        ("nvml", GpuUsage(clock=clock, gpus=gpus)),
        ("daemon", Health(version="0", plugins=statuses)),
    ]
