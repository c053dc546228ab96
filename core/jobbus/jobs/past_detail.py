"""Adding what the history knows to one job's detail."""

from collections import Counter
from collections.abc import Sequence

from msgspec.structs import replace

from jobbus.jobs import run_views, summary
from jobbus.jobs.advice import Flags
from jobbus.jobs.api_types import JobDetail, NodeView
from jobbus.jobs.past import PastJob
from jobbus.jobs.repeats import advise_on_repeats
from jobbus.jobs.rosters import Entry
from jobbus.jobs.trends import stored_points
from jobbus.model import Job, JobKey, RunKey
from jobbus.model.history import Run
from jobbus.model.summaries import known_max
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
    progress = last.progress if is_own else None
    return replace(
        detail,
        summary=closing,
        summary_lines=tuple(summary.describe(closing)),
        advice=tuple(advise_on_repeats(closing, flags, past.others_of_its_kind, progress)),
    )


def ended_tasks(past: PastJob) -> list[Entry]:
    last = {run_views.shown_id(it): it for it in past.runs}
    return [
        (past.key._replace(id=name), run_views.job_of(it))
        for name, it in last.items()
        if it.outcome and not it.requeued
    ]


def _nodes(held: Sequence[NodeView], run: Run) -> tuple[NodeView, ...]:
    usage = {it.node.partition(".")[0]: it for it in run.usage}
    return tuple(
        replace(node, cpu_seconds=it.cpu_seconds, oom_kills=it.oom_kills)
        if (it := usage.get(node.name.partition(".")[0]))
        else node
        for node in held
    )
