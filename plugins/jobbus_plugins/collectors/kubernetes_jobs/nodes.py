"""From Nodes, and the pods of every namespace, to capacity."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from jobbus.model import Node, Placement, Supply
from jobbus_plugins.collectors.kubernetes_jobs import schema
from jobbus_plugins.common.kubernetes.resources import offered, place
from jobbus_plugins.common.kubernetes.schema import Pod, seconds

_OF_KUBERNETES = "node.kubernetes.io/"


class PlacedPod(NamedTuple):
    placement: Placement
    is_on_every_node: bool
    """It is a DaemonSet's or the kubelet's own, so a drain leaves it."""


def placed_pod(pod: Pod) -> PlacedPod:
    owners = pod.metadata.owner_references or ()
    return PlacedPod(place(pod), any(it.kind in ("DaemonSet", "Node") for it in owners))


def read_nodes(records: Iterable[schema.Node], pods: Iterable[PlacedPod]) -> tuple[Node, ...]:
    by_node = defaultdict(list)
    for it in pods:
        by_node[it.placement.node].append(it)
    return tuple(_node(it, by_node[it.metadata.name]) for it in records)


def _node(record: schema.Node, pods: Sequence[PlacedPod]) -> Node:
    held = [it.placement for it in pods]
    whole = offered(record.metadata.name, record.status.allocatable or {})
    ready = schema.condition(record, "Ready")
    is_ready = bool(ready and ready.status == "True")
    # Pods that ask for a GPU are given the toleration for its taint.
    taints = [
        it
        for it in record.spec.taints or ()
        if it.effect != "PreferNoSchedule" and not it.key.endswith("/gpu")
    ]
    trouble = next((it for it in taints if it.key.startswith(_OF_KUBERNETES)), None)
    reason, since = "", None
    if not is_ready:
        reason = (ready and (ready.message or ready.reason)) or "not ready"
        since = ready.last_transition_time if ready else None
    elif record.spec.unschedulable or trouble:
        reason = (
            "cordoned"
            if record.spec.unschedulable or not trouble
            else trouble.key.removeprefix(_OF_KUBERNETES)
        )
        since = trouble.time_added if trouble else None
    total, taken = _cards([whole]), _cards(held)
    return Node(
        name=record.metadata.name,
        available=not reason,
        down=not is_ready,
        reason=reason,
        since=seconds(since),
        reserved=bool(taints),
        busy=not all(it.is_on_every_node for it in pods),
        cpus=Supply(whole.cpus or 0, round(sum(it.cpus or 0 for it in held), 6)),
        memory_bytes=Supply(whole.memory_bytes or 0, sum(it.memory_bytes or 0 for it in held)),
        gpus={kind: Supply(count, taken[kind]) for kind, count in total.items()},
        native_state="Not" * (not is_ready)
        + "Ready"
        + ",SchedulingDisabled" * record.spec.unschedulable,
    )


def _cards(placements: Iterable[Placement]) -> Counter[str]:
    """A share of a card is not one."""
    counts = Counter[str]()
    for grant in (grant for it in placements for grant in it.gpus if not grant.shared):
        counts[grant.type] += grant.count
    return counts
