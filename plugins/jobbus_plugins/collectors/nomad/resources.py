"""What allocations hold and nodes offer, with Nomad's MHz turned into cores."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator

from jobbus.model import GpuGrant, Node, Placement, Supply
from jobbus_plugins.collectors.nomad.schema import (
    AllocatedResources,
    Allocation,
    NodeRecord,
    Resources,
    TaskLifecycle,
)

_MIB = 1 << 20
_CORE_DIGITS = 6


def place(allocation: Allocation, node: NodeRecord | None) -> Placement:
    name, keys = node.name if node else allocation.node_name, (allocation.id,)
    held = allocation.allocated_resources
    if not held or not held.tasks:
        return Placement(name, keys)
    cpus = None
    if node and (speed := _mhz_per_core(node)):
        cpus = _peak(
            held, lambda task: len(task.cpu.reserved_cores or ()) or task.cpu.cpu_shares / speed
        )
    uuids: defaultdict[str, dict[str, None]] = defaultdict(dict)
    for task in held.tasks.values():
        for model in task.gpus:
            uuids[model.name] |= dict.fromkeys(model.device_ids or ())
    return Placement(
        name,
        keys,
        cpus=None if cpus is None else add_cores([cpus]),
        memory_bytes=int(_peak(held, lambda task: task.memory.memory_mb)) * _MIB,
        gpus=tuple(GpuGrant(len(ids), model, uuids=tuple(ids)) for model, ids in uuids.items()),
    )


def add_cores(cores: Iterable[float]) -> float:
    return round(sum(cores), _CORE_DIGITS)


def read_nodes(records: list[NodeRecord], allocations: Iterable[Allocation]) -> Iterator[Node]:
    live: defaultdict[str, list[Allocation]] = defaultdict(list)
    for allocation in allocations:
        if allocation.is_live:
            live[allocation.node_id].append(allocation)
    # A machine that is set up afresh registers anew, and its old self lingers as `down`.
    present = {record.name for record in records if record.status != "down"}
    for record in records:
        if record.status != "down" or record.name not in present:
            yield _node(record, [place(each, record) for each in live[record.id]])


def _node(record: NodeRecord, placements: list[Placement]) -> Node:
    whole = record.node_resources or Resources()
    kept = record.reserved_resources or Resources()
    cores = 0.0
    if speed := _mhz_per_core(record):
        kept_cores = max(len(kept.cpu.reserved_cpu_cores or ()), kept.cpu.cpu_shares / speed)
        cores = add_cores([_all_cores(whole), -kept_cores])
    memory = (whole.memory.memory_mb - kept.memory.memory_mb) * _MIB
    taken = {uuid for each in placements for grant in each.gpus for uuid in grant.uuids}
    gpus: dict[str, Supply] = {}
    for model in whole.gpus:
        usable = {each.id for each in model.instances or () if each.healthy or each.id in taken}
        gpus[model.name] = Supply(len(usable), len(usable & taken))
    eligibility = "draining" if record.drain else record.scheduling_eligibility
    reason, since, drain = "", None, record.last_drain
    if record.status != "ready":
        reason = record.status_description or record.status
    elif drain and drain.status != "canceled" and eligibility != "eligible":
        reason = (drain.meta or {}).get("message") or "drained"
        since = drain.started_at.timestamp() if drain.started_at else None
    elif eligibility != "eligible":
        reason = eligibility
    return Node(
        name=record.name,
        available=not reason,
        down=record.status != "ready",
        reason=reason,
        since=since,
        cpus=Supply(max(0, cores), add_cores(each.cpus or 0 for each in placements)),
        memory_bytes=Supply(max(0, memory), sum(each.memory_bytes or 0 for each in placements)),
        gpus=gpus,
        native_state=f"{record.status}+{eligibility}",
    )


def _mhz_per_core(node: NodeRecord) -> float | None:
    whole = node.node_resources or Resources()
    return whole.cpu.cpu_shares / cores if (cores := _all_cores(whole)) else None


def _all_cores(whole: Resources) -> int:
    """From 1.7, which added the topology, `total_cpu_cores` leaves out those that are reserved."""
    topology = whole.processors and whole.processors.topology
    return len((topology and topology.cores) or ()) or whole.cpu.total_cpu_cores


def _peak(held: AllocatedResources, amount: Callable[[Resources], float]) -> float:
    """Tasks that run before or after the main ones take turns with them, so Nomad books less."""
    phases: defaultdict[str, float] = defaultdict(float)
    throughout = 0.0
    for name, task in (held.tasks or {}).items():
        lifecycle = (held.task_lifecycles or {}).get(name) or TaskLifecycle()
        if lifecycle.hook == "prestart" and lifecycle.sidecar:
            throughout += amount(task)
        else:
            phase = lifecycle.hook if lifecycle.hook in ("prestart", "poststop") else "main"
            phases[phase] += amount(task)
    return throughout + max(phases.values(), default=0)
