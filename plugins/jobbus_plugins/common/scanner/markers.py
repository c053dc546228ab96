"""The line `#jobbus progress=25/100 meter=NAME message=text resumable=true`."""

import re
from collections.abc import Iterator

from jobbus.model import MAX_MESSAGE_LENGTH, MAX_METERS
from jobbus.model.names import WHOLE_JOB_METER
from jobbus_plugins.common.scanner.counts import Reading
from jobbus_plugins.common.scanner.text import MAX_LINE, Text, plain

NAME = r"[\w.:/-]{1,64}"
NUMBER = rb"\d{1,18}(?:\.\d{1,18})?"

_MARKER = re.compile(rb"#(?:argo|jobbus)([ \t][^\r\n]{1,%d})[\r\n]" % (MAX_LINE - 10))
_FIELD = re.compile(
    rb"""[ \t]+(?:
        message=(?:"(?P<quoted>(?:[^"\\]|\\.)*+)"
                  |(?P<free>.*?)(?=[ \t](?:meter|progress|resumable)=|$))
        |(?P<key>\w+)(?:=(?P<value>\S*))?
    )(?=[ \t]|$)""",
    re.VERBOSE,
)
_FRACTION = re.compile(rb"(%s)/(%s)" % (NUMBER, NUMBER))
_USUAL_START = re.compile(
    rb"""\#(?:argo|jobbus)[ ](?:
        meter=(\S++)[ ]progress=
        |progress=[\d./]++(?:
            (?:[ ]message=(?:"[^"\\\r\n]{0,300}+"|(?:(?!resumable=)[^"\r\n]){0,300}?))?
            [ ]meter=(\S++)
        )?
    )""",
    re.VERBOSE,
)
_TRUTH = {b"": True, b"true": True, b"false": False}


def read_markers(text: Text) -> list[Reading]:
    """Return each meter's last reading, in the order of the lines."""
    data = text.data
    end = data.rfind(b"progress=", text.start, text.end) + len(b"progress=")
    if end < len(b"progress="):
        return []
    wanted = min(_most_meters(text), MAX_METERS) if b"meter=" in data else 1
    found: dict[str, Reading] = {}
    for fields in _marker_lines(text, b"progress=", end):
        if reading := _reading(fields):
            found.setdefault(reading.name, reading)
            if len(found) == wanted:
                break
    return list(reversed(found.values()))


def _most_meters(text: Text) -> int:
    """Count without parsing, so as to stop early. Each unusual line could be one more."""
    data, start, end = text.data, text.start, text.end
    usual = _USUAL_START.findall(data, start, end)
    named = len(usual) - usual.count((b"", b""))
    unusual = max(
        data.count(b"progress=", start, end) - len(usual), data.count(b"meter=", start, end) - named
    )
    return len({first or last for first, last in set(usual)}) + unusual


def read_resumable(text: Text) -> bool | None:
    for fields in _marker_lines(text, b"resumable", text.end):
        if (said := _TRUTH.get(fields.get(b"resumable", b"unsaid"))) is not None:
            return said
    return None


def _marker_lines(text: Text, word: bytes, end: int) -> Iterator[dict[bytes, bytes]]:
    data = text.data
    while (at := data.rfind(word, text.start, end)) >= 0:
        begins = text.line_start(at) or max(0, at - MAX_LINE)
        end = begins
        marker = _MARKER.search(data, begins, at + MAX_LINE)
        if marker and marker.start() < at:
            yield _fields(plain(marker[1]).rstrip())


def _fields(line: bytes) -> dict[bytes, bytes]:
    fields, at = {}, 0
    while field := _FIELD.match(line, at):
        if field["key"]:
            fields[field["key"]] = field["value"] or b""
        else:
            fields[b"message"] = field["free"] or re.sub(
                rb'\\(["\\])', rb"\1", field["quoted"] or b""
            )
        at = field.end()
    return fields


def _reading(fields: dict[bytes, bytes]) -> Reading | None:
    fraction = _FRACTION.fullmatch(fields.get(b"progress", b""))
    name = fields[b"meter"].decode(errors="replace") if b"meter" in fields else WHOLE_JOB_METER
    if not fraction or not re.fullmatch(NAME, name):
        return None
    done, total = float(fraction[1]), float(fraction[2])
    message = fields.get(b"message", b"").decode(errors="replace").strip()[:MAX_MESSAGE_LENGTH]
    if not message.isprintable():
        message = "".join(each if each.isprintable() else " " for each in message)
    sound = total > 0 and done <= total
    return Reading(name, done, total, name == WHOLE_JOB_METER, message=message) if sound else None
