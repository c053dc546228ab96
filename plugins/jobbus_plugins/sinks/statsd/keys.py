"""What each row is called in StatsD. A key depends on nothing but its row and the settings."""

import hashlib
import re
from collections.abc import Callable, Sequence
from functools import partial

from msgspec.structs import replace

from jobbus.model import Family, Row
from jobbus_plugins.sinks.statsd.settings import Dialect, StatsdSettings

Keys = tuple[str, ...]
"""A row's one key, or a histogram's: one for each bucket, then its sum's and its count's.

A key is its line without `:value|type`, so DogStatsD's tags follow the first `|` in it.
"""

_MAX_VALUE_LENGTH = 160  # leaves room in Datadog's 200 for a tag, and in a file name's 255

# An underscore stays only before a character that stays, so `__` always begins an escape.
_ESCAPED_IN_PATH = re.compile(r"[^A-Za-z0-9_-]|_(?![A-Za-z0-9-])")
_ESCAPED_IN_TAG = re.compile(r"[^A-Za-z0-9_./-]|_(?![A-Za-z0-9./-])")
_UNSAFE_IN_OLD_NAME = re.compile(r"[^!-~]|[:|@#,;=~\[\]\\]")
_PLACEHOLDER = re.compile(r"\{(\w+)\}")

# What comes before the first tag, before each later one, and between a tag's name and value.
_PUNCTUATION: dict[Dialect, tuple[str, str, str]] = {
    "dogstatsd": ("|#", ",", ":"),
    "influx": (",", ",", "="),
    "graphite": (";", ";", "="),
}


def tagged_keys(family: Family, rows: Sequence[Row], settings: StatsdSettings) -> list[Keys]:
    opening, separator, equals = _PUNCTUATION[settings.tags]
    if settings.tags == "graphite":  # it overwrites the tag `name` with the metric's own
        family = replace(
            family, labels=tuple("_name" if it == "name" else it for it in family.labels)
        )
    if family.statsd_name:
        name = _as_of_old(family.statsd_name)
        tag_lists = _join_labels(family, rows, separator, equals, _as_of_old)
    else:
        name = _prefixed(family.name, settings)
        tag_lists = _join_labels(family, rows, separator, equals, partial(_escape, _ESCAPED_IN_TAG))
    if not family.buckets:
        return [(name + (tags and opening + tags[1:]),) for tags in tag_lists]
    parts = [("_bucket", f"{separator}le{equals}{bound}") for bound in _bounds(family)]
    parts += [("_sum", ""), ("_count", "")]
    return [
        tuple(name + end + ((tags + le) and opening + (tags + le)[1:]) for end, le in parts)
        for tags in tag_lists
    ]


def untagged_keys(family: Family, rows: Sequence[Row], settings: StatsdSettings) -> list[Keys]:
    name = _prefixed(family.name, settings)
    paths = _join_labels(family, rows, ".", ".", partial(_escape, _ESCAPED_IN_PATH))
    buckets = [f".le.{bound.replace('.', '_')}" for bound in _bounds(family)]
    endings = [*buckets, ".sum", ".count"] if family.buckets else [""]
    room = settings.max_key_length - max(map(len, endings))
    stems = [_shorten(name + path, room) for path in paths]
    if family.statsd_key:
        olds = (_shorten(_old_key(family, row) or "", room) for row in rows)
        stems = [old or stem for old, stem in zip(olds, stems, strict=True)]
    return [tuple([stem + ending for ending in endings]) for stem in stems]


def _join_labels(
    family: Family, rows: Sequence[Row], separator: str, equals: str, spell: Callable[[str], str]
) -> list[str]:
    """Write the labels that have a value, each after `separator`. Values are spelt only once."""
    if not (rows and family.labels):
        return [""] * len(rows)
    columns = []
    for label, column in zip(family.labels, zip(*rows, strict=True), strict=True):
        cells = {it: it and f"{separator}{label}{equals}{spell(it)}" for it in set(column)}
        columns.append(map(cells.__getitem__, column))
    return list(map("".join, zip(*columns, strict=True)))


def _old_key(family: Family, row: Row) -> str | None:
    """Fill in the family's template, unless that names a label which the row lacks."""
    values = dict(zip(family.labels, row, strict=True))
    pieces = _PLACEHOLDER.split(family.statsd_key)
    pieces[1::2] = [values.get(label, "") for label in pieces[1::2]]
    return _as_of_old("".join(pieces)) if all(pieces[1::2]) else None


def _as_of_old(text: str) -> str:
    """Nomad replaces just these two. What else could break a line is escaped."""
    return _UNSAFE_IN_OLD_NAME.sub(_in_hex, text.replace(":", "_").replace(" ", "_"))


def _escape(escaped: re.Pattern[str], value: str) -> str:
    return _shorten(escaped.sub(_in_hex, value), _MAX_VALUE_LENGTH)


def _in_hex(match: re.Match[str]) -> str:
    return "".join(f"__{byte:02x}" for byte in match[0].encode())


def _shorten(text: str, length: int) -> str:
    if len(text) <= length:
        return text
    ending = "__h" + hashlib.blake2b(text.encode(), digest_size=8).hexdigest()
    return text[: length - len(ending)] + ending


def _prefixed(name: str, settings: StatsdSettings) -> str:
    return f"{settings.prefix}.{name}" if settings.prefix else name


def _bounds(family: Family) -> list[str]:
    finite = [str(float(bound)).removesuffix(".0").replace("+", "") for bound in family.buckets]
    return [*finite, "inf"]
