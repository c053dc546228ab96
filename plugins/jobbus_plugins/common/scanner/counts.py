"""Keeping one meter steady, though several ranks write it and their output arrives out of order."""

from msgspec import Struct

from jobbus.model import Meter, MeterSource

HOLD_SECONDS = 20.0
_SIGHTINGS = 3
_LONGEST_FIRST_BLOCK_SECONDS = 120.0
AS_GOOD_AS_FINISHED = 0.9
_REMEMBERED_BARS = 64
_NEGLIGIBLE_SECONDS = 30
_NEGLIGIBLE_SHARE = 0.25


class Reading(Struct, frozen=True, gc=False):
    name: str
    done: float
    total: float | None
    whole: bool = False
    elapsed: float | None = None
    message: str = ""
    opens: bool = False
    """It is a bar's first frame."""
    follows_a_close: bool = False
    """Whoever wrote it had just closed a bar."""
    likeness: int = 0
    """Equal for two bars that are rounds of one loop."""
    title: bytes = b""
    assumed: bool = False
    caveat: str = ""
    remaining: float | None = None


class Count:
    """A number that is stated outright. A small fall may be a slower rank's, so it has to last."""

    def __init__(self, source: MeterSource, reading: Reading, now: float) -> None:
        self._source = source
        self.reading = reading
        self.time = now
        """When it last moved."""
        self.restarts = 0
        self._rival: Reading | None = None
        self._rival_since = now

    def meter(self) -> Meter:
        it = self.reading
        return Meter(
            name=it.name,
            source=self._source,
            done=it.done,
            total=it.total,
            whole=self._is_whole(),
            time=self.time,
            elapsed=it.elapsed,
            remaining=it.remaining,
            message=it.message,
            assumed=self.is_assumed(),
            caveat=it.caveat,
        )

    @property
    def share(self) -> float:
        return self.reading.done / self.reading.total if self.reading.total else 0.0

    def is_assumed(self) -> bool:
        """Whether only the lack of other evidence suggests that it covers the run."""
        return self.reading.assumed or (self._source == "bar" and self.restarts > 0)

    def see(self, new: Reading, now: float) -> None:
        old = self.reading
        if new.total == old.total and old.done / 2 <= new.done < old.done:
            self._doubt(new, now)
        else:
            self._believe(new, now)

    def wait(self, now: float) -> None:
        if self._rival and now - self._rival_since >= HOLD_SECONDS:
            self._believe(self._rival, now)

    def settle(self, now: float) -> None:
        """The output has ended. One rank's lag does not undo another's finish."""
        if self._rival and (self._rival.total != self.reading.total or not self._has_done(1)):
            self._believe(self._rival, now)

    def _is_whole(self) -> bool:
        return self.reading.whole

    def _has_done(self, share: float) -> bool:
        total = self.reading.total
        return total is not None and self.reading.done >= share * total

    def _doubt(self, new: Reading, now: float) -> None:
        if not self._rival:
            self._rival_since = now
        self._rival = new

    def _believe(self, new: Reading, now: float) -> None:
        if (new.done, new.total) != (self.reading.done, self.reading.total):
            self.time = now
        self.restarts += new.done < self.reading.done
        self.reading, self._rival = new, None


class Bar(Count):
    """The furthest that any rank has got, until another bar plainly takes its place."""

    def __init__(self, reading: Reading, now: float) -> None:
        super().__init__("bar", reading, now)
        self._first = reading
        self._closed: set[int] = set()
        self._longest_gap = 0.0
        self._sightings = 0
        self._earlier_seconds = 0.0
        """How long the bars had run that this one came after."""
        self.confirmed = False
        """Other output has shown that this bar is a whole run's."""

    @property
    def first_done(self) -> float:
        return self._first.done

    def is_assumed(self) -> bool:
        return self.reading.assumed and not self.confirmed

    def see(self, new: Reading, now: float) -> None:
        old, finished = self.reading, self._has_done(1)
        same_total = new.total == old.total
        later = (new.elapsed or 0) >= (old.elapsed or 0)
        if new.opens and (new.done, new.total) != (old.done, old.total):
            closed = finished or (new.follows_a_close and not old.opens)
            if closed or not same_total:
                self._start_again(new, now, closed)
                return
        if new.done >= old.done and later and (same_total or (finished and new.done > old.done)):
            if new.done > old.done:
                self._longest_gap = max(self._longest_gap, now - self.time)
            self._believe(new, now)
        elif not (same_total and later and finished):  # or else it is a slower rank's
            self._contest(new, now, same_total and later)

    def wait(self, now: float) -> None:
        """Silence says nothing of a bar: `srun` may be holding the leading rank's frames back."""

    def _contest(self, new: Reading, now: float, like_a_slower_rank: bool) -> None:
        rival = self._rival
        self._sightings = self._sightings + (new.done > rival.done) if rival else 1
        self._doubt(new, now)
        gap = self._longest_gap
        if like_a_slower_rank:
            gap = max(gap, min(self.reading.elapsed or 0, _LONGEST_FIRST_BLOCK_SECONDS))
        if self._sightings >= _SIGHTINGS and now - self._rival_since >= max(HOLD_SECONDS, 2 * gap):
            went_round = new.done < self.reading.done and self._has_done(AS_GOOD_AS_FINISHED)
            self._start_again(new, now, went_round)

    def _start_again(self, new: Reading, now: float, closed: bool) -> None:
        if closed and len(self._closed) < _REMEMBERED_BARS:
            self._closed.add(self._first.likeness)
        if closed or new.total != self.reading.total:
            self._earlier_seconds += self.reading.elapsed or 0.0
        self._first, self._longest_gap, self.confirmed = new, 0.0, False
        self.restarts += 1
        self._believe(new, now)

    def _is_whole(self) -> bool:
        again = self._first.likeness in self._closed or len(self._closed) == _REMEMBERED_BARS
        return self._first.whole and self.reading.whole and not (again or self._is_a_later_stage())

    def _is_a_later_stage(self) -> bool:
        if self._earlier_seconds < _NEGLIGIBLE_SECONDS or not self.is_assumed():
            return False
        return self._earlier_seconds * self.share >= _NEGLIGIBLE_SHARE * (self.reading.elapsed or 0)
