"""CPUs, GPUs and memory as tables: of a cluster, of each queue and of each node."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import get_args

from jobbus.model import (
    SCHEDULER_LABELS,
    Capacity,
    Envelope,
    Family,
    Node,
    NodeState,
    Row,
    Supply,
    Table,
)

_STATES = "allocated, idle (free for any job), reserved, or unavailable (the node takes no jobs)."
_OVERLAP = "A node counts in each of its queues."
_LONGEST_REASON = 200


def _family(name: str, help: str, *labels: str, summable: bool = True) -> Family:
    return Family(
        f"jobbus_{name}",
        help,
        (*SCHEDULER_LABELS, *labels),
        summable=summable,
        scope="node" if "node" in labels else "cluster",
        reveals="nodes" if "node" in labels or "queue" in labels else None,
    )


CPUS = _family("cluster_cpus", f"CPUs that are {_STATES}", "state")
GPUS = _family("cluster_gpus", f"GPUs that are {_STATES}", "state", "gpu_type")
MEMORY = _family("cluster_memory_bytes", f"Memory that is {_STATES}", "state")
STRANDED = _family("stranded_gpus", "Idle GPUs on nodes with no CPU or no memory left.", "gpu_type")
QUEUE_NODES = _family(
    "queue_nodes", f"Nodes by state. {_OVERLAP}", "queue", "state", summable=False
)
QUEUE_CPUS = _family("queue_cpus", f"CPUs by state. {_OVERLAP}", "queue", "state", summable=False)
QUEUE_GPUS = _family("queue_gpus", f"GPUs by state. {_OVERLAP}", "queue", "state", summable=False)
NODE_INFO = _family(
    "node_info",
    f"Always 1. The state is one of {', '.join(get_args(NodeState))}.",
    *("node", "state", "native_state"),
    summable=False,
)
UNAVAILABLE = _family(
    "node_unavailable_info", "1 while a node is drained or down.", "node", "reason", summable=False
)
NODE_CPUS = _family("node_cpus", "A node's CPUs by state.", "node", "state")
NODE_GPUS = _family("node_gpus", "A node's GPUs by state.", "node", "state", "gpu_type")

FAMILIES = (
    *(CPUS, GPUS, MEMORY, STRANDED, QUEUE_NODES, QUEUE_CPUS, QUEUE_GPUS),
    *(NODE_INFO, UNAVAILABLE, NODE_CPUS, NODE_GPUS),
)
_NO_NODE = Node(name="", available=True, cpus=Supply(), memory_bytes=Supply(), gpus={"": Supply()})


def tabulate(snapshot: Envelope[Capacity]) -> Iterator[Table]:
    nodes, here = snapshot.event.nodes, (snapshot.cluster, snapshot.event.scheduler)
    rows: defaultdict[Family, dict[Row, float]] = defaultdict(dict)
    sums: defaultdict[Family, defaultdict[Row, float]] = defaultdict(lambda: defaultdict(int))
    for node in nodes:
        rows[NODE_INFO][*here, node.name, node.state, node.native_state] = 1
        if not node.available:
            rows[UNAVAILABLE][*here, node.name, node.reason[:_LONGEST_REASON]] = 1
        rows[NODE_CPUS].update(
            {(*here, node.name, state): it for state, it in node.split(node.cpus).items()}
        )
        for kind, supply in node.gpus.items():
            rows[NODE_GPUS].update(
                {(*here, node.name, state, kind): it for state, it in node.split(supply).items()}
            )
    if not any(node.gpus for node in nodes):
        nodes = (*nodes, _NO_NODE)  # for the zeros
    for node, count in _alike(nodes):
        _add_up(sums, node, count)
    for family in FAMILIES:
        totals = {(*here, *row): round(it, 6) for row, it in sums[family].items()}
        yield family.table(rows[family] or dict(sorted(totals.items())), snapshot.origin)


def _alike(nodes: tuple[Node, ...]) -> Iterator[tuple[Node, int]]:
    """Give one node for each group with equal figures, and the group's size, to add up faster."""
    kinds = [
        (it.state, it.reserved, it.cpus, it.memory_bytes, it.queues, *it.gpus.items())
        for it in nodes
    ]
    examples = dict(zip(kinds, nodes, strict=True))
    return ((examples[kind], count) for kind, count in Counter(kinds).items())


def _add_up(sums: defaultdict[Family, defaultdict[Row, float]], node: Node, count: int) -> None:
    for state, amount in node.split(node.memory_bytes).items():
        sums[MEMORY][state,] += count * amount
    for state, cpus in node.split(node.cpus).items():
        sums[CPUS][state,] += count * cpus
        for queue in node.queues:
            sums[QUEUE_CPUS][queue, state] += count * cpus
            sums[QUEUE_GPUS][queue, state] += 0
    for kind, supply in node.gpus.items():
        for state, gpus in (parts := node.split(supply)).items():
            sums[GPUS][state, kind] += count * gpus
            for queue in node.queues:
                sums[QUEUE_GPUS][queue, state] += count * gpus
        sums[STRANDED][kind,] += count * parts["idle"] * node.is_full
    for queue in node.queues:
        for state in get_args(NodeState):
            sums[QUEUE_NODES][queue, state] += count * (state == node.state)
