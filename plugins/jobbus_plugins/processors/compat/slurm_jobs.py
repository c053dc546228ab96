"""prometheus-slurm-exporter's families of the queue."""

from collections import Counter
from collections.abc import Iterator
from sys import intern

from jobbus.model import Envelope, Family, Job, Queue, Row, Table
from jobbus_plugins.processors.compat.profile import MIB

_LIVE_STATES = ("pending", "running", "suspended")
_STATES = (
    *(*_LIVE_STATES, "pending_dependency", "completing", "configuring"),
    *("cancelled", "completed", "failed", "timeout", "preempted", "node_fail"),
)
_SHOWN_FLAGS = ("COMPLETING", "STAGE_OUT", "CONFIGURING", "RESIZING", "REQUEUED", "SPECIAL_EXIT")
"""squeue prints the first of these that a job has in place of its state."""

JOBS = Family(
    "slurm_jobs",
    "Always 1, for each record of the queue.",
    (
        *("account", "job_id", "name", "cpus", "memory", "state", "nodes", "partition"),
        *("group_id", "group_name", "user_id", "user_name"),
    ),
    summable=True,
    transient=True,
)
_QUEUE = {
    state: Family(f"slurm_queue_{state}", f"Listed jobs in the state {state}.", summable=True)
    for state in _STATES
}
PARTITION_PENDING = Family(
    "slurm_partition_jobs_pending", "A partition's pending jobs.", ("partition",), summable=True
)
_BY_OWNER = {
    (owner, f"{unit}_{state}"): Family(
        f"slurm_{owner}_{unit}_{state}",
        f"{state.capitalize()} {unit} of each {owner}; absent at zero.",
        (owner,),
        summable=True,
    )
    for owner in ("account", "user")
    for unit, state in [*(("jobs", state) for state in _LIVE_STATES), ("cpus", "running")]
}

FAMILIES = (JOBS, *_QUEUE.values(), PARTITION_PENDING, *_BY_OWNER.values())


def tabulate_records(snapshot: Envelope[Queue], last: tuple[Queue, Table] | None) -> Table:
    """A job that is the very object of the `last` queue keeps its row."""
    known = dict(zip(map(id, last[0].jobs), last[1].rows, strict=True)) if last else {}
    rows = [known.get(id(job)) or _record(job) for job in snapshot.event.jobs]
    return Table(JOBS, snapshot.origin, rows, [1] * len(rows))


def tabulate_totals(snapshot: Envelope[Queue]) -> Iterator[Table]:
    jobs, origin = snapshot.event.jobs, snapshot.origin
    shown = {native: _shown_state(native) for native in {job.native_state for job in jobs}}
    states: Counter[str] = Counter()
    pending = Counter({(name,): 0 for name in snapshot.event.queues})
    owned: Counter[tuple[str, str, str]] = Counter()
    for job in jobs:
        state, tasks = shown[job.native_state], job.tasks
        states[state] += tasks
        owned[job.account, job.user, f"jobs_{state}"] += tasks
        if state == "running":
            owned[job.account, job.user, "cpus_running"] += int(job.cpus or 0)
        elif state == "pending":
            states["pending_dependency"] += tasks * (job.reason == "Dependency")
            for partition in job.queue.split(","):
                pending[partition,] += tasks
    for state, family in _QUEUE.items():
        yield family.table({(): states[state]}, origin)
    yield PARTITION_PENDING.table(pending, origin)
    for (owner, figure), family in _BY_OWNER.items():
        totals: Counter[Row] = Counter()
        for (account, user, its_figure), count in owned.items():
            if its_figure == figure:
                totals[account if owner == "account" else user,] += count
        yield family.table(+totals, origin)


def _record(job: Job) -> Row:
    allocated = bool(job.placements)
    return (
        job.account,
        job.native_id,
        job.name,
        intern(str(int(job.cpus or 0))) if allocated else "0",
        intern(str((job.memory_bytes or 0) // MIB)) if allocated else "0",
        intern(f"[{job.native_state.replace('+', ' ')}]"),
        job.native_nodes,
        job.queue,
        "" if job.gid is None else intern(str(job.gid)),
        job.group,
        "" if job.uid is None else intern(str(job.uid)),
        job.user,
    )


def _shown_state(native_state: str) -> str:
    words = native_state.split("+")
    return next((flag for flag in _SHOWN_FLAGS if flag in words), words[0]).lower()
