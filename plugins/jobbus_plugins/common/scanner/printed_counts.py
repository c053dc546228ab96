"""Deciding which printed counts are progress, by how they behave."""

from jobbus_plugins.common.scanner.counts import Count, Reading
from jobbus_plugins.common.scanner.printed import Statement

_MAX_COUNTS = 8
_RISES = 2
_UNEVEN_PERCENTAGES = 0.34
_HIGHEST_FIRST_PERCENTAGE = 25
_FEWEST_STEPS = 16
"""Fewer are a script's stages, and of any length."""
_OF_AN_EPOCH = (b"batch", b"batches", b"minibatch")


class PrintedCount:
    """A count with one word and one total, which may yet prove to be a rank or a score."""

    def __init__(self, first: Statement, now: float) -> None:
        self.count: Count | None = None
        """It has one once it has behaved like progress."""
        self.last = self._first = first
        self.epoch: float | None = None
        self._seen_at = now
        self.stride = 0.0
        self._has_fallen = False
        self._rises = self._even_rises = self._rises_over_time = 0

    def see(self, new: Statement, epoch: float | None, now: float) -> None:
        stride, is_new_epoch, self.epoch = new.number - self.last.number, epoch != self.epoch, epoch
        if stride > 0:
            self._rises += 1
            slack = _UNEVEN_PERCENTAGES * stride if new.total == 100 else 0
            # What is printed once an epoch is a result.
            self._even_rises += abs(stride - self.stride) <= slack and not is_new_epoch
            self._rises_over_time += now > self._seen_at
            self.stride, self._seen_at = stride, now
        elif stride < 0:
            self._rises = self._even_rises = self._rises_over_time = 0
            self._has_fallen = True
        self.last = new
        if self.count:
            self.count.see(self._reading(), now)
        elif self._behaves_like_progress():
            self.count = Count("bar", self._reading(), now)

    def _behaves_like_progress(self) -> bool:
        if self.last.kind in ("step", "part"):
            return self._rises >= _RISES
        # Ranks count up all at once, and scores by uneven amounts.
        is_percent = self.last.kind == "bare" and self.last.total == 100
        if is_percent and self._first.number > _HIGHEST_FIRST_PERCENTAGE:
            return False
        return self._even_rises >= (1 if is_percent else _RISES) and self._rises_over_time >= _RISES

    def _reading(self) -> Reading:
        it = self.last
        is_a_score = self._has_fallen and it.kind != "step"  # a step may be a slower rank's
        are_stages = it.word in (b"step", b"") and (it.total or 0) < _FEWEST_STEPS
        return Reading(
            "part" if it.kind == "part" else "count",
            it.number,
            it.total,
            whole=not (it.kind == "part" or is_a_score or are_stages),
            assumed=it.kind == "unknown" or it.word in _OF_AN_EPOCH,
            caveat="last" if are_stages or it.number + self.stride >= (it.total or 0) else "",
        )


class PrintedCounts:
    """One job's printed counts, but for those of its epochs and folds."""

    def __init__(self) -> None:
        self._counts: dict[tuple[str, bytes, float | None], PrintedCount] = {}

    def see(self, statement: Statement, epoch: float | None, now: float) -> Count | None:
        key = statement.kind, statement.word, statement.total
        if printed := self._counts.pop(key, None):
            printed.see(statement, epoch, now)
        self._counts[key] = printed = printed or PrintedCount(statement, now)
        if len(self._counts) > _MAX_COUNTS:
            del self._counts[min(self._counts, key=lambda it: bool(self._counts[it].count))]
        return printed.count

    def believed(self) -> list[Count]:
        """Give one of each name: the last to move, of those that have never restarted."""
        counts = [it.count for it in self._counts.values() if it.count]
        counts.sort(key=lambda it: (not it.restarts, it.time))
        return list({it.reading.name: it for it in counts}.values())

    def have_risen(self) -> bool:
        return any(it.stride for it in self._counts.values())

    def settled(self) -> int:
        """Say how many there are if all are believed, so that their last lines are enough."""
        return len(self._counts) if all(it.count for it in self._counts.values()) else 0
