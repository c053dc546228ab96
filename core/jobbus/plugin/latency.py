"""Timing a collector's calls to its scheduler."""

import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager

from jobbus.model import LATENCY_BUCKETS, Distribution, SchedulerLatency

CALL_LOG = logging.getLogger("jobbus.calls")
"""Each command and HTTP request, at debug level. `jobbus check --connect` counts them."""


class CallTimer:
    """Feeds `jobbus_scheduler_latency_seconds`: time each call, and yield `snapshot()`."""

    def __init__(self, scheduler: str) -> None:
        self._scheduler = scheduler
        self._operations: dict[str, Distribution] = {}

    @contextmanager
    def timing(self, operation: str) -> Iterator[None]:
        started = time.monotonic()
        try:
            yield
        finally:
            call = Distribution.of(time.monotonic() - started, LATENCY_BUCKETS)
            earlier = self._operations.get(operation)
            self._operations[operation] = earlier + call if earlier else call

    def snapshot(self) -> SchedulerLatency:
        return SchedulerLatency(scheduler=self._scheduler, operations=dict(self._operations))
