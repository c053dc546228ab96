"""Finding the installed plugins."""

import importlib.metadata
import inspect
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import lru_cache, partial
from importlib.metadata import EntryPoint

import pluggy

from jobbus import model
from jobbus.model import Event, Fact, Snapshot
from jobbus.model.commands import CommandView, WrappedCommand
from jobbus.model.health import Role
from jobbus.plugin import hooks
from jobbus.plugin.base import Collector, Plugin, Processor, Sink
from jobbus.plugin.errors import PluginError
from jobbus.plugin.worker import Worker, describe

_IMPORT_TIMEOUT = 20.0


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


def _model_events() -> dict[str, type[Event]]:
    exported = [*(getattr(model, name) for name in model.__all__), CommandView, WrappedCommand]
    classes = [each for each in exported if inspect.isclass(each) and issubclass(each, Event)]
    return {event.kind: event for event in classes if hasattr(event, "kind")}


@dataclass
class Registry:
    plugins: dict[tuple[Role, str], Installed] = field(default_factory=dict)
    events: dict[str, type[Event]] = field(default_factory=_model_events)
    broken: list[Broken] = field(default_factory=list)
    deferred: dict[str, EntryPoint] = field(default_factory=dict)
    """Built-in collectors and sinks that have not been imported, since nothing has named them."""

    @property
    def failures(self) -> dict[str, str]:
        """The reasons by name, which several distributions may share."""
        return {
            each.name: "; ".join(it.reason for it in self.broken if it.name == each.name)
            for each in self.broken
        }

    def load(self, entry: EntryPoint, timeout: float = _IMPORT_TIMEOUT) -> None:
        """One that raises or hangs costs only itself, and adds nothing."""
        worker = Worker(f"import {entry.name}")
        before = dict(self.plugins), dict(self.events), dict(self.deferred)
        try:
            for add in worker.call(partial(_load, entry, self), timeout):
                add()
        except Exception as error:
            self.plugins, self.events, self.deferred = before
            reason = " ".join(f"{entry.value}: {describe(error)}".split())
            self.broken.append(Broken(entry.name, _owner(entry), reason))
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
        _check_class(plugin)
        if entry := self.deferred.pop(name, None):
            self.load(entry)
        if taken := self.plugins.get((plugin.role, name)):
            raise ValueError(f"{taken.distribution} already has a {plugin.role} named {name!r}")
        self.plugins[plugin.role, name] = Installed(name, plugin, distribution)

    def add_event(self, event: type[Event]) -> None:
        if not (inspect.isclass(event) and issubclass(event, Snapshot | Fact)):
            raise TypeError(f"{event!r} is not a subclass of Snapshot or Fact")
        if not isinstance(getattr(event, "kind", None), str):
            raise TypeError(f'{event.__name__} needs a line `kind = "..."`, with no annotation')
        if self.events.setdefault(event.kind, event) is not event:
            raise ValueError(f"there is already an event type named {event.kind!r}")


def _check_class(plugin: type[Plugin]) -> None:
    if not issubclass(plugin, Collector | Processor | Sink):
        raise TypeError(f"{plugin.__name__} is not a Collector, a Processor or a Sink")
    if inspect.isabstract(plugin):
        raise TypeError(f"{plugin.__name__} lacks {', '.join(plugin.__abstractmethods__)}()")
    base = next(each for each in (Collector, Processor, Sink) if issubclass(plugin, each))
    if not issubclass(plugin.settings_type(), base.settings_type()):
        raise TypeError(f"{plugin.__name__}'s settings must extend {base.__name__}Settings")
    if issubclass(plugin, Processor) and plugin.always_on:
        plugin.settings_type()()  # every configuration will need these defaults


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
        if defer and _owner(entry) == hooks.PROJECT and ".processors." not in entry.module:
            registry.deferred[entry.name] = entry
        else:
            registry.load(entry, timeout)
    return registry


def _load(entry: EntryPoint, registry: Registry) -> list[Callable[[], None]]:
    """Call a module's hooks. The additions are returned, so that a late import adds nothing."""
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
    additions: list[Callable[[], None]] = []
    manager.hook.register_events(
        register=lambda event: additions.append(partial(registry.add_event, event))
    )
    manager.hook.register_plugins(
        register=lambda name, plugin: additions.append(
            partial(registry.add_plugin, name, plugin, _owner(entry))
        )
    )
    if not additions:
        raise ValueError("it registers nothing; is its hook marked with @hookimpl?")
    return additions


def _precedence(entry: EntryPoint) -> tuple[bool, str, str]:
    """The first keeps its name in a clash: a built-in, or else the same one on every machine."""
    return _owner(entry) != hooks.PROJECT, entry.name, _owner(entry)


def _owner(entry: EntryPoint) -> str:
    return (entry.dist and _name_of(entry.dist)) or entry.value


@lru_cache
def _name_of(distribution: importlib.metadata.Distribution) -> str:
    """Each look at it would parse all of the package's metadata, its README included."""
    return distribution.name
