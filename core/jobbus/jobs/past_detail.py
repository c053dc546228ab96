"""Adding what the history knows to one job's detail."""

from collections import Counter
from collections.abc import Sequence

from msgspec.structs import replace

from jobbus.jobs import run_views, summary
from jobbus.jobs.advice import Flags, advise
from jobbus.jobs.api_types import JobDetail, NodeView
from jobbus.jobs.past import PastJob
from jobbus.jobs.trends import stored_points
from jobbus.model import Job, JobKey, JobSummary, RunKey
from jobbus.model.history import Run
from jobbus.model.names import GENERIC_JOB_NAMES
from jobbus.model.summaries import known_max
from jobbus.plugin import matches_any
from jobbus.storage.history.merging import follows, is_same_array


def record_of(past: PastJob) -> Job:
    """Describe a job that no queue lists."""
    job = run_views.job_of(past.runs[-1])
    if not past.is_array:
        return job
    starts = [it.start_time for it in past.runs if it.start_time]
    return Job(
        id=past.key.id,
        state="ended" if all(it.outcome for it in past.runs) else "unknown",
        start_time=min(starts, default=None),
        end_time=known_max(it.end_time for it in past.runs),
        submit_time=past.runs[0].submit_time,
        **{it: getattr(job, it) for it in ("name", "user", "uid", "account", "queue")},
    )


def is_about(past: PastJob, key: JobKey, job: Job) -> bool:
    """Whether it is this job that the history has, and not an earlier one with its id."""
    last, listed = past.runs[-1], Run.of(key, job)
    if past.key != key or last.user != job.user:
        return False
    if past.is_array:
        return is_same_array(last, listed)
    run = RunKey(key, job.attempt, last.submit_time, last.start_time)
    return run.is_same_run(RunKey.of(key, job)) or (job.attempt > 0 and follows(last, listed))


def with_past(detail: JobDetail, past: PastJob, flags: Flags, is_own: bool) -> JobDetail:
    """`is_own` says whether the viewer may see what came from its output."""
    if past.is_array:
        array = run_views.array_view(past.runs)
        tasks = Counter(array.outcomes) | Counter(detail.tasks)  # the queue forgets those that end
        return replace(
            detail,
            array=array,
            tasks=dict(tasks.most_common()),
            summary_lines=summary.describe_array(array),
        )
    last = past.runs[-1]
    detail = replace(detail, attempts=tuple(run_views.run_view(it, is_own) for it in past.runs))
    if detail.job.state != "ended" or last.requeued:
        return detail
    trend = stored_points(past.series)
    if not is_own:
        trend = tuple(replace(it, progress=None, rate=None) for it in trend)
    detail = replace(detail, trend=trend, nodes=_nodes(detail.nodes, last))
    if not (closing := run_views.summary_of(last)):
        return detail
    is_generic = not last.template and matches_any(last.name, GENERIC_JOB_NAMES)
    largest = closing if is_generic else _covering(closing, past.others_of_its_kind)
    return replace(
        detail,
        summary=closing,
        summary_lines=tuple(summary.describe(closing)),
        advice=tuple(advise(largest, flags, last.progress if is_own else None)),
    )


def _nodes(held: Sequence[NodeView], run: Run) -> tuple[NodeView, ...]:
    usage = {it.node.partition(".")[0]: it for it in run.usage}
    return tuple(
        replace(node, cpu_seconds=it.cpu_seconds, oom_kills=it.oom_kills)
        if (it := usage.get(node.name.partition(".")[0]))
        else node
        for node in held
    )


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
