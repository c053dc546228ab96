"""What the words before a count say that it counts."""

import re

_PARTS = {
    "evaluation": rb"(?:\w+ ){0,2}"
    rb"(?:validat|eval|predict|(?:val|valid|test|testing|dev|sanity)(?![a-z]|\w* ?[=:] ?[\d.]))",
    "download": rb"(?:\w+ )?(?:download|upload|fetch)",
    "load": rb"(?:\w+ )?(?:load|map\b|filter\b|tokeniz|extract|resolv|sav(?:e|ing)\b|writing|cach"
    rb"|pre-?process|prepar|scann|warm|captur|casting|generating \w+ split)",
    "epoch": rb".*(?:epoch|\bep)\W{0,3}\d",
    "stage": rb".*(?:(?:fold|trial|round|stage|phase|shard|seed)\W{0,3}\d|\d ?/ ?\d)",
}
_PREFIX = re.compile(
    rb"""(?:
        [\s\[\]()|,:-]++
        | \d+[-/]\d+[-/]\d+t? | (?:\d\d/\d\d[ ])?\d\d:\d\d(?::\d\d(?:[.,]\d+)?)?  # date, time
        | \d+:[ ] | rank[ ]?\d+\]
        | (?:[\w.]+[ ]-[ ])?(?:info|debug|warning)\b
          (?::[\w.]+:|[ ][\w.]+(?::\d+)?:(?=[ ][a-z\[])|\s*\|[ ]\S+[ ]-)?  # and the logger's name
    )*+""",
    re.VERBOSE,
)


def without_prefix(line: bytes) -> bytes:
    """Cut off what a logger or `srun` has put before a line, which is in lower case."""
    match = _PREFIX.match(line)
    return line[match.end() :] if match else line


def part_named_by(title: bytes) -> str | None:
    """A title is the user's text, so it only chooses among our own words."""
    return next((name for name, words in _PARTS.items() if re.match(words, title)), None)
