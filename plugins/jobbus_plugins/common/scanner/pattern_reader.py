"""Following one pattern through a job's output, and through the files that it names."""

import re
from collections.abc import Container, Iterable
from contextlib import suppress
from itertools import islice

from jobbus_plugins.common.scanner.counts import Reading
from jobbus_plugins.common.scanner.patterns import Pattern, several
from jobbus_plugins.common.scanner.search import expression

Groups = dict[str, bytes]

_NUMBER = re.compile(rb"\d{1,18}(?:\.\d{0,18})?(?:[eE][-+]?\d{1,2})?")
_MOST_LINES = 500
"""Of one read, where more than the last line matters."""
_TRIES = 8
_ROUNDING = 1.001


class PatternReader:
    """What one pattern has found since its program's run began."""

    def __init__(self, pattern: Pattern) -> None:
        self.pattern = pattern
        self._has_begun = not pattern.begins
        self._is_a_later_run = False
        self._input: Groups = {}
        self._forget_run()

    def _forget_run(self) -> None:
        self._earlier: Groups = {}
        self._in_doubt = self._has_ended = False
        self._forget_counts()

    def _forget_counts(self) -> None:
        self._counts: dict[bytes, Groups] = {}
        """The last line of each `key`."""
        self._lines: int | None = 0

    def paths(self, setting: tuple[str, ...] | str) -> tuple[str, ...]:
        """Fill in those of `input` or `log` that can be, once the program is known to run."""
        if not (self._has_begun and (self.pattern.begins or self._earlier or self._counts)):
            return ()
        names = {name: it.decode(errors="replace") for name, it in self._earlier.items()}
        paths = []
        for path in several(setting):
            with suppress(KeyError):
                paths.append(path.format_map(names))
        return tuple(paths)

    def read_set_up(self, lines: bytes, occurring: Container[str], is_output: bool) -> int:
        """Take what comes before the counts. Return where those that it applies to may start."""
        pattern, start = self.pattern, 0
        if pattern.begins in occurring and (found := _last(pattern.begins, lines, 0)):
            self._is_a_later_run |= bool(self._counts) and "key" not in self._groups_of_counts()
            self._forget_run()
            self._has_begun, (start, self._earlier) = True, found
        if not self._has_begun:
            return len(lines)
        self._in_doubt |= pattern.unless in occurring and bool(_last(pattern.unless, lines, start))
        before = self._earlier
        at, self._earlier = _with_earlier_lines(before, pattern, lines, start, occurring)
        if is_output and "adds" in self._earlier and (pattern.input or pattern.log):
            self._earlier = before  # the output only echoes what the file has
            return start
        if at < 0 or "adds" in self._earlier:
            return start
        self._is_a_later_run |= bool(self._counts) and "total" in before
        self._has_ended = False
        self._forget_counts()
        return at

    def read_counts(self, lines: bytes, start: int, open_frame: bytes) -> Reading | None:
        if not self._has_begun:
            return None
        regex = expression(self.pattern.regex)
        if self.pattern.counts_lines:
            if self._lines is not None:
                self._lines += regex.count(lines, start)
                self._counts[b""] = {"done": b"%d" % self._lines}
        elif "key" in regex.groups:
            matches = list(islice(regex.last_matches(lines, start), _MOST_LINES))
            for _, groups in reversed(matches):
                if (key := groups.get("key", b"")) in self._counts or len(
                    self._counts
                ) < _MOST_LINES:
                    self._counts[key] = groups
        else:
            for _, groups in islice(regex.last_matches(lines + open_frame, start), _TRIES):
                if self._count(groups):
                    self._counts[b""] = groups
                    break
        self._has_ended |= bool(self._counts and _last(self.pattern.ends, lines, start))
        return self.reading()

    def read_inputs(self, texts: Iterable[bytes]) -> None:
        """Take the files that may be the program's input. They must agree on the total."""
        found = []
        for lines in texts:
            at, groups = _with_earlier_lines({}, self.pattern, lines, 0, self.pattern.regexes)
            if at >= 0:
                found.append({} if _last(self.pattern.unless, lines, 0) else groups)
        self._input = found[0] if found and found.count(found[0]) == len(found) else {}

    def miss_output(self) -> None:
        """Some output was skipped, so a count of lines is lost."""
        if self.pattern.counts_lines:
            self._counts, self._lines = {}, None

    def doubt_run(self) -> None:
        """The output that was skipped may have begun another run, with another total."""
        self._is_a_later_run |= "total" in self._earlier

    def reading(self) -> Reading | None:
        counts = [it for it in map(self._count, self._counts.values()) if it]
        if not counts:
            return None
        done, totals = sum(it[0] for it in counts), [it[1] for it in counts if it[1]]
        total = sum(totals) if len(totals) == len(counts) else None
        if total and (keys := _number(self._earlier, "keys")):
            total *= max(1.0, keys / len(counts))
        pattern = self.pattern
        return Reading(
            pattern.meter,
            total if total and self._has_ended else done,
            total,
            whole=bool(pattern.whole and total),
            assumed=pattern.whole == "if_long" or self._is_a_later_run,
            caveat="uneven" if pattern.uneven else "",
        )

    def _groups_of_counts(self) -> Container[str]:
        return expression(self.pattern.regex).groups

    def _count(self, line: Groups) -> tuple[float, float | None] | None:
        """Work out what is done and the total. Return None for a line that makes no sense."""
        groups = self._earlier | self._input | line
        done, total = _number(groups, "done"), _number(groups, "total", "adds")
        if (percent := _number(groups, "percent")) is not None:
            done, total = percent, 100.0
        if done is None:
            return None
        if (left := _number(groups, "left")) is not None:
            total = done + left
        if total is None:
            total = self.pattern.total
        if total is not None and not (total and done <= total * _ROUNDING):
            # Past a total from elsewhere, it is that which was wrong.
            return None if {"total", "percent"} & line.keys() else (done, None)
        if total is None or self._in_doubt:
            return done, None
        return _joined(groups, min(done, total), total)


def _joined(groups: Groups, done: float, total: float) -> tuple[float, float | None] | None:
    """Count the steps of all the rounds of an outer loop, if there is one."""
    finished, rounds = _number(groups, "outer_done"), _number(groups, "outer_total")
    if (current := _number(groups, "outer")) is not None:
        finished = current - 1
    if (last := _number(groups, "outer_last")) is not None:
        rounds = last + 1
    if finished is None:
        return done, total
    if rounds is None:
        return (max(0.0, finished) * total + done), None
    return (finished * total + done, rounds * total) if 0 <= finished < rounds else None


def _with_earlier_lines(
    groups: Groups, pattern: Pattern, lines: bytes, start: int, occurring: Container[str]
) -> tuple[int, Groups]:
    """Return where the last of them begins, or -1, and the groups with theirs added."""
    last = -1
    for regex in several(pattern.earlier):
        matches = expression(regex).last_matches(lines, start) if regex in occurring else ()
        for at, found in islice(matches, _MOST_LINES):
            last = max(last, at)
            if (adds := _number(found, "adds")) is None:
                groups = groups | found
                break
            groups = groups | {"adds": b"%f" % (adds + (_number(groups, "adds") or 0))}
    return last, groups


def _last(regex: str | None, lines: bytes, start: int) -> tuple[int, Groups] | None:
    return next(expression(regex).last_matches(lines, start), None) if regex else None


def _number(groups: Groups, *names: str) -> float | None:
    """Read the first of those groups that there is. A time such as `1:02:03` gives seconds."""
    text = next((groups[name] for name in names if name in groups), None)
    if text is None:
        return None
    number = 0.0
    for part in text.translate(None, b", _").split(b":", 2):
        if not _NUMBER.fullmatch(part):
            return None
        number = 60 * number + float(part)
    return number
