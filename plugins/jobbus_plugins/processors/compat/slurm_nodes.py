"""prometheus-slurm-exporter's families of nodes, CPUs and GPUs."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from functools import partial

from jobbus.model import Capacity, Envelope, Family, Node, Table
from jobbus_plugins.processors.compat.profile import MIB

_CPU_STATES = ("alloc", "idle", "other", "total")
_NODE_STATES = ("alloc", "comp", "down", "drain", "err", "fail", "idle", "maint", "mix", "resv")
_MARKS = {
    "MAINTENANCE": "$",
    "REBOOT_REQUESTED": "@",
    "REBOOT_ISSUED": "^",
    "POWERING_UP": "#",
    "POWERING_DOWN": "%",
    "POWERED_DOWN": "~",
    "POWER_DOWN": "!",
    "NOT_RESPONDING": "*",
}
"""sinfo ends a state with the mark of the first of these flags that the node has."""


def _families(name: str, help: str, states: tuple[str, ...], *labels: str) -> list[Family]:
    family = partial(Family, summable=True, reveals="nodes" if "node" in labels else None)
    return [family(f"slurm_{name}_{it}", f"{help}: {it}.", labels) for it in states]


_CPUS = _families("cpus", "The cluster's CPUs", _CPU_STATES)
_GPUS = _families("gpus", "The cluster's GPUs", ("alloc", "idle", "total"))
GPU_RATIO = Family("slurm_gpus_utilization", "Allocated GPUs over all GPUs.")
_NODES = _families("nodes", "Nodes by state", _NODE_STATES)
_NODE_CPUS = _families("node_cpu", "A node's CPUs", _CPU_STATES, "node", "status")
_NODE_MEMORY = _families("node_mem", "A node's MiB", ("alloc", "total"), "node", "status")
_PARTITION_CPUS = _families(
    "partition_cpus", "A partition's CPUs", ("allocated", *_CPU_STATES[1:]), "partition"
)

FAMILIES = (*_CPUS, *_GPUS, GPU_RATIO, *_NODES, *_NODE_CPUS, *_NODE_MEMORY, *_PARTITION_CPUS)


def tabulate(snapshot: Envelope[Capacity]) -> Iterator[Table]:
    origin = snapshot.origin
    # sinfo lists nodes by partition, and so not those that are in none.
    nodes = [node for node in snapshot.event.nodes if node.queues]
    by_row = {(node.name, _status(node)): node for node in nodes}
    partitions = defaultdict(list)
    for node in nodes:
        for partition in node.queues:
            partitions[partition,].append(node)
    for column in range(len(_CPU_STATES)):
        cpus = {node.name: _cpus(node)[column] for node in nodes}
        yield _CPUS[column].table({(): sum(cpus.values())}, origin)
        yield _NODE_CPUS[column].table({row: cpus[row[0]] for row in by_row}, origin)
        sums = {row: sum(cpus[node.name] for node in its) for row, its in partitions.items()}
        yield _PARTITION_CPUS[column].table(sums, origin)
    for family, field in zip(_NODE_MEMORY, ("allocated", "total"), strict=True):
        memory = {row: getattr(node.memory_bytes, field) // MIB for row, node in by_row.items()}
        yield family.table(memory, origin)

    statuses = Counter(status.replace("reserved", "resv") for _, status in by_row)
    for family, state in zip(_NODES, _NODE_STATES, strict=True):
        count = sum(count for status, count in statuses.items() if status.startswith(state))
        yield family.table({(): count}, origin)

    gpus = [supply for node in nodes for supply in node.gpus.values()]
    allocated, total = sum(each.allocated for each in gpus), sum(each.total for each in gpus)
    for family, figure in zip(_GPUS, (allocated, total - allocated, total), strict=True):
        yield family.table({(): figure}, origin)
    yield GPU_RATIO.table({(): allocated / total if total else 0.0}, origin)


def _cpus(node: Node) -> tuple[float, float, float, float]:
    """Split a node's CPUs as sinfo does: only a drained or down node's are `other`."""
    total, allocated = node.cpus.total, node.cpus.allocated
    free = max(0, total - allocated)
    out_of_use = not {"DRAIN", "DOWN"}.isdisjoint(node.native_state.split("+"))
    return (allocated, 0, free, total) if out_of_use else (allocated, free, 0, total)


def _status(node: Node) -> str:
    """Spell the state as sinfo's StateLong does."""
    base, *flags = node.native_state.split("+")
    busy = base in ("ALLOCATED", "MIXED")
    mark = next((mark for flag, mark in _MARKS.items() if flag in flags), "")
    silent = "*" * ("NOT_RESPONDING" in flags)
    if "INVALID_REG" in flags:
        return "inval"
    if "MAINTENANCE" in flags and not (busy or base == "DOWN" or "DRAIN" in flags):
        return f"maint{silent}"
    if not busy and "REBOOT_ISSUED" in flags:
        return "reboot^"
    if not busy and "REBOOT_REQUESTED" in flags:
        return f"reboot{silent}"
    if "DRAIN" in flags:
        return ("draining" if busy or "COMPLETING" in flags else "drained") + mark
    if "FAIL" in flags:
        return ("failing" if base == "ALLOCATED" or "COMPLETING" in flags else "fail") + silent
    if "COMPLETING" in flags and base != "DOWN":
        return f"allocated{mark or '+'}" if base == "ALLOCATED" else f"completing{mark}"
    if base == "IDLE" and not mark:
        return next((it.lower() for it in ("RESERVED", "PLANNED") if it in flags), "idle")
    return base.lower() + (mark or "-" * (base == "MIXED" and "PLANNED" in flags))
