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
    JobKey,
    JobRequeued,
    JobUsage,
    NodeUsage,
    Queue,
    Table,
)
from jobbus.model.names import NodeNames
from jobbus.plugin import State, Tick
from jobbus_plugins.processors.job_tables import JobTables
from jobbus_plugins.processors.utilization import facts, tables
from jobbus_plugins.processors.utilization.accounts import Accounts
from jobbus_plugins.processors.utilization.allocations import NodeKey, QueueAllocations
from jobbus_plugins.processors.utilization.results import job_usage
from jobbus_plugins.processors.utilization.samples import ReportingNode, UsageSample
from jobbus_plugins.processors.utilization.settings import UtilizationSettings
from jobbus_plugins.processors.utilization.store import UsageStore
from jobbus_plugins.processors.utilization.whole_queues import WholeQueues


class Join:
    """Matches each node's measurements with the jobs on it, and yields all that follows."""

    def __init__(self, settings: UtilizationSettings, state: State, accounts: Accounts) -> None:
        self._settings = settings
        self._accounts = accounts
        self._store = UsageStore(state)
        self._nodes: dict[NodeKey, ReportingNode] = {}
        self._node_tables: dict[NodeKey, tables.NodeTables] = {}
        self._allocations: dict[str, QueueAllocations] = {}
        self._whole_queues = WholeQueues(state)
        self._samples: defaultdict[JobKey, dict[str, UsageSample]] = defaultdict(dict)
        self._warned: dict[JobKey, tuple[int, tuple[str, ...]]] = {}
        """The attempt, and its flags that have had a fact. The journal would drop a repeat."""
        self._whole_jobs = JobTables(tables.JOB_FAMILIES, [tables.UNMEASURED])

    def advance(self, tick: Tick) -> list[Table | Fact | JobUsage]:
        due, clusters_with_new_nodes = self._take_measurements(tick)
        due |= self._take_queues(tick, clusters_with_new_nodes)
        whole_queues = {it: self._whole_queues.of(it, tick.now) for it in {key[0] for key in due}}
        results: list[Table | Fact | JobUsage] = []
        for requeue in tick.facts(JobRequeued):  # first, since the next attempt may be running
            results += self._summarise(requeue)
        jobs: set[JobKey] = set()
        for key in sorted(due):
            node = self._nodes[key]
            jobs.update(node.samples)
            results += self._read(node, whole_queues[node.cluster], tick.now)
            jobs.update(node.samples)
            if not (node.usage or node.gpu_usage):
                del self._nodes[key], self._node_tables[key]
        results += self._results(jobs, tick.now)
        for fault in tick.facts(GpuFault):
            results += self._blame(fault)
        for ending in tick.facts(JobEnded):
            results += self._summarise(ending)
        self._store.sweep(tick.now)
        return results

    def _take_measurements(self, tick: Tick) -> tuple[set[NodeKey], set[str]]:
        """Return the nodes that have news, and the clusters that have new nodes."""
        due, grown = set(), set()

        def node_of(snapshot: Envelope[Any]) -> ReportingNode:
            due.add(key := (snapshot.cluster, snapshot.node))
            if key not in self._nodes:
                self._nodes[key], self._node_tables[key] = (
                    ReportingNode(*key),
                    tables.NodeTables(*key),
                )
                grown.add(snapshot.cluster)
            return self._nodes[key]

        for usage in tick.gone(NodeUsage):
            node_of(usage).usage.pop(usage.key, None)
        for usage in tick.changed(NodeUsage):
            node_of(usage).usage[usage.key] = usage
        for gpus in tick.gone(GpuUsage):
            node_of(gpus).take_gpus(gpus.key, None)
        for gpus in tick.changed(GpuUsage):
            node_of(gpus).take_gpus(gpus.key, gpus)
        return due, grown

    def _take_queues(self, tick: Tick, clusters_with_new_nodes: set[str]) -> set[NodeKey]:
        """Hand each node its allocations, and return those for which they have changed."""
        renamed = clusters_with_new_nodes | {it.cluster for it in tick.changed(Capacity)}
        stale = {it.key: it for it in tick.changed(Queue)}
        if renamed:
            stale |= {it.key: it for it in tick.latest(Queue) if it.cluster in renamed}
        for queue in tick.gone(Queue):
            self._allocations.pop(queue.key, None)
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
            capacities = [it.event for it in tick.latest(Capacity) if it.cluster == cluster]
            own = (it for it in capacities if it.scheduler == queue.event.scheduler)
            no_gpus = frozenset(node.name for it in own for node in it.nodes if not node.gpus)
            rules = NodeNames(capacities), frozenset(nodes), no_gpus
            known = self._allocations.get(queue.key)
            if not (known and known.rules == rules):
                known = self._allocations[queue.key] = QueueAllocations(*rules)
            allocations = known.by_node(queue)
            for name, node in nodes.items():
                node.outdated_queues.discard(queue.key)
                before, node.listed[queue.key] = (
                    node.listed.get(queue.key),
                    allocations.get(name, []),
                )
                if rules_changed or before != node.listed[queue.key]:
                    due.add((cluster, name))
        return due

    def _read(
        self, node: ReportingNode, whole_queues: Mapping[str, float], now: float
    ) -> list[Table | Fact]:
        results: list[Table | Fact] = []
        name, earlier, node.samples = node.name, node.samples, {}
        allocations = node.allocations(whole_queues, now)
        for allocation in allocations if node.usage or node.gpu_usage else ():
            key = allocation.key
            previous = earlier.pop(key, None)
            was_saved = previous and (previous.totals.groups or previous.totals.gpus)
            is_new = not (previous and was_saved and previous.allocation is allocation)
            before = self._store.get(allocation, check_run=is_new)
            sample = node.read(allocation, before, self._settings, now)
            node.samples[key] = self._samples[key][name] = sample
            totals = sample.totals
            if totals.groups or totals.gpus:
                if is_new or not before:
                    self._store.enter(allocation)
                self._store.put(allocation, totals)
                if sample.usage.gpus and allocation.job:
                    self._accounts.note_use(key, *sample.gpu_seconds)
            if kill := facts.oom_kill(allocation, name, before, totals):
                results.append(kill)
        for key in earlier:
            del self._samples[key][name]
        strays = node.stray_processes(whole_queues, now)
        its_tables = self._node_tables[node.cluster, name]
        results += its_tables.update(node.samples.values(), node.gpus, strays)
        results += self._summarise_unlisted(node, whole_queues, now)
        return results

    def _results(self, jobs: Iterable[JobKey], now: float) -> Iterator[Table | Fact | JobUsage]:
        for key in sorted(jobs):
            yield (usage := job_usage(key, self._samples[key].values()))
            if nodes := self._samples[key]:
                if usage.flags:
                    yield from self._warnings(usage, nodes[min(nodes)], now)
                origin = self._node_tables[key.cluster, min(nodes)].origin_of_jobs
                self._whole_jobs.put(
                    key,
                    origin,
                    {key: tables.job_values(usage)},
                    {(*key, usage.problem): (1,)} if usage.problem else {},
                )
            else:
                del self._samples[key]
                self._warned.pop(key, None)
                self._whole_jobs.remove(key)
        yield from self._whole_jobs.take_changed()

    def _warnings(self, usage: JobUsage, sample: UsageSample, now: float) -> Iterator[Fact]:
        attempt, given = self._warned.get(usage.job, (-1, ()))
        given = given if attempt == sample.totals.attempt else ()
        for flag in (it for it in usage.flags if it not in given):
            if warning := (
                facts.gpus_idle(usage, sample, self._settings.grace, now)
                if flag == "idle_gpus"
                else facts.near_memory_limit(usage, sample, now)
            ):
                given += (flag,)
                self._warned[usage.job] = sample.totals.attempt, given
                yield warning

    def _blame(self, fault: GpuFault) -> Iterator[Fact]:
        node = self._nodes.get((fault.cluster, fault.node))
        for sample in node.samples.values() if node else ():
            holds_it = any(fault.uuid in (it.gpu.uuid, it.gpu.parent) for it in sample.usage.gpus)
            if holds_it or set(sample.allocation.owners) & set(fault.owners):
                yield facts.gpu_fault(sample.allocation, sample.totals, fault)

    def _summarise(self, ending: JobEnded | JobRequeued) -> Iterator[Fact]:
        key = ending.job
        if isinstance(ending, JobRequeued) and not self._store.is_of(key, ending.attempt):
            return
        granted = self._store.granted(key)
        if all_totals := self._store.close(key):
            last_sampled = max(totals.attempt for totals in all_totals.values())
            all_totals = {node: it for node, it in all_totals.items() if it.attempt == last_sampled}
            seconds = ending.run_seconds if ending.attempt == last_sampled else None
            yield facts.summary_of_listed(ending, seconds, granted, all_totals)

    def _summarise_unlisted(
        self, node: ReportingNode, whole_queues: Container[str], now: float
    ) -> Iterator[Fact]:
        """With no queue to say so, a job has ended when the last of its cgroups has gone."""
        for key in self._store.unlisted_on((node.cluster, node.name)):
            if self._samples.get(key):
                continue
            nodes = [self._nodes.get((node.cluster, name)) for name in self._store.nodes_of(key)]
            if key.scheduler in whole_queues or node.has_listed(key):
                self._store.close(key)  # the queue has another name for it
            elif all(it and it.has_lost(key, now - self._store.last_seen(key)) for it in nodes):
                all_totals = self._store.close(key)
                if any(totals.groups for totals in all_totals.values()):
                    yield facts.summary_of_unlisted(key, all_totals, now)
