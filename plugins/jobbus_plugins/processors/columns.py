"""Tables of several families that share their rows."""

from collections.abc import Sequence

from jobbus.model import Family, Origin, Row, Table


def tabulate_columns(
    families: Sequence[Family],
    rows: list[Row],
    figures: Sequence[Sequence[float | None]],
    origin: Origin,
) -> list[Table]:
    """`figures` has, for each row, a value of each family."""
    columns = map(list, zip(*figures, strict=True)) if rows else [[] for _ in families]
    return [
        family.column(rows, values, origin)
        for family, values in zip(families, columns, strict=True)
    ]
