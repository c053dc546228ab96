"""A node's GPUs as tables."""

from collections.abc import Collection, Iterator, Sequence
from operator import attrgetter
from typing import Any, Literal

from jobbus.model import NODE_LABELS, Envelope, Family, Gpu, GpuUsage, Origin, Row, Table
from jobbus_plugins.processors.columns import Sheet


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

_PLAIN = (UP, PROCESSES, *_FIGURES.values())
_figures_of = attrgetter(*_FIGURES)
_identity_of = attrgetter("uuid", "index", "name", "scheduler_index", "parent")
_breakdowns_of = attrgetter(*_BREAKDOWNS)
FAMILIES = (UP, INFO, *_FIGURES.values(), PROCESSES, *_BREAKDOWNS.values())


class GpuTables:
    """Tabulates one collector's GPUs, and skips what has not changed."""

    __slots__ = ("_breakdowns", "_here", "_identities", "_origin", "_sheet")

    def __init__(self, snapshot: Envelope[GpuUsage]) -> None:
        self._here = snapshot.cluster, snapshot.node
        self._origin = Origin(snapshot.cluster, f"of {snapshot.key}")
        self._sheet = Sheet(_PLAIN, self._origin)
        self._identities: list[tuple[Any, ...]] = []
        self._breakdowns: list[tuple[dict[Any, int], ...]] = []

    def update(self, gpus: Sequence[Gpu]) -> list[Table]:
        cluster, node = self._here
        figures: dict[Row, tuple[float | None, ...]] = {}
        for gpu in gpus:
            processes = None if gpu.processes is None else len(gpu.processes)
            figures[cluster, node, gpu.uuid] = int(gpu.up), processes, *_figures_of(gpu)
        tables = self._sheet.update(figures)
        identities, breakdowns = list(map(_identity_of, gpus)), list(map(_breakdowns_of, gpus))
        if (identities, breakdowns) != (self._identities, self._breakdowns):
            self._identities, self._breakdowns = identities, breakdowns
            tables += self._describe({gpu.uuid: gpu for gpu in gpus}.values())
        return tables

    def _describe(self, gpus: Collection[Gpu]) -> Iterator[Table]:
        labels = [["" if it is None else str(it) for it in _identity_of(gpu)] for gpu in gpus]
        yield INFO.table({(*self._here, *its): 1 for its in labels}, self._origin)
        for field, family in _BREAKDOWNS.items():
            values = {
                (*self._here, gpu.uuid, str(key)): int(value)
                for gpu in gpus
                for key, value in sorted(getattr(gpu, field).items())
            }
            yield family.table(values, self._origin)
