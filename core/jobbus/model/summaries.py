"""Adding up what an attempt used on its nodes."""

from collections.abc import Collection, Iterable
from typing import Any, TypeVar

from jobbus.model.usage import NodeTotals

NumberT = TypeVar("NumberT", int, float)


def measured_fields(
    by_node: Collection[NodeTotals], nodes: int, run_seconds: float | None
) -> dict[str, Any]:
    """Give the fields of a `JobSummary` that are measured. `nodes` is how many it held."""
    observed = sum(it.gpu_observed_seconds for it in by_node)
    busy = sum(it.gpu_busy_seconds for it in by_node)
    peaks = [it for it in by_node if it.peak_memory_bytes is not None]
    marks = [mark for it in by_node if (mark := it.peak_memory_with_cache_bytes)]
    sampled = _over(sum(it.sampled_seconds for it in by_node), (run_seconds or 0) * nodes)
    return {
        "by_node": tuple(by_node),
        "nodes": max(nodes, len(by_node)),
        "sampled_nodes": len(by_node),
        "sampled_ratio": sampled and min(1.0, sampled),
        "cpu_seconds": known_sum(it.cpu_seconds for it in by_node),
        "cpu_efficiency": _over(
            sum(it.sampled_cpu_seconds for it in by_node),
            sum(it.sampled_held_cpu_seconds for it in by_node),
        ),
        "peak_memory_bytes": known_sum(it.peak_memory_bytes for it in by_node),
        "peak_node_memory_bytes": known_max(it.peak_memory_bytes for it in by_node),
        "peak_memory_with_cache_bytes": known_sum(
            it.peak_memory_with_cache_bytes for it in by_node
        ),
        "peak_node_memory_with_cache_bytes": known_max(marks) if len(marks) >= nodes else None,
        "memory_efficiency": _over(
            sum(it.peak_memory_bytes or 0 for it in peaks if it.held_memory_bytes),
            sum(it.held_memory_bytes or 0 for it in peaks),
        ),
        "oom_kills": known_sum(it.oom_kills for it in by_node),
        "gpus_used": sum(it.gpus_used for it in by_node) if observed else None,
        "gpu_observed_seconds": observed or None,
        "gpu_busy_seconds": busy if observed else None,
        "gpu_efficiency": _over(busy, observed),
        "peak_gpu_memory_bytes": known_max(it.peak_gpu_memory_bytes for it in by_node),
        "gpu_energy_joules": known_sum(it.gpu_energy_joules for it in by_node),
    }


def known_sum(figures: Iterable[NumberT | None]) -> NumberT | None:
    known = [it for it in figures if it is not None]
    return sum(known) if known else None


def known_max(figures: Iterable[NumberT | None]) -> NumberT | None:
    return max((it for it in figures if it is not None), default=None)


def _over(used: float, held: float) -> float | None:
    return used / held if held else None


def gpu_hours_wasted(nodes: Iterable[NodeTotals]) -> float | None:
    observed = busy = 0.0
    for it in nodes:
        observed, busy = observed + it.gpu_observed_seconds, busy + it.gpu_busy_seconds
    return max(0.0, observed - busy) / 3600 if observed else None
