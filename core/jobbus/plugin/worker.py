"""Calling code that may never return."""

import queue
import threading
from collections.abc import Callable
from concurrent.futures import Future, wait
from typing import Any, TypeVar

from jobbus.plugin.errors import PluginError

ResultT = TypeVar("ResultT")


class Worker:
    """A thread that runs one call at a time, while the caller waits with a deadline.

    A blocked thread cannot be cancelled, so no call starts while an earlier one is stuck. Unlike
    an executor's, the thread does not hold up the process's exit.
    """

    def __init__(self, name: str) -> None:
        self._calls: queue.SimpleQueue[tuple[Callable[[], Any], Future[Any]] | None] = (
            queue.SimpleQueue()
        )
        self._overdue: Future[Any] | None = None
        threading.Thread(target=self._serve, name=name, daemon=True).start()

    @property
    def stuck(self) -> bool:
        return self._overdue is not None and not self._overdue.done()

    def call(self, function: Callable[[], ResultT], timeout: float) -> ResultT:
        if self.stuck:
            raise PluginError("an earlier call has still not returned")
        self._overdue = None
        outcome: Future[ResultT] = Future()
        self._calls.put((function, outcome))
        if not wait([outcome], timeout).done:
            self._overdue = outcome
            raise PluginError(f"timed out after {timeout:g}s")
        return outcome.result()

    def close(self) -> None:
        self._calls.put(None)

    def _serve(self) -> None:
        while call := self._calls.get():
            _settle(*call)
            del call  # or it would keep the last result alive until the next call


def _settle(function: Callable[[], ResultT], outcome: Future[ResultT]) -> None:
    try:
        outcome.set_result(function())
    except Exception as error:
        outcome.set_exception(error)
    except BaseException as error:  # sys.exit() in a plugin must not end the daemon
        outcome.set_exception(PluginError(f"raised {error!r}"))


def describe(error: BaseException) -> str:
    """Put an exception into one line for an operator."""
    foreseen = isinstance(error, PluginError | OSError) and str(error)
    return foreseen or f"{type(error).__name__}: {error}"
