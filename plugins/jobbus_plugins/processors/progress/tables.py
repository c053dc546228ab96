"""A job's outlook and meters as rows."""

from collections.abc import Sequence

from jobbus.model import JOB_LABELS, Family, Meter, Row
from jobbus_plugins.processors.job_tables import Rows
from jobbus_plugins.processors.progress.outlook import Outlook
from jobbus_plugins.processors.progress.watch import Watch


def _family(name: str, help: str, *labels: str, summable: bool = False) -> Family:
    labels = (*JOB_LABELS, *labels)
    return Family(f"jobbus_job_{name}", help, labels, summable=summable, scope="job")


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
_INFO, _UNREADABLE, _DONE, _EXPECTED, _RATE = range(6, len(FAMILIES))


def rows(
    key: Row, outlook: Outlook, meters: Sequence[Meter], watch: Watch, problems: Sequence[str]
) -> Rows:
    flags = [None if flag is None else int(flag) for flag in (outlook.late, outlook.stalled)]
    figures = [outlook.ratio, outlook.remaining, outlook.slack, *flags, outlook.silence]
    found = [(position, key, figure) for position, figure in enumerate(figures)]
    if outlook.source:
        found.append((_INFO, (*key, outlook.source), 1))
    found += [(_UNREADABLE, (*key, problem), 1) for problem in problems]
    for meter in meters:
        row, rate = (*key, meter.name), watch.tracks[meter.name].rate
        found += [(_DONE, row, meter.done), (_EXPECTED, row, meter.total)]
        found.append((_RATE, row, None if outlook.stalled else rate))
    return found
