"""A daemon's report on itself."""

from typing import ClassVar, Literal

from msgspec import Struct

from jobbus.model.events import Snapshot

Role = Literal["collector", "processor", "sink"]
Component = Literal[Role, "journal", "link", "config"]


class PluginStatus(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """How the latest call to a plugin, or to the journal, went."""

    role: str
    """A `Component`, or what a later release has added."""
    name: str
    cluster: str
    error: str = ""
    """Empty if it succeeded."""
    duration: float | None = None
    last_success: float | None = None


class Drops(Struct, frozen=True):
    """How many things one component has left out, for one reason."""

    component: str
    reason: str
    count: int


class Health(Snapshot, frozen=True, kw_only=True):
    """A daemon's report on its own plugins."""

    kind: ClassVar[str] = "health"

    version: str
    plugins: tuple[PluginStatus, ...] = ()
    drops: tuple[Drops, ...] = ()
