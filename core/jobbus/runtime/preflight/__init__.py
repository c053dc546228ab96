"""`jobbus check --connect`: trying a whole configuration, and changing nothing."""

import time
from collections.abc import Callable, Iterable
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial
from typing import cast

from msgspec import structs

from jobbus.config import Config, Entry
from jobbus.model import SchedulerLatency, Snapshot, Table
from jobbus.model.health import Component
from jobbus.plugin import CollectorSettings, Context, Sink, SinkSettings, check_writable
from jobbus.plugin.discovery import Registry
from jobbus.runtime.history import history_of
from jobbus.runtime.in_memory import in_memory
from jobbus.runtime.main_loop import pseudonymizer_for
from jobbus.runtime.preflight import wording
from jobbus.runtime.preflight.findings import Finding, FindingsMonitor
from jobbus.runtime.preflight.links import check_hub, greet_hub
from jobbus.runtime.runners.handle import PluginHandle
from jobbus.storage.state_dir import warn_if_networked

_BETWEEN_POLLS_SECONDS = 0.5


@dataclass(frozen=True)
class Report:
    findings: list[Finding]
    series: list[str]


class Preflight:
    """Tries each collector, sink and link of a configuration, and reports what it finds."""

    def __init__(self, config: Config, registry: Registry) -> None:
        self._config = config
        self._registry = registry
        self._findings = FindingsMonitor(config.daemon.cluster, config.daemon.node)

    def run(self) -> Report:
        with closing(self._findings):
            for entry in self._config.entries:
                self._findings.finding(entry.plugin.role, entry.name)
            self._attempt("journal", "state_dir", self._check_state)
            unhidden = replace(self._config, daemon=structs.replace(self._config.daemon, hide=()))
            config = (
                unhidden if self._findings.finding("journal", "state_dir").error else self._config
            )
            with in_memory(config, self._registry, [], self._findings) as self._loop:
                self._poll_collectors()
                self._loop.receive_during([*self._sink_checks(), *self._link_checks()])
                self._loop.tick()
                tables = self._loop.pipeline.tables()
            for entry in self._config.of_role("sink"):
                self._count_series_of(entry, tables)
        findings = self._findings.findings.values()
        told = [it for it in findings if it.role in ("collector", "sink") or it.says_anything]
        return Report(told, list(wording.describe_series(tables)))

    def _attempt(self, role: Component, name: str, check: Callable[[Context], None]) -> None:
        context = self._findings.context(role, name)
        try:
            check(context)
        except Exception as error:
            self._findings.report(role, context, error)

    def _check_state(self, context: Context) -> None:
        daemon = self._config.daemon
        pseudonymizer_for(daemon, keep_key=False)
        check_writable(daemon.state_path, makes_folders=True)
        warn_if_networked(daemon.state_path, context.log)
        context.found(f"can write to {daemon.state_path}")

    def _poll_collectors(self) -> None:
        """Poll twice: rates need it, and a first poll makes calls that no later one does."""
        entries, loop = self._config.of_role("collector"), self._loop
        loop.receive_during([loop.collectors.runner(it).poll for it in entries])
        loop.tick()
        working = [it for it in entries if not self._of(it).error]
        timed = {entry.name: self._timed_calls(entry) for entry in entries}
        for entry in entries:
            self._of(entry).calls.clear()
        time.sleep(_BETWEEN_POLLS_SECONDS if working else 0)
        loop.receive_during([loop.collectors.runner(it).poll for it in working])
        for entry in entries:
            self._describe(entry, self._timed_calls(entry) - timed[entry.name])

    def _of(self, entry: Entry) -> Finding:
        return self._findings.finding(entry.plugin.role, entry.name)

    def _snapshots_of(self, entry: Entry) -> list[Snapshot]:
        return [it.event for it in self._loop.latest(Snapshot) if it.source == entry.name]

    def _timed_calls(self, entry: Entry) -> int:
        """All that is known of the calls of a collector that has a client of its own."""
        timers = [it for it in self._snapshots_of(entry) if isinstance(it, SchedulerLatency)]
        return sum(sum(calls.counts) for it in timers for calls in it.operations.values())

    def _describe(self, entry: Entry, timed_calls: int) -> None:
        finding = self._of(entry)
        finding.found[:0] = filter(None, map(wording.describe_snapshot, self._snapshots_of(entry)))
        if not finding.error and (per_poll := finding.calls.total() or timed_calls):
            interval = cast(CollectorSettings, entry.settings).interval
            finding.found += wording.describe_calls(finding.calls, per_poll, interval)
        for drops in self._findings.health().drops:
            if drops.component == entry.name and not finding.warnings:
                finding.warnings.append(f"left out {drops.count:,}: {drops.reason}")
        if not (finding.found or finding.error):
            finding.found.append("its poll succeeded, and gave no snapshot")

    def _sink_checks(self) -> Iterable[Callable[[], None]]:
        for entry in self._config.of_role("sink"):
            is_history = entry is self._config.history
            check = self._check_history if is_history else partial(_open_and_close, entry)
            yield partial(self._attempt, "sink", entry.name, check)

    def _check_history(self, context: Context) -> None:
        hider = pseudonymizer_for(self._config.daemon, keep_key=False)
        history = history_of(self._config, hider.fingerprint if hider else "")
        if path := history.location.path:
            check_writable(path.parent, makes_folders=True)
            warn_if_networked(path.parent, context.log)
        if not path or path.exists():
            history.check()
        context.found(f"keeps the history in {history.location}")

    def _link_checks(self) -> Iterable[Callable[[], None]]:
        bus = self._config.daemon.bus
        if bus.listen:
            yield partial(self._attempt, "link", "hub", partial(check_hub, bus))
        for hub in bus.hubs:
            yield partial(self._attempt, "link", str(hub.address), partial(greet_hub, hub, bus))

    def _count_series_of(self, entry: Entry, tables: list[Table]) -> None:
        sink, settings = cast(type[Sink], entry.plugin), cast(SinkSettings, entry.settings)
        if Table in sink.inputs(settings):
            taken = (it for it in tables if settings.takes(it.family.name, it.origin.cluster))
            self._of(entry).found.append(
                f"takes {wording.series_by_family(taken).total():,} series"
            )


def _open_and_close(entry: Entry, context: Context) -> None:
    settings = cast(SinkSettings, entry.settings)
    with closing(PluginHandle(entry.plugin, settings, context)) as handle:
        handle.call(lambda opened: None, settings.timeout)
