"""From the records of `squeue --json` to jobs."""

import re
from collections import Counter
from collections.abc import Callable, Iterable
from functools import lru_cache
from sys import intern

import msgspec

from jobbus.model import (
    ArrayTasks,
    GpuGrant,
    Job,
    JobState,
    Outcome,
    Placement,
    Requeue,
    RequeueCause,
)
from jobbus.plugin import PluginError
from jobbus_plugins.collectors.slurm.output import output_patterns
from jobbus_plugins.collectors.slurm.reply import ReplyReader
from jobbus_plugins.collectors.slurm.schema import (
    NO_VALUE_16,
    AllocatedNodes,
    ExitCode,
    JobRecord,
    NodeCpus,
    NodeMemory,
    NodeShare,
    Number,
    number,
    words,
)
from jobbus_plugins.collectors.slurm.waiting import dependency
from jobbus_plugins.common.slurm_notation import (
    MAX_ARRAY_RUNS,
    MAX_HOSTS,
    MIB,
    count_gpus,
    expand_hosts,
    parse_array_tasks,
    parse_gpus,
    parse_shares,
    parse_tres,
)

OUTCOMES: dict[str, Outcome] = {
    "COMPLETED": "completed",
    "FAILED": "failed",
    "CANCELLED": "cancelled",
    "TIMEOUT": "timeout",
    "DEADLINE": "timeout",
    "OUT_OF_MEMORY": "oom",
    "PREEMPTED": "preempted",
    "NODE_FAIL": "node_failed",
    "BOOT_FAIL": "node_failed",
}
_STATES: dict[str, JobState] = {
    "PENDING": "pending",
    "RUNNING": "running",
    "SUSPENDED": "suspended",
    **dict.fromkeys(OUTCOMES, "ended"),
    # Up to 23.02 a flag is printed in place of the state that it goes with.
    **dict.fromkeys(["CONFIGURING", "RESIZING", "SIGNALING", "STOPPED"], "running"),
    **dict.fromkeys(
        ["REQUEUED", "REQUEUE_FED", "REQUEUE_HOLD", "RESV_DEL_HOLD", "SPECIAL_EXIT"], "pending"
    ),
}
_NOT_ELIGIBLE = frozenset(
    [
        *("JobHeldUser", "JobHeldAdmin", "JobHoldMaxRequeue", "JobArrayTaskLimit"),
        *("Dependency", "DependencyNeverSatisfied", "BeginTime"),
    ]
)
_OUT_OF_MEMORY_STATUS = 253
_UNLIMITED_MINUTES = 365 * 24 * 60
"""What the scheduler can leave in the time limit of a job that has none."""
_HIGHEST_SIGNAL = 64
_MAX_EXPANSION = 1_000_000
"""Of placements in one reply, and of runs of array indexes: a few bytes can stand for thousands."""
_FEW_RUNS = 16
_JOB_ID = re.compile(r'"(?:array_)?job_id"\s*:(?:\s*\{[^{}]*"number"\s*:)?\s*"?([1-9]\d{0,18})')

OnMalformedJob = Callable[[list[str], Exception], None]
"""Gets the raw ids, of job and array, in a record that cannot be read."""


class ArrayQuota:
    """Bounds the runs of array indexes in one queue, so that no user can use up the others'."""

    def __init__(self, jobs: Iterable[Job] = ()) -> None:
        self._of_user: Counter[str] = Counter()
        self._in_all = 0
        for job in jobs:
            self.charge(job)

    def charge(self, job: Job) -> None:
        if job.array and (runs := len(job.array.indexes)) > _FEW_RUNS:
            self._of_user[job.user] += runs
            self._in_all += runs

    def left_for(self, user: str) -> int:
        left = min(MAX_ARRAY_RUNS - self._of_user[user], _MAX_EXPANSION - self._in_all)
        return max(_FEW_RUNS, left)


class JobReader:
    """Turns replies into jobs. A record that is as it was in the last reply keeps its `Job`."""

    def __init__(self) -> None:
        self._last: dict[int, Job] = {}

    def read(
        self, blocks: Iterable[bytes], on_malformed: OnMalformedJob, quota: ArrayQuota | None = None
    ) -> list[Job]:
        def salvage_id(record: str, error: Exception) -> None:
            on_malformed(_JOB_ID.findall(record), error)

        jobs, last, current, placements = [], self._last, {}, 0
        quota = quota or ArrayQuota()
        for record in ReplyReader("jobs", JobRecord, salvage_id).read(blocks):
            try:
                fingerprint = hash(msgspec.msgpack.encode(record))
            except OverflowError:  # a number of over 64 bits
                fingerprint = hash(repr(record))
            if job := last.get(fingerprint) or job_of(record, on_malformed, quota):
                current[fingerprint] = job
                jobs.append(job)
                if job.array:
                    quota.charge(job)
                if (placements := placements + len(job.placements)) > _MAX_EXPANSION:
                    raise PluginError(f"the jobs' host lists expand to over {_MAX_EXPANSION} nodes")
        self._last = current
        return jobs


def job_of(record: JobRecord, on_malformed: OnMalformedJob, quota: ArrayQuota) -> Job | None:
    try:
        return _job(record, quota)
    except ValueError as error:
        ids = [record.job_id, number(record.array_job_id)]
        on_malformed([str(each) for each in ids if each], error)
        return None


def _job(record: JobRecord, quota: ArrayQuota) -> Job:
    flags = words(record.job_state)
    state = _state(flags)
    job_id, array = _identity(record, quota)
    has_run = state != "pending" and bool(record.nodes)
    active = state in ("running", "suspended")
    is_completing = state == "unknown" and "COMPLETING" in flags
    placements = _placements(record) if has_run else ()
    cpus, memory_bytes, gpus = parse_tres(
        (record.tres_alloc_str if has_run else None) or record.tres_req_str or ""
    )
    if has_run and record.gres_detail:
        gpus = sum(count_gpus(it or "") for it in record.gres_detail)
    exit_code, signal = _exit(record) if has_run and state == "ended" else (None, None)
    minutes = None if record.time_limit == "Infinity" else number(record.time_limit)
    suspended_seconds, suspended_since = _suspensions(record, state) if has_run else (None, None)
    is_waiting = state == "pending"
    reason = _reason(record.state_reason) if is_waiting else ""
    return Job(
        id=job_id,
        state=state,
        name=record.name or "",
        user=_user(record),
        account=intern(record.account or ""),
        queue=intern(record.partition or ""),
        reason="Completing" if is_completing else reason,
        dependency=dependency(record.dependency) if is_waiting and record.dependency else "",
        priority=number(record.priority) or None if is_waiting else None,
        expected_start=_real(record.start_time) if is_waiting else None,
        attempt=number(record.restart_cnt) or 0,
        requeue=_requeue(record, flags) if state in ("pending", "unknown") else None,
        array=array,
        attributes=_attributes(record.qos),
        submit_time=_real(record.submit_time),
        start_time=_real(record.start_time) if has_run else None,
        eligible_time=None if reason in _NOT_ELIGIBLE else _real(record.eligible_time),
        booting=active and "CONFIGURING" in flags,
        suspended_seconds=suspended_seconds,
        suspended_since=suspended_since,
        end_time=_real(record.end_time) if state == "ended" or is_completing else None,
        time_limit=minutes * 60.0 if minutes and minutes != _UNLIMITED_MINUTES else None,
        outcome=OUTCOMES[flags[0]] if state == "ended" else None,
        exit_code=exit_code,
        signal=signal,
        ran_out_of_memory=has_run and _is_out_of_memory(record.derived_exit_code),
        cpus=_real(cpus or record.cpus),
        gpus=gpus or _requested_gpus(record),
        memory_bytes=memory_bytes or _summed_memory(placements),
        ranks=number(record.tasks) or None if has_run else None,
        placements=placements,
        uid=number(record.user_id),
        gid=number(record.group_id),
        group=intern(record.group_name or ""),
        work_dir=intern(record.current_working_directory or "") if active else "",
        output_paths=output_patterns(record) if active else (),
        native_id=job_id if job_id.isdecimal() else str(record.job_id),
        native_state=intern("+".join(flags)),
        native_nodes=record.nodes or "",
    )


@lru_cache(1024)
def _attributes(qos: str | None) -> tuple[tuple[str, str], ...]:
    """Cached, so that jobs share the tuple."""
    return (("qos", qos),) if qos else ()


def _user(record: JobRecord) -> str:
    return intern(record.user_name or ("" if (uid := number(record.user_id)) is None else str(uid)))


def _real(value: Number) -> float | None:
    """As the model has it, with None for zero."""
    return float(whole) if (whole := number(value)) else None


def _state(flags: list[str]) -> JobState:
    state = _STATES.get(flags[0], "unknown") if flags else "unknown"
    if state == "pending" and "REVOKED" in flags:  # another cluster of the federation runs it
        return "unknown"
    # Until its nodes have cleaned up, a job that has failed may yet be requeued.
    return "unknown" if state == "ended" and "COMPLETING" in flags else state


def _suspensions(record: JobRecord, state: JobState) -> tuple[float | None, float | None]:
    """`suspend_time` is of the last suspension or resumption, and `pre_sus_time` the run before."""
    changed, start = _real(record.suspend_time), _real(record.start_time)
    if not (changed and start and changed >= start):
        return None, None
    over = max(0.0, changed - start - (number(record.pre_sus_time) or 0))
    return over, changed if state == "suspended" else None


def _requeue(record: JobRecord, flags: list[str]) -> Requeue | None:
    """An exit code is the only trace of the cause that the queue keeps."""
    if not number(record.restart_cnt):
        return None
    cause: RequeueCause = "failed" if _exit(record)[0] else "unknown"
    # The submit time is reset to that of the requeue, once the nodes have cleaned up.
    return Requeue(cause, _real(record.end_time if "COMPLETING" in flags else record.submit_time))


def _is_out_of_memory(code: int | ExitCode | None) -> bool:
    if isinstance(code, ExitCode):
        return "OUT_OF_MEMORY" in words(code.status) or code.number == _OUT_OF_MEMORY_STATUS
    return code == _OUT_OF_MEMORY_STATUS


def _reason(reason: str | None) -> str:
    """Keep the first word: some versions append a list of nodes, which would be unbounded."""
    return intern((reason or "None").partition(",")[0])


def _identity(record: JobRecord, quota: ArrayQuota) -> tuple[str, ArrayTasks | None]:
    if array_id := number(record.array_job_id):
        index = number(record.array_task_id)
        if record.array_task_string:
            max_runs = quota.left_for(_user(record))
            tasks = parse_array_tasks(str(array_id), record.array_task_string, max_runs)
            return f"{array_id}_[{record.array_task_string}]", tasks
        if index is None:  # what is left once all the waiting tasks are cancelled
            return f"{array_id}_[]", ArrayTasks(str(array_id), (), grouped=True)
        return f"{array_id}_{index}", ArrayTasks(str(array_id), ((index, index),))
    if leader := number(record.het_job_id):
        return f"{leader}+{number(record.het_job_offset) or 0}", None
    return str(record.job_id), None


def _placements(record: JobRecord) -> tuple[Placement, ...]:
    hosts = expand_hosts(record.nodes or "")
    sluid = record.step_id.sluid if record.step_id else None
    keys = (str(record.job_id), sluid) if sluid else (str(record.job_id),)
    # These lists are in the order of the hosts, but only trusted if they cover every one.
    shares, gres = _node_shares(record), record.gres_detail or []
    shares = shares if len(shares) == len(hosts) else [NodeShare()] * len(hosts)
    gres = gres if len(gres) == len(hosts) else [""] * len(hosts)
    return tuple(
        Placement(
            node=intern(host),
            keys=keys,
            cpus=_real(share.cpus.count if isinstance(share.cpus, NodeCpus) else share.cpus),
            memory_bytes=_share_memory(share),
            gpus=_grants(its_gres or ""),
        )
        for host, share, its_gres in zip(hosts, shares, gres, strict=True)
    )


def _grants(gres: str) -> tuple[GpuGrant, ...]:
    whole = (grant for grant in parse_gpus(gres) if grant.count)
    return *whole, *(GpuGrant(0, it.type, shared=True) for it in parse_shares(gres))


def _summed_memory(placements: tuple[Placement, ...]) -> int | None:
    total = sum(each.memory_bytes or 0 for each in placements)
    return total if 0 < total < 1 << 63 else None


def _node_shares(record: JobRecord) -> list[NodeShare]:
    resources = record.job_resources
    if resources is None:
        return []
    if isinstance(resources.nodes, AllocatedNodes):
        return resources.nodes.allocation
    listed = resources.allocated_nodes or []
    return list(listed.values()) if isinstance(listed, dict) else listed


def _share_memory(share: NodeShare) -> int | None:
    memory = share.memory.allocated if isinstance(share.memory, NodeMemory) else share.memory
    mebibytes = number(memory) or number(share.memory_allocated)
    return mebibytes * MIB if mebibytes else None


def _requested_gpus(record: JobRecord) -> int:
    """Work the count out from the request: TRES strings have GPUs only if accounting does."""
    nodes = min(number(record.node_count) or 1, MAX_HOSTS)
    sockets = number(record.sockets_per_node, unset=NO_VALUE_16) or 1
    return (
        count_gpus(record.tres_per_job or "")
        or count_gpus(record.tres_per_node or "") * nodes
        or count_gpus(record.tres_per_task or "") * (number(record.tasks) or 1)
        or count_gpus(record.tres_per_socket or "") * sockets * nodes
    )


def _exit(record: JobRecord) -> tuple[int | None, int | None]:
    """Return the exit code, or the signal that ended the job."""
    code = record.exit_code
    if isinstance(code, ExitCode) and code.number is None:
        return number(code.return_code), (number(code.signal.id) or None) if code.signal else None
    wait_status = number(code.number if isinstance(code, ExitCode) else code)
    if wait_status is None:
        return None, None
    signal = wait_status & 0x7F
    if signal > _HIGHEST_SIGNAL:  # Slurm's own marks, such as the one for running out of memory
        return None, None
    return (None, signal) if signal else (wait_status >> 8 & 0xFF, None)
