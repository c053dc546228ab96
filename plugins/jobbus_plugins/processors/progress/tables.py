"""The metric families that are made from `JobProgress`."""

from jobbus.model import JOB_LABELS, Family, JobProgress
from jobbus_plugins.processors.columns import Figures


def _family(name: str, help: str, *labels: str, summable: bool = False) -> Family:
    labels = (*JOB_LABELS, *labels)
    name = f"jobbus_job_{name}"
    return Family(name, help, labels, summable=summable, scope="job", reveals="progress")


FAMILIES = (
    _family("progress_ratio", "The finished share of the whole job."),
    _family("remaining_seconds", "The estimated time to its finish; absent on thin evidence."),
    _family(
        "time_limit_slack_seconds",
        "Time to its limit, less the time remaining. If negative, it would be cut off.",
    ),
    _family("will_miss_limit", "1 once its slack has stayed clearly negative.", summable=True),
    _family("stalled", "1 if its meters have stood still for unusually long.", summable=True),
    _family("silent_seconds", "Time since one of its meters last moved."),
    _family(
        "loss_not_finite", "1 if the last loss that it printed was NaN or infinite.", summable=True
    ),
    _family(
        "progress_info",
        "Always 1. The source is report, bar, steps, history or scheduler.",
        "source",
    ),
    _family("log_unreadable", "1 if its output cannot be followed.", "reason", summable=True),
    _family("meter_done", "The count of one of its meters.", "meter"),
    _family("meter_expected", "What that count should reach.", "meter"),
    _family("meter_rate", "That count's rise each second.", "meter"),
)
LAYOUTS = FAMILIES[:7], FAMILIES[7:8], FAMILIES[8:9], FAMILIES[9:]
"""Of the job, its source, its problems and its meters."""


def rows(progress: JobProgress) -> tuple[Figures, ...]:
    """Give a job's rows in each of `LAYOUTS`."""
    key = progress.job
    late, stalled = (
        None if it is None else int(it) for it in (progress.will_miss_limit, progress.stalled)
    )
    times = progress.remaining_seconds, progress.slack_seconds
    bad_loss = 1 if "loss_not_finite" in progress.flags else None
    return (
        {key: (progress.ratio, *times, late, stalled, progress.silent_seconds, bad_loss)},
        {(*key, progress.source): (1,)} if progress.source else {},
        {(*key, problem): (1,) for problem in progress.problems},
        {(*key, it.name): (it.done, it.total, it.rate) for it in progress.meters},
    )
