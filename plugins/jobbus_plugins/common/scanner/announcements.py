"""Totals that a script prints among its settings, such as `epochs=10`, and not by its counts."""

import re
from collections.abc import Container
from itertools import islice

from jobbus_plugins.common.scanner.search import expression

# A word just before it may make it another figure, as in `warmup epochs: 5`.
REGEX = (
    r"(?i)(?:^|[^\w \n-]|\d ) *(?:--)?"
    r"(?:(?P<epoch>(?:(?:num|n|max|total|number of|num_train|train)[_ -])?epochs)"
    r"|(?P<step>(?:max|total|num_train|max_train)[_ -](?:steps|iters))"
    r"|(?P<fold>(?:num_|n_|k_?)?(?:folds|seeds)|n_splits))"
    r"['\"]? ?[=:] ?(?:(?P<total>\d{1,12})(?:\.0)?(?:$|[^\d./\n])|\[(?P<list>[\d, ]+)\])"
)
_EACH = re.compile(REGEX.encode())
_LINES_TRIED = 8


class Announcements:
    """How many folds, epochs and steps there will be. A total that is given two ways is unknown."""

    def __init__(self) -> None:
        self._totals: dict[str, float | None] = {}

    def read(self, lines: bytes, occurring: Container[str]) -> None:
        if REGEX in occurring:
            for _, line in islice(expression(REGEX).last_lines(lines), _LINES_TRIED):
                for match in _EACH.finditer(line):
                    kind = next(it for it in ("epoch", "step", "fold") if match[it])
                    if match["list"] and kind != "fold":
                        continue
                    total = float(match["total"] or match["list"].count(b",") + 1)
                    if total > 1 and self._totals.setdefault(kind, total) != total:
                        self._totals[kind] = None

    def __bool__(self) -> bool:
        return bool(self._totals)

    def total(self, kind: str) -> float | None:
        return self._totals.get(kind)
