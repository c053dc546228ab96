"""Rows of figures, as a plain table or as CSV."""

import csv
import io
from collections.abc import Iterable, Sequence

import click
from rich.cells import cell_len

from jobbus.wording import printable

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r", "\n")
_LONGEST_CELL = 60


def print_table(heading: Sequence[str], rows: Iterable[Sequence[str]], left_aligned: int) -> None:
    """Columns after the first few are figures. Those with nothing in them are left out."""
    cells = [[_shown(it) for it in row] for row in rows]
    kept = [at for at in range(len(heading)) if at < left_aligned or any(row[at] for row in cells)]
    lines = [list(heading), *([it or "-" for it in row] for row in cells)]
    widths = {at: max(cell_len(line[at]) for line in lines) for at in kept}
    for line in lines:
        padded = (
            line[at] + gap if at < left_aligned else gap + line[at]
            for at in kept
            for gap in [" " * (widths[at] - cell_len(line[at]))]
        )
        click.echo("  ".join(padded).rstrip())


def print_csv(rows: Iterable[Iterable[object]]) -> None:
    """Text that a spreadsheet would take for a formula gets an apostrophe before it."""
    for row in rows:
        line = io.StringIO()
        csv.writer(line).writerow(map(_as_text, row))
        click.echo(line.getvalue().removesuffix("\r\n"))


def _shown(text: str) -> str:
    return printable(text if len(text) <= _LONGEST_CELL else f"{text[: _LONGEST_CELL - 3]}...")


def _as_text(cell: object) -> object:
    if not isinstance(cell, str):
        return int(cell) if isinstance(cell, float) and cell.is_integer() else cell
    is_formula = cell.startswith(_FORMULA_STARTS) or cell.lstrip().startswith(_FORMULA_STARTS)
    return "'" * is_formula + printable(cell)
