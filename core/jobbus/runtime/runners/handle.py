"""Calling one plugin with deadlines."""

from collections.abc import Callable
from functools import partial
from typing import Generic, TypeVar

from jobbus.plugin import Context, Settings
from jobbus.plugin.base import Plugin
from jobbus.plugin.deadline_thread import DeadlineThread, ResultT, describe

PluginT = TypeVar("PluginT", bound=Plugin)

_CLOSE_TIMEOUT = 2.0


class PluginHandle(Generic[PluginT]):
    """Makes and opens a plugin when it is first needed, and calls it on a thread of its own."""

    def __init__(self, plugin: type[PluginT], settings: Settings, context: Context) -> None:
        self._make = partial(plugin, settings, context)
        self._context = context
        self._thread = DeadlineThread(f"{plugin.role} {context.name}")
        self._instance: PluginT | None = None

    @property
    def is_open(self) -> bool:
        return self._instance is not None

    @property
    def stuck(self) -> bool:
        return self._thread.stuck

    def call(self, function: Callable[[PluginT], ResultT], timeout: float) -> ResultT:
        return self._thread.call(lambda: function(self._opened()), timeout)

    def discard(self) -> None:
        """Close the instance, unless it is stuck. The next call gets a new one."""
        instance, self._instance = self._instance, None
        if instance and not self.stuck:
            try:
                self._thread.call(instance.close, _CLOSE_TIMEOUT)
            except Exception as error:
                self._context.log.warning("did not close cleanly: %s", describe(error))

    def close(self) -> None:
        self.discard()
        self._thread.close()

    def _opened(self) -> PluginT:
        instance = self._instance
        if instance is None:
            instance = self._make()
            instance.open()
            self._instance = instance
        return instance
