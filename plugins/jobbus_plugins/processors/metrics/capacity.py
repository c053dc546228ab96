"""A cluster's CPUs, GPUs and memory as tables."""

from collections.abc import Iterable, Iterator

from jobbus.model import SCHEDULER_LABELS, Capacity, Envelope, Family, Node, Row, Supply, Table

_LABELS = (*SCHEDULER_LABELS, "state")
_STATES = "allocated, idle (free for any job), reserved, or unavailable (the node takes no jobs)."

CPUS = Family("jobbus_cluster_cpus", f"CPUs that are {_STATES}", _LABELS, summable=True)
GPUS = Family(
    "jobbus_cluster_gpus", f"GPUs that are {_STATES}", (*_LABELS, "gpu_type"), summable=True
)
MEMORY = Family("jobbus_cluster_memory_bytes", f"Memory that is {_STATES}", _LABELS, summable=True)

FAMILIES = (CPUS, GPUS, MEMORY)


def tabulate(snapshot: Envelope[Capacity]) -> Iterator[Table]:
    nodes, origin = snapshot.event.nodes, snapshot.origin
    here = (snapshot.cluster, snapshot.event.scheduler)
    yield CPUS.table(_by_state(here, ((node, node.cpus) for node in nodes)), origin)
    yield MEMORY.table(_by_state(here, ((node, node.memory_bytes) for node in nodes)), origin)
    gpus: dict[Row, float] = {}
    for gpu_type in sorted({each for node in nodes for each in node.gpus}) or [""]:
        supplies = ((node, node.gpus.get(gpu_type, Supply())) for node in nodes)
        gpus |= {(*row, gpu_type): count for row, count in _by_state(here, supplies).items()}
    yield GPUS.table(gpus, origin)


def _by_state(here: Row, supplies: Iterable[tuple[Node, Supply]]) -> dict[Row, float]:
    totals: dict[str, float] = {"allocated": 0, "idle": 0, "reserved": 0, "unavailable": 0}
    for node, supply in supplies:
        totals["allocated"] += supply.allocated
        free = "unavailable" if not node.available else "reserved" if node.reserved else "idle"
        totals[free] += max(0, supply.total - supply.allocated)
    return {(*here, state): total for state, total in totals.items()}
