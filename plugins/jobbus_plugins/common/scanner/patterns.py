"""Counts that a regular expression from the configuration finds."""

import re
from functools import cache
from typing import Annotated, Any

from jobbus.plugin import Settings, doc, matches_any
from jobbus_plugins.common.scanner.counts import Reading
from jobbus_plugins.common.scanner.markers import NAME, NUMBER
from jobbus_plugins.common.scanner.text import MAX_LINE, Text


class Pattern(Settings, frozen=True, kw_only=True):
    regex: Annotated[
        str, doc("In RE2's syntax, with the group `(?P<done>...)` and usually `(?P<total>...)`.")
    ]
    meter: Annotated[str, doc("The meter's name.")] = "pattern"
    whole: Annotated[bool, doc("Whether it counts the whole run, and not a part of it.")] = True
    jobs: Annotated[
        tuple[str, ...], doc("Patterns of the job names or templates that it is for. Default: all.")
    ] = ()

    def __post_init__(self) -> None:
        if "done" not in _groups(self.regex):
            raise ValueError("`regex` needs a group for the count, such as (?P<done>\\d+)")
        if not re.fullmatch(NAME, self.meter):
            raise ValueError("`meter` must be 1 to 64 letters, digits and any of _ . : / -")

    def applies_to(self, name: str, template: str = "") -> bool:
        return not self.jobs or any(matches_any(it, self.jobs) for it in (name, template) if it)


def read_pattern(pattern: Pattern, text: Text) -> Reading | None:
    """Read the last line that fits. The search goes back in steps, so as to stop early."""
    expression, end, step = _compiled(pattern.regex), text.end, 256
    while end > text.start:
        start = max(text.start, text.line_start(max(0, end - step)) or end - step)
        lines = text.data[start:end].replace(b"\r", b"\n")
        if expression.search(lines):
            for line in reversed(lines.split(b"\n")):
                end -= len(line) + 1
                complete = len(line) < MAX_LINE and text.line_start(end + 1) == end + 1
                match = line and complete and expression.search(line)
                if match and (reading := _reading(pattern, match)):
                    return reading
        end, step = start, 4 * step
    return None


def _reading(pattern: Pattern, match: Any) -> Reading | None:
    groups = _groups(pattern.regex)
    done = _number(match[groups["done"]])
    if done is None:
        return None
    if "total" not in groups:
        return Reading(pattern.meter, done, None)
    total = _number(match[groups["total"]])
    return Reading(pattern.meter, done, total, pattern.whole) if total and done <= total else None


def _number(text: bytes | None) -> float | None:
    digits = (text or b"").translate(None, b", _")
    return float(digits) if re.fullmatch(NUMBER, digits) else None


@cache
def _groups(regex: str) -> dict[str, int]:
    return {name.decode(): number for name, number in _compiled(regex).groupindex.items()}


@cache
def _compiled(regex: str) -> Any:
    import re2  # it costs memory, which only those with patterns should pay

    options = re2.Options()
    options.log_errors = False
    try:
        return re2.compile(b"(?m)" + regex.encode(), options)
    except re2.error as error:
        reason = error.args[0].decode(errors="replace")
        raise ValueError(f"`regex` is not in RE2's syntax: {reason}") from None
