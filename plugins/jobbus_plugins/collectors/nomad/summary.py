"""Job summaries, and the root that each child descends from."""

import re
from collections.abc import Callable, Iterator, Mapping

from msgspec.structs import astuple

from jobbus.model import TaskGroup
from jobbus_plugins.collectors.nomad.schema import JobRecord

_DISPATCHED = re.compile(r"/dispatch-.*\d+-[0-9a-f]{8}\Z")


def root_of(job: JobRecord, jobs: Mapping[str, JobRecord]) -> str:
    """Follow parents upwards: a dispatched job can be periodic, and so have children itself."""
    visited = set()
    while job.parent_id and job.id not in visited:
        visited.add(job.id)
        parent = jobs.get(f"{job.namespace}/{job.parent_id}")
        if parent is None:  # purged, so only its id tells where it came from
            return _DISPATCHED.sub("", job.parent_id)
        job = parent
    return job.id


def task_groups(
    jobs: Mapping[str, JobRecord], on_negative: Callable[[JobRecord], None]
) -> Iterator[TaskGroup]:
    """A count that has drifted below 0 is raised to it, or it would hide its siblings'."""
    for job in jobs.values():
        root = root_of(job, jobs)
        for name, group in job.groups.items():
            counts = astuple(group)
            if min(counts) < 0:
                on_negative(job)
                counts = tuple(max(0, count) for count in counts)
            yield TaskGroup(job.namespace, job.id, root, name, counts)
