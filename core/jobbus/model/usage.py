"""What jobs really use, as measured on their nodes. None is unknown."""

from typing import ClassVar

from msgspec import Struct, field

from jobbus.model.events import Fact, Snapshot
from jobbus.model.jobs import JobFact, Outcome


class Owner(Struct, frozen=True, order=True, array_like=True, cache_hash=True, gc=False):
    """Whose a cgroup or a process is, as far as its node can tell."""

    scheduler: str
    key: str
    """One of the `keys` of the job's placement."""


class GroupUsage(Struct, frozen=True, kw_only=True, omit_defaults=True, gc=False):
    """One cgroup with all below it, or one process tree. A job may have several on a node."""

    owner: Owner
    job_id: str = ""
    """What to call the job while no queue is known, if not `owner.key`."""
    path: str = ""
    """Below the cgroup mount. It tells the groups of one owner apart."""
    root_pid: int | None = None
    """For a process tree: the process that the others descend from."""
    instance: int = 0
    """It changes when the path is made anew, and the counters start again."""
    populated: bool | None = None

    cpu_seconds: float | None = None
    throttled_seconds: float | None = None
    oom_kills: int | None = None
    io_read_bytes: int | None = None
    io_written_bytes: int | None = None
    cpu_stall_seconds: float | None = None
    """Like the next two: time in which some of its tasks were waiting for the resource."""
    memory_stall_seconds: float | None = None
    io_stall_seconds: float | None = None

    cpu_limit: float | None = None
    """In cores: the least of its quota, its ancestors' quotas and its cpuset."""
    memory_working_set_bytes: int | None = None
    memory_unreclaimable_bytes: int | None = None
    """Anonymous and shared memory: what it cannot give back without swap."""
    memory_limit_bytes: int | None = None
    memory_peak_bytes: int | None = None
    """The kernel's own high-water mark, which includes page cache."""


class NodeUsage(Snapshot, frozen=True, kw_only=True):
    """The CPU, memory and I/O of every job on one node."""

    kind: ClassVar[str] = "node_usage"

    clock: float
    """The node's monotonic clock at the sample, for rates."""
    groups: tuple[GroupUsage, ...] = ()
    matched: dict[str, int] = field(default_factory=dict)
    """How many folders each layout matched, zeros included."""


class GpuProcess(Struct, frozen=True, omit_defaults=True, gc=False):
    """A process that has a GPU open."""

    pid: int
    owner: Owner | None = None
    memory_bytes: int | None = None
    utilization: float | None = None


class Gpu(Struct, frozen=True, kw_only=True, omit_defaults=True, gc=False):
    """A card, or one MIG instance of a card."""

    uuid: str
    up: bool = True
    name: str = ""
    vendor: str = ""
    """In lower case, such as `nvidia`."""
    index: int | None = None
    """The number by which its vendor's tools show it."""
    scheduler_index: int | None = None
    """The number by which the scheduler grants it: see `GpuGrant.indexes`."""
    parent: str = ""
    """For a MIG instance, its card's UUID."""

    utilization: float | None = None
    """The mean since the previous snapshot."""
    observed_seconds: float | None = None
    """Since the collector started: the time for which utilization is known."""
    busy_seconds: float | None = None
    """Utilization, integrated over that time."""
    sm_activity: float | None = None
    memory_used_bytes: int | None = None
    memory_total_bytes: int | None = None
    temperature_celsius: float | None = None
    power_watts: float | None = None
    power_limit_watts: float | None = None
    energy_joules: float | None = None
    """Since the driver was loaded."""
    throttled: dict[str, bool] = {}
    """By reason."""
    ecc_errors: dict[str, int] = {}
    """`corrected` and `uncorrected`."""
    xid_errors: dict[int, int] = {}
    """By code, since the collector started."""
    processes: tuple[GpuProcess, ...] | None = None


class GpuUsage(Snapshot, frozen=True, kw_only=True):
    """Every GPU of one node."""

    kind: ClassVar[str] = "gpu_usage"

    clock: float
    """As in `NodeUsage`."""
    gpus: tuple[Gpu, ...] = ()


class GpuFault(Fact, frozen=True, kw_only=True):
    """An error that a GPU's driver has reported."""

    kind: ClassVar[str] = "gpu_fault"

    node: str
    uuid: str
    code: int
    """The vendor's number for it."""
    description: str | None = None
    """What the vendor calls it, in a few words."""
    owners: tuple[Owner, ...] = ()
    """Those who had processes on the GPU just before."""


class JobGpuFault(JobFact, frozen=True, kw_only=True):
    """A `GpuFault`, for a job that held the GPU or had a process on it."""

    kind: ClassVar[str] = "job_gpu_fault"

    node: str
    uuid: str
    code: int
    description: str | None = None


class JobOomKill(JobFact, frozen=True, kw_only=True):
    """The kernel has killed some of a job's processes for lack of memory."""

    kind: ClassVar[str] = "job_oom_kill"

    node: str
    kills: int
    """How many of its processes the kernel has killed on the node since the sample before."""


class JobGpusIdle(JobFact, frozen=True, kw_only=True):
    """A job has left a GPU idle for as long as `grace`. It comes once for an attempt."""

    kind: ClassVar[str] = "job_gpus_idle"

    idle_gpus: int
    gpus: int | None = None
    """How many it holds."""
    idle_seconds: float
    """Of the one that has been idle longest."""


class JobNearMemoryLimit(JobFact, frozen=True, kw_only=True):
    """On some node, a job's memory has reached 90% of its limit. It comes once for an attempt."""

    kind: ClassVar[str] = "job_near_memory_limit"

    node: str
    memory_bytes: int
    """What it cannot give back, so without page cache."""
    limit_bytes: int


class NodeTotals(Struct, frozen=True, kw_only=True, omit_defaults=True, gc=False):
    """What one attempt has used on one node so far. Most fields are as in `JobSummary`."""

    node: str
    sampled_seconds: float = 0.0
    cpu_seconds: float | None = None
    sampled_cpu_seconds: float = 0.0
    """Those that it used while it was sampled."""
    sampled_held_cpu_seconds: float = 0.0
    """Those that it held meanwhile."""
    held_memory_bytes: float | None = None
    peak_memory_bytes: int | None = None
    peak_memory_with_cache_bytes: int | None = None
    oom_kills: int | None = None
    gpus_used: int = 0
    gpu_observed_seconds: float = 0.0
    gpu_busy_seconds: float = 0.0
    peak_gpu_memory_bytes: int | None = None
    gpu_energy_joules: float | None = None


class JobSummary(JobFact, frozen=True, kw_only=True):
    """What one attempt held and used. Ratios cover the time and the nodes that were sampled."""

    kind: ClassVar[str] = "job_summary"

    outcome: Outcome
    requeued: bool | None = None
    """True if the job went back to the queue, and so has not ended."""
    start_time: float | None = None
    run_seconds: float | None = None
    time_limit: float | None = None
    nodes: int
    sampled_nodes: int
    sampled_ratio: float | None = None
    """How much of the run, over all of its nodes, was sampled."""

    cpus: float | None = None
    ranks: int | None = None
    cpu_seconds: float | None = None
    cpu_efficiency: float | None = None

    memory_bytes: int | None = None
    node_memory_bytes: int | None = None
    """The most that it held on one node."""
    peak_memory_bytes: int | None = None
    """Its nodes' highest samples added up, without page cache."""
    peak_node_memory_bytes: int | None = None
    """The highest of those."""
    peak_memory_with_cache_bytes: int | None = None
    """The kernel's high-water marks added up. They miss no spike, but include page cache."""
    peak_node_memory_with_cache_bytes: int | None = None
    """The highest of those, if every node has given one."""
    memory_efficiency: float | None = None
    oom_kills: int | None = None

    gpus: int | None = None
    gpus_used: int | None = None
    """How many were ever busy."""
    gpu_observed_seconds: float | None = None
    gpu_busy_seconds: float | None = None
    gpu_efficiency: float | None = None
    peak_gpu_memory_bytes: int | None = None
    """On any one GPU."""
    gpu_energy_joules: float | None = None

    by_node: tuple[NodeTotals, ...] = ()
