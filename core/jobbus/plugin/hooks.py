"""The pluggy hooks of a module in the `jobbus` entry-point group."""

from collections.abc import Callable

import pluggy

from jobbus.model import Event
from jobbus.plugin.base import Plugin
from jobbus.plugin.cgroups import CgroupLayout

PROJECT = "jobbus"
API_VERSION = 2
"""It rises when the API grows. A plugin's module may name the one it needs, as `JOBBUS_API`."""

hookspec = pluggy.HookspecMarker(PROJECT)
hookimpl = pluggy.HookimplMarker(PROJECT)
"""Marks a hook: `register_plugins`, `register_events` or `register_cgroup_layouts`."""

Register = Callable[[str, type[Plugin]], None]
"""What `register_plugins` is given. Call it with a name and a plugin's class."""
RegisterEvent = Callable[[type[Event]], None]
"""What `register_events` is given. Call it with a subclass of `Snapshot` or `Fact`."""
RegisterLayout = Callable[[CgroupLayout], None]
"""What `register_cgroup_layouts` is given."""


@hookspec
def register_plugins(register: Register) -> None:
    """Call `register(name, cls)` for each collector, processor and sink."""


@hookspec
def register_events(register: RegisterEvent) -> None:
    """Call `register(cls)` for each new type of snapshot or fact."""


@hookspec
def register_cgroup_layouts(register: RegisterLayout) -> None:
    """Call `register(layout)` for each place where a scheduler puts its jobs' cgroups."""
