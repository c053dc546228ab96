"""The metric families that are made from `JobUsage`."""

from collections.abc import Iterable, Mapping
from operator import attrgetter

from jobbus.model import JOB_LABELS, NODE_LABELS, Family, Gpu, Origin, Row, Table
from jobbus_plugins.processors.columns import Figures, Sheet
from jobbus_plugins.processors.utilization.groups import MEMORY
from jobbus_plugins.processors.utilization.samples import UsageSample
from jobbus_plugins.processors.utilization.totals import COUNTERS


def _family(name: str, help: str, *labels: str, summable: bool = False) -> Family:
    return Family(
        f"jobbus_job_{name}",
        help,
        (*JOB_LABELS, *labels),
        type="counter" if name.endswith("_total") else "gauge",
        summable=summable,
        scope="job",
    )


_COUNTER_HELP = {
    "cpu_seconds": "CPU time that the job has used on the node.",
    "throttled_seconds": "Time for which a CPU quota has held it back.",
    "oom_kills": "Its processes that the kernel has killed for lack of memory.",
    "io_read_bytes": "Read from local block devices.",
    "io_written_bytes": "Written to local block devices.",
    "cpu_stall_seconds": "Time in which some of its tasks were waiting for a CPU.",
    "memory_stall_seconds": "Time in which some of its tasks were waiting for memory.",
    "io_stall_seconds": "Time in which some of its tasks were waiting for I/O.",
}
_COUNTERS = [_family(f"{it}_total", _COUNTER_HELP[it], "node", summable=True) for it in COUNTERS]
_MEMORY_HELP = {
    "memory_working_set_bytes": "Its memory without inactive page cache.",
    "memory_unreclaimable_bytes": "Its anonymous and shared memory: what an OOM kill is for.",
    "memory_limit_bytes": "Its cgroup's limit, or an ancestor's; absent if there is none.",
    "memory_peak_bytes": "The kernel's high-water mark, page cache included.",
}
_MEMORY = [_family(it, _MEMORY_HELP[it], "node", summable=True) for it in MEMORY]
GPU_INFO = _family("gpu_info", "Always 1, for each GPU that the job holds.", "node", "uuid")
GPU_IDLE = _family(
    "gpu_idle_seconds",
    "How long the GPU has been seen idle; 0 while it is busy, and during the start-up grace. "
    "A row with no uuid stands for GPUs that were granted as a count and never used.",
    "node",
    "uuid",
)
GPU_MEMORY = _family(
    "gpu_memory_used_bytes", "The job's memory on the GPU.", "node", "uuid", summable=True
)
JOB_STRAYS = _family(
    "stray_gpu_processes",
    "The job's processes on a GPU that it does not hold; absent at zero.",
    "node",
    "uuid",
    summable=True,
)
STRAYS = Family(
    "jobbus_gpu_stray_processes",
    "Processes of jobs that do not hold the GPU, ended jobs included.",
    (*NODE_LABELS, "uuid"),
    summable=True,
    scope="node",
)
_OF_A_JOB = {
    "cpu_ratio": _family(
        "cpu_utilization_ratio", "Cores used over cores held, on the nodes that report."
    ),
    "memory_ratio": _family(
        "memory_utilization_ratio", "Working set over memory held, on the nodes that report."
    ),
    "gpu_ratio": _family(
        "gpu_utilization_ratio", "The mean utilization of those of its GPUs that are seen."
    ),
    "idle_gpus": _family(
        "idle_gpus", "Its GPUs that are seen idle, after the start-up grace.", summable=True
    ),
    "gpu_power_ratio": _family(
        "gpu_power_ratio", "Its GPUs' power over their limit. A hung job is busy, but cool."
    ),
    "observed_nodes_ratio": _family(
        "observed_nodes_ratio", "The share of its nodes that these figures come from."
    ),
}
UNMEASURED = _family(
    "unmeasured",
    "1 for a running job with no CPU or memory figures, on nodes that report cgroups. With "
    "`no_cgroup`, none of those is known to be the job's.",
    "reason",
    summable=True,
)
JOB_FAMILIES = tuple(_OF_A_JOB.values())
job_values = attrgetter(*_OF_A_JOB)
"""Takes a `JobUsage`, and gives a value for each of `JOB_FAMILIES`."""
_OF_GROUPS = (*_COUNTERS, *_MEMORY)
_OF_GPUS = (GPU_INFO, GPU_IDLE, GPU_MEMORY)
FAMILIES = (*_OF_GROUPS, *JOB_FAMILIES, UNMEASURED, *_OF_GPUS, JOB_STRAYS, STRAYS)

_group_values = attrgetter(*COUNTERS, *MEMORY)

_Figures = tuple[float | None, ...]


class NodeTables:
    """The rows of every job on one node, which all change together."""

    __slots__ = (
        "_here",
        "_of_gpus",
        "_of_groups",
        "_strays",
        "_strays_by_job",
        "_with_no_strays",
        "origin_of_jobs",
    )

    def __init__(self, cluster: str, node: str) -> None:
        self._here = cluster, node
        self.origin_of_jobs = Origin(cluster, f"from {node}")
        """For the figures of the whole jobs whose first node this is."""
        origin = Origin(cluster, f"on {node}")
        self._of_groups, self._of_gpus = Sheet(_OF_GROUPS, origin), Sheet(_OF_GPUS, origin)
        self._strays_by_job, self._strays = Sheet([JOB_STRAYS], origin), Sheet([STRAYS], origin)
        self._with_no_strays: list[str] | None = None
        """The GPUs of the last update, if none had a stray process, as is usual."""

    def update(
        self, samples: Iterable[UsageSample], gpus: Iterable[Gpu], strays: Mapping[str, int]
    ) -> list[Table]:
        of_groups: dict[Row, _Figures] = {}
        of_gpus: dict[Row, _Figures] = {}
        strays_by_job: dict[Row, _Figures] = {}
        for sample in samples:
            row, usage = sample.allocation.row, sample.usage
            if sample.cgroups:
                of_groups[row] = _group_values(usage)
            for held in usage.gpus:
                uuid = held.gpu.uuid
                of_gpus[*row, uuid] = 1 if uuid else None, held.idle_seconds, held.memory_bytes
            for uuid, count in usage.stray_processes.items():
                strays_by_job[*row, uuid] = (count,)
        tables = self._of_groups.update(of_groups) + self._of_gpus.update(of_gpus)
        uuids = [it.uuid for it in gpus if it.processes is not None]
        if strays or uuids != self._with_no_strays:
            self._with_no_strays = None if strays else uuids
            listing: Figures = {(*self._here, it): (strays.get(it, 0),) for it in uuids}
            tables += self._strays_by_job.update(strays_by_job) + self._strays.update(listing)
        return tables
