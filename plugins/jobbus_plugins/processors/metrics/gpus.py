"""A node's GPUs as tables."""

from collections.abc import Iterator
from operator import attrgetter
from typing import Literal

from jobbus.model import NODE_LABELS, Envelope, Family, GpuUsage, Row, Table
from jobbus_plugins.processors.columns import column, tabulate_columns


def _family(
    name: str, help: str, *labels: str, type: Literal["gauge", "counter"] = "gauge"
) -> Family:
    return Family(f"jobbus_gpu_{name}", help, (*NODE_LABELS, "uuid", *labels), type, scope="node")


UP = _family("up", "1 if the GPU answers, 0 if it is lost or needs a reset.")
INFO = _family(
    "info",
    "Always 1. `index` is NVML's, `scheduler_index` Slurm's, `parent` a MIG instance's card.",
    "index",
    "name",
    "scheduler_index",
    "parent",
)
PROCESSES = _family("processes", "Processes on the GPU.")
_FIGURES = {
    "utilization": _family(
        "utilization_ratio", "Share of the time since the poll before in which some kernel ran."
    ),
    "observed_seconds": _family(
        "observed_seconds_total", "Time for which its utilization is known.", type="counter"
    ),
    "busy_seconds": _family(
        "busy_seconds_total", "Utilization, integrated over that time.", type="counter"
    ),
    "sm_activity": _family(
        "sm_activity_ratio", "Mean share of its multiprocessors at work. Hopper and later."
    ),
    "memory_used_bytes": _family("memory_used_bytes", "Its memory in use."),
    "memory_total_bytes": _family("memory_total_bytes", "Its memory."),
    "temperature_celsius": _family("temperature_celsius", "The chip's temperature."),
    "power_watts": _family("power_watts", "What the card draws."),
    "power_limit_watts": _family("power_limit_watts", "The power limit in force."),
    "energy_joules": _family(
        "energy_joules_total", "Energy since the driver was loaded.", type="counter"
    ),
}
_BREAKDOWNS = {
    "throttled": _family(
        "throttled",
        "1 while slowed for the reason: `power_cap`, `thermal`, `hardware` or `power_brake`.",
        "reason",
    ),
    "ecc_errors": _family(
        "ecc_errors_total",
        "Memory errors since the driver was loaded, `corrected` or `uncorrected`.",
        "type",
        type="counter",
    ),
    "xid_errors": _family(
        "xid_errors_total", "XID errors since the collector started.", "code", type="counter"
    ),
}

_PLAIN = tuple(_FIGURES.values())
_figures_of = attrgetter(*_FIGURES)

FAMILIES = (UP, INFO, *_PLAIN, PROCESSES, *_BREAKDOWNS.values())


def _label(number: int | None) -> str:
    return "" if number is None else str(number)


def tabulate(snapshot: Envelope[GpuUsage]) -> Iterator[Table]:
    origin, cluster, node = snapshot.origin, snapshot.cluster, snapshot.node
    gpus = {(cluster, node, gpu.uuid): gpu for gpu in snapshot.event.gpus}.items()
    rows: list[Row] = [row for row, _ in gpus]
    yield Table(UP, origin, rows, [int(gpu.up) for _, gpu in gpus])
    described: list[Row] = [
        (cluster, node, it.uuid, _label(it.index), it.name, _label(it.scheduler_index), it.parent)
        for _, it in gpus
    ]
    yield Table(INFO, origin, described, [1] * len(rows))
    yield from tabulate_columns(_PLAIN, rows, [_figures_of(gpu) for _, gpu in gpus], origin)
    counts = [None if gpu.processes is None else len(gpu.processes) for _, gpu in gpus]
    yield column(PROCESSES, rows, counts, origin)
    for field, family in _BREAKDOWNS.items():
        table = Table(family, origin, [], [])
        for row, gpu in gpus:
            for key, value in getattr(gpu, field).items():
                table.rows.append((*row, str(key)))
                table.values.append(int(value))
        yield table
