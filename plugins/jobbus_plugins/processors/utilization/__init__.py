"""The `utilization` processor."""

from collections.abc import Iterator

from jobbus.model import SCHEDULER_LABELS, Capacity, Family, Supply, Table
from jobbus.plugin import Processor, Register, Tick, hookimpl

ALLOCATION = Family(
    "jobbus_cluster_allocation_ratio",
    "Allocated over total, for cpu, gpu and memory; 0 when the total is 0.",
    (*SCHEDULER_LABELS, "resource"),
)


class Utilization(Processor):
    """How much of the cluster is allocated."""

    inputs = (Capacity,)
    families = (ALLOCATION,)
    order = 300
    always_on = True

    def process(self, tick: Tick) -> Iterator[Table]:
        for snapshot in tick.changed(Capacity):
            nodes = snapshot.event.nodes
            here = (snapshot.cluster, snapshot.event.scheduler)
            ratios = {
                (*here, "cpu"): _ratio([node.cpus for node in nodes]),
                (*here, "gpu"): _ratio([each for node in nodes for each in node.gpus.values()]),
                (*here, "memory"): _ratio([node.memory_bytes for node in nodes]),
            }
            yield ALLOCATION.table(ratios, snapshot.origin)


def _ratio(supplies: list[Supply]) -> float:
    total = sum(supply.total for supply in supplies)
    return min(1.0, sum(supply.allocated for supply in supplies) / total) if total else 0.0


@hookimpl
def register_plugins(register: Register) -> None:
    register("utilization", Utilization)
