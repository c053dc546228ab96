"""One figure for the whole job from the best source at hand, and what follows from it."""

from collections.abc import Sequence
from dataclasses import dataclass

from jobbus.model import Meter
from jobbus_plugins.processors.progress.rate import Point
from jobbus_plugins.processors.progress.tracks import Track
from jobbus_plugins.processors.progress.watch import Watch

_PRECEDENCE = {"report": 2, "bar": 1, "steps": 0}
_EVIDENCE_OVER_ESTIMATE = 0.01
_AMPLE_EVIDENCE_SECONDS = 300


@dataclass(slots=True)
class Outlook:
    source: str = ""
    ratio: float | None = None
    remaining: float | None = None
    slack: float | None = None
    silence: float | None = None
    stalled: bool | None = None
    late: bool | None = None
    points: Sequence[Point] = ()
    """Those that `remaining` rests on, if it does."""


def precedence(meter: Meter) -> int:
    return _PRECEDENCE[meter.source]


def whole_job_meter(meters: Sequence[Meter], watch: Watch, elapsed: float | None) -> Meter | None:
    reports = [meter for meter in meters if meter.source == "report"]
    fit = [
        meter
        for meter in meters
        if meter.total
        and 0 <= meter.done <= meter.total
        and _covers_the_run(meter, watch, reports == [meter], elapsed)
    ]
    return max(fit, key=lambda it: (precedence(it), watch.tracks[it.name].moved_at), default=None)


def _covers_the_run(meter: Meter, watch: Watch, only_report: bool, elapsed: float | None) -> bool:
    track = watch.tracks[meter.name]
    if meter.source == "steps":
        return meter.whole
    if track.laps >= 1 or not (meter.whole or (only_report and "/" not in meter.name)):
        return False
    if meter.source == "report" and meter.whole:
        return True
    if track.finished and watch.rhythm.moved_at > track.moved_at:
        return False
    # One that finished early, too, in a job that goes on was of some stage, such as loading data.
    lasted = track.seconds if meter.elapsed is None else meter.elapsed
    return not (track.finished and elapsed and lasted < elapsed / 2)


def estimate(
    meter: Meter | None,
    watch: Watch,
    expected: tuple[float, str] | None,
    elapsed: float | None,
    time_limit: float | None,
    now: float,
) -> Outlook:
    """`expected` is how long such runs take, and on whose word."""
    outlook = Outlook()
    if meter and meter.total:
        remaining = _remaining(watch.tracks[meter.name], watch.rhythm.longest_gap, time_limit, now)
        outlook = Outlook(meter.source, meter.done / meter.total, remaining)
        outlook.points = watch.tracks[meter.name].points
    # Steps are unequal, so earlier runs know better how long the rest will take.
    if expected and elapsed is not None and (not meter or meter.source == "steps"):
        seconds, source = expected
        outlook.remaining, outlook.points = seconds - elapsed, ()
        if not meter or meter.total == 1:
            outlook.source, outlook.ratio = source, elapsed / seconds
    return outlook


def may_stall(meters: Sequence[Meter], chosen: Meter | None, watch: Watch) -> bool:
    """Whether the job has said that there is more to come. After its last bar, silence is fine."""
    if chosen and chosen.source != "steps":
        return not watch.tracks[chosen.name].finished
    own = [meter for meter in meters if meter.source != "steps"]
    if not own:
        return False
    latest = max(own, key=lambda meter: watch.tracks[meter.name].moved_at)
    open_ended = latest.total is None and latest.source == "bar"
    return not (open_ended or watch.tracks[latest.name].finished)


def _remaining(
    track: Track, longest_gap: float, time_limit: float | None, now: float
) -> float | None:
    if not track.rate or track.total is None:
        return None
    seconds = (track.total - track.done) / track.rate
    horizon = min(seconds, time_limit or seconds)
    if track.seconds < min(_EVIDENCE_OVER_ESTIMATE * horizon, _AMPLE_EVIDENCE_SECONDS):
        return None
    # It has presumably worked on since the last reading, but not for longer than it usually does.
    since = min(now - track.moved_at, longest_gap) + track.moved_at - track.reached_at
    return max(0.0, seconds - max(0.0, since))
