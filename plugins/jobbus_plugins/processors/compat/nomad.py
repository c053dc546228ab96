"""Nomad's own job-summary gauges."""

import re
from collections.abc import Iterator

from jobbus.model import ALLOCATION_STATES, AllocationSummary, Family, Row, Table, TaskGroup
from jobbus_plugins.processors.compat.profile import Profile, View

_LABELS = ("job", "task_group", "namespace", "parent_id", "dispatch_id", "periodic_id", "host")
_CHILD = re.compile(r"(.+)/(dispatch|periodic)-(.+)", re.DOTALL)


def _families(host_in_key: bool) -> tuple[Family, ...]:
    start = "nomad.{host}.nomad" if host_in_key else "nomad.nomad"
    return tuple(
        Family(
            f"nomad_nomad_job_summary_{state}",
            f"A task group's allocations that are {state}.",
            _LABELS,
            summable=True,
            statsd_name=f"nomad.nomad.job_summary.{state}",
            statsd_key=f"{start}.job_summary.{{job}}.{{task_group}}.{state}",
        )
        for state in ALLOCATION_STATES
    )


class Nomad(Profile):
    scheduler = "nomad"
    families = _families(host_in_key=True)

    def tables(self, view: View) -> Iterator[Table]:
        names = self.settings.nomad
        for snapshot in view.changed(AllocationSummary):
            groups = [
                it for it in snapshot.event.groups if names.dispatched or "/dispatch-" not in it.job
            ]
            rows = [(*_identity(group), names.host or snapshot.node) for group in groups]
            for column, family in enumerate(_families(names.host_in_key)):
                counts = (group.allocations[column] for group in groups)
                yield family.table(zip(rows, counts, strict=True), snapshot.origin)


def _identity(group: TaskGroup) -> Row:
    parent, launch, launch_id = (
        match.groups() if (match := _CHILD.fullmatch(group.job)) else [""] * 3
    )
    ids = (launch_id, "") if launch == "dispatch" else ("", launch_id)
    return group.job, group.name, group.queue, parent, *ids
