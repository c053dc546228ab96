"""A pretend node, whose counters advance as a real one's would."""

from collections import Counter

from jobbus.model import (
    Gpu,
    GpuGrant,
    GpuProcess,
    GpuUsage,
    GroupUsage,
    NodeUsage,
    Owner,
    Placement,
)
from tests.support.jobs import job
from tests.support.rig import START

GIB = 1 << 30


def placed(job_id, *nodes, key=None, indexes=(), grant=None, **fields):
    """A running job with 4 CPUs, 8 GiB and the same GPUs on each node."""
    grants = (grant,) if grant else (GpuGrant(len(indexes), indexes=indexes),) if indexes else ()
    placements = tuple(Placement(it, (key or str(job_id),), 4, 8 * GIB, grants) for it in nodes)
    held = {"cpus": 4 * len(nodes), "memory_bytes": 8 * GIB * len(nodes)}
    held["gpus"] = sum(each.count for each in grants) * len(nodes)
    return job(job_id, **held | {"placements": placements, "start_time": START - 600} | fields)


class FakeNode:
    """Set `cores` (by cgroup key), `work` (by GPU index: utilization, then keys) and the rest."""

    def __init__(self, rig, name="n1", gpus=4, scheduler="slurm"):
        self.rig, self.name, self.gpu_count, self.scheduler = rig, name, gpus, scheduler
        self.cores, self.work = {}, {}
        self.group_fields, self.gpu_fields = {}, {}
        self._cpu, self._busy = Counter(), Counter()
        self._started = self._sampled = rig.now

    def report(self):
        elapsed, self._sampled = self.rig.now - self._sampled, self.rig.now
        clock = self.rig.now - self._started
        self._cpu.update({key: cores * elapsed for key, cores in self.cores.items()})
        self._busy.update({index: work[0] * elapsed for index, work in self.work.items()})
        where = {"node": self.name, "ttl": 30}
        self.rig.publish(
            NodeUsage(clock=clock, groups=tuple(map(self._group, self.cores))), **where
        )
        if self.gpu_count:
            gpus = tuple(self._gpu(index, clock) for index in range(self.gpu_count))
            self.rig.publish(GpuUsage(clock=clock, gpus=gpus), **where)

    def _group(self, key):
        fields = {"path": f"job_{key}", "cpu_seconds": self._cpu[key], "oom_kills": 0}
        fields |= {"memory_working_set_bytes": 2 * GIB, "memory_unreclaimable_bytes": GIB}
        return GroupUsage(
            owner=Owner(self.scheduler, key), **fields | self.group_fields.get(key, {})
        )

    def _gpu(self, index, clock):
        utilization, *keys = self.work.get(index, (0.0,))
        processes = tuple(GpuProcess(1, key and Owner(self.scheduler, key), GIB) for key in keys)
        fields = {"scheduler_index": index, "utilization": utilization, "processes": processes}
        fields |= {"observed_seconds": clock, "busy_seconds": self._busy[index]}
        fields |= {"energy_joules": 5000 + 100 * clock}
        return Gpu(uuid=f"{self.name}-gpu{index}", **fields | self.gpu_fields.get(index, {}))


def run(rig, nodes, *events, rounds=1):
    """Let ten seconds pass for each round, in which the nodes report and `events` come."""
    for _ in range(rounds):
        rig.now += 10
        for node in nodes:
            node.report()
        page = rig.tick(*events, after=0, node="poller")
    return page
