"""How many cgroups were recognised, as a table."""

from collections.abc import Iterator

from jobbus.model import NODE_LABELS, Envelope, Family, NodeUsage, Table

MATCHED = Family(
    "jobbus_cgroup_matched_folders",
    "Cgroups whose paths fit a scheduler's layout or a pattern, empty ones included.",
    (*NODE_LABELS, "collector", "scheduler"),
    summable=True,
    scope="node",
)

FAMILIES = (MATCHED,)


def tabulate(snapshot: Envelope[NodeUsage]) -> Iterator[Table]:
    here, matched = (snapshot.cluster, snapshot.node, snapshot.source), snapshot.event.matched
    yield MATCHED.table({(*here, name): count for name, count in matched.items()}, snapshot.origin)
