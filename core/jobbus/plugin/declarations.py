"""Checking what a plugin declares, so that a mistake breaks that plugin and not the daemon."""

import inspect
from collections.abc import Collection

import msgspec

from jobbus.model import Event, Fact, Family, Result, Snapshot, Table
from jobbus.plugin.base import Collector, Plugin, Processor, Sink
from jobbus.plugin.settings import CollectorSettings, Settings

_ONE_ITEM = "A tuple of one item needs a comma, as in `(Queue,)`"


def check_plugin_class(plugin: type[Plugin]) -> None:
    name = plugin.__name__
    base = next((it for it in (Collector, Processor, Sink) if issubclass(plugin, it)), None)
    if not base:
        raise TypeError(f"{name} is not a Collector, a Processor or a Sink")
    if inspect.isabstract(plugin):
        raise TypeError(f"{name} lacks {', '.join(vars(plugin)['__abstractmethods__'])}()")
    settings_type = plugin.settings_type()
    if not (inspect.isclass(settings_type) and issubclass(settings_type, base.settings_type())):
        raise TypeError(f"{name}'s settings must extend {base.__name__}Settings")
    msgspec.structs.fields(settings_type)  # raises if an annotation names no type
    _check_attributes(plugin, base)
    families = plugin.families
    if not (isinstance(families, Collection) and all(isinstance(it, Family) for it in families)):
        raise TypeError(f"{name}.families must be a tuple of Family. {_ONE_ITEM}")
    if issubclass(plugin, Processor):
        _check_inputs(plugin, plugin.inputs)
        if not (isinstance(plugin.flags, tuple) and all(type(it) is str for it in plugin.flags)):
            raise TypeError(f"{name}.flags must be a tuple of text. {_ONE_ITEM}")
        if plugin.always_on:
            settings_type()  # every configuration will need these defaults
    if issubclass(plugin, Sink):
        try:
            inputs = plugin.inputs(plugin.settings_type()())  # type: ignore[arg-type]
        except Exception:
            return  # it may need settings from the file, and `check_configured` has those
        _check_inputs(plugin, inputs)


def check_configured(plugin: type[Plugin], settings: Settings) -> None:
    """Check the declarations that depend on a plugin's settings."""
    if issubclass(plugin, Sink):
        _check_inputs(plugin, plugin.inputs(settings))  # type: ignore[arg-type]
    declared: dict[str, object] = {"name_patterns": settings.name_patterns()}
    if isinstance(settings, CollectorSettings):
        declared["claims"] = settings.claims()
    for method, names in declared.items():
        is_collection = isinstance(names, Collection) and not isinstance(names, str)
        if not (is_collection and all(isinstance(it, str) for it in names)):  # type: ignore[attr-defined]
            raise TypeError(f"`{method}()` must return a tuple of text. {_ONE_ITEM}")
    if not isinstance(settings.names_needed(), dict):
        raise TypeError("`names_needed()` must return a dict")


def check_event_class(event: type[Event]) -> None:
    if not (inspect.isclass(event) and issubclass(event, Snapshot | Fact)):
        raise TypeError(f"{event!r} is not a subclass of Snapshot or Fact")
    if not isinstance(getattr(event, "kind", None), str):
        raise TypeError(f'{event.__name__} needs a line `kind = "..."`, with no annotation')
    msgspec.msgpack.Decoder(event)  # raises if a field has a type that cannot travel


def _check_attributes(plugin: type[Plugin], base: type[Plugin]) -> None:
    """Each flag, number and method of the base class must still be one."""
    if plugin.role != base.role:
        raise TypeError(f"{plugin.__name__}.role is for jobbus to set")
    for name, default in inspect.getmembers(base):
        given = getattr(plugin, name)
        if name.startswith("_") or given is default:
            continue
        if isinstance(default, int) and not isinstance(given, int | float):
            expected = "True or False" if isinstance(default, bool) else "a number"
            raise TypeError(f"{plugin.__name__}.{name} must be {expected}, not {given!r}")
        if inspect.isroutine(default) and (inspect.isclass(given) or not callable(given)):
            raise TypeError(f"{plugin.__name__}.{name} must be a method, not {given!r}")


def _check_inputs(plugin: type[Plugin], inputs: object) -> None:
    if not isinstance(inputs, tuple):
        raise TypeError(f"{plugin.__name__}.inputs is {inputs!r}, not a tuple. {_ONE_ITEM}")
    for kind in inputs:
        if not (inspect.isclass(kind) and issubclass(kind, Event | Table | Result)):
            raise TypeError(
                f"{plugin.__name__}.inputs has {kind!r}: not Table, nor a type of event or result"
            )
