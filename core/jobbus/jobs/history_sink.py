"""The sink that writes the history, and what the runtime lends to it and to those that read."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, cast

from jobbus.jobs.earlier_runs import EarlierRunsCache
from jobbus.jobs.history_writer import INPUTS, HistoryWriter
from jobbus.jobs.past import PastJobs
from jobbus.model import Envelope, Event, Queue, Result
from jobbus.plugin import Batch, Context, Duration, Sink, SinkSettings, State, doc
from jobbus.storage.history import History, Location


class Retention(Duration):
    """A duration that may be of many years."""

    _longest_days = 36500


class HistorySettings(SinkSettings, frozen=True, kw_only=True):
    database: Annotated[
        Location | None,
        doc("A SQLite file, or a `postgresql://` URL. Default: `history.sqlite` in `state_dir`."),
    ] = None
    retention: Annotated[
        Retention | None, doc("Delete the jobs that ended longer ago. Default: keep them all.")
    ] = None

    def history(self, state_dir: Path, hiding: str) -> History:
        """As with the journal, each way of hiding names has a file of its own."""
        default = state_dir / f"history{f'-{hiding}' * bool(hiding)}.sqlite"
        return History(self.database or Location(str(default)), hiding)


@dataclass(kw_only=True)
class HistoryContext(Context):
    """What a daemon gives to a sink that reads or writes the history."""

    past: PastJobs
    publish: Callable[[Event, str, float], None]
    """Takes an event, its cluster and its TTL."""
    state: State
    save_state: Callable[[], None]
    """Commits the changes of `state` to the journal."""


class HistorySink(Sink):
    """Keeps every job that has run, for `jobbus history`, `jobbus report` and the web page."""

    reads_history = keeps_history = True
    settings: HistorySettings

    @classmethod
    def inputs(cls, settings: SinkSettings) -> tuple[type[Event | Result], ...]:
        return INPUTS

    def open(self) -> None:
        self._caches: dict[str, EarlierRunsCache] = {}
        self._writer: HistoryWriter | None = None

    def write(self, batch: Batch) -> None:
        """Only a daemon keeps a history: a replay, `once` and `exec` leave it alone."""
        if not isinstance(context := self.context, HistoryContext):
            return
        self._writer = self._writer or HistoryWriter(context.past, self.settings.retention)
        self._writer.write(batch)
        for queue in batch.snapshots:
            if isinstance(queue.event, Queue) and not batch.last:
                cache = self._caches.setdefault(queue.key, EarlierRunsCache(context.past.history))
                context.publish(cache.of(cast(Envelope[Queue], queue)), queue.cluster, queue.ttl)
