"""All of a run's sinks, each on its thread."""

import threading
import time

from jobbus.bus.codec import Codec
from jobbus.bus.journal import Journal
from jobbus.bus.local import LocalBus
from jobbus.config import Entry
from jobbus.runtime.monitor import Monitor
from jobbus.runtime.pipeline import TickOutput
from jobbus.runtime.sinking import SinkRunner


class Fanout:
    def __init__(self, bus: LocalBus, journal: Journal, codec: Codec, monitor: Monitor) -> None:
        self._parts = (bus, journal, codec, monitor)
        self._running: dict[SinkRunner, threading.Thread] = {}

    @property
    def all_failed_to_open(self) -> bool:
        return bool(self._running) and all(runner.failed_to_open for runner in self._running)

    def add(self, entry: Entry) -> SinkRunner:
        runner = SinkRunner(entry, *self._parts)
        self._running[runner] = threading.Thread(target=runner.run, daemon=True)
        self._running[runner].start()
        return runner

    def offer(
        self, output: TickOutput, ready: bool, last: bool = False, wait: bool = False
    ) -> None:
        for runner in self._running:
            runner.offer(output, ready, last, wait)

    def join(self) -> None:
        """After the last offer, give each sink its time to write it."""
        began = time.monotonic()
        for runner, thread in self._running.items():
            thread.join(max(0.0, began + runner.stop_seconds - time.monotonic()))

    def close(self) -> None:
        for runner in self._running:
            runner.abandon()
