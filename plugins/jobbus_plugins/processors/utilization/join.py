"""Keeping the join of queues and nodes up to date, with work only where something has changed."""

from collections import defaultdict
from collections.abc import Container, Iterable, Iterator, Mapping
from typing import Any

from jobbus.model import (
    Capacity,
    Envelope,
    Fact,
    GpuFault,
    GpuUsage,
    JobEnded,
    NodeUsage,
    Queue,
    Table,
)
from jobbus.model.names import NodeNames
from jobbus.plugin import State, Tick
from jobbus_plugins.processors.job_tables import JobTables
from jobbus_plugins.processors.utilization import facts, tables
from jobbus_plugins.processors.utilization.accounts import Accounts
from jobbus_plugins.processors.utilization.holdings import JobKey, NodeKey, QueueHoldings
from jobbus_plugins.processors.utilization.ledger import Ledger
from jobbus_plugins.processors.utilization.readings import NodeView, Reading
from jobbus_plugins.processors.utilization.settings import UtilizationSettings
from jobbus_plugins.processors.utilization.whole_queues import WholeQueues


class Join:
    def __init__(self, settings: UtilizationSettings, state: State, accounts: Accounts) -> None:
        self._settings = settings
        self._accounts = accounts
        self._ledger = Ledger(state)
        self._nodes: dict[NodeKey, NodeView] = {}
        self._node_tables: dict[NodeKey, tables.NodeTables] = {}
        self._holdings: dict[str, QueueHoldings] = {}
        self._whole_queues = WholeQueues(state)
        self._readings: defaultdict[JobKey, dict[str, Reading]] = defaultdict(dict)
        self._whole_jobs = JobTables(tables.JOB_FAMILIES)

    def advance(self, tick: Tick) -> list[Table | Fact]:
        due, clusters_with_new_nodes = self._take_measurements(tick)
        due |= self._take_queues(tick, clusters_with_new_nodes)
        whole_queues = {it: self._whole_queues.of(it, tick.now) for it in {key[0] for key in due}}
        results: list[Table | Fact] = []
        jobs: set[JobKey] = set()
        for key in sorted(due):
            node = self._nodes[key]
            jobs.update(node.readings)
            results += self._read(node, whole_queues[node.cluster], tick.now)
            jobs.update(node.readings)
            if not (node.usage or node.gpu_usage):
                del self._nodes[key], self._node_tables[key]
        results += self._job_tables(jobs)
        for fault in tick.facts(GpuFault):
            results += self._blame(fault)
        for ending in tick.facts(JobEnded):
            results += self._summarise(ending)
        self._ledger.sweep(tick.now)
        return results

    def _take_measurements(self, tick: Tick) -> tuple[set[NodeKey], set[str]]:
        """Return the nodes that have news, and the clusters that have new nodes."""
        due, grown = set(), set()

        def node_of(snapshot: Envelope[Any]) -> NodeView:
            due.add(key := (snapshot.cluster, snapshot.node))
            if key not in self._nodes:
                self._nodes[key], self._node_tables[key] = NodeView(*key), tables.NodeTables(*key)
                grown.add(snapshot.cluster)
            return self._nodes[key]

        for usage in tick.gone(NodeUsage):
            node_of(usage).usage.pop(usage.key, None)
        for usage in tick.changed(NodeUsage):
            node_of(usage).usage[usage.key] = usage
        for gpus in tick.gone(GpuUsage):
            node_of(gpus).gpu_usage = None
        for gpus in tick.changed(GpuUsage):
            node_of(gpus).gpu_usage = gpus
        return due, grown

    def _take_queues(self, tick: Tick, clusters_with_new_nodes: set[str]) -> set[NodeKey]:
        """Hand each node its holdings, and return those for which they have changed."""
        renamed = clusters_with_new_nodes | {it.cluster for it in tick.changed(Capacity)}
        stale = {it.key: it for it in tick.changed(Queue)}
        if renamed:
            stale |= {it.key: it for it in tick.latest(Queue) if it.cluster in renamed}
        for queue in tick.gone(Queue):
            self._holdings.pop(queue.key, None)
            for node in self._nodes.values():
                node.outdated_queues.add(queue.key)
        due: set[NodeKey] = set()
        for queue in stale.values():
            cluster = queue.cluster
            whole_before = self._whole_queues.of(cluster, tick.now).keys()
            self._whole_queues.see(queue, tick.now)
            rules_changed = whole_before != self._whole_queues.of(cluster, tick.now).keys()
            if not (nodes := {key[1]: it for key, it in self._nodes.items() if key[0] == cluster}):
                continue
            names = NodeNames(it.event for it in tick.latest(Capacity) if it.cluster == cluster)
            known = self._holdings.get(queue.key)
            if not (known and known.fits(names, frozenset(nodes))):
                known = self._holdings[queue.key] = QueueHoldings(names, frozenset(nodes))
            holdings = known.by_node(queue)
            for name, node in nodes.items():
                node.outdated_queues.discard(queue.key)
                before, node.listed[queue.key] = node.listed.get(queue.key), holdings.get(name, [])
                if rules_changed or before != node.listed[queue.key]:
                    due.add((cluster, name))
        return due

    def _read(
        self, node: NodeView, whole_queues: Mapping[str, float], now: float
    ) -> list[Table | Fact]:
        results: list[Table | Fact] = []
        name, earlier, node.readings = node.name, node.readings, {}
        holdings = node.holdings(whole_queues, now)
        for holding in holdings if node.usage or node.gpu_usage else ():
            key = holding.key
            before = self._ledger.get(holding)
            reading = node.read(holding, before, self._settings, now)
            node.readings[key] = self._readings[key][name] = reading
            tally, previous = reading.tally, earlier.pop(key, None)
            if tally.groups or tally.gpus:
                goes_on = before and before.attempt == tally.attempt
                if not (goes_on and previous and previous.holding is holding):
                    self._ledger.enter(holding)
                self._ledger.put(holding, tally)
                if reading.gpus and holding.job:
                    self._accounts.note_use(key, *reading.gpu_seconds)
            if kill := facts.oom_kill(holding, name, before, tally):
                results.append(kill)
        for key in earlier:
            del self._readings[key][name]
        strays = node.stray_processes(whole_queues, now)
        its_tables = self._node_tables[node.cluster, name]
        results += its_tables.update(node.readings.values(), node.gpus, strays)
        results += self._summarise_unlisted(node, whole_queues, now)
        return results

    def _job_tables(self, jobs: Iterable[JobKey]) -> list[Table]:
        for key in sorted(jobs):
            if readings := self._readings[key]:
                origin = self._node_tables[key[0], min(readings)].origin_of_jobs
                self._whole_jobs.put(key, origin, {key: tables.job_figures(readings.values())})
            else:
                del self._readings[key]
                self._whole_jobs.remove(key)
        return self._whole_jobs.take_changed()

    def _blame(self, fault: GpuFault) -> Iterator[Fact]:
        node = self._nodes.get((fault.cluster, fault.node))
        for reading in node.readings.values() if node else ():
            holds_it = any(fault.uuid in (it.gpu.uuid, it.gpu.parent) for it in reading.gpus)
            if holds_it or set(reading.holding.owners) & set(fault.owners):
                yield facts.gpu_fault(reading.holding, reading.tally, fault)

    def _summarise(self, ending: JobEnded) -> Iterator[Fact]:
        key = (ending.cluster, ending.scheduler, ending.job_id)
        granted = self._ledger.granted(key)
        if tallies := self._ledger.close(key):
            last_sampled = max(tally.attempt for tally in tallies)
            tallies = [tally for tally in tallies if tally.attempt == last_sampled]
            seconds = ending.run_seconds if ending.attempt == last_sampled else None
            yield facts.summary_of_listed(ending, seconds, granted, tallies)

    def _summarise_unlisted(
        self, node: NodeView, whole_queues: Container[str], now: float
    ) -> Iterator[Fact]:
        """With no queue to say so, a job has ended when the last of its cgroups has gone."""
        for key in self._ledger.unlisted_on((node.cluster, node.name)):
            if self._readings.get(key):
                continue
            nodes = [self._nodes.get((node.cluster, name)) for name in self._ledger.nodes_of(key)]
            if key[1] in whole_queues or node.has_listed(key):
                self._ledger.close(key)  # the queue has another name for it
            elif all(it and it.has_lost(key, now - self._ledger.last_seen(key)) for it in nodes):
                tallies = self._ledger.close(key)
                if any(tally.groups for tally in tallies):
                    yield facts.summary_of_unlisted(key, tallies, now)
