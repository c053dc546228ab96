"""Raising and clearing the two alarms, and the facts that say so."""

from collections.abc import Iterator
from functools import cached_property
from typing import Any

from jobbus.model import (
    Job,
    JobBackOnTime,
    JobMovingAgain,
    JobStalled,
    JobWillMissLimit,
    ProgressFact,
    Row,
    job_fact_fields,
)
from jobbus.plugin import Tick
from jobbus_plugins.processors.progress.estimates import Estimate
from jobbus_plugins.processors.progress.rate import share_of_longest_pause
from jobbus_plugins.processors.progress.state import Alarm, ProgressState

_MARGIN = 0.02
"""Of the time remaining: a shortfall under this is within the estimate's error."""
_CONFIRM_OVER_LIMIT = 0.05
_LONGEST_CONFIRM_SECONDS = 1800
_GPU_FIGURES = {
    "jobbus_job_gpu_utilization_ratio": "gpu_utilization",
    "jobbus_job_gpu_power_ratio": "gpu_power_ratio",
    "jobbus_job_idle_gpus": "idle_gpus",
}


def judge_lateness(
    before: Alarm, outlook: Estimate, has_meters: bool, limit: float | None, now: float
) -> Alarm:
    """`limit` is None for a job that cannot be cut off. Sets `outlook.late`."""
    # A meter that raised the alarm may have turned out to be an epoch's.
    late = None if limit and (outlook.source or not has_meters) else False
    if outlook.slack is not None and outlook.remaining is not None:
        margin = 0.0 if before.on else _MARGIN * outlook.remaining
        late = outlook.slack < -margin
        if late and not before.on and outlook.track:  # one pause may not come again
            late = outlook.slack < -share_of_longest_pause(outlook.track.points) * outlook.remaining
    confirm = min(_CONFIRM_OVER_LIMIT * (limit or 0.0), _LONGEST_CONFIRM_SECONDS)
    lateness = before.given(late, now, confirm)
    outlook.late = lateness.on if lateness.on or outlook.slack is not None else None
    return lateness


class AlarmEvents:
    """For one tick."""

    def __init__(self, tick: Tick) -> None:
        self._tick = tick

    def facts(
        self,
        key: Row,
        job: Job | None,
        before: ProgressState,
        after: ProgressState,
        outlook: Estimate,
    ) -> Iterator[ProgressFact]:
        now = self._tick.now
        changes: list[tuple[type[ProgressFact], int]] = []
        if after.stall.on != before.stall.on:
            changes.append((JobStalled if after.stall.on else JobMovingAgain, after.stall.episode))
        if after.lateness.on != before.lateness.on:
            kind = JobWillMissLimit if after.lateness.on else JobBackOnTime
            changes.append((kind, after.lateness.episode))
        # With no submit time, only the moment tells this job from an earlier one of its name.
        subject, moment = (job, ()) if job else (Job(id=key[2], state="unknown"), (int(now),))
        for change, episode in changes:
            yield change(
                **job_fact_fields(key[0], key[1], subject, change.kind, episode, *moment),
                **self._gpu_figures.get(key, {}),
                time=now,
                episode=episode,
                progress=outlook.ratio,
                remaining_seconds=outlook.remaining,
                slack_seconds=outlook.slack,
                silent_seconds=outlook.silence,
            )

    @cached_property
    def _gpu_figures(self) -> dict[Row, dict[str, Any]]:
        figures: dict[Row, dict[str, Any]] = {}
        for table in self._tick.all_tables():
            if field := _GPU_FIGURES.get(table.family.name):
                for job, value in table.items():
                    figures.setdefault(job, {})[field] = value
        return figures
