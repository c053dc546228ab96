"""A job's outlook and meters as rows."""

from collections.abc import Iterable, Sequence

from jobbus.model import JOB_LABELS, Family, Meter, Row
from jobbus_plugins.processors.columns import Figures
from jobbus_plugins.processors.progress.estimates import Estimate
from jobbus_plugins.processors.progress.state import ProgressState


def _family(name: str, help: str, *labels: str, summable: bool = False) -> Family:
    labels = (*JOB_LABELS, *labels)
    name = f"jobbus_job_{name}"
    return Family(name, help, labels, summable=summable, scope="job", reveals="output")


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
        "progress_info",
        "Always 1. The source is report, bar, steps, history or scheduler.",
        "source",
    ),
    _family("log_unreadable", "1 if its output cannot be followed.", "reason", summable=True),
    _family("meter_done", "The count of one of its meters.", "meter"),
    _family("meter_expected", "What that count should reach.", "meter"),
    _family("meter_rate", "That count's rise each second.", "meter"),
)
LAYOUTS = FAMILIES[:6], FAMILIES[6:7], FAMILIES[7:8], FAMILIES[8:]
"""Of the job, its source, its problems and its meters."""


def rows(
    key: Row,
    outlook: Estimate,
    meters: Sequence[Meter],
    watch: ProgressState,
    problems: Iterable[str],
) -> tuple[Figures, ...]:
    late = None if outlook.late is None else int(outlook.late)
    stalled = None if outlook.stalled is None else int(outlook.stalled)
    of_meters = {}
    for meter in meters:
        rate = None if stalled else watch.tracks[meter.name].rate
        of_meters[*key, meter.name] = meter.done, meter.total, rate
    return (
        {key: (outlook.ratio, outlook.remaining, outlook.slack, late, stalled, outlook.silence)},
        {(*key, outlook.source): (1,)} if outlook.source else {},
        {(*key, problem): (1,) for problem in sorted(problems)} if problems else {},
        of_meters,
    )
