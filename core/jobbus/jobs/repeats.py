"""Advice for a job that is run again and again."""

from collections.abc import Sequence

from msgspec.structs import replace

from jobbus.jobs import run_views
from jobbus.jobs.advice import Flags, advise
from jobbus.model import JobSummary
from jobbus.model.history import Run
from jobbus.model.names import GENERIC_JOB_NAMES
from jobbus.model.summaries import known_max
from jobbus.plugin import matches_any


def advise_on_repeats(
    closing: JobSummary, flags: Flags, others: Sequence[Run], share_done: float | None = None
) -> list[str]:
    """`others` are the recent runs of its kind."""
    is_generic = matches_any(closing.job_name, GENERIC_JOB_NAMES)
    others = [it for it in others if it.template or not is_generic]
    return advise(_covering(closing, others) if others else closing, flags, share_done)


def _covering(closing: JobSummary, runs: Sequence[Run]) -> JobSummary:
    """Raise its figures to the largest of the recent runs, so that advice would do for them all."""
    if closing.outcome != "completed":
        return closing
    summaries = [closing, *filter(None, map(run_views.summary_of, runs))]

    def largest(name: str) -> dict[str, float]:
        if getattr(closing, name) is None:
            return {}
        return {name: known_max(getattr(it, name) for it in summaries) or 0}

    figures = largest("cpu_efficiency") | largest("gpus_used") | largest("peak_node_memory_bytes")
    if bound := closing.peak_node_memory_with_cache_bytes:
        # One that ran out needed at least all that it held.
        killed = [
            it.memory_bytes // (len(it.nodes) or 1)
            for it in runs
            if it.outcome == "oom" and it.memory_bytes
        ]
        needs = [bound, *killed, *(it.largest_rss_bytes for it in runs)]
        needs += (
            it.peak_node_memory_with_cache_bytes or it.peak_node_memory_bytes for it in summaries
        )
        figures["peak_node_memory_with_cache_bytes"] = known_max(needs) or bound
    if closing.run_seconds and (longest := known_max(it.run_seconds() for it in runs)):
        figures["run_seconds"] = max(closing.run_seconds, longest)
        # That is compared with the run's length, to see whether every GPU was observed.
        observed = (
            (closing.gpu_observed_seconds or 0) * figures["run_seconds"] / closing.run_seconds
        )
        figures["gpu_observed_seconds"] = observed
    return replace(closing, **figures)
