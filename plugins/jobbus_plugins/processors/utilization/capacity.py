"""How much of the cluster is allocated."""

from jobbus.model import SCHEDULER_LABELS, Capacity, Envelope, Family, Supply, Table

ALLOCATION = Family(
    "jobbus_cluster_allocation_ratio",
    "Allocated over total, for cpu, gpu and memory; 0 when the total is 0.",
    (*SCHEDULER_LABELS, "resource"),
)


def tabulate(snapshot: Envelope[Capacity]) -> Table:
    nodes = snapshot.event.nodes
    here = (snapshot.cluster, snapshot.event.scheduler)
    ratios = {
        (*here, "cpu"): _ratio([node.cpus for node in nodes]),
        (*here, "gpu"): _ratio([each for node in nodes for each in node.gpus.values()]),
        (*here, "memory"): _ratio([node.memory_bytes for node in nodes]),
    }
    return ALLOCATION.table(ratios, snapshot.origin)


def _ratio(supplies: list[Supply]) -> float:
    total = sum(supply.total for supply in supplies)
    return min(1.0, sum(supply.allocated for supply in supplies) / total) if total else 0.0
