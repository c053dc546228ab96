"""Last week's waste, for each user and for staff."""

from datetime import datetime, timedelta
from typing import Any

import msgspec

from jobbus.jobs import Filters, LiveJobs
from jobbus_plugins.sinks.notify.notices import Notice

_SENT_AFTER = timedelta(hours=8)
_LEAST_GPU_HOURS, _LEAST_CPU_HOURS = 1, 100
"""Less waste is not worth a message."""
_RANKED = 10

Totals = dict[str, Any]


def last_week(now: float) -> tuple[float, float]:
    """From Monday to Monday. A week counts as over at eight on the morning after."""
    day = (datetime.fromtimestamp(now) - _SENT_AFTER).replace(
        hour=0, minute=0, second=0, microsecond=0
    )
    end = day - timedelta(days=day.weekday())
    return (end - timedelta(weeks=1)).timestamp(), end.timestamp()


class Digest:
    def __init__(self, jobs: LiveJobs, since: float, until: float) -> None:
        self._week = f"the week from {datetime.fromtimestamp(since):%F}"
        period = Filters(since=since, until=until)
        self.users = _worst_first(list(jobs.report(["user"], period).rows))
        """Those who have wasted enough to be told."""
        self._names = _worst_first(list(jobs.report(["user", "name"], period).rows))

    def for_user(self, totals: Totals) -> Notice:
        own = [it for it in self._names if it["user"] == totals["user"]]
        lines = [_line("In all", totals), *(_line(it["name"], it) for it in own[:_RANKED])]
        return self._notice(f"What your jobs left unused in {self._week}", lines, [totals])

    def for_staff(self, users: list[Totals]) -> Notice:
        lines = [_line(it["user"] or "(no user)", it) for it in users[:_RANKED]]
        return self._notice(f"Who left most unused in {self._week}", lines, users[:_RANKED])

    def _notice(self, headline: str, lines: list[str], rows: list[Totals]) -> Notice:
        event = msgspec.json.encode({"type": "weekly_digest", "rows": rows})
        return Notice(topic="weekly_digest", headline=headline, details=tuple(lines), event=event)


def _waste(row: Totals) -> tuple[float, float]:
    return row["gpu_hours_wasted"] or 0, (row["cpu_hours_observed"] or 0) - (
        row["cpu_hours_used"] or 0
    )


def _worst_first(rows: list[Totals]) -> list[Totals]:
    enough = (
        it for it in rows if _waste(it)[0] >= _LEAST_GPU_HOURS or _waste(it)[1] >= _LEAST_CPU_HOURS
    )
    return sorted(enough, key=_waste, reverse=True)


def _line(label: str, row: Totals) -> str:
    parts = [
        f"{wasted:,.1f} of {observed:,.1f} {unit}-hours"
        for wasted, unit in zip(_waste(row), ("GPU", "CPU"), strict=True)
        if (observed := row[f"{unit.lower()}_hours_observed"])
    ]
    return f"{label[:80]}: {' and '.join(parts)} that were measured"
