"""What one family's keys hold, and so what a change to its tables must send."""

import math
from collections import OrderedDict
from collections.abc import Iterable
from itertools import accumulate, chain
from typing import NamedTuple, cast

from msgspec import Struct

from jobbus.model import Distribution, Family, Origin, Row, Table, Value
from jobbus.plugin import Context
from jobbus_plugins.sinks.statsd.keys import Keys, tagged_keys, untagged_keys
from jobbus_plugins.sinks.statsd.outbox import Outbox
from jobbus_plugins.sinks.statsd.settings import StatsdSettings

_REMEMBERED_COUNTERS = 50_000


class _Series(Struct, frozen=True, gc=False):
    family: Family
    row: Row
    value: Value


class _Part(NamedTuple):
    """One table. In `mode: both` each row is here twice."""

    table: Table
    keys: list[Keys]
    series: list[_Series]


class FamilySeries:
    """Works out what to send when a family's tables change.

    Follows keys rather than tables, since a row can move from one origin to another.
    """

    def __init__(self, settings: StatsdSettings, context: Context, outbox: Outbox) -> None:
        self._settings = settings
        self._context = context
        self._outbox = outbox
        self._parts: dict[Origin, _Part] = {}
        self._live: dict[Keys, _Series] = {}
        self._counted: dict[Keys, _Series] = {}
        """Each live counter as it was when last counted."""
        self._departed: OrderedDict[Keys, _Series] = OrderedDict()
        """The same for withdrawn ones, which must not be counted again if they come back."""
        self.most_keys = 0

    def update(self, tables: Iterable[Table], starting: bool, zero_the_gone: bool) -> None:
        """While `starting`, a new counter holds what earlier runs have sent already."""
        if not sum(map(self._put, tables)):
            return
        before, self._live = self._live, self._merge()
        self.most_keys = max(self.most_keys, sum(map(len, self._live)))
        for keys, series in self._live.items():
            old = before.pop(keys, None)
            if old is not None and old.value == series.value and old.row == series.row:
                continue
            if series.family.cumulative:
                self._count(keys, series, starting)
            else:
                self._outbox.set(keys[0], cast(float, series.value))
        for keys, series in before.items():
            if keys in self._counted:
                self._departed[keys] = self._counted.pop(keys)
            elif zero_the_gone and series.family.summable and not series.family.cumulative:
                self._outbox.set(keys[0], 0)
        while len(self._departed) > max(_REMEMBERED_COUNTERS, self.most_keys):
            self._departed.popitem(last=False)

    def repeat_gauges(self) -> None:
        for keys, series in self._live.items():
            if not series.family.cumulative:
                self._outbox.set(keys[0], cast(float, series.value))

    def _put(self, table: Table) -> bool:
        """Return whether it changes anything: after a failed write the same tables come again."""
        old = self._parts.get(table.origin)
        if not table.rows:
            return self._parts.pop(table.origin, None) is not None
        if old and old.table is table:
            return False
        family, settings = table.family, self._settings
        spellings = [tagged_keys] if settings.mode != "untagged" else []
        spellings += [untagged_keys] if settings.sends_untagged(family) else []
        if not spellings:
            return self._parts.pop(table.origin, None) is not None
        if old and old.table.family == family and old.table.rows == table.rows:
            keys = old.keys
        else:
            keys = [each for spell in spellings for each in spell(family, table.rows, settings)]
        series = [_Series(family, row, value) for row, value in table.items()]
        self._parts[table.origin] = _Part(table, keys, series * len(spellings))
        return True

    def _claims(self) -> Iterable[tuple[Keys, _Series]]:
        parts = (self._parts[origin] for origin in sorted(self._parts))
        return chain.from_iterable(zip(part.keys, part.series, strict=True) for part in parts)

    def _merge(self) -> dict[Keys, _Series]:
        merged = dict(self._claims())
        complete = len(merged) == sum(len(part.keys) for part in self._parts.values())
        return merged if complete else self._merge_rivals()

    def _merge_rivals(self) -> dict[Keys, _Series]:
        """A shared key stays with the row that has it. A free one goes to the first in order."""
        winners: dict[Keys, _Series] = {}
        shared = []
        for keys, series in self._claims():
            rival = winners.setdefault(keys, series)
            if rival is not series:  # which it also is where a row's two spellings are alike
                shared.append(keys)
                held_by = self._live[keys].row if keys in self._live else None
                winners[keys] = min(rival, series, key=lambda it: (it.row != held_by, it.row))
        if shared:
            example = min(shared)
            winner = winners[example]
            self._context.log.warning(
                "rows of %s share keys, and only one row is sent for each: %s is that of %s",
                winner.family.name,
                example[0],
                dict(zip(winner.family.labels, winner.row, strict=True)),
            )
            self._context.dropped("key_collision", len(shared))
        return winners

    def _count(self, keys: Keys, series: _Series, starting: bool) -> None:
        now = _numbers(series.value)
        if not all(map(math.isfinite, now)):
            self._context.dropped("not_finite")
            return
        old = self._counted.get(keys) or self._departed.pop(keys, None)
        self._counted[keys] = series
        if old is None:
            base = now if starting else [0.0] * len(now)
        elif old.row != series.row:  # a shared key has changed hands
            base = now
        else:
            base = [0.0] * len(now) if _fell(old.value, series.value) else _numbers(old.value)
        for key, earlier, later in zip(keys, base, now, strict=True):
            if later > earlier or old is None:  # a first 0 makes the key known to the server
                self._outbox.add(key, max(later - earlier, 0))


def _numbers(value: Value) -> list[float]:
    """Return one number for each of a row's keys."""
    if isinstance(value, Distribution):
        return [*accumulate(value.counts), value.sum, sum(value.counts)]
    return [value]


def _fell(before: Value, now: Value) -> bool:
    if isinstance(before, Distribution) and isinstance(now, Distribution):
        return any(new < old for new, old in zip(now.counts, before.counts, strict=True))
    return cast(float, now) < cast(float, before)
