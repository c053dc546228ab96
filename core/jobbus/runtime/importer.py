"""Adding past runs to a history, beside a daemon or without one."""

from collections import Counter
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from itertools import chain, islice
from typing import Any, cast

from msgspec.structs import replace

from jobbus.config import Config, Entry
from jobbus.model.history import Run
from jobbus.plugin import CollectorContext, Deadline, PluginError
from jobbus.plugin.accounting import ReadsThePast
from jobbus.plugin.discovery import Registry
from jobbus.runtime.history import history_of
from jobbus.runtime.main_loop import pseudonymizer_for
from jobbus.runtime.monitor import Monitor
from jobbus.storage.history import Connection, History, Location, reading, writing
from jobbus.storage.history.schema import DAY
from jobbus.storage.saved_state import SavedState

_COLLECTOR = "slurm"
_RUNS_PER_TRANSACTION = 15 * writing.RUNS_PER_WRITE
_RUNS_COMPARED = 50
_WINDOW_SECONDS = 120


@dataclass
class Counts:
    read: Counter[str] = field(default_factory=Counter)
    """By cluster."""
    added: int = 0
    changed: int = 0


@contextmanager
def opened(entry: Entry, monitor: Monitor) -> Iterator[ReadsThePast]:
    """Open a collector that will not be polled."""
    common = monitor.context("collector", entry.name)
    context = CollectorContext(
        **vars(common),
        publish=lambda event: None,
        latest=lambda kind: (),
        state=SavedState(lambda name: {}, common),
        cgroup_layouts=(),
        deadline=Deadline(_WINDOW_SECONDS),
    )
    with closing(entry.plugin(entry.settings, context)) as collector:
        collector.open()
        yield cast(ReadsThePast, collector)


class Importer:
    """Stores runs as a configuration's daemon would: under its cluster, and with its `hide`."""

    def __init__(
        self,
        config: Config,
        registry: Registry,
        database: Location | None,
        cluster: str | None,
        is_the_daemons: bool,
    ) -> None:
        registry.load_deferred(_COLLECTOR)
        plugin: Any = registry.plugins["collector", _COLLECTOR].plugin
        self.slurm = cast(ReadsThePast, plugin)
        listed: list[Any] = [it.settings for it in config.entries if it.plugin is plugin]
        by_cluster = {it.cluster or config.daemon.cluster: it for it in listed}
        if len(by_cluster) > 1 and not cluster:
            raise PluginError(f"choose one of the clusters with --cluster: {', '.join(by_cluster)}")
        self._cluster = cluster or next(iter(by_cluster), config.daemon.cluster * is_the_daemons)
        self._settings = by_cluster.get(self._cluster) or plugin.settings_type()()
        self._monitor = Monitor(config.daemon.cluster, config.daemon.node)
        self._hider = pseudonymizer_for(config.daemon, keep_key=True)
        hiding = self._hider.fingerprint if self._hider else ""
        self._history = History(database, hiding) if database else history_of(config, hiding)
        self.location = self._history.location
        self._is_the_default = not (database or is_the_daemons)
        if self._is_the_default and any(config.daemon.state_path.glob("history-*.sqlite")):
            raise PluginError("the daemon here has `hide`: give its configuration with -c")
        self._clusters: dict[str, str] = {}
        """Ours, by Slurm's names for them."""

    @property
    def skipped(self) -> int:
        return sum(it.count for it in self._monitor.health().drops)

    def close(self) -> None:
        self._history.close()

    def past_runs(self, since: float, until: float) -> Iterator[Run]:
        with opened(Entry(_COLLECTOR, cast(Any, self.slurm), self._settings), self._monitor) as it:
            yield from it.past_runs(since, until)

    def add(self, runs: Iterator[Run]) -> Counts:
        """Nothing is made until the first has been read."""
        counts = Counts()
        while batch := list(islice(runs, _RUNS_PER_TRANSACTION)):
            with self._history.writing() as db:
                for native in {it.cluster for it in batch} - self._clusters.keys():
                    self._clusters[native] = self._cluster_of(db, native)
                if any(native != ours for native, ours in self._clusters.items()):
                    batch = [replace(it, cluster=self._clusters[it.cluster]) for it in batch]
                batch = list(map(self._hider.mask.run, batch)) if self._hider else batch
                _refuse_another_zone(db, batch[:_RUNS_COMPARED])
                parts = range(0, len(batch), writing.RUNS_PER_WRITE)
                written = (
                    writing.write(db, batch[at : at + writing.RUNS_PER_WRITE]) for at in parts
                )
                for row in set(chain.from_iterable(written)):
                    counts.added += not row.before and bool(row.run)
                    counts.changed += bool(row.before) and row.before != row.run
            counts.read.update(it.cluster for it in batch)
        return counts

    def _cluster_of(self, db: Connection, native: str) -> str:
        """`native` is empty for a listing with no column Cluster."""
        known = {
            it.cluster: it.native for it in reading.queue_rows(db) if it.scheduler == _COLLECTOR
        }
        same = [ours for ours, its in known.items() if native and native == (its or ours)]
        possible = [ours for ours, its in known.items() if not (its and native)]
        if self._cluster or same:
            ours = self._cluster or same[0]
        elif len(possible) == 1 and (self._is_the_default or not native):
            ours = possible[0]
        elif possible:
            raise PluginError(
                f"the history has the cluster {' and '.join(possible)}: "
                f"say with --cluster which this is, or give it a new name"
            )
        else:
            is_first = self._is_the_default and not known
            ours = self._monitor.cluster if is_first or not native else native
        if native and known.get(ours, "") not in ("", native):
            raise PluginError(
                f"`{ours}` is Slurm's cluster {known[ours]}, and not {native}: import each "
                "cluster from a listing of its own, with its own --cluster"
            )
        writing.note_queue(db, (ours, _COLLECTOR), native_cluster=native or None)
        return ours


def _refuse_another_zone(db: Connection, runs: list[Run]) -> None:
    """Read in another zone, each run that is there already would be stored a second time."""
    shifted = alike = 0
    for run in (it for it in runs if it.start_time):
        twins = (it for _, it in reading.runs_of_job(db, run.job_id) if it.job == run.job)
        shifts = {
            abs((it.start_time or 0) - (run.start_time or 0))
            for it in twins
            if (it.user, it.run_seconds()) == (run.user, run.run_seconds())
        }
        alike += 0 in shifts
        shifted += 0 not in shifts and any(not it % 900 and it < DAY for it in shifts)
    if shifted > alike:
        raise PluginError(
            "the history has these jobs some hours earlier or later: set TZ to the zone in which "
            "the listing was saved. If an earlier import had the wrong one, use a new database"
        )
