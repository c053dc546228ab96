"""Readings as tables: of a job on one node, and of a job over all of its nodes."""

from collections import Counter
from collections.abc import Collection, Iterator, Sequence

from jobbus.model import JOB_LABELS, NODE_LABELS, Family, Origin, Row, Table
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

FAMILIES = (
    *(*_COUNTERS, *_MEMORY.values(), *JOB_FAMILIES),
    *(GPU_INFO, GPU_IDLE, GPU_MEMORY, JOB_STRAYS, STRAYS),
)

JobFigures = tuple[float | None, ...]
"""In the order of `JOB_FAMILIES`."""


def node_tables(node: NodeView, strays: Counter[str]) -> Iterator[Table]:
    origin = Origin(node.cluster, f"on {node.name}")
    readings = [((*key, node.name), reading) for key, reading in node.readings.items()]
    counted = [
        (row, it.tally.groups.totals) for row, it in readings if it.groups and it.tally.groups
    ]
    rows: list[Row] = [row for row, _ in counted]
    for column, family in enumerate(_COUNTERS):
        yield family.column(rows, [totals[column] for _, totals in counted], origin)
    rows = [row for row, _ in readings]
    for field, family in _MEMORY.items():
        yield family.column(rows, [summed(it.groups, field) for _, it in readings], origin)

    held = [((*row, each.gpu.uuid), each) for row, it in readings for each in it.gpus]
    yield GPU_INFO.table([(row, 1) for row, each in held if each.gpu.uuid], origin)
    yield GPU_MEMORY.table([(row, each.memory_bytes) for row, each in held], origin)
    idle = {(*row, uuid): s or 0.0 for row, it in readings for uuid, s in it.idle_seconds.items()}
    yield GPU_IDLE.table(idle, origin)
    astray = {(*row, uuid): count for row, it in readings for uuid, count in it.strays.items()}
    yield JOB_STRAYS.table(astray, origin)
    listing = [gpu.uuid for gpu in node.gpus if gpu.processes is not None]
    yield STRAYS.table({(node.cluster, node.name, uuid): strays[uuid] for uuid in listing}, origin)


def job_figures(readings: Collection[Reading]) -> JobFigures:
    cpu = [
        (it.tally.groups.cpu_rate, held_cpus(it.holding, it.groups))
        for it in readings
        if it.groups and it.tally.groups
    ]
    memory = [
        (summed(it.groups, "memory_working_set_bytes"), held_memory(it.holding, it.groups))
        for it in readings
    ]
    held = [(each, it.idle_seconds) for it in readings for each in it.gpus]
    seen = [(each, idle[each.gpu.uuid]) for each, idle in held if each.gpu.uuid in idle]
    observed = sum(bool(it.groups or it.idle_seconds) for it in readings)
    holding = next(iter(readings)).holding
    return (
        _ratio(cpu),
        _ratio(memory),
        _ratio([(each.utilization, each.count) for each, _ in seen]),
        sum(each.count for each, idle in seen if idle is not None) if seen else None,
        _ratio([(it.gpu.power_watts, it.gpu.power_limit_watts) for it, _ in held if it.part == 1]),
        observed / holding.nodes if holding.job and observed else None,
    )


def _ratio(pairs: Sequence[tuple[float | None, float | None]]) -> float | None:
    """Divide used by held, over the pairs in which both are known."""
    all_used = all_held = 0.0
    for used, held in pairs:
        if used is not None and held:
            all_used += used
            all_held += held
    return all_used / all_held if all_held else None
