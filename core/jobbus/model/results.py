"""What processors work out about jobs. None is unknown.

Results go to later processors and to sinks. They are never sent to other hosts, or recorded.
"""

from collections.abc import Hashable
from math import isfinite
from typing import ClassVar, Literal, Self

from msgspec import Struct

from jobbus.model.events import Origin
from jobbus.model.jobs import JobKey
from jobbus.model.progress import OutlierGpu
from jobbus.model.usage import Gpu, NodeTotals

Flag = Literal[
    "stalled",
    "will_be_cut_off",
    "loss_not_finite",
    "idle_gpus",
    "near_memory_limit",
    "log_unreadable",
]
"""The built-in processors' flags, the gravest first."""


class Result(Struct, frozen=True, kw_only=True, gc=False):
    """Typed figures from a processor. Each replaces the last of its `key`."""

    kind: ClassVar[str]
    """The name by which a sink's `include` and `exclude` know it."""

    @property
    def cluster(self) -> str:
        """The cluster that it is about."""
        raise NotImplementedError

    @property
    def key(self) -> Hashable:
        """What it has in common with the result that it replaces."""
        raise NotImplementedError

    @property
    def empty(self) -> bool:
        """Whether it says nothing, and so withdraws the last."""
        raise NotImplementedError

    def emptied(self) -> Self:
        """Return the result that withdraws this one."""
        raise NotImplementedError


class JobResult(Result, frozen=True, kw_only=True, gc=False):
    """One processor's figures and flags for one job."""

    job: JobKey
    flags: tuple[str, ...] = ()
    """What is wrong with the job, in words such as `idle_gpus`."""

    @property
    def cluster(self) -> str:
        return self.job.cluster

    @property
    def key(self) -> Hashable:
        return type(self), self.job

    def emptied(self) -> Self:
        return type(self)(job=self.job)


class HeldGpu(Struct, frozen=True, gc=False):
    """A GPU that a job holds, and what the job does with it."""

    gpu: Gpu
    """With an empty `uuid`, it stands for those that were granted as a count and never used."""
    part: float | None
    """How much of the GPU's work is this job's: 1 unless another job has processes on it."""
    memory_bytes: int | None
    """The job's own."""
    utilization: float | None
    """The job's own."""
    count: int = 1
    """More than one only with an empty `uuid`."""
    is_idle: bool = False
    idle_seconds: float | None = None
    """Since it was last busy; 0 during the start-up grace."""


class UsageOnNode(Struct, frozen=True, gc=False):
    """What a job uses of one node. The figures are those of `GroupUsage`, over all its cgroups."""

    node: str
    gpus: tuple[HeldGpu, ...]
    stray_processes: dict[str, int]
    """Its processes on GPUs that it does not hold, by UUID."""
    cpu_seconds: float | None = None
    throttled_seconds: float | None = None
    oom_kills: float | None = None
    io_read_bytes: float | None = None
    io_written_bytes: float | None = None
    cpu_stall_seconds: float | None = None
    memory_stall_seconds: float | None = None
    io_stall_seconds: float | None = None
    memory_working_set_bytes: float | None = None
    memory_unreclaimable_bytes: float | None = None
    memory_limit_bytes: float | None = None
    memory_peak_bytes: float | None = None


class JobUsage(JobResult, frozen=True, kw_only=True, gc=False):
    """What a running job uses, against what it holds. It comes from `utilization`."""

    kind: ClassVar[str] = "job_usage"

    cpu_ratio: float | None = None
    """Cores used over cores held, on the nodes that report."""
    memory_ratio: float | None = None
    """Working set over memory held, likewise."""
    gpu_ratio: float | None = None
    """The mean utilization of those of its GPUs that are seen."""
    gpu_hours_wasted: float | None = None
    """So far: observed less busy."""
    idle_gpus: int | None = None
    gpu_power_ratio: float | None = None
    """Its GPUs' power over their limit."""
    observed_nodes_ratio: float | None = None
    """The share of its nodes that these figures come from."""
    nodes: tuple[UsageOnNode, ...] = ()
    """Those that have measured something of it."""
    problem: str = ""
    """Why a node that reports has no CPU or memory figures for it: `no_cgroup`."""
    totals: tuple[NodeTotals, ...] = ()
    """What it has used so far on those nodes."""

    @property
    def empty(self) -> bool:
        return not (self.nodes or self.problem)


class MeterProgress(Struct, frozen=True, omit_defaults=True, gc=False):
    """One of a job's meters, with its rate. The other fields are those of `Meter`."""

    name: str
    done: float
    total: float | None = None
    rate: float | None = None
    """The rise of `done` each second."""
    source: str = ""
    message: str = ""
    caveat: str = ""


class JobProgress(JobResult, frozen=True, kw_only=True, gc=False):
    """How far a running job has got, and when it will finish. It comes from `progress`."""

    kind: ClassVar[str] = "job_progress"

    source: str = ""
    """What `ratio` comes from: `report`, `bar`, `steps`, `history` or `scheduler`."""
    ratio: float | None = None
    """The finished share of the whole job."""
    rate: float | None = None
    """That of the meter which stands for the whole job, or else of its `stage`."""
    stage: str = ""
    """While no meter stands for the whole job: the one that moved last."""
    remaining_seconds: float | None = None
    bar_remaining_seconds: float | None = None
    """Until there is a rate: what its bar says is left. It raises no alarm."""
    slack_seconds: float | None = None
    """The time to its limit, less the time remaining."""
    silent_seconds: float | None = None
    """Since one of its meters last moved."""
    stalled: bool | None = None
    will_miss_limit: bool | None = None
    meters: tuple[MeterProgress, ...] = ()
    problems: tuple[str, ...] = ()
    """Why its output cannot be followed."""
    outlier_gpus: tuple[OutlierGpu, ...] = ()

    @property
    def empty(self) -> bool:
        return not (self.source or self.meters or self.problems or self.flags)

    @property
    def private(self) -> bool:
        """Whether it rests on the job's output or reports, which are for its owner and admins."""
        from_output = self.problems or "loss_not_finite" in self.flags
        return bool(from_output) or any(it.source != "steps" for it in self.meters)


class JobFigures(JobResult, frozen=True, kw_only=True):
    """Figures and flags of your own, for the web page, `top` and `job`. They leave with the job."""

    kind: ClassVar[str] = "job_figures"

    figures: dict[str, float | str] = {}
    """By a short name that says the unit, such as `cost_eur`."""
    origin: Origin | None = None
    """With a snapshot's `origin`, it also leaves when that snapshot is replaced or expires."""
    private: bool = False
    """Set it if they come from the job's output, so that only its owner and admins see them."""
    processor: str = ""
    """The name of the processor, which jobbus fills in."""

    def __post_init__(self) -> None:
        if not (isinstance(self.job, JobKey) and all(isinstance(it, str) for it in self.job)):
            raise TypeError(f"`job` must be JobKey(cluster, scheduler, id), not {self.job!r}")
        if not (isinstance(self.flags, tuple) and all(isinstance(it, str) for it in self.flags)):
            raise TypeError(f"`flags` must be a tuple of text, not {self.flags!r}")
        for name, it in self.figures.items():
            is_number = isinstance(it, int | float) and isfinite(it)
            if not (isinstance(name, str) and (is_number or isinstance(it, str))):
                raise TypeError(f"the figure {name!r} must be a finite number or text, not {it!r}")

    @property
    def key(self) -> Hashable:
        return type(self), self.job, self.processor

    @property
    def empty(self) -> bool:
        return not (self.figures or self.flags)

    def emptied(self) -> Self:
        return type(self)(job=self.job, processor=self.processor)


class SilentNodes(Result, frozen=True, kw_only=True):
    """The nodes that should be reporting to this hub, and are not. It comes from `agents`."""

    kind: ClassVar[str] = "silent_nodes"

    of_cluster: str
    nodes: tuple[tuple[str, float | None], ...] = ()
    """Each with when it was last heard from, if that is known."""

    @property
    def cluster(self) -> str:
        return self.of_cluster

    @property
    def key(self) -> Hashable:
        return type(self), self.cluster

    @property
    def empty(self) -> bool:
        return not self.nodes

    def emptied(self) -> Self:
        return type(self)(of_cluster=self.cluster)
