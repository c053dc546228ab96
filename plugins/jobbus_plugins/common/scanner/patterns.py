"""How a program prints its progress: from the configuration, or from `programs.yaml`."""

import re
from functools import cache
from importlib.resources import files
from string import Formatter
from typing import Annotated, Literal

import msgspec
from msgspec import Meta, Struct
from msgspec.structs import replace
from ruamel.yaml import YAML

from jobbus.plugin import Settings, doc, matches_any
from jobbus_plugins.common.scanner.markers import NAME
from jobbus_plugins.common.scanner.search import Index, expression

_UNNAMED = "pattern"
_COUNTS = {"done", "percent"}
_UNNAMED_NUMBER = re.compile(r"(?<!\\)\(\[?(?:\\d|0-9)")


class Pattern(Settings, frozen=True, kw_only=True):
    regex: Annotated[
        str, doc("In RE2's syntax, with groups such as `(?P<done>...)` and `(?P<total>...)`.")
    ]
    meter: Annotated[str, doc("The meter's name.")] = _UNNAMED
    total: Annotated[
        Annotated[float, Meta(gt=0, le=1e18)] | None, doc("For when no line gives it.")
    ] = None
    earlier: Annotated[
        tuple[str, ...] | str, doc("Regexes of earlier lines, whose groups `regex` lacks.")
    ] = ()
    begins: Annotated[
        str | None, doc("The regex of a line that begins each run. Nothing counts before it.")
    ] = None
    ends: Annotated[str | None, doc("The regex of a line that says that the run has finished.")] = (
        None
    )
    unless: Annotated[str | None, doc("The regex of a line that puts the total in doubt.")] = None
    input: Annotated[
        tuple[str, ...] | str, doc("Where to look for a file with the `earlier` lines.")
    ] = ()
    log: Annotated[
        tuple[str, ...] | str, doc("Where to look for a file with the lines of `regex`.")
    ] = ()
    whole: Annotated[
        bool | Literal["if_long"], doc("Whether it counts the whole run, and not a part of it.")
    ] = True
    uneven: Annotated[bool, doc("Its steps are too unequal for a finish time or a stall.")] = False
    jobs: Annotated[
        tuple[str, ...], doc("Patterns of the job names or templates that it is for. Default: all.")
    ] = ()

    def __post_init__(self) -> None:
        groups: set[str] = set()
        for setting in ("regex", "earlier", "begins", "ends", "unless"):
            for regex in several(getattr(self, setting)):
                try:
                    groups.update(expression(regex).groups)
                    Index((regex,))
                except ValueError as error:
                    raise ValueError(f"`{setting}` {error}") from None
        has_total = self.total or "total" in groups
        has_a_group = expression(self.regex).groups or _UNNAMED_NUMBER.search(self.regex)
        if self.counts_lines and (has_a_group or not has_total or not self.regex):
            raise ValueError(
                "`regex` needs a group for the count, such as (?P<done>\\d+). "
                "One with no group counts its lines, and needs a total"
            )
        for path in (*several(self.input), *several(self.log)):
            for _, name, form, conversion in Formatter().parse(path):
                if name is not None and (name not in groups or form or conversion):
                    raise ValueError(f"in {path!r}, braces must hold just the name of a group")
        if not re.fullmatch(NAME, self.meter):
            raise ValueError("`meter` must be 1 to 64 letters, digits and any of _ . : / -")

    @property
    def counts_lines(self) -> bool:
        return _COUNTS.isdisjoint(expression(self.regex).groups)

    @property
    def regexes(self) -> tuple[str, ...]:
        return (
            self.regex,
            *several(self.earlier),
            *filter(None, (self.begins, self.ends, self.unless)),
        )

    def applies_to(self, name: str, template: str = "") -> bool:
        return not self.jobs or any(matches_any(it, self.jobs) for it in (name, template) if it)


class Program(Struct, frozen=True, forbid_unknown_fields=True):
    """An entry of `programs.yaml`. The tests check that its sample gives what it says."""

    patterns: tuple[Pattern, ...]
    sample: str
    gives: str
    files: dict[str, str] = {}


def several(setting: tuple[str, ...] | str | None) -> tuple[str, ...]:
    return (setting,) if isinstance(setting, str) else setting or ()


def known_programs() -> dict[str, Program]:
    text = files(__package__).joinpath("programs.yaml").read_text(encoding="utf-8")
    return msgspec.convert(YAML(typ="safe").load(text), dict[str, Program])


@cache
def known_patterns() -> tuple[Pattern, ...]:
    return tuple(
        replace(pattern, meter=name) if pattern.meter == _UNNAMED else pattern
        for name, program in known_programs().items()
        for pattern in program.patterns
    )
