"""Readings as tables: of a job on one node, and of a job over all of its nodes."""

from collections import Counter
from collections.abc import Callable, Collection
from operator import attrgetter

from msgspec import Struct

from jobbus.model import JOB_LABELS, NODE_LABELS, Family, GroupUsage, Origin, Row, Table
from jobbus_plugins.processors.columns import tabulate_columns
from jobbus_plugins.processors.utilization.groups import held_cpus, held_memory, summed
from jobbus_plugins.processors.utilization.readings import NodeView, Reading
from jobbus_plugins.processors.utilization.tally import COUNTERS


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
_MEMORY = {
    field: _family(field, help, "node", summable=True)
    for field, help in [
        ("memory_working_set_bytes", "Its memory without inactive page cache."),
        ("memory_unreclaimable_bytes", "Its anonymous and shared memory: what an OOM kill is for."),
        ("memory_limit_bytes", "Its cgroup's limit, or an ancestor's; absent if there is none."),
        ("memory_peak_bytes", "The kernel's high-water mark, page cache included."),
    ]
}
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
JOB_FAMILIES = (
    _family("cpu_utilization_ratio", "Cores used over cores held, on the nodes that report."),
    _family("memory_utilization_ratio", "Working set over memory held, on the nodes that report."),
    _family("gpu_utilization_ratio", "The mean utilization of those of its GPUs that are seen."),
    _family("idle_gpus", "Its GPUs that are seen idle, after the start-up grace.", summable=True),
    _family("gpu_power_ratio", "Its GPUs' power over their limit. A hung job is busy, but cool."),
    _family("observed_nodes_ratio", "The share of its nodes that these figures come from."),
)

_OF_GROUPS = (*_COUNTERS, *_MEMORY.values())
_memory_of_one: Callable[[GroupUsage], tuple[int | None, ...]] = attrgetter(*_MEMORY)

FAMILIES = (*_OF_GROUPS, *JOB_FAMILIES, GPU_INFO, GPU_IDLE, GPU_MEMORY, JOB_STRAYS, STRAYS)

JobFigures = tuple[float | None, ...]
"""In the order of `JOB_FAMILIES`."""


def node_tables(node: NodeView, strays: Counter[str]) -> list[Table]:
    rows: list[Row] = []
    figures: list[tuple[float | None, ...]] = []
    known: list[Row] = []
    memory: dict[Row, int | None] = {}
    idle: dict[Row, float] = {}
    astray: dict[Row, int] = {}
    for key, reading in node.readings.items():
        row = (*key, node.name)
        if reading.groups and reading.tally.groups:
            rows.append(row)
            figures.append(reading.tally.groups.totals + _memory_of(reading.groups))
        for each in reading.gpus:
            on_gpu = (*row, uuid := each.gpu.uuid)
            memory[on_gpu] = each.memory_bytes
            if uuid:
                known.append(on_gpu)
            if uuid in reading.idle_seconds:
                idle[on_gpu] = reading.idle_seconds[uuid] or 0.0
        for uuid, count in reading.strays.items():
            astray[*row, uuid] = count
    origin, here = Origin(node.cluster, f"on {node.name}"), (node.cluster, node.name)
    listing = {
        (*here, it.uuid): strays.get(it.uuid, 0) for it in node.gpus if it.processes is not None
    }
    return [
        *tabulate_columns(_OF_GROUPS, rows, figures, origin),
        Table(GPU_INFO, origin, known, [1] * len(known)),
        GPU_MEMORY.table(memory, origin),
        GPU_IDLE.table(idle, origin),
        JOB_STRAYS.table(astray, origin),
        STRAYS.table(listing, origin),
    ]


def _memory_of(groups: list[GroupUsage]) -> tuple[float | None, ...]:
    if len(groups) == 1:
        return _memory_of_one(groups[0])
    return tuple(summed(groups, field) for field in _MEMORY)


def job_figures(readings: Collection[Reading]) -> JobFigures:
    cpu, memory, gpu, power = _Ratio(), _Ratio(), _Ratio(), _Ratio()
    idle_gpus = observed = 0
    for reading in readings:
        holding, groups, idle = reading.holding, reading.groups, reading.idle_seconds
        observed += bool(groups or idle)
        if groups and reading.tally.groups:
            cpu.add(reading.tally.groups.cpu_rate, held_cpus(holding, groups))
            memory.add(summed(groups, "memory_working_set_bytes"), held_memory(holding, groups))
        for each in reading.gpus:
            if each.gpu.uuid in idle:
                gpu.add(each.utilization, each.count)
                idle_gpus += 0 if idle[each.gpu.uuid] is None else each.count
            if each.part == 1:
                power.add(each.gpu.power_watts, each.gpu.power_limit_watts)
    return (
        cpu.value(),
        memory.value(),
        gpu.value(),
        idle_gpus if gpu.held else None,
        power.value(),
        observed / holding.nodes if holding.job and observed else None,
    )


class _Ratio(Struct, gc=False):
    """Used over held, of the pairs in which both are known."""

    used: float = 0.0
    held: float = 0.0

    def add(self, used: float | None, held: float | None) -> None:
        if used is not None and held:
            self.used += used
            self.held += held

    def value(self) -> float | None:
        return self.used / self.held if self.held else None
