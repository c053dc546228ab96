"""What one frame of a tqdm bar says. Hugging Face and Lightning print these too."""

import re
from collections.abc import Mapping
from functools import lru_cache

from msgspec import Struct

from jobbus_plugins.common.scanner.counts import Reading
from jobbus_plugins.common.scanner.text import MAX_LINE, plain
from jobbus_plugins.common.scanner.titles import part_named_by, without_prefix

_AMOUNT = rb"\d{1,18}+(?:\.\d{1,18}+)?+[kMGTPE]?+"
_CLOCK = rb"(?P<clock>\d{1,6}:\d\d(?::\d\d)?)"
_RATE = rb", +(?P<rate>\?|%s)(?P<unit>[^,\]|]{1,40})[,\]]" % _AMOUNT
_WITH_TOTAL = re.compile(
    rb"%%(?:\|[^|]*+\|| Completed \||) (?P<done>%s)/(?P<total>%s) \[%s<(?P<left>[\d:?]{1,12})%s"
    % (_AMOUNT, _AMOUNT, _CLOCK, _RATE)
)
_WITHOUT_TOTAL = re.compile(
    rb"(?P<title>[^|]*: |)(?P<done>%s) ?[A-Za-z]{1,20} \[%s%s" % (_AMOUNT, _CLOCK, _RATE)
)
_LINE = re.compile(rb"[^\r\n]{0,%d}" % MAX_LINE)
_UP = b"\x1b[A"
_MOVED_DOWN = re.compile(rb"(?:[\]\n]|\x1b\[A) *\r?\n(?: *\d+: )?\Z")
_CLOSED = re.compile(rb"(?:\] *\r?\n|   \r)\Z")
_CONTEXT = 100
_DEEPEST = 4
_LONGEST_LEAP = 10
"""From one frame to the next, in multiples of what the frame's own rate allows."""

_USUAL_LEAP = 1.25
_WHOLE_RUN_TITLE = re.compile(rb"\W*(?:(?:\w+ )?epochs\b(?!\W*\d)|total\b|overall\b|best trial)")


class Frame(Struct, frozen=True, gc=False):
    reading: Reading
    needle: bytes
    """What the bar's other frames have in them too."""
    per_second: float = 0.0


def read_frame(data: bytes, at: int, known: Mapping[str, Frame] = {}) -> Frame | None:
    """Read the frame after the carriage return at `at`, unless it is torn or still arriving.

    `known` has each bar's last frame. One that simply goes on from there needs no other witness.
    """
    frame = _parse(data, at)
    if not frame or frame.reading.opens:
        return frame
    if (last := known.get(frame.reading.name)) and _goes_on(last, frame):
        return frame
    previous = data.rfind(b"\r", max(0, at - MAX_LINE), at)
    if previous < 0 or data.find(b"\n", previous, at) >= 0 or data.endswith(_UP, 0, at):
        return frame
    before = _parse(data, previous)
    return frame if not before or _can_follow(before.reading, frame) else None


def _goes_on(last: Frame, frame: Frame) -> bool:
    old, new = last.reading, frame.reading
    seconds = (new.elapsed or 0) - (old.elapsed or 0)
    possible = last.per_second * (_USUAL_LEAP * seconds + 1)
    same_bar = old.likeness == new.likeness and old.total == new.total
    return same_bar and seconds >= 0 and 0 <= new.done - old.done <= possible


def _can_follow(before: Reading, frame: Frame) -> bool:
    """One rank's head on another's tail can look like a frame, but not like the next one."""
    new = frame.reading
    seconds = (new.elapsed or 0) - (before.elapsed or 0)
    possible = 1 + _LONGEST_LEAP * frame.per_second * (seconds + 1)
    renamed = new.name != before.name and not before.opens
    return not renamed and seconds >= 0 and new.done - before.done <= possible


def _parse(data: bytes, at: int) -> Frame | None:
    found = _LINE.match(data, at + 1)
    if not found or b"]" not in (line := found[0]):
        return None
    if (bar := line.find(b"%|")) >= 0 or (bar := _find_sign_with_no_bar(line)) >= 0:
        cut = bar - 3 if bar > 3 else 0
        title, percent = line[:cut], line[cut:bar].lstrip()
        if not (match := _WITH_TOTAL.match(line, bar)) or not percent.isdigit():
            return None
        count, out_of, clock, left, speed, unit = match.groups()
        done, total = _amount(count), _amount(out_of)
        rounding = 0.51 if out_of.isdigit() else 3
        if not total or done > total or abs(100 * done / total - int(percent)) > rounding:
            return None
        needle = b"/%s [" % out_of
    elif match := _WITHOUT_TOTAL.match(line):
        title, count, clock, speed, unit = match.groups()
        done, total, left = _amount(count), None, b"?"
        needle = line[match.end("done") : match.start("clock")]
    else:
        return None
    context = at - _CONTEXT if at > _CONTEXT else 0
    # Only what follows tells an inner bar from the outer one.
    if found.end() == len(data) and len(line) < MAX_LINE:
        after_a_move = data.find(b"\n", context, at) >= 0 and _MOVED_DOWN.search(data, context, at)
        if after_a_move or line.find(b"\x1b", match.end()) >= 0:
            return None
    name, assumed = _kind(title, line.count(_UP), unit)
    whole = name == "bar" and total is not None
    likeness = hash(title.translate(None, b"0123456789.: ") or total)
    opens = speed == b"?"
    reading = Reading(
        name,
        done,
        total,
        whole,
        _seconds(clock),
        remaining=_seconds(left) if whole else None,
        opens=opens,
        follows_a_close=opens and bool(_CLOSED.search(data, context, at)),
        likeness=likeness,
        title=title,
        assumed=assumed,
    )
    rate = 0.0 if opens else _amount(speed)
    return Frame(reading, needle, 1 / rate if rate and unit.startswith(b"s/") else rate)


def _find_sign_with_no_bar(line: bytes) -> int:
    """Find the percent sign of a frame that is drawn with `ncols=0`, or as vLLM draws it."""
    match = _WITH_TOTAL.search(line)
    return match.start() if match else -1


def _amount(text: bytes) -> float:
    power = b"kMGTPE".find(text[-1]) + 1
    return round(float(text[:-1]) * 1e3**power, 0) if power else float(text)


@lru_cache(maxsize=1024)
def _kind(title: bytes, depth: int, unit: bytes) -> tuple[str, bool]:
    """Return a meter's name, and whether only an assumption could make it the whole run's."""
    title = without_prefix(plain(title).lower())[:100]
    if not depth and _WHOLE_RUN_TITLE.match(title):
        return "bar", False
    part = part_named_by(title)
    if depth:
        name = "evaluation" if part == "evaluation" else "inner"
        return name if depth == 1 else f"{name}-{min(depth, _DEEPEST)}", True
    return part or ("download" if unit.endswith((b"B/s", b"s/B")) else "bar"), True


def _seconds(clock: bytes) -> float | None:
    seconds = 0.0
    for part in clock.split(b":"):
        if not part.isdigit():
            return None
        seconds = 60 * seconds + int(part)
    return seconds
