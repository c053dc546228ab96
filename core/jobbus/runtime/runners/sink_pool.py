"""All of a run's sinks, each on its thread."""

import threading
import time

from jobbus.config import Entry
from jobbus.runtime.monitor import Monitor
from jobbus.runtime.pipeline import TickOutput
from jobbus.runtime.runners.sink import SinkRunner
from jobbus.storage.journal import Journal
from jobbus.transport.codec import Codec
from jobbus.transport.local import LocalBus


class SinkPool:
    def __init__(self, bus: LocalBus, journal: Journal, codec: Codec, monitor: Monitor) -> None:
        self._parts = (bus, journal, codec, monitor)
        self._running: dict[str, tuple[SinkRunner, threading.Thread]] = {}

    @property
    def all_failed_to_open(self) -> bool:
        return bool(self._running) and all(it.failed_to_open for it, _ in self._running.values())

    def add(self, entry: Entry) -> SinkRunner:
        runner = SinkRunner(entry, *self._parts)
        thread = threading.Thread(target=runner.run, daemon=True)
        self._running[entry.name] = runner, thread
        thread.start()
        return runner

    def await_opening(self, name: str) -> str:
        return self._running[name][0].await_opening()

    def remove(self, name: str) -> SinkRunner:
        """Wait until it has closed, since its successor may want the same port."""
        runner, thread = self._running.pop(name)
        runner.offer(TickOutput(), ready=True, last=True, wait=False)
        thread.join(runner.stop_seconds)
        runner.abandon()
        return runner

    def offer(
        self, output: TickOutput, ready: bool, last: bool = False, wait: bool = False
    ) -> None:
        for runner, _ in self._running.values():
            runner.offer(output, ready, last, wait)

    def join(self) -> None:
        """After the last offer, give each sink its time to write it."""
        began = time.monotonic()
        for runner, thread in self._running.values():
            thread.join(max(0.0, began + runner.stop_seconds - time.monotonic()))

    def close(self) -> None:
        for runner, _ in self._running.values():
            runner.abandon()
