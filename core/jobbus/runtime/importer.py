"""Adding past runs to a history, beside a daemon or without one."""

from collections import Counter
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass, field
from itertools import chain, islice
from typing import Any, cast

from msgspec.structs import replace

from jobbus.config import Config
from jobbus.model.history import Run
from jobbus.plugin import CollectorContext, Deadline, PluginError
from jobbus.plugin.accounting import ReadsThePast
from jobbus.plugin.discovery import Registry
from jobbus.runtime.history import history_of
from jobbus.runtime.main_loop import pseudonymizer_for
from jobbus.runtime.monitor import Monitor
from jobbus.storage.history import Connection, History, Location, reading, writing
from jobbus.storage.saved_state import SavedState

_COLLECTOR = "slurm"
_RUNS_PER_TRANSACTION = 5 * writing.RUNS_PER_WRITE
_WINDOW_SECONDS = 120


@dataclass
class Counts:
    read: Counter[str] = field(default_factory=Counter)
    """By cluster."""
    added: int = 0
    changed: int = 0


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
        self._clusters: dict[str, str] = {}
        """Ours, by Slurm's names for them."""

    @property
    def skipped(self) -> int:
        return sum(it.count for it in self._monitor.health().drops)

    def close(self) -> None:
        self._history.close()

    def past_runs(self, since: float, until: float) -> Iterator[Run]:
        common = self._monitor.context("collector", _COLLECTOR)
        context = CollectorContext(
            **vars(common),
            publish=lambda event: None,
            latest=lambda kind: (),
            state=SavedState(lambda name: {}, common),
            cgroup_layouts=(),
            deadline=Deadline(_WINDOW_SECONDS),
        )
        with closing(cast(Any, self.slurm)(self._settings, context)) as collector:
            collector.open()
            yield from collector.past_runs(since, until)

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
        if self._cluster:
            if others := [it for it in self._clusters if it and native]:
                raise PluginError(
                    f"it has the clusters {others[0]} and {native}, which cannot both be "
                    f"`{self._cluster}`: save a listing for each"
                )
            writing.note_queue(db, (self._cluster, _COLLECTOR), native_cluster=native or None)
            return self._cluster
        if native:
            return reading.clusters_by_native_name(db, _COLLECTOR).get(native, native)
        known = [cluster for cluster, scheduler in reading.queues(db) if scheduler == _COLLECTOR]
        if len(known) > 1:
            raise PluginError(f"it has no column Cluster, so give --cluster: {', '.join(known)}")
        return known[0] if known else self._monitor.cluster
