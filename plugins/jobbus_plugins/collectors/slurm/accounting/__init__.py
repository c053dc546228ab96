"""Reading Slurm's accounting from where it was left off, in bounded windows."""

import time
from collections.abc import Iterable, Iterator
from typing import Protocol

from msgspec.structs import replace

from jobbus.model import make_key
from jobbus.model.history import Run, RunAccounted
from jobbus.plugin import CollectorContext, Deadline, PluginError
from jobbus_plugins.collectors.slurm.accounting.rows import COLUMNS, RowReader

_DAY = 86400
_FIRST_LOOK_BACK_SECONDS = _DAY
_OVERLAP_SECONDS = 120
"""The last of what was read is read again, since the accounting lags a little."""
_SETTLING_SECONDS = 900
"""slurmctld keeps its records while slurmdbd is down, and sends them when it is back. So once
slurmdbd has answered for this long, everything but the last of it is read a second time."""
_SHORTEST_WINDOW_SECONDS = 10
_MANY_RUNS = 10_000
_WINDOWS_PER_POLL = 8
_LONGEST_PAUSE_POLLS = 10


class Source(Protocol):
    def ended_runs(self, since: int, until: int, deadline: Deadline) -> Iterable[list[str]]:
        """Give the `COLUMNS` of each attempt that ended between those times."""


class Accounting:
    """Gives each attempt that is over as a fact. The journal drops those that it has already."""

    def __init__(self, source: Source, context: CollectorContext) -> None:
        self._source, self._context = source, context
        self._reader = RowReader(COLUMNS, lambda doubt: None)
        self._saved = context.state.mapping("accounting", float)
        self._read_to = dict(self._saved)
        self._window = float(_DAY)
        self._answering_since: float | None = None
        self._failures = self._polls_to_skip = 0

    def poll(self, at_once: bool) -> Iterator[RunAccounted]:
        """Unless `at_once`, the first poll ever asks nothing, to spare `jobbus once` the cost."""
        # Saved a poll late, by when the facts are in the journal too.
        self._saved.update(self._read_to)
        now = time.time()
        if not self._read_to:
            start = now - _FIRST_LOOK_BACK_SECONDS
            self._read_to = {"first reading": start, "second reading": now - _SETTLING_SECONDS}
            self._saved.update(self._read_to)
            if not at_once:
                return
        if self._polls_to_skip:
            self._polls_to_skip -= 1
            return
        try:
            yield from self._read(now)
        except PluginError:
            self._polls_to_skip = min(self._failures, _LONGEST_PAUSE_POLLS)
            self._failures, self._answering_since = self._failures + 1, None
            raise
        self._failures, self._answering_since = 0, self._answering_since or now

    def past(self, since: float, until: float) -> Iterator[Run]:
        """Read a whole period, however long that takes."""
        while since < until:
            try:
                runs, since = self._window_from(since, until, self._context.deadline.seconds)
            except PluginError:
                if self._window <= _SHORTEST_WINDOW_SECONDS:
                    raise
            else:
                yield from runs

    def _read(self, now: float) -> Iterator[RunAccounted]:
        ends = {"first reading": now}
        has_settled = now > (self._answering_since or now) + _SETTLING_SECONDS
        if has_settled and now > self._read_to["second reading"] + 2 * _SETTLING_SECONDS:
            ends["second reading"] = min(now - _SETTLING_SECONDS, self._read_to["first reading"])
        # The queue is published only when the whole poll is over.
        deadline, facts = Deadline(self._context.deadline.remaining() / 2), 0
        for reading, until in ends.items():
            since = min(self._read_to[reading], until - _OVERLAP_SECONDS)
            for windows_read in range(_WINDOWS_PER_POLL):
                has_time = deadline.remaining() >= deadline.seconds / 2
                if since >= until or facts >= _MANY_RUNS or not has_time:
                    break
                try:
                    runs, since = self._window_from(since, until, deadline.remaining())
                except PluginError:
                    if windows_read:  # it had grown too wide for the site
                        return
                    raise
                yield from map(self._fact, runs)
                self._read_to[reading] = min(since, until - _OVERLAP_SECONDS)
                facts += len(runs)

    def _window_from(self, since: float, until: float, seconds: float) -> tuple[list[Run], float]:
        """Also return where it ended. A window shrinks if it is too full, or fails."""
        window, runs = self._window, list[Run]()
        end = min(until, since + window)
        self._window = max(_SHORTEST_WINDOW_SECONDS, (end - since) / 4)
        for fields in self._source.ended_runs(int(since), int(end) + 1, Deadline(seconds)):
            try:
                runs += filter(None, [self._reader.read(fields)])
            except ValueError as error:
                self._context.log.warning("skipped the accounting of job %s: %s", fields[0], error)
                self._context.dropped("malformed_record")
        # Up to 22.05, a short job's row has at first no partition, and a task's has its raw id.
        settled = time.time() - _OVERLAP_SECONDS / 2
        runs = [it for it in runs if it.queue or (it.end_time or 0) < settled]
        if len(runs) < _MANY_RUNS:
            self._window = min(_DAY, 2 * window)
        return runs, end

    def _fact(self, run: Run) -> RunAccounted:
        cluster, times = self._context.cluster, (run.start_time, run.end_time)
        return RunAccounted(
            id=make_key(
                cluster, run.scheduler, run.job_id[:100], *times, run.outcome, RunAccounted.kind
            ),
            cluster=cluster,
            time=run.end_time or 0.0,
            run=replace(run, cluster=cluster),
            native_cluster=run.cluster,
        )
