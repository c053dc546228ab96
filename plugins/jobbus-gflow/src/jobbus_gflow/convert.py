"""From gflow's records to the common model. No I/O."""

from collections.abc import Sequence

from jobbus.model import (
    NODE_LABELS,
    Family,
    GpuGrant,
    Job,
    JobState,
    Node,
    Outcome,
    Placement,
    Supply,
    Table,
)
from jobbus_gflow.api import GpuSlot, Info, Instant, JobRecord

QUEUE = "default"
"""gflow has one queue, and no name for it."""

OUTCOMES: dict[str, Outcome] = {
    "Finished": "completed",
    "Failed": "failed",
    "Cancelled": "cancelled",
    "Timeout": "timeout",
}
_STATES: dict[str, JobState] = {"Queued": "pending", "Hold": "pending", "Running": "running"}
_MIB = 1 << 20

GPU_STATE = Family(
    "gflow_gpu_state",
    "Always 1, for each GPU: held by a job, disallowed, blocked by something else, or free.",
    (*NODE_LABELS, "uuid", "index", "state"),
    summable=True,
    scope="node",
)


def as_job(record: JobRecord, node: str, info: Info, uid: int | None) -> Job:
    state = "ended" if record.state in OUTCOMES else _STATES.get(record.state, "unknown")
    placement = Placement(node, gpus=_grants(record.gpu_ids or (), info))
    return Job(
        id=str(record.id),
        state=state,
        native_state=record.state,
        # Without the id that gflow puts in front, the runs of one job share their name.
        name=(record.run_name or "").removeprefix(f"gjob-{record.id}-"),
        user=record.submitted_by,
        account=record.project or "",
        queue=QUEUE,
        reason=_reason(record) if state == "pending" else "",
        outcome=OUTCOMES.get(record.state),
        submit_time=_seconds(record.submitted_at),
        start_time=_seconds(record.started_at),
        end_time=_seconds(record.finished_at),
        time_limit=record.time_limit.secs if record.time_limit else None,
        gpus=record.gpus,
        memory_bytes=record.memory_limit_mb * _MIB if record.memory_limit_mb else None,
        placements=(placement,) if record.started_at else (),
        uid=uid,
        work_dir=record.run_dir,
    )


def as_node(name: str, info: Info, total_memory_mb: int, jobs: Sequence[Job]) -> Node:
    """As gflow counts: a GPU is taken when it is not available, and it allots no CPUs."""
    held_bytes = sum(job.memory_bytes or 0 for job in jobs if job.active)
    return Node(
        name=name,
        available=True,
        cpus=Supply(),
        memory_bytes=Supply(total_memory_mb * _MIB, held_bytes),
        gpus={"": Supply(len(info.gpus), sum(not gpu.available for gpu in info.gpus))},
        queues=(QUEUE,),
    )


def gpu_states(cluster: str, node: str, info: Info, records: Sequence[JobRecord]) -> Table:
    held = {index for it in records if it.state == "Running" for index in it.gpu_ids or ()}

    def state(gpu: GpuSlot) -> str:
        if gpu.index in held:
            return "held"
        if info.allowed_gpu_indices is not None and gpu.index not in info.allowed_gpu_indices:
            return "disallowed"
        return "free" if gpu.available else "blocked"

    rows = [(cluster, node, gpu.uuid, str(gpu.index), state(gpu)) for gpu in info.gpus]
    return GPU_STATE.table(dict.fromkeys(rows, 1))


def _grants(indexes: tuple[int, ...], info: Info) -> tuple[GpuGrant, ...]:
    uuids = tuple(gpu.uuid for gpu in info.gpus if gpu.index in indexes)
    return (GpuGrant(len(indexes), indexes=indexes, uuids=uuids),) if indexes else ()


def _reason(record: JobRecord) -> str:
    """It becomes a label, so an object gives only its key: the value may be any text."""
    if record.state == "Hold":
        return "Hold"
    return next(iter(record.reason), "") if isinstance(record.reason, dict) else record.reason or ""


def _seconds(instant: Instant | None) -> float | None:
    return instant.seconds if instant else None
