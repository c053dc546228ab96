"""Reading a job's output with all of its patterns, and with those of the known programs."""

from collections.abc import Container, Iterator
from functools import lru_cache

from jobbus_plugins.common.scanner.counts import Count, Reading
from jobbus_plugins.common.scanner.pattern_reader import PatternReader
from jobbus_plugins.common.scanner.patterns import Pattern, known_patterns
from jobbus_plugins.common.scanner.program_files import FileLines, Wanted
from jobbus_plugins.common.scanner.search import expression


@lru_cache(64)
def _by_regex(own: tuple[Pattern, ...]) -> tuple[tuple[Pattern, ...], dict[str, list[int]]]:
    patterns = (*own, *known_patterns())
    numbers: dict[str, list[int]] = {}
    for number, pattern in enumerate(patterns):
        for regex in pattern.regexes:
            numbers.setdefault(regex, []).append(number)
    return patterns, numbers


class Programs:
    """One job's counts from patterns. A pattern costs nothing until one of its lines occurs."""

    def __init__(self, own: tuple[Pattern, ...]) -> None:
        self._patterns, self._numbers = _by_regex(own)
        self._own = len(own)
        self._readers: dict[int, PatternReader] = {}
        self._counts: dict[int, Count] = {}

    @property
    def regexes(self) -> tuple[str, ...]:
        return tuple(self._numbers)

    def read(self, lines: bytes, open_frame: bytes, occurring: set[str], now: float) -> list[Count]:
        """Return the counts that these lines state."""
        stated = []
        for number, reader in self._concerned(occurring):
            start = reader.read_set_up(lines, occurring, is_output=True)
            pattern = reader.pattern
            if occurring & {pattern.regex, pattern.ends} and not pattern.log:
                stated.append(
                    self._state(number, reader.read_counts(lines, start, open_frame), now)
                )
        return [it for it in stated if it]

    def read_head(self, lines: bytes, occurring: set[str]) -> None:
        for _, reader in self._concerned(occurring):
            reader.read_set_up(lines, occurring, is_output=True)
            reader.doubt_run()

    def read_file(self, file: FileLines, now: float) -> None:
        number = file.wanted.pattern
        reader = self._readers[number]
        if not file.wanted.is_log:
            reader.read_inputs(file.texts)
            self._state(number, reader.reading(), now)
        elif lines := file.texts[0]:
            if not file.continues:
                reader.miss_output()
            start = reader.read_set_up(lines, reader.pattern.regexes, is_output=False)
            self._state(number, reader.read_counts(lines, start, b""), now)

    def miss_output(self) -> None:
        for number, reader in self._readers.items():
            if reader.pattern.counts_lines and not reader.pattern.log:
                reader.miss_output()
                self._counts.pop(number, None)

    def wanted_files(self) -> Iterator[Wanted]:
        for number, reader in self._readers.items():
            for setting, is_log in ((reader.pattern.input, False), (reader.pattern.log, True)):
                if setting and (paths := reader.paths(setting)):
                    yield Wanted(number, paths, is_log)

    def counts(self) -> list[Count]:
        """Give one of each name. If any of the job's own patterns fits, give only those."""
        if len(self._counts) < 2:
            return list(self._counts.values())
        numbers = sorted(self._counts)
        by_name: dict[str, Count] = {}
        for number in [it for it in numbers if it < self._own] or numbers:
            count = self._counts[number]
            rival = by_name.setdefault(count.reading.name, count)
            if _worth(count) > _worth(rival):
                by_name[count.reading.name] = count
        return list(by_name.values())

    def outermost(self) -> list[Count]:
        """Return those that no loop is taken to be around: the job's own, and workflows'."""
        return [
            count
            for number, count in self._counts.items()
            if number < self._own or _has_its_own_loops(self._patterns[number])
        ]

    def _concerned(self, occurring: set[str]) -> Iterator[tuple[int, PatternReader]]:
        for number in {it for regex in occurring for it in self._numbers.get(regex, ())}:
            pattern = self._patterns[number]
            if number not in self._readers and _can_begin(pattern, occurring):
                self._readers[number] = PatternReader(pattern)
            if number in self._readers:
                yield number, self._readers[number]

    def _state(self, number: int, reading: Reading | None, now: float) -> Count | None:
        if not reading:
            return None
        count = self._counts.setdefault(number, Count("bar", reading, now))
        count.see(reading, now)
        return count


def _can_begin(pattern: Pattern, occurring: Container[str]) -> bool:
    return not pattern.begins or pattern.begins in occurring


def _worth(count: Count) -> tuple[bool, float]:
    return count.reading.whole and not count.reading.assumed, count.share


def _has_its_own_loops(pattern: Pattern) -> bool:
    return pattern.uneven or any(it.startswith("outer") for it in expression(pattern.regex).groups)
