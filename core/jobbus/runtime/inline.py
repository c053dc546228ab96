"""Calling plugins on the main thread, and still with a deadline."""

import signal
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from jobbus.plugin import PluginError
from jobbus.plugin.worker import ResultT

_RINGS = 4
"""A timeout is counted in this many parts. However long Ctrl-Z lasts, it is only one of them."""
_SHORTEST_PART = 0.005
"""Alarms that come faster than the kernel delivers them leave no time to act on one."""


class _Overdue(BaseException):
    """Not an `Exception`, which the plugin might catch."""


class Inline:
    """Stands in for any number of `Worker`s, and interrupts an overdue call with SIGALRM.

    Where calls follow each other with no pause, handing each to another core and back takes a
    fifth of the time.
    """

    stuck = False

    def __init__(self) -> None:
        self._rings: int | None = None
        """During the present call, if there is one."""

    @contextmanager
    def taking_alarms(self) -> Iterator[None]:
        """Only the main thread can."""
        before = signal.signal(signal.SIGALRM, self._ring)
        try:
            yield
        finally:
            signal.signal(signal.SIGALRM, before)

    def call(self, function: Callable[[], ResultT], timeout: float) -> ResultT:
        part = max(timeout / _RINGS, _SHORTEST_PART)
        try:
            try:
                self._rings = 0
                signal.setitimer(signal.ITIMER_REAL, part, part)
                return function()
            finally:
                self._rings = None
                signal.setitimer(signal.ITIMER_REAL, 0)
        except _Overdue:
            raise PluginError(f"timed out after {timeout:g}s") from None
        except Exception:
            raise
        except BaseException as error:  # sys.exit() in a plugin must not end the replay
            raise PluginError(f"raised {error!r}") from None

    def close(self) -> None:
        """It has no thread to end."""

    def _ring(self, *_: object) -> None:
        if self._rings is not None:
            self._rings += 1
            if self._rings >= _RINGS:
                raise _Overdue
