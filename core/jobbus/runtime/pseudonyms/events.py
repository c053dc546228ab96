"""Where each type of event carries a name."""

from collections.abc import Callable, Mapping
from typing import Any

from msgspec.structs import asdict, replace

from jobbus.model import (
    AllocationSummary,
    Event,
    Fact,
    FairShare,
    ForeignFact,
    ForeignSnapshot,
    GroupUsage,
    Job,
    JobMeters,
    Meter,
    Metrics,
    NodeUsage,
    Progress,
    Queue,
    Table,
    TaskGroup,
    make_key,
)
from jobbus.model.commands import CommandView, WrappedCommand
from jobbus.model.history import Run, RunAccounted
from jobbus.model.own_jobs import RunningCommands
from jobbus.runtime.pseudonyms.names import Pseudonyms


class EventMask:
    """Replaces the names in one event, by its type."""

    def __init__(self, names: Pseudonyms) -> None:
        self._names = names
        self._by_field: dict[str, Callable[[str], str]] = {
            "user": names.user,
            "job_name": names.job_name,
            "job_id": names.job_id,
        }
        """For facts, and for the fields and labels of types that we do not know."""
        self._by_label = self._by_field | {"job_name": names.job}  # rows must stay distinct

    def apply(self, event: Event) -> Event:
        names = self._names
        match event:
            case Queue():
                unreadable = tuple(map(names.native_id, event.unreadable))
                return replace(event, jobs=tuple(map(self._job, event.jobs)), unreadable=unreadable)
            case RunningCommands():
                return replace(event, jobs=tuple(map(self._job, event.jobs)))
            case Progress():
                return replace(event, jobs=tuple(map(self._job_meters, event.jobs)))
            case RunAccounted():
                return replace(event, run=self.run(event.run))
            case NodeUsage():
                return replace(event, groups=tuple(map(self._cgroup, event.groups)))
            case AllocationSummary():
                return replace(event, groups=tuple(map(self._task_group, event.groups)))
            case FairShare():
                shares = (replace(it, user=names.user(it.user)) for it in event.shares)
                return replace(event, shares=tuple(shares))
            case Metrics():
                return replace(event, tables=tuple(map(self._table, event.tables)))
            case WrappedCommand():
                job_id = names.job_id(event.job_id)
                return replace(event, name=names.job_name(event.name), job_id=job_id)
            case CommandView():
                return replace(event, progress=event.progress and self._meter(event.progress))
            case ForeignSnapshot() | ForeignFact():
                fields = event.fields | self._changes(event.fields, isinstance(event, Fact))
                if isinstance(event, ForeignFact):
                    return replace(event, fields=fields, id=str(fields.get("id", event.id)))
                return replace(event, fields=fields)
        changes = self._changes(asdict(event), isinstance(event, Fact))
        return replace(event, **changes) if changes else event

    def run(self, run: Run) -> Run:
        names = self._names
        return replace(
            run,
            job_id=names.job_id(run.job_id),
            native_id=names.native_id(run.native_id),
            name=names.job_name(run.name),
            template=names.job(run.template),
            user=names.user(run.user),
            uid=None if names.hides_users else run.uid,
            attributes=(),
        )

    def _changes(self, fields: Mapping[str, Any], is_fact: bool) -> dict[str, str]:
        changes = {
            name: hide(value)
            for name, hide in self._by_field.items()
            if isinstance(value := fields.get(name), str)
        }
        if is_fact and "job_id" in changes and isinstance(fact_id := fields.get("id"), str):
            old, new = make_key(fields["job_id"]), make_key(changes["job_id"])
            changes["id"] = "/".join(new if it == old else it for it in fact_id.split("/"))
        return changes

    def _job(self, job: Job) -> Job:
        names = self._names
        if names.hides_users:
            job = replace(job, user=names.user(job.user), uid=None, gid=None, group="")
        return replace(
            job,
            id=names.job_id(job.id),
            native_id=names.native_id(job.native_id),
            name=names.job_name(job.name),
            template=names.job(job.template),
            attributes=(),
            work_dir="",
            output_paths=(),
        )

    def _job_meters(self, job: JobMeters) -> JobMeters:
        meters = tuple(map(self._meter, job.meters))
        return replace(job, job_id=self._names.job_id(job.job_id), meters=meters)

    def _meter(self, meter: Meter) -> Meter:
        return replace(meter, name=self._names.meter(meter.name), message="")

    def _cgroup(self, group: GroupUsage) -> GroupUsage:
        """Its path holds a uid under Slurm, and a task's name under Nomad."""
        path = self._names.of("cgroup", group.path)
        return replace(group, job_id=self._names.job_id(group.job_id), path=path)

    def _task_group(self, group: TaskGroup) -> TaskGroup:
        hide = self._names.job
        return replace(group, job=hide(group.job), root=hide(group.root), name=hide(group.name))

    def _table(self, table: Table) -> Table:
        hides = [self._by_label.get(label, str) for label in table.family.labels]
        rows = [tuple(hide(it) for hide, it in zip(hides, row, strict=True)) for row in table.rows]
        return replace(table, rows=rows)
