"""Rows of figures, as a plain table."""

from collections.abc import Iterable, Sequence

import click
from rich.cells import cell_len

from jobbus.wording import printable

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


def _shown(text: str) -> str:
    return printable(text if len(text) <= _LONGEST_CELL else f"{text[: _LONGEST_CELL - 3]}...")
