"""What a job should request next time. Following it must never get the job killed."""

import math
from collections.abc import Iterator, Mapping
from types import MappingProxyType
from typing import NamedTuple

from jobbus.jobs.summary import ENOUGH_SAMPLED, ENOUGH_SECONDS
from jobbus.model import Job, JobSummary
from jobbus.wording import GIB, MIB, counted, duration, size

_WASTEFUL = 0.5
"""A request is worth changing if less than this share of it was used."""
_TIGHT = 0.9
_STARVED_GPU = 0.3
_HEADROOM = 1.25
_TIME_HEADROOM = 1.5
_LEAST_SHARE_DONE = 0.01

Flags = Mapping[str, str]
"""As in `Queue.request_flags`."""
_NO_FLAGS: Flags = MappingProxyType({})


class _Request(NamedTuple):
    cpus: float | None
    """In all."""
    memory: float | None
    """On the node that has most, and so to ask for on each."""
    time: float | None


def advise(
    summary: JobSummary, flags: Flags = _NO_FLAGS, share_done: float | None = None
) -> list[str]:
    """Say what to change, and then give the whole request as flags, if the scheduler has any.

    A run that was short, cut off or partly seen shows too little to cut anything.
    """
    if summary.sampled_nodes < summary.nodes:
        return []
    memory = summary.node_memory_bytes or (summary.memory_bytes or 0) / summary.nodes or None
    held = _Request(summary.cpus, memory, summary.time_limit)
    if summary.oom_kills or summary.outcome == "oom":
        return _more_memory(held, summary.nodes, flags)
    if summary.outcome == "timeout":
        return _more_time(summary.time_limit, summary.run_seconds, share_done, flags)
    long_enough = (summary.run_seconds or 0) >= ENOUGH_SECONDS
    well_sampled = (summary.sampled_ratio or 0) >= ENOUGH_SAMPLED
    if not (summary.outcome == "completed" and long_enough and well_sampled):
        return []
    cpus = _cpus(summary)
    wanted = _Request(cpus, _memory(summary, memory), _time(summary, cpus))
    changes = [*_changes(held, wanted, summary.nodes), *_fewer_gpus(summary)]
    advice = [f"ask for {', '.join(changes)}"] if changes else []
    if wanted != held:
        advice += _as_flags(wanted, summary.ranks or summary.nodes, flags)
    if summary.gpus_used and summary.gpu_efficiency is not None and _saw_every_gpu(summary):
        busy = summary.gpu_efficiency * (summary.gpus or summary.gpus_used) / summary.gpus_used
        if busy < _STARVED_GPU:
            advice.append("see what the GPUs wait for, such as data: they were mostly idle")
    return advice


def advise_unmeasured(job: Job, flags: Flags = _NO_FLAGS) -> list[str]:
    """Say what the way that a job ended is enough to tell."""
    if job.outcome == "oom" or (job.outcome and job.ran_out_of_memory):
        nodes = len({it.node for it in job.placements})
        memory = job.node_memory_bytes or (job.memory_bytes or 0) / max(nodes, 1)
        return _more_memory(_Request(None, memory, None), nodes, flags if nodes else {})
    return _more_time(job.time_limit, None, None, flags) if job.outcome == "timeout" else []


def _more_memory(held: _Request, nodes: int, flags: Flags) -> list[str]:
    """Nothing shows how much it would have gone on to use, so twice as much is a guess."""
    if not held.memory:
        return ["ask for more memory: it ran out"]
    each = " on each node" if nodes > 1 else ""
    twice = _Request(None, 2 * held.memory, None)
    words = f"ask for more memory than {size(held.memory)}{each}, such as twice that: it ran out"
    return [words, *_as_flags(twice, 1, flags)]


def _more_time(
    limit: float | None, ran: float | None, share_done: float | None, flags: Flags
) -> list[str]:
    if not (limit and share_done and _LEAST_SHARE_DONE <= share_done < 1):
        return [f"ask for more time{f' than {duration(limit)}' if limit else ''}: it was cut off"]
    enough = _rounded_time(max(ran or 0, limit) / share_done * _HEADROOM)
    words = f"ask for a limit of {duration(enough)} (not {duration(limit)}): it was cut off"
    return [
        f"{words} at {math.floor(100 * share_done)}%",
        *_as_flags(_Request(None, None, enough), 1, flags),
    ]


def _cpus(summary: JobSummary) -> float | None:
    """Every rank needs one, and all ranks get the same number."""
    held, efficiency = summary.cpus, summary.cpu_efficiency
    if held is None and summary.cpu_seconds is not None and summary.run_seconds:
        return max(1, round(summary.cpu_seconds / summary.run_seconds * _HEADROOM))
    if not held or efficiency is None or efficiency >= _WASTEFUL:
        return held
    ranks = max(summary.ranks or 1, summary.nodes)
    enough = max(1, round(held * efficiency * _HEADROOM), summary.gpus_used or 0)
    return min(held, math.ceil(enough / ranks) * ranks)


def _memory(summary: JobSummary, held: float | None) -> float | None:
    """Samples miss spikes, so they can only show that more is needed. A cut needs a true bound."""
    sampled, bound = summary.peak_node_memory_bytes, summary.peak_node_memory_with_cache_bytes
    if held and sampled and sampled > held * _TIGHT:
        return _rounded_memory(max(sampled, bound or 0) * _HEADROOM)
    if not bound or (held and bound >= held * _WASTEFUL):
        return held
    return min(held or math.inf, _rounded_memory(max(bound, sampled or 0) * _HEADROOM))


def _time(summary: JobSummary, cpus: float | None) -> float | None:
    took, limit = summary.run_seconds or 0, summary.time_limit
    if cpus and summary.cpus and cpus < summary.cpus:
        # At worst it worked in bursts that had every CPU, and did so whenever it was not sampled.
        unused = (1 - (summary.cpu_efficiency or 0)) * (summary.sampled_ratio or 0)
        work = summary.cpus * (1 - unused) * took
        took += work / cpus - work / summary.cpus
    enough = _rounded_time(took * _TIME_HEADROOM)
    if not limit or took > limit * _TIGHT or (took < limit * _WASTEFUL and enough < limit):
        return enough
    return limit


def _rounded_memory(least: float) -> int:
    step = GIB if least > 2.5 * GIB else 256 * MIB
    return math.ceil(least / step) * step


def _rounded_time(least: float) -> int:
    step = 1800 if least > 5400 else 300
    return math.ceil(least / step) * step


def _changes(held: _Request, wanted: _Request, nodes: int) -> Iterator[str]:
    if wanted.cpus and wanted.cpus != held.cpus:
        yield counted(wanted.cpus, "CPU") + (f" (not {held.cpus:,g})" if held.cpus else "")
    if wanted.memory and wanted.memory != held.memory:
        words = f"{size(wanted.memory)} of memory" + " on each node" * (nodes > 1)
        yield words + (f" (not {size(held.memory)})" if held.memory else "")
    if wanted.time and wanted.time != held.time:
        words = f"a limit of {duration(wanted.time)}"
        yield words + (f" (not {duration(held.time)})" if held.time else "")


def _saw_every_gpu(summary: JobSummary) -> bool:
    sampled_seconds = (summary.run_seconds or 0) * (summary.sampled_ratio or 0)
    return (summary.gpu_observed_seconds or 0) > ((summary.gpus or 0) - 0.5) * sampled_seconds


def _fewer_gpus(summary: JobSummary) -> Iterator[str]:
    used = summary.gpus_used
    if summary.gpus is None and used:
        yield counted(used, "GPU")
    elif summary.gpus and used is not None and used < summary.gpus and _saw_every_gpu(summary):
        yield f"{counted(used, 'GPU') if used else 'no GPU'} (not {summary.gpus:,})"


def _as_flags(request: _Request, ranks: int, flags: Flags) -> list[str]:
    """Memory is given even if it stays as it is, since by default it may shrink with the CPUs."""
    amounts = {}
    if request.memory:
        mebibytes = math.ceil(request.memory / MIB)
        amounts["memory"] = f"{mebibytes}M" if mebibytes % 1024 else f"{mebibytes // 1024}G"
    if request.cpus and request.memory and request.cpus >= ranks:
        amounts["cpus"] = str(int(request.cpus // ranks))
    if request.time:
        hours, minutes = divmod(math.ceil(request.time / 60), 60)
        amounts["time"] = f"{hours}:{minutes:02}:00"
    given = [flags[name].replace("{}", it) for name, it in amounts.items() if name in flags]
    return [" ".join(given)] if given else []
