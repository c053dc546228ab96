"""From Nodes, and the pods of every namespace, to capacity."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence

from jobbus.model import Node, Placement, Supply
from jobbus_plugins.collectors.kubernetes_jobs import schema
from jobbus_plugins.common.kubernetes.resources import offered
from jobbus_plugins.common.kubernetes.schema import seconds

_OF_KUBERNETES = "node.kubernetes.io/"


def read_nodes(records: Iterable[schema.Node], placements: Iterable[Placement]) -> tuple[Node, ...]:
    by_node = defaultdict(list)
    for it in placements:
        by_node[it.node].append(it)
    return tuple(_node(it, by_node[it.metadata.name]) for it in records)


def _node(record: schema.Node, held: Sequence[Placement]) -> Node:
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
