"""Joining an outer count, such as that of epochs, with the count inside each of its rounds."""

from msgspec.structs import replace

from jobbus_plugins.common.scanner.counts import Count, Reading
from jobbus_plugins.common.scanner.printed import Statement

EPOCHS, FOLDS = "epochs", "folds"
_SIMILAR_TOTAL = 0.7
"""An inner count with less than this of the largest total is an evaluation's."""
_SLACK_ROUNDS = 0.1
_FEWEST_ROUNDS_ALONE = 4
_RISES_ALONE = 2

_Pass = tuple[Count, int]
"""An inner count, and how often it had restarted: one pass of it from start to end."""


class Loop:
    """One level of a job's loops. Its meter counts rounds, with the current one as a fraction."""

    def __init__(self, name: str) -> None:
        self._name = name
        self.count: Count | None = None
        self.round: Statement | None = None
        self.rises = 0
        self.has_inner = False
        self._from_zero = False
        self._inner_total = 0.0
        self._begin()

    def _begin(self) -> None:
        self._clock = _Clock()
        self._current: _Pass | None = None
        self._previous: _Pass | None = None
        """That of the round before."""
        self._inner: Reading | None = None
        self._share = 0.0
        self._is_out_of_step = False
        self._inner_restarts = False
        """The inner count has proved to be of one round, and not of them all."""
        self._rounds_spanned: set[float] = set()

    @property
    def spanning(self) -> Count | None:
        """An inner count that has run on through the rounds, and so covers them all."""
        needed = 1 if self.round and self.round.total else 2
        if self._previous and not self._inner_restarts and len(self._rounds_spanned) >= needed:
            return self._previous[0]
        return None

    @property
    def encloses(self) -> bool:
        """Whether other counts are inside it. They are not if it has all but ended without any."""
        if not self.round:
            return False
        has_ended = self.rises >= _RISES_ALONE and self._finished + 1 >= self._rounds > 0
        return self.has_inner or not has_ended

    def enter(self, new: Statement) -> None:
        old = self.round
        self._from_zero |= new.number == 0
        has_overrun = old and old.exact and not new.total
        if not old or has_overrun or (new.total and new.total != old.total):
            self.round, self.rises = new, 0
            self._begin()
        elif new.total == old.total:
            is_a_slower_rank = 1 < new.number == old.number - 1
            if not is_a_slower_rank and (new.number != old.number or new.finished):
                self._move(old, new)

    def _move(self, old: Statement, new: Statement) -> None:
        self.round = new
        self.rises += new.number > old.number
        if new.number < old.number:
            self._begin()
        elif new.number + new.finished != old.number + old.finished:
            self._previous, self._current = self._current or self._previous, None
            self._is_out_of_step = False

    def step(self, inner: Count, in_order: bool) -> None:
        """Take the inner count. If `in_order`, it is known to come after the round's heading."""
        total, share = inner.reading.total or 0.0, inner.share
        if not (self.encloses and total):
            return
        if total < _SIMILAR_TOTAL * self._inner_total:
            if self._current and self._current[0] is inner and self._inner:
                # It has taken the place of the round's own bar, whose clock has stopped.
                self._inner, self._share = replace(self._inner, elapsed=None), 1.0
            return
        if _SIMILAR_TOTAL * total > self._inner_total:
            self._begin()
        self._inner_total = max(total, self._inner_total)
        this, fits = (inner, inner.restarts), self._could_span(share)
        if this == self._previous:
            if fits and self._share < share < 1:
                self._rounds_spanned.add(self._finished)
            if fits or not in_order:
                return
        self._inner_restarts |= not fits or self._previous is not None
        if self._current is None and (share < 1 or in_order):
            self._current, self.has_inner = this, True
            self._clock.begin_round()
        if this == self._current:
            self._inner, self._share = inner.reading, share
        elif self._current:
            # A second pass in one round: the next heading is held in a buffer, or is none of its.
            self._is_out_of_step = self._inner_restarts = True

    def update(self, now: float) -> None:
        """Bring `count` up to date, once all that a read has stated has been taken."""
        rounds = self._rounds
        # A number with no total beside it may only refer to an epoch.
        is_mention = self.round and self.round.exact and self.round.number > 1 and not self.rises
        believed = (self.has_inner and not is_mention) or (
            self.rises >= _RISES_ALONE and rounds >= _FEWEST_ROUNDS_ALONE
        )
        # Counting from 0, a total is known only to within one round.
        is_vague = (
            self.round
            and self._from_zero
            and not self.round.exact
            and rounds < _FEWEST_ROUNDS_ALONE
        )
        if not (rounds and believed) or is_vague or self.spanning:
            self.count = None
            return
        inner = self._inner if self._current else None
        done = min(rounds, self._finished + (self._share if inner else 0.0))
        caveat = "last" if done >= rounds - 1 and (not inner or inner.caveat == "last") else ""
        if inner and not self._inner_restarts and self._inner_total % rounds == 0:
            caveat = "unsure"  # it may yet span the rounds, and then its pace would mislead
        reading = Reading(
            self._name,
            round(done, 9),
            rounds,
            whole=not self._is_out_of_step,
            elapsed=self._clock.read(inner.elapsed if inner else None, done, self._share, now),
            assumed=bool(inner and inner.assumed and self._name == FOLDS),
            caveat=caveat,
        )
        self.count = self.count or Count("bar", reading, now)
        self.count.see(reading, now)

    @property
    def _finished(self) -> float:
        assert self.round
        return self.round.number + self.round.finished - (not self._from_zero)

    @property
    def _rounds(self) -> float:
        """Counting from 0, people print either how many there are, or the last one's number."""
        if not (self.round and (total := self.round.total)):
            return 0.0
        is_the_last = self.round.number == total or (total % 5 == 4 and not self.round.exact)
        return total + (self._from_zero and is_the_last)

    def _could_span(self, share: float) -> bool:
        into_round = share * self._rounds - self._finished
        return not self._rounds or -_SLACK_ROUNDS <= into_round <= 1 + _SLACK_ROUNDS


class _Clock:
    """One clock for all the rounds, from the inner bar's own, which each round sets back to 0."""

    def __init__(self) -> None:
        self._zero_at: float | None = None
        self._round_began: float | None = None
        self._seconds = self._done = self._round_length = 0.0

    def begin_round(self) -> None:
        self._round_began = None

    def read(self, in_round: float | None, done: float, share: float, now: float) -> float | None:
        if in_round is None:
            return None if self._zero_at is None else max(self._seconds, now - self._zero_at)
        if self._round_began is None:
            self._round_began = 0.0 if self._zero_at is None else now - in_round - self._zero_at
            if self._round_began < self._seconds - 1:  # output that was held back came all at once
                self._round_began = self._seconds + (done - share - self._done) * self._round_length
        self._seconds, self._done = self._round_began + in_round, done
        self._round_length = in_round / share if share else self._round_length
        self._zero_at = min(now - self._seconds, now if self._zero_at is None else self._zero_at)
        return self._seconds
