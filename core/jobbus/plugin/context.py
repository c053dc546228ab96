"""What the runtime lends to a plugin."""

import logging
import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Protocol, TypeVar

from jobbus.model import Envelope, Event, Snapshot
from jobbus.plugin.cgroups import CgroupLayout
from jobbus.plugin.logs import LogReader
from jobbus.plugin.state import State

SnapshotT = TypeVar("SnapshotT", bound=Snapshot)


class Deadline:
    """The time by which some work must be done. Shutdown brings it forward to now."""

    def __init__(self, seconds: float, stopping: threading.Event | None = None) -> None:
        self.seconds = seconds
        self._end = time.monotonic() + seconds
        self._stopping = stopping or threading.Event()

    def remaining(self) -> float:
        return 0.0 if self._stopping.is_set() else max(0.0, self._end - time.monotonic())


class CountDrop(Protocol):
    def __call__(self, reason: str, count: int = 1) -> None: ...


class ReadLatest(Protocol):
    def __call__(self, kind: type[SnapshotT]) -> Sequence[Envelope[SnapshotT]]: ...


@dataclass(kw_only=True)
class Context:
    """A plugin's `self.context`: where it runs, and how it reports."""

    name: str
    """The plugin's key in the configuration."""
    cluster: str
    node: str
    log: logging.Logger
    """Repeats of a message are held back, so a plugin may warn at every poll."""
    dropped: CountDrop
    """Count something that was left out, in `jobbus_events_dropped_total`."""
    checking: bool = False
    """This is `jobbus check --connect`, beside a daemon perhaps: try things, and change none."""
    found: Callable[[str], None] = lambda text: None
    """Add a line to what that says of the plugin. Its warnings are shown too."""


@dataclass(kw_only=True)
class CollectorContext(Context):
    """A collector's `self.context`."""

    publish: Callable[[Event], None]
    """Publish outside a poll, from any thread."""
    latest: ReadLatest
    """The live snapshots of one type, from every collector."""
    state: State
    """Survives restarts. Change it only in `collect` and `close`."""
    cgroup_layouts: tuple[CgroupLayout, ...]
    """Those that the installed plugins have registered."""
    deadline: Deadline = field(default_factory=lambda: Deadline(0))
    """That of the current poll."""
    offer_logs: Callable[[LogReader], None] = lambda reader: None
    """Let `logs` follow the jobs of this collector's queue, until the collector closes."""
    log_reader: Callable[[str], LogReader | None] = lambda source: None
    """Find what this daemon's collector of that name has offered."""
