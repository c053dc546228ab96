"""Deciding which printed counts are progress, by how they behave."""

from jobbus_plugins.common.scanner.counts import Count, Reading
from jobbus_plugins.common.scanner.printed import Statement

_MAX_COUNTS = 8
_RISES = 2
_OF_AN_EPOCH = (b"batch", b"batches", b"minibatch")


class PrintedCount:
    """A count with one word and one total, which may yet prove to be a rank or a score."""

    def __init__(self, first: Statement, now: float) -> None:
        self.count: Count | None = None
        """It has one once it has behaved like progress."""
        self.last = first
        self._seen_at = now
        self._stride = 0.0
        self._has_fallen = False
        self._rises = self._even_rises = self._rises_over_time = 0

    def see(self, new: Statement, now: float) -> None:
        stride = new.number - self.last.number
        if stride > 0:
            self._rises += 1
            self._even_rises += stride == self._stride
            self._rises_over_time += now > self._seen_at
            self._stride, self._seen_at = stride, now
        elif stride < 0:
            self._rises = self._even_rises = self._rises_over_time = 0
            self._has_fallen = True
        self.last = new
        if self.count:
            self.count.see(self._reading(), now)
        elif self._behaves_like_progress():
            self.count = Count("bar", self._reading(), now)

    @property
    def is_at_its_start(self) -> bool:
        return not self.count and self.last.kind == "step" and self.last.number <= 1

    def _behaves_like_progress(self) -> bool:
        if self.last.kind in ("step", "part"):
            return self._rises >= _RISES
        # Ranks count up all at once, and scores by uneven amounts.
        is_percent = self.last.kind == "bare" and self.last.total == 100
        return (is_percent or self._even_rises >= _RISES) and self._rises_over_time >= _RISES

    def _reading(self) -> Reading:
        it = self.last
        return Reading(
            "part" if it.kind == "part" else "count",
            it.number,
            it.total,
            # A step that falls a little may be a slower rank's; any other count, a score.
            whole=it.kind == "step" or not (it.kind == "part" or self._has_fallen),
            assumed=it.kind == "unknown" or it.word in _OF_AN_EPOCH,
            caveat="last" if it.number + self._stride >= (it.total or 0) else "",
        )


class PrintedCounts:
    """One job's printed counts, but for those of its epochs and folds."""

    def __init__(self) -> None:
        self._counts: dict[tuple[str, bytes, float | None], PrintedCount] = {}

    def see(self, statement: Statement, now: float) -> Count | None:
        key = statement.kind, statement.word, statement.total
        if printed := self._counts.pop(key, None):
            printed.see(statement, now)
        self._counts[key] = printed = printed or PrintedCount(statement, now)
        if len(self._counts) > _MAX_COUNTS:
            del self._counts[min(self._counts, key=lambda it: bool(self._counts[it].count))]
        return printed.count

    def believed(self) -> list[Count]:
        """Give one of each name: the last to move, of those under way that have never restarted."""
        counts = [it.count for it in self._counts.values() if it.count]
        counts.sort(key=lambda it: (not it.restarts and it.share < 1, it.time))
        return list({it.reading.name: it for it in counts}.values())

    def are_settled(self) -> bool:
        """Whether all are believed, so that their last lines say all that is needed."""
        return bool(self._counts) and all(it.count for it in self._counts.values())

    def has_one_at_its_start(self) -> bool:
        """Such as `file 1/20`, of which whatever else is counted may be a part."""
        return any(it.is_at_its_start for it in self._counts.values())
