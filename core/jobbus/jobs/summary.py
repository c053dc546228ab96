"""A job's closing summary in words, and advice on what to request next time."""

import math
from collections.abc import Iterable, Iterator

from jobbus.model import Job, JobSummary, Meter
from jobbus.wording import GIB, MIB, counted, duration, size

_ENOUGH_SECONDS = 60
_ENOUGH_SAMPLED = 0.8
_WASTEFUL = 0.5
"""A request is worth changing if less than this share of it was used."""
_TIGHT = 0.9
_STARVED_GPU = 0.3
_HEADROOM = 1.25
_TIME_HEADROOM = 1.5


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


def lay_out(rows: Iterable[tuple[str, str]]) -> list[str]:
    return [f"  {label:<10} {text}" for label, text in rows]


def advise(summary: JobSummary) -> list[str]:
    """Say what to change. A run that was short, cut off or partly seen shows too little."""
    if summary.sampled_nodes < summary.nodes:
        return []
    if summary.oom_kills or summary.outcome == "oom":
        return [_more_memory(summary.memory_bytes)]
    if summary.outcome == "timeout":
        return [_more_time(summary.time_limit)]
    long_enough = (summary.run_seconds or 0) >= _ENOUGH_SECONDS
    well_sampled = (summary.sampled_ratio or 0) >= _ENOUGH_SAMPLED
    if not (summary.outcome == "completed" and long_enough and well_sampled):
        return []
    changes = [*_fewer_cpus(summary), *_other_memory(summary), *_fewer_gpus(summary)]
    changes += _other_time(summary)
    advice = [f"ask for {', '.join(changes)}"] if changes else []
    if summary.gpus_used and summary.gpu_efficiency is not None:
        busy = summary.gpu_efficiency * (summary.gpus or summary.gpus_used) / summary.gpus_used
        if busy < _STARVED_GPU:
            advice.append("see what the GPUs wait for, such as data: they were mostly idle")
    return advice


def advise_unmeasured(job: Job) -> list[str]:
    """Say what the way that a job ended is enough to tell."""
    if job.outcome == "oom":
        return [_more_memory(job.memory_bytes)]
    return [_more_time(job.time_limit)] if job.outcome == "timeout" else []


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
    if summary.peak_memory_bytes is not None:
        yield f"{size(summary.peak_memory_bytes)} at its peak"
    if summary.memory_efficiency is not None:
        held = size(summary.memory_bytes) if whole and summary.memory_bytes else "its limit"
        yield f"{summary.memory_efficiency:.0%} of {held}"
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
    sampled, long_enough = summary.sampled_ratio, (summary.run_seconds or 0) >= _ENOUGH_SECONDS
    if summary.sampled_nodes < summary.nodes:
        seen = f"{summary.sampled_nodes} of the job's {summary.nodes} nodes"
        yield f"These figures cover only {seen}, so there is no advice."
    elif sampled is not None and sampled < _ENOUGH_SAMPLED and long_enough:
        yield f"These figures cover only {sampled:.0%} of the job's run."


def _more_memory(held: int | None) -> str:
    return f"ask for more memory{f' than {size(held)}' if held else ''}: it ran out"


def _more_time(limit: float | None) -> str:
    return f"ask for more time{f' than {duration(limit)}' if limit else ''}: it was cut off"


def _fewer_cpus(summary: JobSummary) -> Iterator[str]:
    if summary.cpus is None and summary.cpu_seconds is not None and summary.run_seconds:
        yield counted(_cpus_for(summary.cpu_seconds / summary.run_seconds), "CPU")
    elif summary.cpus and summary.cpu_efficiency is not None and summary.cpu_efficiency < _WASTEFUL:
        enough = max(
            _cpus_for(summary.cpus * summary.cpu_efficiency), summary.nodes, summary.gpus_used or 0
        )
        if enough < summary.cpus:
            yield f"{counted(enough, 'CPU')} (not {summary.cpus:,g})"


def _cpus_for(mean_cores: float) -> int:
    return max(1, round(mean_cores * _HEADROOM))


def _other_memory(summary: JobSummary) -> Iterator[str]:
    if not (peak := summary.peak_node_memory_bytes):
        return
    step = GIB if peak > 2 * GIB else 256 * MIB
    enough = math.ceil(peak * _HEADROOM / step) * step
    wanted = f"{size(enough)} of memory" + (" on each node" if summary.nodes > 1 else "")
    if not summary.memory_bytes:
        yield wanted
        return
    held = summary.memory_bytes / summary.nodes
    if peak > held * _TIGHT or (peak < held * _WASTEFUL and enough < held):
        yield f"{wanted} (not {size(held)})"


def _fewer_gpus(summary: JobSummary) -> Iterator[str]:
    if summary.gpus is None and summary.gpus_used:
        yield counted(summary.gpus_used, "GPU")
    elif summary.gpus and summary.gpus_used is not None and summary.gpus_used < summary.gpus:
        wanted = counted(summary.gpus_used, "GPU") if summary.gpus_used else "no GPU"
        yield f"{wanted} (not {summary.gpus:,})"


def _other_time(summary: JobSummary) -> Iterator[str]:
    took, limit = summary.run_seconds or 0, summary.time_limit
    step = 1800 if took > 3600 else 300
    enough = math.ceil(took * _TIME_HEADROOM / step) * step
    if not limit:
        yield f"a limit of {duration(enough)}"
    elif took > limit * _TIGHT or (took < limit * _WASTEFUL and enough < limit):
        yield f"a limit of {duration(enough)} (not {duration(limit)})"
