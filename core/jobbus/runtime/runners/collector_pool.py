"""All of a run's collectors, each on its thread."""

import threading
import time
from collections.abc import Callable, Iterable

from jobbus.config import Entry
from jobbus.runtime.runners.collector import CollectorRunner

_STOP_SECONDS = 2.0


class CollectorPool:
    def __init__(self, make_runner: Callable[[Entry], CollectorRunner]) -> None:
        self._make_runner = make_runner
        self._running: dict[str, tuple[CollectorRunner, threading.Thread]] = {}

    @property
    def busy(self) -> bool:
        return any(thread.is_alive() and not it.finished for it, thread in self._running.values())

    def start(self, entries: Iterable[Entry], once: bool = False) -> None:
        for entry in entries:
            runner = self._make_runner(entry)
            thread = threading.Thread(target=runner.run_once if once else runner.run, daemon=True)
            self._running[entry.name] = runner, thread
            thread.start()

    def stop(self, names: Iterable[str]) -> None:
        leaving = [self._running.pop(name) for name in list(names)]
        for runner, _ in leaving:
            runner.stop()
        end = time.monotonic() + _STOP_SECONDS
        for _, thread in leaving:
            thread.join(max(0.0, end - time.monotonic()))

    def close(self) -> None:
        self.stop(self._running)
