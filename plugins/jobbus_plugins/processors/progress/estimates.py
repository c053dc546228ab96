"""One figure for the whole job from the best source at hand, and what follows from it."""

from collections.abc import Sequence

from msgspec import Struct

from jobbus.model import JobKey, JobProgress, Meter, MeterProgress
from jobbus_plugins.processors.progress.state import ProgressState
from jobbus_plugins.processors.progress.tracks import Track

_PRECEDENCE = {"report": 2, "bar": 1, "steps": 0}
_EVIDENCE_OVER_ESTIMATE = 0.01
_AMPLE_EVIDENCE_SECONDS = 300


class Estimate(Struct, gc=False):
    source: str = ""
    ratio: float | None = None
    remaining: float | None = None
    slack: float | None = None
    silence: float | None = None
    stalled: bool | None = None
    late: bool | None = None
    track: Track | None = None
    """That which `remaining` rests on, if it does."""
    meter: Meter | None = None
    """That which stands for the whole job."""


def precedence(meter: Meter) -> int:
    return _PRECEDENCE[meter.source]


def whole_job_meter(
    meters: Sequence[Meter], state: ProgressState, elapsed: float | None
) -> Meter | None:
    best, best_rank = None, (-1, 0.0)
    for meter in meters:
        sound = meter.total and 0 <= meter.done <= meter.total
        if sound and _covers_the_run(meter, meters, state, elapsed):
            rank = precedence(meter), state.tracks[meter.name].moved_at
            if rank > best_rank:
                best, best_rank = meter, rank
    return best


def _is_the_only_report(meter: Meter, meters: Sequence[Meter]) -> bool:
    return "/" not in meter.name and [it for it in meters if it.source == "report"] == [meter]


def _covers_the_run(
    meter: Meter, meters: Sequence[Meter], state: ProgressState, elapsed: float | None
) -> bool:
    track = state.tracks[meter.name]
    if meter.source == "steps":
        return meter.whole
    if track.laps >= 1 or not (meter.whole or _is_the_only_report(meter, meters)):
        return False
    if not track.finished or (meter.source == "report" and meter.whole):
        return True
    if state.rhythm.moved_at > track.moved_at:
        return False
    # One that finished early, too, in a job that goes on was of some stage, such as loading data.
    lasted = track.seconds if meter.elapsed is None else meter.elapsed
    return not (elapsed and lasted < elapsed / 2)


def estimate_by_meter(
    meter: Meter | None, state: ProgressState, time_limit: float | None, now: float
) -> Estimate:
    if not (meter and meter.total):
        return Estimate()
    track = state.tracks[meter.name]
    remaining = _remaining(track, state.rhythm.longest_gap, time_limit, now)
    return Estimate(meter.source, meter.done / meter.total, remaining, track=track, meter=meter)


def go_by_earlier_runs(
    estimate: Estimate, steps: Meter | None, seconds: float, source: str, elapsed: float
) -> None:
    """`seconds` is how long such runs take, and `source` on whose word."""
    estimate.remaining, estimate.track = seconds - elapsed, None
    if not steps or steps.total == 1:
        estimate.source, estimate.ratio = source, elapsed / seconds


def may_stall(meters: Sequence[Meter], chosen: Meter | None, state: ProgressState) -> bool:
    """Whether the job has said that there is more to come. After its last bar, silence is fine."""
    if chosen and chosen.source != "steps":
        return not state.tracks[chosen.name].finished
    own = [meter for meter in meters if meter.source != "steps"]
    if not own:
        return False
    latest = max(own, key=lambda meter: state.tracks[meter.name].moved_at)
    open_ended = latest.total is None and latest.source == "bar"
    return not (open_ended or state.tracks[latest.name].finished)


def job_progress(
    key: JobKey,
    estimate: Estimate,
    meters: Sequence[Meter],
    state: ProgressState,
    problems: set[str],
) -> JobProgress:
    rates = {it.name: None if estimate.stalled else state.tracks[it.name].rate for it in meters}
    main = estimate.meter or (meters[0] if len(meters) == 1 else None)
    flags = {
        "stalled": estimate.stalled,
        "will_be_cut_off": estimate.late,
        "log_unreadable": problems,
    }
    return JobProgress(
        job=key,
        flags=tuple(flag for flag, is_raised in flags.items() if is_raised),
        source=estimate.source,
        ratio=estimate.ratio,
        rate=rates[main.name] if main else None,
        remaining_seconds=estimate.remaining,
        slack_seconds=estimate.slack,
        silent_seconds=estimate.silence,
        stalled=estimate.stalled,
        will_miss_limit=estimate.late,
        meters=tuple(
            MeterProgress(it.name, it.done, it.total, rates[it.name], it.source, it.message)
            for it in meters
        ),
        problems=tuple(sorted(problems)),
    )


def _remaining(
    track: Track, longest_gap: float, time_limit: float | None, now: float
) -> float | None:
    if not track.rate or track.total is None:
        return None
    seconds = (track.total - track.last[1]) / track.rate
    horizon = min(seconds, time_limit or seconds)
    if track.seconds < min(_EVIDENCE_OVER_ESTIMATE * horizon, _AMPLE_EVIDENCE_SECONDS):
        return None
    # It has presumably worked on since the last reading, but not for longer than it usually does.
    since = min(now - track.moved_at, longest_gap) + track.moved_at - track.reached_at
    return max(0.0, seconds - max(0.0, since))
