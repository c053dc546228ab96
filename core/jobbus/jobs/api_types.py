"""What the JSON API gives. Times are Unix seconds; what is unknown is None, and left out."""

from typing import Any

from msgspec import Struct

from jobbus.model import (
    Drops,
    JobState,
    JobSummary,
    MeterProgress,
    NodeState,
    Outcome,
    PluginStatus,
)


class JobView(Struct, frozen=True, kw_only=True, omit_defaults=True, gc=False):
    """One row of a table of jobs."""

    cluster: str
    scheduler: str
    id: str
    state: JobState
    name: str = ""
    user: str = ""
    account: str = ""
    queue: str = ""
    reason: str = ""
    reason_text: str = ""
    """What that means, in plain words."""
    dependency: str = ""
    priority: int | None = None
    expected_start: float | None = None
    tasks: int = 1
    """More than one for a group of array tasks."""
    array: str = ""
    """For array tasks, the id under which the whole array can be looked up."""
    attempt: int = 0
    outcome: Outcome | None = None
    exit_code: int | None = None
    signal: int | None = None

    submit_time: float | None = None
    start_time: float | None = None
    end_time: float | None = None
    suspended_seconds: float | None = None
    suspended_since: float | None = None
    time_limit: float | None = None

    nodes: int | None = None
    cpus: float | None = None
    memory_bytes: int | None = None
    gpus: int | None = None

    progress: float | None = None
    progress_source: str = ""
    rate: float | None = None
    """The rise each second of the meter that stands for the whole job, or else of its `stage`."""
    stage: str = ""
    """While no meter stands for the whole job: the one that moved last."""
    remaining_seconds: float | None = None
    bar_remaining_seconds: float | None = None
    """Until there is a rate: what its own bar says."""
    slack_seconds: float | None = None
    silent_seconds: float | None = None

    cpu_ratio: float | None = None
    """Like the next two: the latest, and once it has ended, the mean or the peak."""
    memory_ratio: float | None = None
    gpu_ratio: float | None = None
    gpu_hours_wasted: float | None = None
    gpu_power_ratio: float | None = None
    idle_gpus: int | None = None
    flags: tuple[str, ...] = ()
    figures: dict[str, float | str] = {}
    """From third parties' processors."""


class NodeView(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """A job's share of one node."""

    name: str
    cpus: float | None = None
    memory_bytes: int | None = None
    cpu_seconds: float | None = None
    memory_working_set_bytes: float | None = None
    memory_unreclaimable_bytes: float | None = None
    memory_limit_bytes: float | None = None
    oom_kills: float | None = None


class GpuView(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """A GPU that a job holds. With no `uuid`, those granted as a count and never used."""

    node: str
    uuid: str = ""
    name: str = ""
    vendor: str = ""
    index: int | None = None
    utilization: float | None = None
    idle_seconds: float | None = None
    memory_used_bytes: float | None = None
    """The job's own."""
    memory_total_bytes: int | None = None
    power_watts: float | None = None
    outlier: bool = False
    """Its job has stalled, and its use differs from the rest."""


class TrendPoint(Struct, frozen=True, kw_only=True, omit_defaults=True, gc=False):
    time: float
    progress: float | None = None
    rate: float | None = None
    cpu_ratio: float | None = None
    memory_ratio: float | None = None
    gpu_ratio: float | None = None


class RunView(Struct, frozen=True, kw_only=True, omit_defaults=True, gc=False):
    """One attempt in the history. The fields are those of `JobView` and `JobSummary`."""

    cluster: str
    scheduler: str
    id: str
    name: str = ""
    user: str = ""
    account: str = ""
    queue: str = ""
    tasks: int = 1
    attempt: int = 0
    outcome: Outcome | None = None
    requeued: bool = False
    exit_code: int | None = None
    signal: int | None = None
    submit_time: float | None = None
    start_time: float | None = None
    end_time: float | None = None
    run_seconds: float | None = None
    time_limit: float | None = None
    nodes: tuple[str, ...] = ()
    cpus: float | None = None
    gpus: int | None = None
    memory_bytes: int | None = None
    sampled_ratio: float | None = None
    cpu_efficiency: float | None = None
    gpu_efficiency: float | None = None
    gpu_hours_wasted: float | None = None
    peak_memory_bytes: int | None = None
    progress: float | None = None
    """The last that was known."""


class Spread(Struct, frozen=True):
    """Of one figure, over those of an array's tasks that have it."""

    least: float
    median: float
    most: float
    tasks: int


class ArrayView(Struct, frozen=True, kw_only=True):
    """An array's tasks that have ended."""

    outcomes: dict[str, int]
    spread: dict[str, Spread]
    """By the name of a field of `RunView`."""
    cpu_hours: float
    gpu_hours: float


class HistoryPage(Struct, frozen=True, kw_only=True):
    jobs: tuple[RunView, ...] = ()
    """The last attempt of each, the latest to end first."""
    more: bool = False
    """Whether the limit has left some out."""
    withheld: str = ""


class Report(Struct, frozen=True, kw_only=True):
    rows: tuple[dict[str, str | int | float | None], ...] = ()
    withheld: str = ""


class Stale(Struct, frozen=True):
    """A scheduler that is not answering. Its last known jobs stay listed."""

    cluster: str
    scheduler: str
    since: float
    error: str = ""
    """For admins, if its collector has said."""
    jobs_known: bool = True
    """False if it has not answered since the daemon started, which is then what `since` is."""


class Reason(Struct, frozen=True):
    """Why some jobs wait."""

    reason: str
    text: str
    jobs: int


class JobDetail(Struct, frozen=True, kw_only=True):
    now: float
    """The daemon's time, or in a replay the recording's."""
    job: JobView
    meters: tuple[MeterProgress, ...] = ()
    nodes: tuple[NodeView, ...] = ()
    gpus: tuple[GpuView, ...] = ()
    trend: tuple[TrendPoint, ...] = ()
    tasks: dict[str, int] = {}
    """Of a whole array: how many are in each state or outcome."""
    array: ArrayView | None = None
    task_rows: tuple[JobView, ...] = ()
    """Of a whole array: the first few hundred, those that have failed first."""
    attempts: tuple[RunView, ...] = ()
    """From the history, the first first."""
    attributes: dict[str, str] = {}
    unmeasured: str = ""
    """Why a running job's use is unknown: `no_cgroup`, or `no_agent` if its nodes send none."""
    log_problem: str = ""
    progress_hint: str = ""
    """Why a running job has no progress, or has it late, and what its owner can do."""
    summary: JobSummary | None = None
    summary_lines: tuple[tuple[str, str], ...] = ()
    """The summary in words, each line with a label."""
    advice: tuple[str, ...] = ()
    """What to request next time."""
    stale: tuple[Stale, ...] = ()
    note: str = ""
    withheld: str = ""
    """What the caller is not shown, and which setting grants it."""


class JobList(Struct, frozen=True, kw_only=True):
    now: float
    """As in `JobDetail`; 0 before any data."""
    total: int
    """How many rows fit the filters, before the limit."""
    jobs: tuple[JobView, ...] = ()
    states: dict[str, int] = {}
    """Like `flags`: rows of each kind, whatever the filters on state and flag."""
    flags: dict[str, int] = {}
    job_counts: dict[str, int] = {}
    """As `states`, but with an array counted as its tasks."""
    reasons: tuple[Reason, ...] = ()
    """Likewise, the commonest first."""
    idle_gpus: int | None = None
    """Null while no job's GPUs are measured."""
    stale: tuple[Stale, ...] = ()
    totals: dict[str, int] = {}
    """While a private queue hides some: everyone's jobs by state, an array as its tasks."""
    note: str = ""
    withheld: str = ""
    only_user: str = ""
    """Set if the server shows the caller this user's jobs alone."""
    ready: bool = True
    """False until every collector has finished its first poll."""


class EventView(Struct, frozen=True, kw_only=True):
    number: int
    type: str
    time: float
    fields: dict[str, Any]
    """All of the fact's own, such as `cluster`, `job_id` and `user`."""


class EventPage(Struct, frozen=True, kw_only=True):
    last: int
    """Give this as the next `after`."""
    events: tuple[EventView, ...] = ()
    """Oldest first; or in time order, the latest first."""
    total: int = 0
    """In time order: how many fit, before the limit."""
    missed: int = 0
    """How many after `after` are no longer kept."""
    stale: tuple[Stale, ...] = ()
    now: float = 0.0
    note: str = ""
    withheld: str = ""


class DaemonHealth(Struct, frozen=True, kw_only=True):
    cluster: str
    node: str
    up: bool
    """False for a node that should be reporting, and is not."""
    time: float | None = None
    """Of its last report."""
    version: str = ""
    plugins: tuple[PluginStatus, ...] = ()
    """Its collectors, and whatever else is failing."""
    drops: tuple[Drops, ...] = ()
    recent_drops: tuple[Drops, ...] = ()
    """Those of them that have risen in the last 15 minutes."""


class HealthView(Struct, frozen=True, kw_only=True):
    now: float
    nodes: tuple[DaemonHealth, ...] = ()
    """Those in trouble first."""
    stale: tuple[Stale, ...] = ()
    note: str = ""
    withheld: str = ""


class NodeRow(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """One node of a cluster."""

    cluster: str
    scheduler: str
    name: str
    state: NodeState
    native_state: str = ""
    reason: str = ""
    since: float | None = None
    queues: tuple[str, ...] = ()
    cpus: dict[str, float]
    """Like the next two: `allocated`, `idle`, `reserved` and `unavailable`."""
    memory_bytes: dict[str, float]
    gpus: dict[str, float]
    stranded_gpus: int = 0
    gpu_ratio: float | None = None
    """The mean use of the GPUs that its agent sees."""
    faults: tuple[str, ...] = ()
    """Of those GPUs, in words."""


class QueueRow(Struct, frozen=True, kw_only=True):
    """The nodes of one queue. With an empty `name`, all of a scheduler's."""

    cluster: str
    scheduler: str
    name: str
    nodes: dict[str, int]
    cpus: dict[str, float]
    gpus: dict[str, float]
    stranded_gpus: int
    pending_cpus: float | None
    """Like `pending_gpus`: of the jobs that could start in it."""
    pending_gpus: float | None


class NodeList(Struct, frozen=True, kw_only=True):
    now: float
    nodes: tuple[NodeRow, ...] = ()
    queues: tuple[QueueRow, ...] = ()
    """Whatever the filters on state and name."""
    jobs: tuple[JobView, ...] = ()
    """If one node was asked for: those on it."""
    stale: tuple[Stale, ...] = ()
    note: str = ""
    withheld: str = ""
