"""Stored runs, as the API's types."""

from collections import Counter
from collections.abc import Sequence
from statistics import median

from msgspec.structs import replace

from jobbus.jobs.api_types import ArrayView, RunView, Spread
from jobbus.jobs.results import FinalUsage
from jobbus.model import (
    ArrayTasks,
    GpuGrant,
    Job,
    JobSummary,
    JobUsage,
    Placement,
    Row,
    job_fact_fields,
)
from jobbus.model.history import Run
from jobbus.model.summaries import gpu_hours_wasted, measured_fields
from jobbus.storage.history.schema import AMOUNTS, OUTCOMES, SUMS
from jobbus.storage.history.sums import Sums, jobs_ended
from jobbus.storage.history.writing import WAITING_TASKS

_AS_IN_A_JOB = (
    *("name", "user", "account", "queue", "attempt", "outcome", "exit_code", "signal"),
    *("submit_time", "start_time", "end_time", "time_limit", "cpus", "gpus", "memory_bytes"),
)
_FROM_A_SUMMARY = ("sampled_ratio", "cpu_efficiency", "gpu_efficiency", "peak_memory_bytes")
_SPREAD_OF = ("run_seconds", "cpu_efficiency", "gpu_efficiency", "peak_memory_bytes")
_RANGES_SHOWN = 8
_HOUR, _JOULES_PER_KWH = 3600, 3.6e6
_DECIMALS = 6


def shown_id(run: Run) -> str:
    if not run.job_id.endswith(WAITING_TASKS):
        return run.job_id
    ranges = [str(first) if first == last else f"{first}-{last}" for first, last in run.indexes]
    listed = ",".join(ranges[:_RANGES_SHOWN]) + ",..." * (len(ranges) > _RANGES_SHOWN)
    return f"{run.job_id.removesuffix(WAITING_TASKS)}_[{listed}]"


def job_of(run: Run) -> Job:
    """Describe it as its queue would have."""
    holdings = run.holdings or ((0, 0, 0),) * len(run.nodes)
    array, _, index = run.job_id.partition("_")
    tasks = None
    if run.indexes or run.tasks > 1:
        tasks = ArrayTasks(array, run.indexes, True, omitted=0 if run.indexes else run.tasks)
    elif array.isdecimal() and index.isdecimal():
        tasks = ArrayTasks(array, ((int(index), int(index)),))
    return Job(
        id=shown_id(run),
        state="ended" if run.outcome else "unknown",
        array=tasks,
        native_id=run.native_id,
        suspended_seconds=run.suspended_seconds or None,
        placements=tuple(
            Placement(node, (), cpus or None, memory or None, (GpuGrant(gpus),) * bool(gpus))
            for node, (cpus, gpus, memory) in zip(run.nodes, holdings, strict=True)
        ),
        **{it: getattr(run, it) for it in (*_AS_IN_A_JOB, "uid", "attributes", "template")},
        ran_out_of_memory=run.ran_out_of_memory,
    )


def summary_of(run: Run) -> JobSummary | None:
    """Give None for a run that is not over, or was not measured."""
    if not (run.outcome and run.usage):
        return None
    if run.summary:
        return replace(run.summary, outcome=run.outcome)
    job, seconds = job_of(run), None if run.vanished else run.run_seconds()
    measured = measured_fields(run.usage, len(run.nodes) or len(run.usage), seconds)
    measured["oom_kills"] = measured["oom_kills"] or (
        1 if run.ran_out_of_memory else measured["oom_kills"]
    )
    return JobSummary(
        **job_fact_fields(run.cluster, run.scheduler, job, JobSummary.kind),
        **measured,
        time=run.end_time or 0.0,
        outcome=run.outcome,
        requeued=run.requeued or None,
        run_seconds=seconds,
        start_time=None if run.vanished else run.start_time,
        node_memory_bytes=job.node_memory_bytes,
        **{it: getattr(run, it) for it in ("time_limit", "cpus", "ranks", "memory_bytes", "gpus")},
    )


def final_usage(run: Run) -> FinalUsage | None:
    if not (summary := summary_of(run)):
        return None
    usage = JobUsage(
        job=run.job,
        cpu_ratio=summary.cpu_efficiency,
        memory_ratio=summary.memory_efficiency,
        gpu_ratio=summary.gpu_efficiency,
        gpu_hours_wasted=gpu_hours_wasted(run.usage),
    )
    return FinalUsage(run.start_time, usage)


def run_view(run: Run, with_progress: bool) -> RunView:
    summary = summary_of(run)
    return RunView(
        cluster=run.cluster,
        scheduler=run.scheduler,
        id=shown_id(run),
        tasks=run.tasks,
        requeued=run.requeued,
        run_seconds=run.run_seconds() if run.outcome else None,
        nodes=run.nodes,
        gpu_hours_wasted=gpu_hours_wasted(run.usage),
        progress=run.progress if with_progress else None,
        **{it: getattr(run, it) for it in _AS_IN_A_JOB if run.outcome or it != "end_time"},
        **{it: getattr(summary, it) for it in _FROM_A_SUMMARY if summary},
    )


def array_view(runs: Sequence[Run]) -> ArrayView:
    outcomes: Counter[str] = Counter()
    for run in runs:
        outcomes[run.outcome or "unknown"] += jobs_ended(run)
    ended = [run_view(it, False) for it in runs if jobs_ended(it) and it.start_time]
    spread = {}
    for name in _SPREAD_OF:
        if figures := [it for view in ended if (it := getattr(view, name)) is not None]:
            spread[name] = Spread(min(figures), median(figures), max(figures), len(figures))
    held = [it.held_seconds() for it in runs if it.end_time]
    return ArrayView(
        outcomes=dict((+outcomes).most_common()),
        spread=spread,
        cpu_hours=sum(it[0] for it in held) / _HOUR,
        gpu_hours=sum(it[1] for it in held) / _HOUR,
    )


def report_row(by: Sequence[str], row: Row, sums: Sums) -> dict[str, str | float | None]:
    """What was not measured is None."""
    cpu, gpu, cpu_used, cpu_seen, gpu_busy, gpu_seen, joules = sums[: len(AMOUNTS)]
    jobs = dict(zip(OUTCOMES, map(round, sums[len(AMOUNTS) :]), strict=True))
    has_cpu, has_gpu = round(cpu_seen, 3) > 0, round(gpu_seen, 3) > 0
    return {
        **dict(zip(by, row, strict=True)),
        "jobs": sum(jobs.values()),
        **{f"jobs_{outcome}": count for outcome, count in jobs.items()},
        "cpu_hours": _hours(cpu),
        "gpu_hours": _hours(gpu),
        "cpu_hours_used": _hours(cpu_used) if has_cpu else None,
        "cpu_hours_observed": _hours(cpu_seen) if has_cpu else None,
        "gpu_hours_busy": _hours(gpu_busy) if has_gpu else None,
        "gpu_hours_observed": _hours(gpu_seen) if has_gpu else None,
        "gpu_hours_wasted": _hours(gpu_seen - gpu_busy) if has_gpu else None,
        "gpu_energy_kwh": round(joules / _JOULES_PER_KWH, _DECIMALS) if round(joules) else None,
    }


def _hours(seconds: float) -> float:
    return max(0.0, round(seconds / _HOUR, _DECIMALS))


REPORT_COLUMNS = tuple(report_row((), (), [0.0] * len(SUMS)))
