"""Why jobs were requeued. The queue forgets that at once, and only the accounting keeps it."""

import logging

from msgspec.structs import replace

from jobbus.model import Job, Requeue, RequeueCause
from jobbus.plugin import PluginError
from jobbus_plugins.collectors.slurm.commands import Commands

_CAUSES: dict[str, RequeueCause] = {
    "PREEMPTED": "preempted",
    "NODE_FAIL": "node_failed",
    "BOOT_FAIL": "node_failed",
    "REQUEUED": "requested",
    "FAILED": "failed",
}
_MAX_IDS = 1000


class Requeues:
    """Asks `sacct` once about each attempt that has ended since the last poll."""

    def __init__(self, commands: Commands, log: logging.Logger) -> None:
        self._commands = commands
        self._log = log
        self._attempts: dict[str, int] | None = None

    def explain(self, jobs: list[Job]) -> list[Job]:
        before, self._attempts = (
            self._attempts,
            {it.native_id: it.attempt for it in jobs if it.attempt},
        )
        if before is None:  # the first poll makes no facts
            return jobs
        new = [it for it, attempt in self._attempts.items() if before.get(it) != attempt]
        try:
            rows = self._commands.attempts(new[:_MAX_IDS]) if new else []
        except PluginError as error:
            self._log.warning("cannot tell why jobs were requeued: %s", error)
            return jobs
        found: dict[str, list[Requeue]] = {}
        for job_id, state, end in rows:
            if job_id in new and state in _CAUSES and end.isdecimal():
                found.setdefault(job_id, []).append(Requeue(_CAUSES[state], float(end)))
        return [_explained(it, found.get(it.native_id, [])) for it in jobs] if found else jobs


def _explained(job: Job, ended: list[Requeue]) -> Job:
    """With fewer rows than attempts, the accounting is behind."""
    if not 0 < job.attempt <= len(ended):
        return job
    last = sorted(ended, key=lambda it: it.time or 0)[job.attempt - 1]
    # `RequeueExit` leaves the same state as `scontrol requeue` does.
    if last.cause == "requested" and job.requeue and job.requeue.cause == "failed":
        return job
    return replace(job, requeue=last)
