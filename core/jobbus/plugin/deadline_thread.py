"""Calling code that may never return."""

import queue
import threading
from collections.abc import Callable
from typing import Any, TypeVar, cast

from jobbus.plugin.errors import PluginError
from jobbus.plugin.secrets import redact

ResultT = TypeVar("ResultT")

_Reply = queue.SimpleQueue[tuple[Any, Exception | None]]
"""Gets a call's result, or its error. It costs a fraction of what a Future does."""


class DeadlineThread:
    """A thread that runs one call at a time, while the caller waits with a deadline.

    A blocked thread cannot be cancelled, so no call starts while an earlier one is stuck. Unlike
    an executor's, the thread does not hold up the process's exit.
    """

    def __init__(self, name: str) -> None:
        self._calls: queue.SimpleQueue[tuple[Callable[[], Any], _Reply] | None] = (
            queue.SimpleQueue()
        )
        self._overdue: _Reply | None = None
        threading.Thread(target=self._serve, name=name, daemon=True).start()

    @property
    def stuck(self) -> bool:
        return self._overdue is not None and self._overdue.empty()

    def call(self, function: Callable[[], ResultT], timeout: float) -> ResultT:
        if self.stuck:
            raise PluginError("an earlier call has still not returned")
        self._overdue = None
        reply: _Reply = queue.SimpleQueue()
        self._calls.put((function, reply))
        try:
            result, error = reply.get(timeout=max(0.0, timeout))
        except queue.Empty:
            self._overdue = reply
            raise PluginError(f"timed out after {timeout:g}s") from None
        if error is None:
            return cast(ResultT, result)
        try:
            raise error
        finally:
            del error  # or its traceback would hold it, and all its frames, in a cycle

    def close(self) -> None:
        self._calls.put(None)

    def _serve(self) -> None:
        while call := self._calls.get():
            _settle(*call)
            del call  # or it would keep the last result alive until the next call


def _settle(function: Callable[[], Any], reply: _Reply) -> None:
    try:
        reply.put((function(), None))
    except Exception as error:
        reply.put((None, error))
    except BaseException as error:  # sys.exit() in a plugin must not end the daemon
        reply.put((None, PluginError(f"raised {error!r}")))


def describe(error: BaseException) -> str:
    """Put an exception into one line for an operator."""
    foreseen = isinstance(error, PluginError | OSError) and str(error)
    return redact(foreseen or f"{type(error).__name__}: {error}")
