"""Tables as Prometheus text (format 0.0.4), rendered a column at a time and cached."""

import hashlib
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import accumulate, chain, compress, filterfalse
from operator import itemgetter

import msgspec

from jobbus.model import Distribution, Family, Origin, Row, Table, Value

DEFAULT_MAX_LABEL_LENGTH = 1024

_HISTOGRAM_SUFFIXES = ("_bucket", "_sum", "_count")


class Page:
    """The current text of every family. No series appears twice, whatever the tables hold."""

    def __init__(
        self, max_label_length: int = DEFAULT_MAX_LABEL_LENGTH, reserved: Iterable[str] = ()
    ) -> None:
        self._max_label_length = max_label_length
        self._reserved = frozenset(reserved)
        self._blocks: dict[str, _Block] = {}

    def update(self, tables: Iterable[Table]) -> dict[str, int]:
        """Apply changed tables. Return how many of their rows clash with others, by family."""
        touched: set[str] = set()
        for table in tables:
            name = table.family.name
            self._blocks.setdefault(name, _Block()).put(table, self._max_label_length)
            touched.add(name)
        for name in touched:
            if self._blocks[name].parts:
                self._blocks[name].render()
            else:
                del self._blocks[name]
        left_out = {
            name: block.row_count if self._is_taken(name) else block.clashes
            for name in touched
            if (block := self._blocks.get(name))
        }
        return {name: count for name, count in left_out.items() if count}

    def blocks(self) -> dict[str, bytes]:
        """Return each family's text in name order. An unchanged one is the same object."""
        names = sorted(name for name in self._blocks if not self._is_taken(name))
        return {name: self._blocks[name].text for name in names}

    def tables(self) -> dict[str, list[Table]]:
        """Return what each block was made from."""
        return {
            name: [part.table for part in block.parts.values()]
            for name, block in self._blocks.items()
        }

    def _is_taken(self, name: str) -> bool:
        stems = (name.removesuffix(end) for end in _HISTOGRAM_SUFFIXES if name.endswith(end))
        return name in self._reserved or any(
            stem in self._blocks and self._blocks[stem].family.buckets for stem in stems
        )


@dataclass
class _Part:
    """One table, rendered."""

    table: Table
    series: list[bytes]
    """Each row's line up to its value. Equal label sets give equal bytes."""
    text: bytes | memoryview


class _Block:
    """One family, from all of its origins."""

    family: Family
    text: bytes

    def __init__(self) -> None:
        self.parts: dict[Origin, _Part] = {}
        self.clashes = 0
        self._series_changed = False

    @property
    def row_count(self) -> int:
        return sum(len(part.series) for part in self.parts.values())

    def put(self, table: Table, max_label_length: int) -> None:
        if not table.rows:
            self.parts.pop(table.origin, None)
            return
        old = self.parts.get(table.origin)
        if not (old and old.table.family == table.family):
            series = _series(table.family, table.rows, max_label_length)
        elif old.table.rows == table.rows:
            series = old.series
        else:
            known = dict(zip(old.table.rows, old.series, strict=True))
            new = list(filterfalse(known.__contains__, table.rows))
            known.update(zip(new, _series(table.family, new, max_label_length), strict=True))
            series = list(map(known.__getitem__, table.rows))
        self._series_changed |= not (old and series is old.series)
        self.parts[table.origin] = _Part(table, series, _lines(table.family, series, table.values))

    def render(self) -> None:
        if self._series_changed:
            self.parts = dict(sorted(self.parts.items(), key=itemgetter(0)))
        parts = list(self.parts.values())
        family = self.family = parts[0].table.family
        if self._series_changed or self.clashes:
            alike = [part for part in parts if part.table.family.type == family.type]
            distinct = set(chain.from_iterable(part.series for part in alike))
            self.clashes = self.row_count - len(distinct)
            self._series_changed = False
            parts = alike
        texts = _without_repeats(parts) if self.clashes else [part.text for part in parts]
        help_text = family.help.replace("\\", r"\\").replace("\n", r"\n")
        header = f"# HELP {family.name} {help_text}\n# TYPE {family.name} {family.type}"
        self.text = b"".join([header.encode(), *texts, b"\n"])
        if not self.clashes:  # each part points into the whole, rather than keep a copy
            whole, start = memoryview(self.text), len(header.encode())
            for part in parts:
                part.text = whole[start : (start := start + len(part.text))]


def _without_repeats(parts: Sequence[_Part]) -> list[bytes]:
    seen: set[bytes] = set()
    texts = []
    for part in parts:
        firsts = []
        for series in part.series:
            firsts.append(series not in seen)
            seen.add(series)
        kept = list(compress(part.series, firsts)), list(compress(part.table.values, firsts))
        texts.append(_lines(part.table.family, *kept))
    return texts


def _series(family: Family, rows: Sequence[Row], max_label_length: int) -> list[bytes]:
    if not rows:
        return []
    columns = []
    for name, column in sorted(zip(family.labels, zip(*rows, strict=True), strict=True)):
        cells = {value: _label(name, value, max_label_length) for value in set(column)}
        columns.append(map(cells.__getitem__, column))
    label_sets = map(b"".join, zip(*columns, strict=True)) if columns else [b""] * len(rows)
    # A line starts with its newline, so that lines are a plain interleaving of series and values.
    start = f"\n{family.name}".encode()
    return [b"%s{%s} " % (start, labels[1:]) if labels else start + b" " for labels in label_sets]


def _label(name: str, value: str, max_length: int) -> bytes:
    if not value:
        return b""
    encoded = value.encode()
    if len(encoded) > max_length:
        digest = hashlib.blake2b(encoded, digest_size=6).hexdigest()
        head = encoded[: max_length - len(digest) - 1].decode(errors="ignore")
        encoded = f"{head}~{digest}".encode()
    escaped = encoded.replace(b"\\", rb"\\").replace(b'"', rb"\"").replace(b"\n", rb"\n")
    return b',%s="%s"' % (name.encode(), escaped)


def _lines(family: Family, series: Sequence[bytes], values: Sequence[Value]) -> bytes:
    if family.buckets:
        series, values = _histogram_samples(family, series, values)
    if not series:
        return b""
    pieces = [b""] * (2 * len(series))
    pieces[0::2] = series
    pieces[1::2] = _numbers(values)
    return b"".join(pieces)


def _histogram_samples(
    family: Family, series: Sequence[bytes], values: Sequence[Value]
) -> tuple[list[bytes], list[Value]]:
    start = f"\n{family.name}".encode()
    bounds = [*map(msgspec.json.encode, map(float, family.buckets)), b"+Inf"]
    names: list[bytes] = []
    numbers: list[Value] = []
    for row, value in zip(series, values, strict=True):
        assert isinstance(value, Distribution)
        labels = row.removeprefix(start)
        opening = labels[:-2] + b"," if labels.strip() else b"{"
        names += [b'%s_bucket%sle="%s"} ' % (start, opening, bound) for bound in bounds]
        names += [start + b"_sum" + labels, start + b"_count" + labels]
        numbers += [*accumulate(value.counts), value.sum, sum(value.counts)]
    return names, numbers


def _numbers(values: Sequence[Value]) -> list[bytes]:
    """Format through msgspec's JSON encoder, which is far faster than `repr`.

    1.0 is written as 1, so that a figure reads the same once it has been saved and loaded.
    """
    encoded = msgspec.json.encode(values)
    numbers = encoded[1:-1].removesuffix(b".0").replace(b".0,", b",").split(b",")
    if b"null" in encoded:
        for index, value in enumerate(values):
            if isinstance(value, float) and not math.isfinite(value):
                numbers[index] = b"NaN" if math.isnan(value) else b"+Inf" if value > 0 else b"-Inf"
    return numbers
