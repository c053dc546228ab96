"""Adding rows up into fewer, from tables that change one at a time."""

from collections import Counter, OrderedDict
from collections.abc import Iterable, Mapping

from jobbus.model import Distribution, Origin, Row, Value

Target = tuple[str, Row]
"""A cluster, and the row in it that others are added to."""

Contribution = tuple[Row, Target, Value]

_REMEMBER_DEPARTED_SECONDS = 3600


def add(left: Value | None, right: Value) -> Value:
    if left is None:
        return right
    return left + right  # type: ignore[operator]  # a family's values are all of one kind


def increase(before: Value | None, now: Value) -> Value:
    """Say how much a counter has risen. After a fall, which is a reset, that is all of it."""
    if isinstance(now, Distribution) and isinstance(before, Distribution):
        counts = tuple(new - old for new, old in zip(now.counts, before.counts, strict=True))
        return now if min(counts) < 0 else Distribution(counts, now.sum - before.sum)
    if isinstance(now, Distribution) or isinstance(before, Distribution) or before is None:
        return now
    return now - before if now >= before else now


class GaugeTotals:
    """Each target is the sum of the rows that it has now."""

    def __init__(self) -> None:
        self._sums: dict[Origin, dict[Target, Value]] = {}
        self._sizes: dict[Origin, Counter[Target]] = {}

    def update(
        self, origin: Origin, rows: Iterable[Contribution], now: float, shown: Mapping[Row, Value]
    ) -> None:
        sums: dict[Target, Value] = {}
        sizes: Counter[Target] = Counter()
        for _, target, value in rows:
            sums[target] = add(sums.get(target), value)
            sizes[target] += 1
        self._sums[origin], self._sizes[origin] = sums, sizes
        if not sums:
            del self._sums[origin], self._sizes[origin]

    def totals(self) -> dict[Target, Value]:
        totals: dict[Target, Value] = {}
        for sums in self._sums.values():
            for target, value in sums.items():
                totals[target] = add(totals.get(target), value)
        return totals

    def sizes(self) -> Counter[Target]:
        """Count the rows in each target."""
        total: Counter[Target] = Counter()
        for sizes in self._sizes.values():
            total.update(sizes)
        return total


class CounterTotals:
    """Each target gains what its rows gain, and keeps that when they go: it never falls."""

    def __init__(self, keep_empty_targets: bool) -> None:
        self._keep_empty_targets = keep_empty_targets
        self._totals: dict[Target, Value] = {}
        self._last: dict[Origin, dict[Row, tuple[Target, Value]]] = {}
        self._departed: OrderedDict[Row, tuple[float, Value]] = OrderedDict()

    def update(
        self, origin: Origin, rows: Iterable[Contribution], now: float, shown: Mapping[Row, Value]
    ) -> None:
        """`shown` has the last values of rows that had series of their own: those are counted."""
        before = self._last.pop(origin, {})
        current: dict[Row, tuple[Target, Value]] = {}
        for row, target, value in rows:
            earlier = before.pop(row, None) or self._departed.pop(row, None)
            counted = shown.get(row, earlier[1] if earlier else None)
            self._totals[target] = add(self._totals.get(target), increase(counted, value))
            current[row] = target, value
        if current:
            self._last[origin] = current
        # A node that falls silent and comes back must not be counted again from zero.
        self._departed.update((row, (now, value)) for row, (_, value) in before.items())
        oldest_kept = now - _REMEMBER_DEPARTED_SECONDS
        while self._departed and next(iter(self._departed.values()))[0] < oldest_kept:
            self._departed.popitem(last=False)

    def raise_to(self, target: Target, floor: Value) -> None:
        total = self._totals[target]
        if type(floor) is Distribution and type(total) is Distribution:
            lower = len(floor.counts) == len(total.counts) and sum(total.counts) < sum(floor.counts)
        else:
            lower = (
                isinstance(floor, int | float) and isinstance(total, int | float) and total < floor
            )
        if lower:
            self._totals[target] = floor

    def totals(self) -> dict[Target, Value]:
        if not self._keep_empty_targets:
            live = {target for rows in self._last.values() for target, _ in rows.values()}
            self._totals = {key: total for key, total in self._totals.items() if key in live}
        return self._totals
