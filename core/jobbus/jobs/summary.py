"""A job's closing summary in words."""

import math
from collections.abc import Callable, Iterable, Iterator

from jobbus.jobs.api_types import ArrayView
from jobbus.model import JobSummary, Meter
from jobbus.wording import counted, duration, size

ENOUGH_SECONDS = 60
ENOUGH_SAMPLED = 0.8
_LITTLE_CACHE_BYTES = 128 << 20


def describe(summary: JobSummary, seconds: float | None = None) -> list[tuple[str, str]]:
    """Return labelled lines. `seconds` is the time that was measured, if not the whole run."""
    whole = summary.sampled_nodes == summary.nodes
    rows = {
        "CPU": _cpu(summary, seconds or summary.run_seconds, whole),
        "Memory": _memory(summary, whole),
        "GPU": _gpu(summary, whole),
        "Time": _time(summary),
        "Note": _coverage(summary),
    }
    return [(label, text) for label, parts in rows.items() if (text := ", ".join(parts))]


def describe_progress(meter: Meter | None) -> list[tuple[str, str]]:
    if not (meter and meter.total):
        return []
    percent = math.floor(100 * meter.done / meter.total)  # 100% only if it has finished
    text = f"{meter.done:,.15g} of {meter.total:,.15g}, {percent}%"
    return [("Progress", f"{text}: {meter.message}" if meter.message else text)]


def describe_array(array: ArrayView) -> tuple[tuple[str, str], ...]:
    """Say how each figure is spread over the tasks that have ended."""
    spellings: dict[str, tuple[str, Callable[[float], str]]] = {
        "run_seconds": ("Time", duration),
        "cpu_efficiency": ("CPU", "{:.0%}".format),
        "peak_memory_bytes": ("Memory", size),
        "gpu_efficiency": ("GPU", "{:.0%}".format),
    }
    lines = [
        (
            label,
            f"median {spell(it.median)}, from {spell(it.least)} to {spell(it.most)}, "
            f"of {counted(it.tasks, 'task')}",
        )
        for name, (label, spell) in spellings.items()
        if (it := array.spread.get(name))
    ]
    held = f"{array.cpu_hours:,.1f} CPU-hours" + f", {array.gpu_hours:,.1f} GPU-hours" * bool(
        array.gpu_hours
    )
    return (*lines, ("In all", held)) if lines else ()


def lay_out(rows: Iterable[tuple[str, str]]) -> list[str]:
    return [f"  {label:<10} {text}" for label, text in rows]


def _cpu(summary: JobSummary, seconds: float | None, whole: bool) -> Iterator[str]:
    if summary.cpu_seconds is None:
        return
    yield duration(summary.cpu_seconds)
    if seconds:
        yield f"{summary.cpu_seconds / seconds:.1f} cores on average"
    if summary.cpu_efficiency is not None:
        held = counted(summary.cpus, "CPU") if whole and summary.cpus else "its CPUs"
        yield f"{summary.cpu_efficiency:.0%} of {held}"


def _memory(summary: JobSummary, whole: bool) -> Iterator[str]:
    sampled, bound = summary.peak_memory_bytes, summary.peak_memory_with_cache_bytes or 0
    may_have_spiked = sampled is not None and bound > 1.25 * sampled + _LITTLE_CACHE_BYTES
    if sampled is not None:
        yield f"{size(sampled)} {'in its highest sample' if may_have_spiked else 'at its peak'}"
    if summary.memory_efficiency is not None:
        held = size(summary.memory_bytes) if whole and summary.memory_bytes else "its limit"
        yield f"{summary.memory_efficiency:.0%} of {held}"
    if may_have_spiked:
        yield f"at most {size(bound)} with spikes and page cache"
    if summary.oom_kills:
        yield counted(summary.oom_kills, "out-of-memory kill")


def _gpu(summary: JobSummary, whole: bool) -> Iterator[str]:
    if summary.gpus_used is not None:
        held = f" of {summary.gpus}" if whole and summary.gpus else ""
        yield f"{summary.gpus_used}{held} used"
    elif summary.gpus:
        yield f"{summary.gpus} held, use unknown"
    if summary.gpu_efficiency is not None:
        yield f"{summary.gpu_efficiency:.0%} busy"
    if summary.peak_gpu_memory_bytes:
        yield f"{size(summary.peak_gpu_memory_bytes)} at most on one"
    if summary.gpu_energy_joules:
        watt_hours = summary.gpu_energy_joules / 3600
        yield f"{watt_hours / 1000:.1f} kWh" if watt_hours >= 1000 else f"{watt_hours:.1f} Wh"


def _time(summary: JobSummary) -> Iterator[str]:
    if summary.time_limit and summary.run_seconds is not None:
        share = summary.run_seconds / summary.time_limit
        yield f"{share:.0%} of the job's limit of {duration(summary.time_limit)}"


def _coverage(summary: JobSummary) -> Iterator[str]:
    sampled, long_enough = summary.sampled_ratio, (summary.run_seconds or 0) >= ENOUGH_SECONDS
    if summary.sampled_nodes < summary.nodes:
        seen = f"{summary.sampled_nodes} of the job's {summary.nodes} nodes"
        yield f"These figures cover only {seen}, so there is no advice."
    elif sampled is not None and sampled < ENOUGH_SAMPLED and long_enough:
        yield f"These figures cover only {sampled:.0%} of the job's run."
