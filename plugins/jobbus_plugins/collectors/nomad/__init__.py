"""The `nomad` collector."""

import os
import time
from collections.abc import Callable, Iterator, Mapping
from typing import TypeVar

from msgspec.structs import replace

from jobbus.model import AllocationSummary, Capacity, Event, Queue, SchedulerSnapshot, Standby
from jobbus.plugin import CallTimer, Collector, PluginError, Register, hookimpl
from jobbus_plugins.collectors.nomad.api import Api
from jobbus_plugins.collectors.nomad.jobs import REASON_TEXTS, Runs
from jobbus_plugins.collectors.nomad.output import TaskLogs
from jobbus_plugins.collectors.nomad.resources import read_nodes
from jobbus_plugins.collectors.nomad.schema import Allocation, Evaluation, JobRecord, NodeRecord
from jobbus_plugins.collectors.nomad.settings import NomadSettings
from jobbus_plugins.collectors.nomad.summary import task_groups

ReadT = TypeVar("ReadT")

SCHEDULER = "nomad"


class _Problems(list[str]):
    """What has gone wrong in one poll, which goes on with whatever it can still do."""

    def attempt(self, read: Callable[[], ReadT]) -> ReadT | None:
        try:
            return read()
        except PluginError as error:
            self.append(str(error))
            return None


class NomadCollector(Collector):
    """Jobs, job summaries and node capacity from Nomad's HTTP API."""

    settings: NomadSettings

    @classmethod
    def detect(cls) -> str | None:
        return "NOMAD_ADDR is set" if os.environ.get("NOMAD_ADDR") else None

    @classmethod
    def settings_for_user(cls, user: str) -> dict[str, object]:
        return {"collect": ["jobs"]}

    def open(self) -> None:
        self.settings = self.settings.with_environment()
        self._timer = CallTimer(SCHEDULER)
        self._api = Api(self.settings, self.context, self._timer)
        self._runs = Runs()
        self._term = ""
        self._has_polled = False
        self._logs = TaskLogs(self.settings)
        self.context.offer_logs(self._logs)

    def close(self) -> None:
        self._api.close()
        self._logs.close()

    def collect(self) -> Iterator[Event]:
        problems = _Problems()
        yield from (
            self._poll_if_leading(problems) if self.settings.leader_only else self._poll(problems)
        )
        self._has_polled = True
        if problems:
            raise PluginError("; ".join(problems))

    def _poll_if_leading(self, problems: _Problems) -> list[Event]:
        """A server that cannot say whether it leads may have been replaced, so that is a no."""
        if term := problems.attempt(self._api.leading_term):
            if term != self._term:
                if self._has_polled:  # what ended since the old leader's last poll is not counted
                    self.context.dropped("leader_change")
                self._term, self._runs = term, Runs()
            events = self._poll(problems)
            # One that was deposed meanwhile has passed our calls on to its successor.
            if problems.attempt(self._api.leading_term) == term:
                return events
        return [Standby(scheduler=SCHEDULER)]

    def _poll(self, problems: _Problems) -> list[Event]:
        events: list[Event] = []
        try:
            for snapshot in self._snapshots(problems):
                events.append(replace(snapshot, private=self.settings.has_credentials))
        except PluginError as error:
            problems.append(str(error))
        return [*events, self._timer.snapshot()]

    def _snapshots(self, problems: _Problems) -> Iterator[SchedulerSnapshot]:
        api, namespaces = self._api, self.settings.namespaces
        wants_jobs, wants_nodes = (each in self.settings.collect for each in ("jobs", "nodes"))
        records = api.jobs(namespaces) if wants_jobs else {}
        if wants_jobs:
            groups = tuple(task_groups(records, self._report_negative))
            yield AllocationSummary(scheduler=SCHEDULER, groups=groups)
        # Nodes are shared: what is free on them depends on every namespace.
        allocations = api.allocations(() if wants_nodes else namespaces)
        nodes = problems.attempt(api.nodes) if wants_nodes else None
        running = {
            it.namespace for it in records.values() if it.status == "running" and it.has("running")
        }
        hidden = sorted(running - {allocation.namespace for allocation in allocations})
        for namespace in hidden:
            problems.append(
                f"`{namespace}` has running jobs, but no allocations: "
                "the ACL token needs `read-job` there"
            )
        if nodes is not None and not hidden and problems.attempt(self._sees_all_allocations):
            yield Capacity(scheduler=SCHEDULER, nodes=tuple(read_nodes(nodes, allocations)))
        if wants_jobs:
            yield self._queue(records, allocations, nodes or [], problems)

    def _sees_all_allocations(self) -> bool:
        if not (sees_all := self._api.sees_every_namespace()):
            self.context.dropped("namespaces_hidden")
            self.context.log.warning(
                "capacity is left out, since other namespaces may be using it: the ACL token "
                "needs `read-job` in `*`, unless you set `collect: [jobs]`"
            )
        return sees_all

    def _queue(
        self,
        records: Mapping[str, JobRecord],
        allocations: list[Allocation],
        nodes: list[NodeRecord],
        problems: _Problems,
    ) -> Queue:
        blocked: list[Evaluation] | None = []
        if any(record.has("queued") for record in records.values()):
            chosen = self.settings.namespaces
            blocked = problems.attempt(lambda: self._api.blocked_evaluations(chosen))
        by_id = {node.id: node for node in nodes}
        jobs = self._runs.advance(records, allocations, by_id, blocked, time.time())
        self._logs.see(records, allocations)
        queues = problems.attempt(self._namespaces) or ()
        return Queue(
            scheduler=SCHEDULER,
            jobs=tuple(jobs),
            queues=queues,
            term=self._term,
            reason_texts=REASON_TEXTS,
        )

    def _namespaces(self) -> tuple[str, ...]:
        existing, chosen = self._api.namespaces(), self.settings.namespaces
        for name in chosen:
            if name not in existing:
                self.context.log.warning("Nomad has no namespace `%s`", name)
        return tuple(name for name in existing if not chosen or name in chosen)

    def _report_negative(self, job: JobRecord) -> None:
        self.context.dropped("negative_count")
        self.context.log.warning(
            "the summary of %r has a negative count, which is published as 0: "
            "`nomad system reconcile summaries` repairs it",
            job.key,
        )


@hookimpl
def register_plugins(register: Register) -> None:
    register("nomad", NomadCollector)
