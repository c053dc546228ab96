"""Searching lines with RE2, which takes linear time whatever a job prints."""

from collections.abc import Iterator
from functools import cache
from typing import Any

from jobbus_plugins.common.scanner.text import MAX_LINE

_BYTES_EACH = 8 << 20
"""The most that RE2 may use for one expression."""
_FIRST_WINDOW_BYTES = 2
"""So that the last line is tried alone."""


class Expression:
    """A regular expression that is tried on each line."""

    def __init__(self, regex: str) -> None:
        import re2  # it costs memory, which a daemon that reads no output should not pay

        try:
            self._compiled = re2.compile(_for_lines(regex), _options())
        except re2.error as error:
            reason = error.args[0].decode(errors="replace")
            raise ValueError(f"is not in RE2's syntax: {reason}") from None
        self.groups = {name.decode(): at for name, at in self._compiled.groupindex.items()}

    def last_lines(self, lines: bytes, start: int = 0) -> Iterator[tuple[int, bytes]]:
        """Yield the lines that may fit and where they begin, the last first.

        The search goes back in steps, so as to stop early.
        """
        end, window = len(lines), _FIRST_WINDOW_BYTES
        while end > start:
            low = max(start, lines.rfind(b"\n", 0, max(0, end - window)) + 1)
            found, at = [], low
            while at < end and (match := self._compiled.search(lines, at, end)):
                begins = lines.rfind(b"\n", 0, hit := match.start()) + 1
                at = lines.find(b"\n", hit) + 1 or end
                if at - begins <= MAX_LINE:
                    found.append((begins, lines[begins : at - 1]))
            yield from reversed(found)
            end, window = low, 4 * max(window, end - low)

    def last_matches(self, lines: bytes, start: int = 0) -> Iterator[tuple[int, dict[str, bytes]]]:
        """Yield where each line that fits begins, and its groups, the last first."""
        for at, line in self.last_lines(lines, start):
            if match := self._compiled.search(line):
                yield at, {name: it for name, group in self.groups.items() if (it := match[group])}

    def count(self, lines: bytes, start: int) -> int:
        return sum(1 for _ in self.last_lines(lines, start))


expression = cache(Expression)


class Index:
    """Says in one pass which of many regular expressions occur in some lines."""

    def __init__(self, regexes: tuple[str, ...]) -> None:
        import re2

        self._regexes = regexes
        self._set = re2.Set.SearchSet(_options(_BYTES_EACH * min(len(regexes), 8)))
        for regex in regexes:
            self._set.Add(_for_lines(regex))
        try:
            self._set.Compile()
        except re2.error:
            raise ValueError("is too large") from None

    def occurring(self, lines: bytes) -> set[str]:
        return {self._regexes[at] for at in self._set.Match(lines) or ()}


def _for_lines(regex: str) -> bytes:
    return b"(?m)" + regex.encode()


def _options(max_bytes: int = _BYTES_EACH) -> Any:
    import re2

    options = re2.Options()
    options.log_errors = False
    options.max_mem = max_bytes
    return options
