"""Base classes and value types for plugins' settings."""

import ipaddress
import re
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Annotated, ClassVar, Literal, Self

from msgspec import Meta, Struct

_UNIT_SECONDS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86400}
_DURATION_PART = re.compile(r"(\d+(?:\.\d+)?) ?(ms|s|m|h|d) ?")

NameKind = Literal["job_names", "users"]
"""What the top-level `hide` can replace with pseudonyms."""


def doc(description: str) -> Meta:
    """Describe a setting for the reference page: `Annotated[int, doc("...")]`."""
    return Meta(description=description)


class Duration(float):
    """Seconds, written `30s`, `1m30s`, `500ms` or as a plain number."""

    _may_be_zero: ClassVar[bool] = False
    _longest_days: ClassVar[int] = 365

    @classmethod
    def parse(cls, text: str) -> Self:
        spelt = f"{text}s" if text[-1:].isdigit() and text.replace(".", "").isdigit() else text
        if not re.fullmatch(f"(?:{_DURATION_PART.pattern})+", spelt):
            raise ValueError(f"expected a duration such as 30s, 5m or 1h30m, got {text!r}")
        parts = _DURATION_PART.findall(spelt)
        seconds = round(sum(float(number) * _UNIT_SECONDS[unit] for number, unit in parts), 6)
        if seconds > cls._longest_days * 86400 or not (seconds or cls._may_be_zero):
            raise ValueError(
                f"a duration must be above zero and at most {cls._longest_days}d, got {text!r}"
            )
        return cls(seconds)

    def __str__(self) -> str:
        for unit in "dh":
            if self and not self % _UNIT_SECONDS[unit]:
                return f"{self / _UNIT_SECONDS[unit]:g}{unit}"
        return f"{self:.6f}".rstrip("0").rstrip(".") + "s"


class Span(Duration):
    """A duration that may be 0."""

    _may_be_zero = True


@dataclass(frozen=True)
class Address:
    """A host and port, written `host:port` or `[::1]:port`. A bare port is on loopback."""

    host: str
    port: int

    @classmethod
    def parse(cls, text: str) -> Self:
        match = re.fullmatch(r"(?:(\[[\w.-]*:[\w:.%-]*\]|\[[\w.-]+\]|[\w.-]*):)?(\d{1,5})", text)
        if not match or int(match[2]) > 65535:
            raise ValueError(f"expected host:port such as 127.0.0.1:9780, got {text!r}")
        if match[1] == "":
            raise ValueError(f"name the host: 127.0.0.1{text}, or 0.0.0.0{text} for every address")
        return cls((match[1] or "127.0.0.1").strip("[]"), int(match[2]))

    @property
    def on_loopback(self) -> bool:
        """Judged with no lookup, so of all names only `localhost` is."""
        try:
            return ipaddress.ip_address(self.host).is_loopback
        except ValueError:
            return self.host == "localhost"

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


def matches_any(name: str, patterns: tuple[str, ...]) -> bool:
    """Whether `name` fits one of the shell-style `patterns`."""
    return any(fnmatchcase(name, pattern) for pattern in patterns)


class Settings(Struct, frozen=True, kw_only=True):
    """A section of the configuration file. Raise ValueError in `__post_init__` to refuse one."""

    def name_patterns(self) -> tuple[str, ...]:
        """Return its patterns of families or event types, so that a misspelt one is reported."""
        return ()

    def names_needed(self) -> dict[str, NameKind]:
        """Name its settings that `hide` would defeat. Collectors always see real names."""
        return {}


class CollectorSettings(Settings, frozen=True, kw_only=True):
    """The settings of every collector. Subclass it with `frozen=True, kw_only=True`."""

    interval: Annotated[Duration, doc("Time from the start of one poll to the next.")] = Duration(
        10
    )
    timeout: Annotated[Duration, doc("A poll that takes longer fails.")] = Duration(8)
    ttl: Annotated[
        Duration | None, doc("How long its last good data is served. Default: three intervals.")
    ] = None
    cluster: Annotated[str | None, doc("Default: the top-level `cluster`.")] = None
    private: Annotated[
        bool | None, doc("Overrules a scheduler's collector on [who may see it](security.md).")
    ] = None

    def __post_init__(self) -> None:
        if self.ttl and self.ttl <= self.interval:
            raise ValueError("`ttl` must be longer than `interval`, or series would come and go")

    @property
    def snapshot_ttl(self) -> float:
        return float(self.ttl or 3 * self.interval)

    def claims(self) -> tuple[str, ...]:
        """Name what no other collector of this type may publish for the same cluster."""
        return ()


class ProcessorSettings(Settings, frozen=True, kw_only=True):
    """The settings of every processor."""

    timeout: Annotated[Duration, doc("A tick goes on without it after this long.")] = Duration(30)


class Selection(Settings, frozen=True, kw_only=True):
    names: Annotated[tuple[str, ...], doc("Patterns of metric families or event types.")] = ()
    clusters: Annotated[tuple[str, ...], doc("Patterns of cluster names.")] = ()

    def matches(self, name: str, cluster: str) -> bool:
        """Whether both lists fit. An empty list fits everything."""
        return (not self.names or matches_any(name, self.names)) and (
            not self.clusters or matches_any(cluster, self.clusters)
        )


class SinkSettings(Settings, frozen=True, kw_only=True):
    """The settings of every sink."""

    include: Annotated[
        tuple[str, ...] | Selection,
        doc("Take only these: patterns of families or event types, or `{names, clusters}`."),
    ] = ()
    exclude: Annotated[tuple[str, ...] | Selection, doc("Leave these out; as `include`.")] = ()
    timeout: Annotated[Duration, doc("A write that takes longer fails.")] = Duration(30)

    def name_patterns(self) -> tuple[str, ...]:
        return (*_selection(self.include).names, *_selection(self.exclude).names)

    def takes(self, name: str, cluster: str) -> bool:
        include, exclude = _selection(self.include), _selection(self.exclude)
        excluded = bool(exclude.names or exclude.clusters) and exclude.matches(name, cluster)
        return include.matches(name, cluster) and not excluded


def _selection(setting: tuple[str, ...] | Selection) -> Selection:
    return setting if isinstance(setting, Selection) else Selection(names=setting)
