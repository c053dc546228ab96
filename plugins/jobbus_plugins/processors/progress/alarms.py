"""Raising and clearing the alarms, and the facts that say so."""

from collections.abc import Iterator

from msgspec.structs import replace

from jobbus.model import (
    Job,
    JobBackOnTime,
    JobLossNotFinite,
    JobMovingAgain,
    JobProgress,
    JobStalled,
    JobUsage,
    JobWillMissLimit,
    ProgressFact,
    job_fact_fields,
)
from jobbus.plugin import Tick
from jobbus_plugins.processors.progress.estimates import Estimate
from jobbus_plugins.processors.progress.rate import is_speeding_up, share_of_longest_pause
from jobbus_plugins.processors.progress.state import Alarm, ProgressState

_MARGIN = 0.02
"""Of the time remaining: a shortfall under this is within the estimate's error."""
_CATCHING_UP = 0.5
_CONFIRM_OVER_LIMIT = 0.05
_LONGEST_CONFIRM_SECONDS = 1800


def judge_lateness(
    before: Alarm, estimate: Estimate, has_meters: bool, limit: float | None, now: float
) -> Alarm:
    """`limit` is None for a job that cannot be cut off. Sets `estimate.late`."""
    # A meter that raised the alarm may have turned out to be an epoch's.
    late = None if limit and (estimate.source or not has_meters) else False
    if estimate.slack is not None and estimate.remaining is not None:
        margin = 0.0 if before.on else _MARGIN * estimate.remaining
        late = estimate.slack < -margin
        if late and not before.on and estimate.track:
            # One pause may not come again, and a job that is speeding up may catch up.
            points = estimate.track.points
            doubt = max(share_of_longest_pause(points), _CATCHING_UP * is_speeding_up(points))
            late = estimate.slack < -doubt * estimate.remaining
    confirm = min(_CONFIRM_OVER_LIMIT * (limit or 0.0), _LONGEST_CONFIRM_SECONDS)
    lateness = before.given(late, now, confirm)
    estimate.late = lateness.on if lateness.on or estimate.slack is not None else None
    return lateness


def alarm_facts(
    tick: Tick, job: Job | None, before: ProgressState, after: ProgressState, progress: JobProgress
) -> Iterator[ProgressFact]:
    """Yield a fact for each alarm that has been raised or cleared."""
    changes: list[tuple[type[ProgressFact], int]] = []
    if after.stall.on != before.stall.on:
        changes.append((JobStalled if after.stall.on else JobMovingAgain, after.stall.episode))
    if after.lateness.on != before.lateness.on:
        kind = JobWillMissLimit if after.lateness.on else JobBackOnTime
        changes.append((kind, after.lateness.episode))
    if after.had_bad_loss and not before.had_bad_loss:
        changes.append((JobLossNotFinite, 1))
    for change, episode in changes:
        key = progress.job
        usage = tick.usage(key) or JobUsage(job=key)
        # With no submit time, only the moment tells this job from an earlier one of its name.
        subject, moment = (job, ()) if job else (Job(id=key.id, state="unknown"), (int(tick.now),))
        fact = change(
            **job_fact_fields(key.cluster, key.scheduler, subject, change.kind, episode, *moment),
            time=tick.now,
            episode=episode,
            progress=progress.ratio,
            remaining_seconds=progress.remaining_seconds,
            slack_seconds=progress.slack_seconds,
            silent_seconds=progress.silent_seconds,
            gpu_utilization=usage.gpu_ratio,
            gpu_power_ratio=usage.gpu_power_ratio,
            idle_gpus=usage.idle_gpus,
        )
        yield replace(fact, outlier_gpus=progress.outlier_gpus) if change is JobStalled else fact
