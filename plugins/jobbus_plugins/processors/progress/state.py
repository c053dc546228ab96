"""What is remembered of one job: its meters, its rhythm, and the alarms that are on."""

from collections.abc import Sequence

from msgspec import Struct
from msgspec.structs import replace

from jobbus.model import Meter
from jobbus_plugins.processors.progress import tracks
from jobbus_plugins.processors.progress.tracks import Track

MOVES_FOR_A_RHYTHM = 3
_GAP_MEMORY = 100
"""A long silence is forgotten after this many times its length."""


class Alarm(Struct, frozen=True, array_like=True, gc=False):
    episode: int = 0
    on: bool = False
    doubted_since: float | None = None

    def given(self, on: bool | None, now: float, confirm_seconds: float = 0.0) -> "Alarm":
        """Change once the evidence has said so for long enough. None is no evidence."""
        if on is None or on == self.on:
            return Alarm(self.episode, self.on)
        since = now if self.doubted_since is None else self.doubted_since
        if now - since < confirm_seconds:
            return Alarm(self.episode, self.on, since)
        return Alarm(self.episode + on, on)


class Rhythm(Struct, frozen=True, array_like=True, gc=False):
    moves: int = 0
    moved_at: float = 0.0
    longest_gap: float = 0.0
    longest_gap_at: float = 0.0

    def after_move(self, moved_at: float, gap: float) -> "Rhythm":
        forgotten = moved_at > self.longest_gap_at + _GAP_MEMORY * self.longest_gap
        if forgotten or gap >= self.longest_gap:
            return Rhythm(self.moves + 1, moved_at, gap, moved_at)
        return Rhythm(self.moves + 1, moved_at, self.longest_gap, self.longest_gap_at)


class Prediction(Struct, frozen=True, array_like=True, gc=False):
    """The time left, as it was estimated when the job's progress reached `mark`."""

    mark: float
    source: str
    made_at: float
    remaining: float


class ProgressState(Struct, frozen=True, array_like=True, gc=False):
    """What is known of one run's progress.

    Saved state: add fields only at the end, with defaults.
    """

    run: tuple[int, float | None] = (0, None)
    """The job's attempt and start time."""
    seen_on_day: int = 0
    tracks: dict[str, Track] = {}
    rhythm: Rhythm = Rhythm()
    suspended_at: float | None = None
    suspended_seconds: float = 0.0
    stall: Alarm = Alarm()
    lateness: Alarm = Alarm()
    whole_meter: str = ""
    """The name of that which last stood for the whole job."""
    predictions: tuple[Prediction, ...] = ()
    had_bad_loss: bool = False

    def last_to_move(self, meters: Sequence[Meter]) -> Meter | None:
        if len(meters) == 1:
            return meters[0]
        return max(meters, key=lambda it: self.tracks[it.name].moved_at, default=None)

    def with_readings(
        self, readings: Sequence[tuple[Meter, float]], unwatched: float
    ) -> "ProgressState":
        """Take meters, each with when it was read. For `unwatched` seconds nobody was looking."""
        followed, rhythm = {}, self.rhythm
        moved: tuple[Meter, float] | None = None
        for meter, seen_at in readings:
            before = self.tracks.get(meter.name)
            track = followed[meter.name] = tracks.advance(before, meter, seen_at)
            # A step of a workflow can take any time, so steps make no rhythm.
            if (
                track is not before
                and meter.source != "steps"
                and (not moved or seen_at > moved[1])
            ):
                moved = meter, seen_at
        if moved:
            meter, at = moved
            if rhythm.moves:
                rhythm = rhythm.after_move(at, max(0.0, at - rhythm.moved_at - unwatched))
            elif meter.elapsed and meter.done >= MOVES_FOR_A_RHYTHM:
                # Its own clock shows that it has been moving, though not how evenly.
                rhythm = Rhythm(MOVES_FOR_A_RHYTHM, at, meter.elapsed / MOVES_FOR_A_RHYTHM, at)
            else:
                rhythm = Rhythm(1, at)
        # While its collector is silent or starting, a job keeps the tracks that it had.
        return replace(self, tracks=followed or self.tracks, rhythm=rhythm)

    def after_clock_step(self, step: float) -> "ProgressState":
        """A step of the clock is no silence, and no slow-down."""
        tracks = {
            name: replace(it, interrupted=True, rate=None) for name, it in self.tracks.items()
        }
        rhythm = replace(self.rhythm, moved_at=self.rhythm.moved_at + step)
        return replace(self, tracks=tracks, rhythm=rhythm, predictions=())

    def with_suspension(self, suspended: bool, now: float) -> "ProgressState":
        """Time in suspension is no silence, no slow-down, and no part of the time limit."""
        if suspended == (self.suspended_at is not None):
            return self
        if self.suspended_at is None:
            return replace(self, suspended_at=now, predictions=())
        return replace(
            self,
            tracks={
                name: replace(it, interrupted=True, rate=None) for name, it in self.tracks.items()
            },
            rhythm=replace(self.rhythm, moved_at=now),
            suspended_at=None,
            suspended_seconds=self.suspended_seconds + now - self.suspended_at,
        )
