"""Reading a saved listing of `sacct -P`, also after a spreadsheet has had it."""

import csv
from collections.abc import Callable, Iterator
from typing import TextIO

from msgspec.structs import replace

from jobbus.model.history import Run
from jobbus.plugin import PluginError
from jobbus.plugin.accounting import ListingProblem, OnProblem
from jobbus_plugins.collectors.slurm.accounting.rows import COLUMNS, RowReader
from jobbus_plugins.collectors.slurm.accounting.times import SLASHED_DATE, DateOrder

_HOW_TO_SAVE = f"Save it with: sacct -aDP -S DATE -o {','.join(COLUMNS)}"
_LONGEST_LINE = 1 << 20
_MONTHS = 12


def read_listing(
    file: TextIO, date_order: DateOrder | None, on_problem: OnProblem
) -> Iterator[Run]:
    """Yield its runs. Raise PluginError, before the first, if none of it can be read."""
    table = _Table(file)
    try:
        reader = RowReader(
            table.header, lambda it: on_problem(ListingProblem(table.line, it, False))
        )
    except ValueError as error:
        raise PluginError(f"{error}. {_HOW_TO_SAVE}") from None
    if "AllocTRES" not in reader.places:
        on_problem(
            ListingProblem(table.line, "with no column AllocTRES, no GPUs are counted", False)
        )
    reader.date_order = date_order or _date_order(file, reader)
    table, width, name = _Table(file), len(table.header), reader.places.get("JobName")
    last: Run | None = None
    for fields in table.rows(lambda it: on_problem(ListingProblem(table.line, it))):
        try:
            if len(fields) != width:
                fields = _fitted(fields, width, name, table.separator)
            if run := reader.read(fields):
                if last:
                    yield last
                last = run
            elif last and (rss := _step_rss(reader, fields, last)):
                last = replace(last, largest_rss_bytes=max(rss, last.largest_rss_bytes or 0))
        except ValueError as error:
            on_problem(ListingProblem(table.line, str(error)))
    if last:
        yield last


class _Table:
    """A file's lines as lists of fields, from its start."""

    def __init__(self, file: TextIO) -> None:
        file.seek(0)
        self.line = 0
        self._lines = self._numbered(file)
        first = next((it for it in self._lines if it.strip()), "")
        if "\0" in first:
            raise PluginError("it is not text in UTF-8: save it as CSV in UTF-8")
        self.separator = next((it for it in "|\t;," if it in first), "|")
        self._split = self._splitter(first.rstrip("\r\n"))
        self.header = self._split(first.rstrip("\r\n"))

    def rows(self, on_bad_line: Callable[[str], None]) -> Iterator[list[str]]:
        for line in self._lines:
            try:
                fields = self._split(line.rstrip("\r\n"))
            except csv.Error as error:
                on_bad_line(f"its quotes do not match: {error}")
                continue
            if fields != self.header and any(fields):  # listings are often joined end to end
                yield fields

    def _numbered(self, file: TextIO) -> Iterator[str]:
        while line := file.readline(_LONGEST_LINE):
            self.line += 1
            if len(line) == _LONGEST_LINE:
                raise PluginError(f"line {self.line} has over {_LONGEST_LINE:,} characters")
            yield line

    def _splitter(self, header: str) -> Callable[[str], list[str]]:
        def cells(line: str, separator: str) -> list[str]:
            return next(csv.reader([line], delimiter=separator, strict=True), [])

        if self.separator != "|" or '"|"' in header:
            return lambda line: cells(line, self.separator)
        if header[:1] == '"' or header.endswith((",", ";")):  # a spreadsheet cut it at its commas
            cut_at = ";" if header[-1] == ";" else ","
            return lambda line: cut_at.join(cells(line, cut_at)).rstrip(cut_at).split("|")
        return lambda line: (cells(line, ",")[0] if line[:1] == '"' else line).split("|")


def _fitted(fields: list[str], width: int, name: int | None, separator: str) -> list[str]:
    """`sacct` does not escape its separator, so fields beyond the header's belong to the name."""
    if len(fields) < width or name is None or separator == ",":
        raise ValueError(f"it has {len(fields)} fields, and the header has {width}")
    end = name + len(fields) - width + 1
    return [*fields[:name], separator.join(fields[name:end]), *fields[end:]]


def _step_rss(reader: RowReader, fields: list[str], job: Run) -> int | None:
    is_its_step = fields[reader.places["JobID"]].partition(".")[0] == job.job_id
    try:
        return reader.largest_rss(fields) if is_its_step else None
    except ValueError:
        return None


def _date_order(file: TextIO, reader: RowReader) -> DateOrder | None:
    """Where dates have slashes, look for one with a day that cannot be a month."""
    table, example = _Table(file), ""
    places = [reader.places[it] for it in ("Submit", "Start", "End") if it in reader.places]
    for fields in (it for it in table.rows(lambda problem: None) if len(it) == len(table.header)):
        for text in (fields[it] for it in places):
            if date := SLASHED_DATE.match(text):
                if max(int(date[1]), int(date[2])) > _MONTHS:
                    return "dmy" if int(date[1]) > _MONTHS else "mdy"
                example = example or f"{text!r}, on line {table.line},"
            elif text[:4].isdecimal() and not example:
                return None
    if example:
        raise PluginError(f"the date {example} could be read two ways: give --dates dmy or mdy")
    return None
