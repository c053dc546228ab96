"""Tables of several families that share their rows."""

from collections.abc import Sequence
from typing import Any

from jobbus.model import Family, Origin, Row, Table


def column(family: Family, rows: list[Row], values: list[Any], origin: Origin) -> Table:
    """Like `Family.table`, and faster. The lists are kept."""
    if None in values:
        return family.table(zip(rows, values, strict=True), origin)
    return Table(family, origin, rows, values)


def tabulate_columns(
    families: Sequence[Family],
    rows: list[Row],
    figures: Sequence[Sequence[float | None]],
    origin: Origin,
) -> list[Table]:
    """`figures` has, for each row, a value of each family."""
    columns = map(list, zip(*figures, strict=True)) if rows else [[] for _ in families]
    return [
        column(family, rows, values, origin)
        for family, values in zip(families, columns, strict=True)
    ]
