"""The daemon's configuration: its own settings, and which plugins run with theirs."""

import dataclasses
import logging
import os
import socket
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from msgspec import Meta, field

from jobbus.config.convert import convert_struct, entries, suggest, without_secrets
from jobbus.config.document import ConfigError, Item, read_document
from jobbus.model.health import Role
from jobbus.plugin import CollectorSettings, NameKind, Processor, Settings, Sink, SinkSettings, doc
from jobbus.plugin.base import Plugin
from jobbus.plugin.deadline_thread import describe
from jobbus.plugin.declarations import check_configured
from jobbus.plugin.discovery import Registry
from jobbus.transport.settings import BusSettings

log = logging.getLogger("jobbus")

_HISTORY = "history"
SECTIONS: dict[str, Role] = {"collectors": "collector", "processors": "processor", "sinks": "sink"}


def _short_host_name() -> str:
    return socket.gethostname().partition(".")[0]


def _user_state_dir() -> Path:
    return Path(os.environ.get("XDG_STATE_HOME") or "~/.local/state", "jobbus").expanduser()


class DaemonSettings(Settings, frozen=True, kw_only=True):
    cluster: Annotated[str, Meta(min_length=1), doc("The `cluster` label.")] = "default"
    node: Annotated[
        str, Meta(min_length=1), doc("The `node` label. Default: the short host name.")
    ] = field(default_factory=_short_host_name)
    state_dir: Annotated[
        Path | None, doc("Where the journal lives. Default: `$XDG_STATE_HOME/jobbus`.")
    ] = None
    max_facts: Annotated[
        int, Meta(ge=1), doc("How many facts the journal keeps for a sink or a hub that fails.")
    ] = 200_000
    bus: Annotated[BusSettings, doc("The [link to other hosts](deployment.md).")] = BusSettings()
    hide: Annotated[
        tuple[NameKind, ...], doc("[Replace these with pseudonyms](security.md#hiding-names).")
    ] = ()
    hide_key_file: Annotated[
        Path | None, doc("The secret that they are made with. Default: one made in `state_dir`.")
    ] = None

    def __post_init__(self) -> None:
        if self.hide_key_file and not self.hide:
            raise ValueError("`hide_key_file` hides nothing without `hide: [job_names, users]`")
        if self.hide and self.bus.connect and not self.hide_key_file:
            raise ValueError(
                "an agent with `hide` needs the `hide_key_file` that its hubs and their other "
                "agents have. Or set `hide` on the hubs alone"
            )

    @property
    def state_path(self) -> Path:
        return self.state_dir or _user_state_dir()


@dataclass(frozen=True)
class Entry:
    """One configured plugin."""

    name: str
    plugin: type[Plugin]
    settings: Settings


@dataclass(frozen=True)
class Unloadable:
    """A configured plugin that is installed, but broken."""

    role: Role
    name: str
    error: str


@dataclass(frozen=True)
class Config:
    daemon: DaemonSettings
    entries: tuple[Entry, ...]
    unloadable: tuple[Unloadable, ...] = ()
    processors_section: dict[str, Any] = dataclasses.field(default_factory=dict)
    """As it was written but for its secrets, for recordings."""

    def of_role(self, role: Role) -> list[Entry]:
        return [entry for entry in self.entries if entry.plugin.role == role]

    @property
    def history(self) -> Entry | None:
        return next(filter(_keeps_history, self.entries), None)


def load_config(path: Path, registry: Registry) -> Config:
    return _config_of(read_document(path), registry)


def config_from_section(processors: dict[str, Any], origin: str, registry: Registry) -> Config:
    """Configure the processors of a `Config.processors_section`, and nothing else."""
    section = Item.of(processors, origin, "processors")
    return _config_of(Item({"processors": section}, origin, 1), registry)


def _config_of(document: Item, registry: Registry) -> Config:
    daemon = convert_struct(document, DaemonSettings, others=SECTIONS)
    listed = [
        (item, _entry(role, name, item, registry))
        for section, role in SECTIONS.items()
        if section in entries(document)
        for name, item in entries(entries(document)[section]).items()
    ]
    usable = [(item, each) for item, each in listed if isinstance(each, Entry)]
    _refuse_rival_collectors(usable, daemon.cluster)
    for item, _ in [it for it in usable if _keeps_history(it[1])][1:]:
        raise item.error("a daemon keeps one history, and another sink has it already")
    _refuse_needs_for_hidden_names(usable, daemon.hide)
    return Config(
        daemon,
        _with_standard_plugins([it for _, entry in usable for it in by_target(entry)], registry),
        tuple(each for _, each in listed if isinstance(each, Unloadable)),
        {
            entry.name: without_secrets(item.plain(), entry.settings)
            for item, entry in usable
            if entry.plugin.role == "processor"
        },
    )


def detect_config(registry: Registry) -> Config:
    """Configure whatever suits this machine, and say what was found."""
    found = []
    for (role, name), installed in registry.plugins.items():
        try:
            if reason := installed.plugin.detect():
                found.append(Entry(name, installed.plugin, installed.plugin.settings_type()()))
                log.info("using the %s %s: %s", name, role, reason)
        except (Exception, SystemExit) as error:
            log.warning("not using the %s %s: %s", name, role, describe(error))
    return Config(DaemonSettings(), _with_standard_plugins(found, registry))


def bare_config(registry: Registry) -> Config:
    """Configure the standard processors, and nothing else."""
    return Config(DaemonSettings(), _with_standard_plugins([], registry))


def _entry(role: Role, name: str, item: Item, registry: Registry) -> Entry | Unloadable:
    type_item = entries(item).get("type")
    type_name = str(type_item.value) if type_item else name
    registry.load_deferred(type_name)
    installed = registry.of_role(role)
    if type_name in installed:
        plugin = installed[type_name].plugin
        try:
            settings = convert_struct(item, plugin.settings_type(), others=["type"])
            check_configured(plugin, settings)
        except ConfigError:
            raise
        except Exception as error:
            return Unloadable(role, name, f"failed to load {plugin.__name__}: {describe(error)}")
        return Entry(name, plugin, settings)
    if reason := registry.why_broken(type_name):
        return Unloadable(role, name, f"failed to load {reason}")
    elsewhere = [other for other, its_name in registry.plugins if its_name == type_name]
    hint = f"it belongs under `{elsewhere[0]}s`" if elsewhere else suggest(type_name, installed)
    raise (type_item or item).error(f"unknown {role} `{type_name}`; {hint}")


def by_target(entry: Entry) -> list[Entry]:
    if not (issubclass(entry.plugin, Sink) and isinstance(entry.settings, SinkSettings)):
        return [entry]
    targets = entry.plugin.targets(entry.settings).items()
    return [Entry(f"{entry.name}.{key}", entry.plugin, it) for key, it in targets] or [entry]


def _keeps_history(entry: Entry) -> bool:
    return issubclass(entry.plugin, Sink) and entry.plugin.keeps_history


def _refuse_rival_collectors(listed: list[tuple[Item, Entry]], default_cluster: str) -> None:
    """Two queues under one name would replace each other, and each end the other's jobs."""
    claimed: dict[tuple[type[Plugin], str, str], str] = {}
    for item, entry in listed:
        if isinstance(entry.settings, CollectorSettings):
            cluster = entry.settings.cluster or default_cluster
            for claim in entry.settings.claims():
                first = claimed.setdefault((entry.plugin, cluster, claim), entry.name)
                if first != entry.name:
                    raise item.error(
                        f"`{first}` already collects {claim} for the cluster `{cluster}`; "
                        "give one of them a `cluster` of its own"
                    )


def _refuse_needs_for_hidden_names(
    listed: list[tuple[Item, Entry]], hidden: tuple[NameKind, ...]
) -> None:
    for item, entry in listed:
        for setting, kind in entry.settings.names_needed().items():
            if kind in hidden:
                raise item.error(
                    f"`{setting}` needs real names, but `hide` has `{kind}`: do without one of them"
                )


def _with_standard_plugins(listed: list[Entry], registry: Registry) -> tuple[Entry, ...]:
    tuned = {entry.plugin for entry in listed}
    standard = [
        Entry(name, each.plugin, each.plugin.settings_type()())
        for name, each in registry.of_role("processor").items()
        if issubclass(each.plugin, Processor) and each.plugin.always_on and each.plugin not in tuned
    ]
    sinks = [it.plugin for it in listed if issubclass(it.plugin, Sink)]
    if any(it.reads_history for it in sinks) and not any(it.keeps_history for it in sinks):
        registry.load_deferred(_HISTORY)
        if history := registry.of_role("sink").get(_HISTORY):
            name = _HISTORY + "_" * any(it.name == _HISTORY for it in listed)
            standard.append(Entry(name, history.plugin, history.plugin.settings_type()()))
    return (*listed, *standard)
