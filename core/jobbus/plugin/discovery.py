"""Finding the installed plugins."""

import importlib.metadata
import inspect
import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import lru_cache, partial
from importlib.metadata import EntryPoint

import pluggy

from jobbus import model
from jobbus.model import Event
from jobbus.model.commands import CommandView, WrappedCommand
from jobbus.model.health import Role
from jobbus.model.history import EarlierRuns, RunAccounted
from jobbus.model.own_jobs import RunningCommands, StepUsage
from jobbus.plugin import hooks
from jobbus.plugin.base import Plugin
from jobbus.plugin.cgroups import CgroupLayout
from jobbus.plugin.deadline_thread import DeadlineThread, describe
from jobbus.plugin.declarations import check_event_class, check_plugin_class
from jobbus.plugin.errors import PluginError

_PRIVATE_EVENTS = (
    CommandView,
    WrappedCommand,
    RunAccounted,
    EarlierRuns,
    RunningCommands,
    StepUsage,
)
_IMPORT_TIMEOUT = 20.0
_DEFERRABLE = re.compile(r"\.(collectors|sinks)\.")


@dataclass(frozen=True)
class Installed:
    name: str
    plugin: type[Plugin]
    distribution: str

    @property
    def is_built_in(self) -> bool:
        return self.distribution == hooks.PROJECT


@dataclass(frozen=True)
class Broken:
    """An entry point that could not be used."""

    name: str
    distribution: str
    reason: str
    plugin_names: tuple[str, ...] = ()
    """Those that it registers, if it got that far. The configuration may list any of them."""


def _model_events() -> dict[str, type[Event]]:
    exported = [*(getattr(model, name) for name in model.__all__), *_PRIVATE_EVENTS]
    classes = [each for each in exported if inspect.isclass(each) and issubclass(each, Event)]
    return {event.kind: event for event in classes if hasattr(event, "kind")}


@dataclass
class Registry:
    """All that the installed plugins have registered."""

    plugins: dict[tuple[Role, str], Installed] = field(default_factory=dict)
    events: dict[str, type[Event]] = field(default_factory=_model_events)
    cgroup_layouts: tuple[CgroupLayout, ...] = ()
    broken: list[Broken] = field(default_factory=list)
    deferred: dict[str, EntryPoint] = field(default_factory=dict)
    """Built-in collectors and sinks that have not been imported, since nothing has named them."""

    def why_broken(self, name: str) -> str:
        """Say why the plugin or entry point of that name failed to load, if it did."""
        return "; ".join(it.reason for it in self.broken if name in (it.name, *it.plugin_names))

    def load(self, entry: EntryPoint, timeout: float = _IMPORT_TIMEOUT) -> None:
        """One that raises or hangs costs only itself, and adds nothing."""
        worker = DeadlineThread(f"import {entry.name}")
        before = dict(self.plugins), dict(self.events), dict(self.deferred)
        plugins: list[tuple[str, type[Plugin]]] = []
        try:
            events, plugins, layouts = worker.call(partial(_registered_by, entry), timeout)
            for event in events:
                self.add_event(event)
            for name, plugin in plugins:
                self.add_plugin(name, plugin, _owner(entry))
            self.cgroup_layouts += layouts
        except Exception as error:
            self.plugins, self.events, self.deferred = before
            reason = " ".join(f"{entry.value}: {describe(error)}".split())
            names = tuple(name for name, _ in plugins)
            self.broken.append(Broken(entry.name, _owner(entry), reason, names))
        finally:
            worker.close()

    def load_deferred(self, name: str) -> None:
        """Import the one of that name. If there is none such anywhere, all are candidates."""
        known = any(name == its_name for _, its_name in self.plugins)
        for each in [name] if name in self.deferred or known else list(self.deferred):
            if entry := self.deferred.pop(each, None):
                self.load(entry)

    def of_role(self, role: Role) -> dict[str, Installed]:
        return {name: each for (its_role, name), each in self.plugins.items() if its_role == role}

    def add_plugin(self, name: str, plugin: type[Plugin], distribution: str = "") -> None:
        if not (isinstance(name, str) and inspect.isclass(plugin)):
            raise TypeError("`register` takes a name and a class")
        check_plugin_class(plugin)
        if entry := self.deferred.pop(name, None):
            self.load(entry)
        if taken := self.plugins.get((plugin.role, name)):
            raise ValueError(f"{taken.distribution} already has a {plugin.role} named {name!r}")
        self.plugins[plugin.role, name] = Installed(name, plugin, distribution)

    def add_event(self, event: type[Event]) -> None:
        check_event_class(event)
        if self.events.setdefault(event.kind, event) is not event:
            raise ValueError(f"there is already an event type named {event.kind!r}")


def discover(
    entry_points: Iterable[EntryPoint] | None = None,
    timeout: float = _IMPORT_TIMEOUT,
    defer: bool = False,
) -> Registry:
    """With `defer`, a node does not pay in memory for the built-in plugins that it never uses."""
    if entry_points is None:
        entry_points = importlib.metadata.entry_points(group=hooks.PROJECT)
    registry = Registry()
    for entry in sorted(entry_points, key=_precedence):
        if defer and _owner(entry) == hooks.PROJECT and _DEFERRABLE.search(entry.module):
            registry.deferred[entry.name] = entry
        else:
            registry.load(entry, timeout)
    return registry


def _registered_by(
    entry: EntryPoint,
) -> tuple[list[type[Event]], list[tuple[str, type[Plugin]]], tuple[CgroupLayout, ...]]:
    """Call a module's hooks. What they name is only returned, so a late import adds nothing."""
    manager = pluggy.PluginManager(hooks.PROJECT)
    manager.add_hookspecs(hooks)
    module = entry.load()
    if (needed := getattr(module, "JOBBUS_API", 1)) not in range(1, hooks.API_VERSION + 1):
        raise PluginError(
            f"it was written for version {needed!r} of the plugin API, "
            f"and this jobbus has version {hooks.API_VERSION}"
        )
    manager.register(module, entry.name)
    manager.check_pending()
    events: list[type[Event]] = []
    plugins: list[tuple[str, type[Plugin]]] = []
    manager.hook.register_events(register=lambda event: events.append(event))
    manager.hook.register_plugins(register=lambda name, plugin: plugins.append((name, plugin)))
    layouts: list[CgroupLayout] = []
    manager.hook.register_cgroup_layouts(register=layouts.append)
    if not all(isinstance(it, CgroupLayout) for it in layouts):
        raise TypeError("`register` takes a CgroupLayout, such as `CgroupLayout.of_pattern` gives")
    if not (events or plugins or layouts):
        raise ValueError("it registers nothing; is its hook marked with @hookimpl?")
    return events, plugins, tuple(layouts)


def _precedence(entry: EntryPoint) -> tuple[bool, str, str]:
    """The first keeps its name in a clash: a built-in, or else the same one on every machine."""
    return _owner(entry) != hooks.PROJECT, entry.name, _owner(entry)


def _owner(entry: EntryPoint) -> str:
    return (entry.dist and _name_of(entry.dist)) or entry.value


@lru_cache
def _name_of(distribution: importlib.metadata.Distribution) -> str:
    """Each look at it would parse all of the package's metadata, its README included."""
    return distribution.name
