"""A host's usage as tables."""

from collections.abc import Iterator

from jobbus.model import NODE_LABELS, Envelope, Family, HostUsage, Table


def _family(name: str, help: str, *labels: str, summable: bool = False) -> Family:
    labels = (*NODE_LABELS, *labels)
    return Family(f"jobbus_host_{name}", help, labels, summable=summable, scope="node")


_FIGURES = {
    "cpus": _family("cpus", "The container's CPU quota, else the machine's CPUs.", summable=True),
    "cpu_utilization": _family(
        "cpu_utilization_ratio", "Share of those CPUs that was busy since the sample before."
    ),
    "load1": _family("load1", "The machine's load average over a minute."),
    "memory_used_bytes": _family(
        "memory_used_bytes", "Memory in use, without droppable cache.", summable=True
    ),
    "memory_limit_bytes": _family(
        "memory_limit_bytes", "The container's limit, else the machine's memory.", summable=True
    ),
}
DISK_USED = _family("disk_used_bytes", "Used space of a local disk.", "mount", summable=True)
DISK_SIZE = _family("disk_size_bytes", "Size of a local disk.", "mount", summable=True)
SAMPLE_TIME = _family("sample_timestamp_seconds", "When the host was sampled, in Unix time.")

FAMILIES = (*_FIGURES.values(), DISK_USED, DISK_SIZE, SAMPLE_TIME)


def tabulate(snapshot: Envelope[HostUsage]) -> Iterator[Table]:
    host, origin, here = snapshot.event, snapshot.origin, (snapshot.cluster, snapshot.node)
    for field, family in _FIGURES.items():
        yield family.table({here: getattr(host, field)}, origin)
    yield DISK_USED.table({(*here, disk.mount): disk.used_bytes for disk in host.disks}, origin)
    yield DISK_SIZE.table({(*here, disk.mount): disk.size_bytes for disk in host.disks}, origin)
    yield SAMPLE_TIME.table({here: snapshot.time}, origin)
