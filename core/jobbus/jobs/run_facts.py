"""What each of a job's facts says of one attempt."""

import re

from msgspec.structs import replace

from jobbus.model import (
    AttemptEnded,
    JobEnded,
    JobFact,
    JobRequeued,
    JobStarted,
    JobSummary,
    NodeTotals,
)
from jobbus.model.history import Run

FACTS = (JobStarted, JobRequeued, JobEnded, JobSummary)

_TASK_RANGE = re.compile(r"\d+_\[(\d{1,9})-(\d{1,9})\]")


def run_of(fact: JobFact) -> Run | None:
    """Return None if it says too little to tell which attempt it is about."""
    alike = ("user", "account", "queue", "submit_time", "attempt", "tasks")
    run = Run(*fact.job, fact.job_name, **{it: getattr(fact, it) for it in alike})
    if isinstance(fact, JobStarted):
        is_dated = fact.nodes or fact.wait_seconds is not None
        return (
            replace(run, start_time=fact.time, end_time=fact.time, nodes=fact.nodes)
            if is_dated
            else None
        )
    assert isinstance(fact, AttemptEnded | JobSummary)
    run = _held_and_timed(run, fact)
    if isinstance(fact, JobSummary):
        return _summarised(run, fact)
    if isinstance(fact, JobRequeued):
        outcome = "cancelled" if fact.cause == "requested" else fact.cause
        return replace(run, outcome=outcome, requeued=True) if run.start_time else None
    assert isinstance(fact, JobEnded)
    if (tasks := _TASK_RANGE.fullmatch(run.job_id)) and int(tasks[2]) - int(
        tasks[1]
    ) + 1 == run.tasks:
        run = replace(run, indexes=((int(tasks[1]), int(tasks[2])),))
    return replace(
        run,
        outcome=fact.outcome,
        vanished=fact.outcome == "unknown" and fact.run_seconds is None,
        exit_code=fact.exit_code,
        signal=fact.signal,
        ran_out_of_memory=bool(fact.ran_out_of_memory),
    )


def _held_and_timed(run: Run, fact: AttemptEnded | JobSummary) -> Run:
    start, seconds = fact.start_time, fact.run_seconds
    if start is None and seconds is not None:  # facts of format 1 have only the run's length
        start = fact.time - seconds
    return replace(
        run,
        start_time=start,
        end_time=fact.time,
        suspended_seconds=None
        if start is None or seconds is None
        else max(0.0, round(fact.time - start - seconds, 3)),
        cpus=fact.cpus,
        gpus=fact.gpus,
        memory_bytes=fact.memory_bytes,
    )


def _summarised(run: Run, summary: JobSummary) -> Run:
    usage = summary.by_node or (_as_one_node(summary),)
    run = replace(
        run,
        outcome=summary.outcome,
        requeued=bool(summary.requeued),
        vanished=run.start_time is None,
        time_limit=summary.time_limit,
        ranks=summary.ranks,
        usage=usage,
        summary=None if summary.by_node else summary,
    )
    if run.start_time is None and run.submit_time is None:  # no queue has listed it
        start = summary.time - max(it.sampled_seconds for it in usage)
        nodes = tuple(it.node for it in summary.by_node)
        return replace(run, start_time=start, start_guessed=True, nodes=nodes)
    return run


def _as_one_node(summary: JobSummary) -> NodeTotals:
    sampled = (summary.run_seconds or 0) * (summary.sampled_ratio or 0)
    held = sampled * (summary.cpus or 0) if summary.cpu_efficiency is not None else 0.0
    return NodeTotals(
        node="",
        sampled_seconds=sampled,
        sampled_cpu_seconds=held * (summary.cpu_efficiency or 0),
        sampled_held_cpu_seconds=held,
        gpu_observed_seconds=summary.gpu_observed_seconds or 0.0,
        gpu_busy_seconds=summary.gpu_busy_seconds or 0.0,
        gpu_energy_joules=summary.gpu_energy_joules,
    )
