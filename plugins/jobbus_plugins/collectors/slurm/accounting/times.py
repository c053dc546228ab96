"""Times and durations as `sacct` prints them and spreadsheets save them. Errors are ValueError."""

import re
from datetime import datetime, timedelta
from functools import lru_cache
from typing import Literal

DateOrder = Literal["dmy", "mdy"]

UNSET = frozenset(["", "Unknown", "None", "N/A"])
SLASHED_DATE = re.compile(r"(\d\d?)/(\d\d?)/\d")

_DATE_AND_TIME = re.compile(
    r"(\d{1,4})([-/.])(\d\d?)\2(\d{1,4})"
    r"(?:,?[ T]+(\d\d?):(\d\d)(?::(\d\d))?(?:\.0*)?\s*([AaPp][Mm])?)?"
)
_DURATION = re.compile(r"(?:(\d{1,6})-)?(?:(\d{1,6}):)?(\d{1,6}):(\d\d)(?:\.\d*)?\s*([AaPp][Mm])?")
_NO_LIMIT = frozenset(["UNLIMITED", "Partition_Limit", "INVALID", "365-00:00:00", "525600"])
_SPREADSHEET_EPOCH = datetime(1899, 12, 30)
_SPREADSHEET_DAYS = range(30_000, 80_000)
_UNIX_SECONDS = range(10**8, 10**10)


def readings(text: str, order: DateOrder | None) -> tuple[float, ...]:
    """Give what a time may mean: nothing if it is unset, and two if the clocks went back then."""
    if len(text) == len("2026-12-25T09:30:00") and text[10] == "T":  # the usual, quickly
        hours, seconds = _hours(text[:13]), _into_the_hour(text[13:])
        return (hours[0] + seconds,) if len(hours) == 1 else tuple(it + seconds for it in hours)
    if (text := text.strip()) in UNSET:
        return ()
    if re.fullmatch(r"\d{1,10}([.,]\d+)?", text):
        number = float(text.replace(",", "."))
        if int(number) in _UNIX_SECONDS:
            return (number,)
        if int(number) in _SPREADSHEET_DAYS and len(text) >= len("45000.00001"):
            return _local(_SPREADSHEET_EPOCH + timedelta(seconds=round(number * 86400)))
    if match := _DATE_AND_TIME.fullmatch(text):
        return _local(_moment(match, order))
    try:
        if (moment := datetime.fromisoformat(text)).tzinfo:
            return (moment.timestamp(),)
    except ValueError:
        pass
    raise ValueError(f"{text[:40]!r} is not a time")


@lru_cache(4096)
def duration(text: str) -> float | None:
    """Read `[days-][hours:]minutes:seconds`."""
    if (text := text.strip()) in UNSET or text in _NO_LIMIT:
        return None
    if not (match := _DURATION.fullmatch(text)):
        raise ValueError(f"{text[:40]!r} is not a duration")
    days, hours, minutes, seconds = (int(it or 0) for it in match.groups()[:4])
    return float(((days * 24 + _hour(hours, match[5])) * 60 + minutes) * 60 + seconds)


def limit_in_minutes(text: str) -> float | None:
    return None if text in UNSET or text in _NO_LIMIT else 60.0 * int(text)


@lru_cache(4096)
def _hours(text: str) -> tuple[float, ...]:
    return _local(datetime.fromisoformat(f"{text}:00"))


@lru_cache(3600)
def _into_the_hour(text: str) -> int:
    moment = datetime.fromisoformat(f"2000-01-01T00{text}")
    return 60 * moment.minute + moment.second


def _moment(match: re.Match[str], order: DateOrder | None) -> datetime:
    first, mark, second, third, hour, minute, seconds, half = match.groups()
    if seconds is None:
        raise ValueError(
            f"{match[0]!r} has lost its seconds: save the column with them, or as text"
        )
    if len(first) == len("2026"):
        year, month, day = first, second, third
    elif mark == "/" and order == "mdy":
        year, month, day = third, first, second
    elif mark == "." or (mark == "/" and order):
        year, month, day = third, second, first
    else:
        raise ValueError(f"{match[0]!r} could be read two ways: use a year of four digits, first")
    full_year = int(year) + 2000 * (len(year) <= 2)
    return datetime(
        full_year, int(month), int(day), _hour(int(hour), half), int(minute), int(seconds)
    )


def _hour(hour: int, half: str | None) -> int:
    return hour % 12 + 12 * (half.lower() == "pm") if half else hour


def _local(moment: datetime) -> tuple[float, ...]:
    first, second = moment.timestamp(), moment.replace(fold=1).timestamp()
    return (first, second) if first < second else (first,)
