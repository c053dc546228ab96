"""What one frame of a tqdm bar says. Hugging Face and Lightning print these too."""

import re
from functools import lru_cache
from typing import NamedTuple

from jobbus_plugins.collectors.scanner.counts import Reading
from jobbus_plugins.collectors.scanner.text import MAX_LINE, plain

_AMOUNT = rb"\d{1,18}+(?:\.\d{1,18}+)?+[kMGTPE]?+"
_CLOCK = rb"(?P<clock>\d{1,6}:\d\d(?::\d\d)?)"
_RATE = rb", +(?P<rate>\?|%s)(?P<unit>[^,\]|]{1,40})[,\]]" % _AMOUNT
_WITH_TOTAL = re.compile(
    rb"%%\|[^|]*+\| (?P<done>%s)/(?P<total>%s) \[%s<[\d:?]{1,12}%s"
    % (_AMOUNT, _AMOUNT, _CLOCK, _RATE)
)
_WITHOUT_TOTAL = re.compile(
    rb"(?P<title>[^|]*: |)(?P<done>%s) ?[A-Za-z]{1,20} \[%s%s" % (_AMOUNT, _CLOCK, _RATE)
)
_LINE = re.compile(rb"[^\r\n]{0,%d}" % MAX_LINE)
_UP = b"\x1b[A"
_MOVED_DOWN = re.compile(rb"(?:[\]\n]|\x1b\[A) *\r?\n(?: *\d+: )?\Z")
_CLOSED = re.compile(rb"(?:\] *\r?\n|   \r)\Z")
_EPOCH_HEADING = re.compile(
    rb"(?i)epoch:? \[?\d+(?: ?(?:/|of) ?\d+)?\]?[-=:.\s]*\n(?:[^\r\n]*\n){0,2}(?: *\d+: )?\Z"
)
_CONTEXT = 100
_DEEPEST = 4
_LONGEST_LEAP = 10
"""From one frame to the next, in multiples of what the frame's own rate allows."""

_PARTS = {
    "evaluation": rb"(?:\w+ ){0,2}"
    rb"(?:validat|eval|predict|(?:val|valid|test|testing|dev|sanity)(?![a-z]|\w* ?[=:] ?[\d.]))",
    "download": rb"(?:\w+ )?(?:download|upload|fetch)",
    "load": rb"(?:\w+ )?(?:load|map\b|filter\b|tokeniz|extract|resolv|sav(?:e|ing)\b|writing|cach"
    rb"|pre-?process|prepar|scann|warm|captur|casting|generating \w+ split)",
    "epoch": rb".*(?:epoch|\bep)\W{0,3}\d",
    "stage": rb".*(?:(?:fold|trial|round|stage|phase|shard|seed)\W{0,3}\d|\d ?/ ?\d)",
}


class Frame(NamedTuple):
    reading: Reading
    needle: bytes
    """What the bar's other frames have in them too."""
    per_second: float = 0.0


def read_frame(data: bytes, at: int) -> Frame | None:
    """Read the frame after the carriage return at `at`, unless it is torn or still arriving."""
    frame = _parse(data, at)
    if not frame or frame.reading.opens:
        return frame
    previous = data.rfind(b"\r", max(0, at - MAX_LINE), at)
    if previous < 0 or data.find(b"\n", previous, at) >= 0 or data.endswith(_UP, 0, at):
        return frame
    before = _parse(data, previous)
    return frame if not before or _can_follow(before.reading, frame) else None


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
    if (bar := line.find(b"%|")) >= 0:
        match = _WITH_TOTAL.match(line, bar)
        title, percent = line[: max(0, bar - 3)], line[max(0, bar - 3) : bar].lstrip()
        if not match or not percent.isdigit():
            return None
        done, total = _amount(match["done"]), _amount(match["total"])
        rounding = 0.51 if match["total"].isdigit() else 3
        if not total or done > total or abs(100 * done / total - int(percent)) > rounding:
            return None
        needle = b"/%s [" % match["total"]
    elif match := _WITHOUT_TOTAL.match(line):
        title, done, total = match["title"], _amount(match["done"]), None
        needle = line[match.end("done") : match.start("clock")]
    else:
        return None

    context = max(0, at - _CONTEXT), at
    unfinished = found.end() == len(data) and len(line) < MAX_LINE
    # Only what follows tells an inner bar from the outer one.
    if unfinished and (b"\x1b" in line[match.end() :] or _MOVED_DOWN.search(data, *context)):
        return None
    name = _name(title, line.count(_UP), match["unit"])
    opens = match["rate"] == b"?"
    rate = 0.0 if opens else _amount(match["rate"])
    elapsed = 0.0
    for part in match["clock"].split(b":"):
        elapsed = 60 * elapsed + int(part)
    whole = name == "bar" and total is not None
    reading = Reading(
        name,
        done,
        total,
        whole and not (opens and _EPOCH_HEADING.search(data, *context)),
        elapsed,
        opens=opens,
        follows_a_close=opens and bool(_CLOSED.search(data, *context)),
        likeness=hash(title.translate(None, b"0123456789.: ") or total),
    )
    return Frame(reading, needle, 1 / rate if rate and match["unit"].startswith(b"s/") else rate)


def _amount(text: bytes) -> float:
    power = b"kMGTPE".find(text[-1]) + 1
    return round(float(text[:-1]) * 1e3**power, 0) if power else float(text)


@lru_cache(maxsize=1024)
def _name(title: bytes, depth: int, unit: bytes) -> str:
    """A title is the user's text, so it only chooses among our own words."""
    title = plain(title)[:100].lower().lstrip(b" [(")
    part = next((name for name, words in _PARTS.items() if re.match(words, title)), None)
    if depth:
        name = "evaluation" if part == "evaluation" else "inner"
        return name if depth == 1 else f"{name}-{min(depth, _DEEPEST)}"
    return part or ("download" if unit.endswith((b"B/s", b"s/B")) else "bar")
