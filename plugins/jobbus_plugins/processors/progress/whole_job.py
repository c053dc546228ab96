"""Choosing the meter that stands for the whole job, if any does."""

from collections.abc import Sequence

from msgspec import Struct

from jobbus.model import Meter
from jobbus_plugins.processors.progress.state import ProgressState
from jobbus_plugins.processors.progress.tracks import Track

_PRECEDENCE = {"report": 2, "bar": 1, "steps": 0}
_SHORTEST_BAR_SECONDS = 30
_SHARE_OF_LIMIT = 0.25
_LONG_ENOUGH_SECONDS = 900
_LONG_ENOUGH_WITH_NO_LIMIT_SECONDS = 300
_STEPS_FOR_A_PACE = 3
_LARGEST_BUFFER_LAG = 0.1
"""Of the whole job."""


class RunTimes(Struct, frozen=True, gc=False):
    """What is known of how long a job runs, apart from its meters."""

    now: float
    elapsed: float | None = None
    limit: float | None = None
    usual: float | None = None
    """The length of earlier runs."""

    @property
    def shortest_plausible(self) -> float:
        """A bar that would end the job sooner is more likely to be one round of a loop."""
        if self.usual:
            return self.usual / 2
        if self.limit:
            return min(_SHARE_OF_LIMIT * self.limit, _LONG_ENOUGH_SECONDS)
        return _LONG_ENOUGH_WITH_NO_LIMIT_SECONDS


def precedence(meter: Meter) -> int:
    return _PRECEDENCE[meter.source]


def whole_job_meter(meters: Sequence[Meter], state: ProgressState, times: RunTimes) -> Meter | None:
    best, best_rank = None, (-1, False, 0.0)
    for meter in meters:
        sound = meter.total and 0 <= meter.done <= meter.total
        if sound and _covers_the_run(meter, meters, state, times):
            rank = precedence(meter), not meter.assumed, state.tracks[meter.name].moved_at
            if rank > best_rank:
                best, best_rank = meter, rank
    return best


def _covers_the_run(
    meter: Meter, meters: Sequence[Meter], state: ProgressState, times: RunTimes
) -> bool:
    track = state.tracks[meter.name]
    if meter.source == "steps":
        return meter.whole
    if track.laps >= 1 or not (meter.whole or _is_the_only_report(meter, meters)):
        return False
    if meter.assumed and not _is_long_enough(meter, track, times, state.whole_meter == meter.name):
        return False
    if not track.finished:
        return not (meter.caveat == "buffered" and _is_stale(meter, track, times))
    if meter.source == "report" and meter.whole:
        return True
    if state.rhythm.moved_at > track.moved_at:
        return False
    # One that finished early, too, in a job that goes on was of some stage, such as loading data.
    return not (times.elapsed and _lasted(meter, track) < times.elapsed / 2)


def _is_the_only_report(meter: Meter, meters: Sequence[Meter]) -> bool:
    return "/" not in meter.name and [it for it in meters if it.source == "report"] == [meter]


def _is_long_enough(meter: Meter, track: Track, times: RunTimes, was_chosen: bool) -> bool:
    lasted, rate = _lasted(meter, track), track.rate
    if not rate and meter.elapsed and meter.done >= _STEPS_FOR_A_PACE:
        rate = meter.done / meter.elapsed
    if not (rate and meter.total):
        return False
    left = (meter.total - meter.done) / rate
    leeway = 2 if was_chosen else 1  # so that the figure does not come and go
    # A slow start makes a short bar look long, so it must have run for a while.
    return (
        lasted >= _SHORTEST_BAR_SECONDS / 3
        and leeway * (lasted + left) >= _SHORTEST_BAR_SECONDS
        and leeway * ((times.elapsed or lasted) + left) >= times.shortest_plausible
    )


def _is_stale(meter: Meter, track: Track, times: RunTimes) -> bool:
    """Whether the job has probably got much further than its buffer has let out."""
    silence = times.now - track.moved_at
    took = (times.elapsed or 0.0) - silence
    rate = track.rate or (meter.done / took if took > 0 else 0.0)
    return rate * silence > _LARGEST_BUFFER_LAG * (meter.total or 0.0)


def _lasted(meter: Meter, track: Track) -> float:
    return track.seconds if meter.elapsed is None else meter.elapsed
