"""The fields that we read of Slurm's JSON, in every spelling from 21.08 to 26.05."""

from typing import Literal

from msgspec import Raw, Struct

SCHEDULER = "slurm"

NO_VALUE_16 = 0xFFFE
_NO_VALUE = 0xFFFFFFFE
"""Slurm's marks for unset and infinite are this and above; no figure that we read is as high."""


class Wrapped(Struct, gc=False):
    """A number from 23.02 on."""

    set: bool = False
    infinite: bool = False
    number: int = 0


class WrappedReal(Struct, gc=False):
    set: bool = False
    infinite: bool = False
    number: float = 0.0


Number = int | Wrapped | None
Real = float | WrappedReal | None
Text = str | None


def number(value: Number, unset: int = _NO_VALUE) -> int | None:
    """Return a plain number, or None for one that is unset or infinite."""
    if isinstance(value, Wrapped):
        value = value.number if value.set and not value.infinite else None
    return value if value is not None and 0 <= value < unset else None


def real(value: Real) -> float | None:
    """As `number`, and None for NaN too."""
    if isinstance(value, WrappedReal):
        value = value.number if value.set and not value.infinite else None
    return value if value is not None and 0 <= value < _NO_VALUE else None


def words(value: str | list[str] | None) -> list[str]:
    """Return a state and its flags, which are one text up to 23.02 and a list after."""
    return value if isinstance(value, list) else [value] if value else []


class _Signal(Struct, gc=False):
    id: Number = None


class ExitCode(Struct, gc=False):
    """From 23.11 a return code and a signal; in 23.02 a wrapped wait status."""

    status: str | list[str] | None = None
    return_code: Number = None
    signal: _Signal | None = None
    number: int | None = None


class NodeCpus(Struct, gc=False):
    count: Number = None


class NodeMemory(Struct, gc=False):
    allocated: Number = None


class NodeShare(Struct, gc=False):
    cpus: int | NodeCpus | None = None
    memory: int | NodeMemory | None = None
    memory_allocated: Number = None


class AllocatedNodes(Struct, gc=False):
    allocation: list[NodeShare] = []


class JobResources(Struct, gc=False):
    nodes: str | AllocatedNodes | None = None
    allocated_nodes: list[NodeShare] | dict[str, NodeShare] | None = None


class _StepId(Struct, gc=False):
    sluid: Text = None


class _Unread(Struct, gc=False):
    pass


class JobRecord(Struct, gc=False):
    job_id: int
    job_state: str | list[str]
    name: Text = None
    user_name: Text = None
    user_id: Number = None
    group_name: Text = None
    group_id: Number = None
    account: Text = None
    partition: Text = None
    qos: Text = None
    state_reason: Text = None
    dependency: Text = None
    priority: Number = None
    current_working_directory: Text = None
    batch_flag: bool | None = None
    standard_output: Text = None
    standard_error: Text = None
    priority_by_partition: list[_Unread] | _Unread | None = None
    """Only dates the record: it is there from 24.11, as `stdout_expanded` is from 25.05."""
    stdout_expanded: Text = None
    stderr_expanded: Text = None
    restart_cnt: Number = None
    step_id: _StepId | None = None

    array_job_id: Number = None
    array_task_id: Number = None
    array_task_string: Text = None
    het_job_id: Number = None
    het_job_offset: Number = None

    submit_time: Number = None
    eligible_time: Number = None
    suspend_time: Number = None
    pre_sus_time: Number = None
    start_time: Number = None
    end_time: Number = None
    time_limit: Number | Literal["Infinity"] = None
    """The text is for a site whose `DataParserParameters` has `+complex`."""
    exit_code: int | ExitCode | None = None
    derived_exit_code: int | ExitCode | None = None
    """The worst of its steps'."""

    nodes: Text = None
    cpus: Number = None
    node_count: Number = None
    tasks: Number = None
    sockets_per_node: Number = None
    job_resources: JobResources | None = None
    gres_detail: list[Text] | None = None
    tres_req_str: Text = None
    tres_alloc_str: Text = None
    tres_per_job: Text = None
    tres_per_node: Text = None
    tres_per_socket: Text = None
    tres_per_task: Text = None


class NodeRecord(Struct, gc=False):
    name: str
    state: str | list[str]
    hostname: Text = None
    state_flags: list[str] | None = None
    partitions: list[str] | None = None
    cpus: Number = None
    effective_cpus: Number = None
    alloc_cpus: Number = None
    real_memory: Number = None
    alloc_memory: Number = None
    gres: Text = None
    gres_used: Text = None
    reason: Text = None
    reason_changed_at: Number = None


class StatisticsRecord(Struct):
    """Cycles are in microseconds."""

    req_time: Number = None
    req_time_start: Number = None
    server_thread_count: Number = None
    agent_queue_size: Number = None
    dbd_agent_queue_size: Number = None
    schedule_cycle_total: Number = None
    schedule_cycle_last: Number = None
    schedule_cycle_mean: Number = None
    schedule_cycle_per_minute: Number = None
    bf_cycle_counter: Number = None
    bf_cycle_last: Number = None
    bf_cycle_mean: Number = None
    bf_depth_mean: Number = None
    bf_backfilled_jobs: Number = None
    bf_last_backfilled_jobs: Number = None
    bf_backfilled_het_jobs: Number = None


class _Standing(Struct, gc=False):
    factor: Real = None
    level: Real = None


class ShareRecord(Struct, gc=False):
    name: str
    type: list[str]
    fairshare: _Standing
    parent: Text = None
    partition: Text = None
    shares_normalized: Real = None
    effective_usage: Real = None


class _ShareList(Struct):
    shares: list[Raw] | None = None


class Problem(Struct):
    description: Text = None
    error: Text = None
    source: Text = None

    def __str__(self) -> str:
        return ": ".join(filter(None, [self.source, self.description, self.error]))


class Problems(Struct):
    errors: list[Problem] = []


class Reply(Problems):
    """What surrounds the list of records."""

    jobs: list[Raw] | None = None
    nodes: list[Raw] | None = None
    shares: _ShareList | None = None
    statistics: StatisticsRecord | None = None

    def records(self, list_name: str) -> list[Raw]:
        holder = self.shares if list_name == "shares" else self
        return getattr(holder, list_name, None) or []
