"""One figure for the whole job from the best source at hand, and what follows from it."""

from collections.abc import Sequence

from msgspec import Struct

from jobbus.model import JobKey, JobProgress, Meter, MeterProgress, OutlierGpu
from jobbus_plugins.processors.progress.sources import MeterMetadata
from jobbus_plugins.processors.progress.state import ProgressState
from jobbus_plugins.processors.progress.tracks import Track

_EVIDENCE_OVER_ESTIMATE = 0.01
_AMPLE_EVIDENCE_SECONDS = 300


class Estimate(Struct, gc=False):
    source: str = ""
    ratio: float | None = None
    remaining: float | None = None
    slack: float | None = None
    silence: float | None = None
    stalled: bool | None = None
    outlier_gpus: tuple[OutlierGpu, ...] = ()
    late: bool | None = None
    track: Track | None = None
    """That which `remaining` rests on, if it does."""
    meter: Meter | None = None
    """That which stands for the whole job."""


def estimate_by_meter(
    meter: Meter | None, state: ProgressState, time_limit: float | None, now: float
) -> Estimate:
    if not (meter and meter.total):
        return Estimate()
    track = state.tracks[meter.name]
    remaining = None
    if meter.caveat not in ("uneven", "unsure"):
        remaining = _remaining(track, state.rhythm.longest_gap, time_limit, now)
    source = "steps" if meter.caveat == "uneven" else meter.source
    return Estimate(source, meter.done / meter.total, remaining, track=track, meter=meter)


def go_by_earlier_runs(
    estimate: Estimate, steps: Meter | None, seconds: float, source: str, elapsed: float
) -> None:
    """`seconds` is how long such runs take, and `source` on whose word."""
    estimate.remaining, estimate.track = seconds - elapsed, None
    if not steps or steps.total == 1:
        estimate.source, estimate.ratio = source, elapsed / seconds


def job_progress(
    key: JobKey,
    estimate: Estimate,
    meters: Sequence[Meter],
    state: ProgressState,
    metadata: MeterMetadata,
) -> JobProgress:
    rates = {it.name: None if estimate.stalled else state.tracks[it.name].rate for it in meters}
    main = estimate.meter or state.last_to_move(meters)
    flags = {
        "stalled": estimate.stalled,
        "will_be_cut_off": estimate.late,
        "loss_not_finite": metadata.loss_not_finite,
        "log_unreadable": metadata.problems,
    }
    return JobProgress(
        job=key,
        flags=tuple(flag for flag, is_raised in flags.items() if is_raised),
        source=estimate.source,
        ratio=estimate.ratio,
        rate=rates[main.name] if main else None,
        stage=main.name if main and not estimate.meter else "",
        remaining_seconds=estimate.remaining,
        bar_remaining_seconds=_by_its_bar(estimate, state),
        slack_seconds=estimate.slack,
        silent_seconds=estimate.silence,
        stalled=estimate.stalled,
        will_miss_limit=estimate.late,
        meters=tuple(
            MeterProgress(
                it.name, it.done, it.total, rates[it.name], it.source, it.message, it.caveat
            )
            for it in meters
        ),
        problems=tuple(sorted(metadata.problems)),
        outlier_gpus=estimate.outlier_gpus,
    )


def _by_its_bar(estimate: Estimate, state: ProgressState) -> float | None:
    meter, is_moving = estimate.meter, not estimate.stalled and state.suspended_at is None
    is_needed = estimate.remaining is None and is_moving
    return meter.remaining if meter and is_needed and not meter.caveat else None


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
