"""Jobs as every scheduler's collector describes them. Times are Unix seconds; None is unknown."""

from collections import Counter
from typing import Any, ClassVar, Literal, NamedTuple

from msgspec import Struct, field

from jobbus.model.events import Fact, SchedulerSnapshot, make_key
from jobbus.model.ranges import IndexRanges, count_indexes

JobState = Literal["pending", "running", "suspended", "ended", "unknown"]
"""A held job is `pending`. `unknown` is one between states, as while it is being cleaned up."""

Outcome = Literal[
    "completed", "failed", "cancelled", "timeout", "oom", "preempted", "node_failed", "unknown"
]
"""How a job ended."""
RequeueCause = Literal["preempted", "node_failed", "failed", "requested", "unknown"]
"""Why an attempt was ended, and its job put back in the queue."""

POLLS_UNTIL_GONE = 3
"""A job is gone once this many queues in a row have left it out. One reply can be incomplete."""


class JobKey(NamedTuple):
    """Names a job. As a row of a table, it has the values of `JOB_LABELS`."""

    cluster: str
    scheduler: str
    id: str
    """As in `Job.id`."""


class GpuGrant(Struct, frozen=True, omit_defaults=True, gc=False):
    """GPUs of one type that a job holds on one node: by UUID, by index, or as a mere count."""

    count: int
    type: str = ""
    indexes: tuple[int, ...] = ()
    uuids: tuple[str, ...] = ()
    shared: bool = False
    """Other jobs may be given the same cards, so only its processes say which it is on."""


class Requeue(Struct, frozen=True, omit_defaults=True, gc=False):
    """How a job's last attempt ended. It counts only in the first queue to show the next one."""

    cause: RequeueCause = "unknown"
    time: float | None = None


class Placement(Struct, frozen=True, omit_defaults=True, gc=False):
    """A job's share of one node."""

    node: str
    """As in `Node.name`. It must match the `node` of the daemon there, in full or up to a dot."""
    keys: tuple[str, ...] = ()
    """What its cgroups are named by on that node: the `{id}` of the scheduler's `CgroupLayout`."""
    cpus: float | None = None
    memory_bytes: int | None = None
    gpus: tuple[GpuGrant, ...] = ()


class ArrayTasks(Struct, frozen=True, omit_defaults=True, gc=False):
    """The tasks of a job array that one record stands for."""

    id: str
    indexes: IndexRanges
    grouped: bool = False
    """The tasks have no records of their own yet. Once it has, a task's id is `{id}_{index}`."""
    truncated: bool = False
    """The list is cut short: there are more tasks than `indexes` holds."""
    omitted: int = 0
    """How many more, if that is known."""


class Job(Struct, frozen=True, kw_only=True, omit_defaults=True, gc=False):
    """One record of a queue: a job, an array task, or a group of tasks that have not started."""

    id: str
    """As its users spell it: `42`, `6_0`, `13+1`, `namespace/name`."""
    state: JobState
    name: str = ""
    user: str = ""
    account: str = ""
    queue: str = ""
    """Its partition or namespace."""
    reason: str = ""
    """Why it is pending, such as `Held`, or what goes on while its state is `unknown`. It becomes a
    label, so choose from a few fixed words."""
    dependency: str = ""
    """While it is pending: the jobs that it waits for, in plain words."""
    priority: int | None = None
    """While it is pending. Higher starts sooner."""
    expected_start: float | None = None
    """The scheduler's forecast."""
    attempt: int = 0
    """How many times it has been requeued."""
    requeue: Requeue | None = None
    array: ArrayTasks | None = None
    template: str = ""
    """What it is one run of: a Nomad child's root job, a workflow's template."""

    attributes: tuple[tuple[str, str], ...] = ()
    """Whatever else describes it, as pairs of a name and a value: its QOS, or its labels."""

    submit_time: float | None = None
    """Like every time: in Unix seconds, and None if unknown."""
    submit_time_guessed: bool = False
    """The scheduler has overwritten the true one, so a later time is no sign of a reused id."""
    eligible_time: float | None = None
    """When it could first have started. None while a hold, a dependency or the like prevents it."""
    start_time: float | None = None
    """When this attempt began to run; never a forecast."""
    booting: bool = False
    """It has been given nodes that are not ready, so its `start_time` may still move."""
    suspended_seconds: float | None = None
    """In suspensions that are over. They are no run time, and move its time limit."""
    suspended_since: float | None = None
    end_time: float | None = None
    time_limit: float | None = None
    """In seconds."""
    expected_seconds: float | None = None
    """The scheduler's own estimate of the whole run."""
    outcome: Outcome | None = None
    """Give it once `state` is `ended`."""
    exit_code: int | None = None
    signal: int | None = None
    ran_out_of_memory: bool = False
    """One of its steps was killed for lack of memory, whatever its outcome."""

    cpus: float | None = None
    """Like `gpus` and `memory_bytes`: for one task, requested until it starts and then held."""
    gpus: int | None = None
    memory_bytes: int | None = None
    ranks: int | None = None
    """How many processes it has asked to run side by side. Each needs a CPU."""
    placements: tuple[Placement, ...] = ()

    uid: int | None = None
    gid: int | None = None
    group: str = ""
    work_dir: str = ""
    output_paths: tuple[str, ...] = ()
    """While it is active, and in the scheduler's own notation, which its `LogReader` knows."""
    native_id: str = ""
    """Like `native_state` and `native_nodes`: in the scheduler's own words, for processors."""
    native_state: str = ""
    native_nodes: str = ""

    @property
    def tasks(self) -> int:
        """How many jobs this record counts as."""
        return count_indexes(self.array.indexes) + self.array.omitted if self.array else 1

    @property
    def active(self) -> bool:
        """Whether it is on its nodes, and so has series of its own."""
        return self.state == "running" or self.state == "suspended"

    @property
    def node_memory_bytes(self) -> int | None:
        """The most memory that it holds on one node, if its placements say."""
        by_node = Counter[str]()
        for placement in self.placements:
            by_node[placement.node] += placement.memory_bytes or 0
        return max(by_node.values(), default=0) or None

    def run_seconds(self, now: float) -> float | None:
        """Say how long this attempt has run by `now`, or ran in all, without its suspensions."""
        if self.start_time is None or self.booting:
            return None
        end = self.end_time or self.suspended_since or now
        return max(0.0, end - self.start_time - (self.suspended_seconds or 0))


class Queue(SchedulerSnapshot, frozen=True, kw_only=True, dict=True):
    """Every job that a scheduler lists, those that have lately ended included."""

    kind: ClassVar[str] = "queue"

    jobs: tuple[Job, ...] = ()
    queues: tuple[str, ...] = ()
    """Partitions or namespaces known to exist, even if empty."""
    unreadable: tuple[str, ...] = ()
    """Native ids, of jobs and arrays, in records that could not be read: they have not vanished.

    An empty one stands for a record whose id is unreadable too, and so could be any job's.
    """
    restricted: bool = False
    """The scheduler is known to hide other users' jobs from the collector."""
    runs_in: str = ""
    """Whose cgroups its jobs have, if not the scheduler's own: `kubernetes`, say."""
    term: str = ""
    """The leader-election term. When it changes, counting starts from a new baseline."""
    attempts_guessed: bool = False
    """The collector counts attempts itself, so they are too low once it has been restarted."""
    reason_texts: dict[str, str] = field(default_factory=dict)
    """What its jobs' reasons mean, in a few plain words."""
    request_flags: dict[str, str] = field(default_factory=dict)
    """For advice: how its users ask for `memory` on each node, `cpus` for each rank, and `time`.
    Each has `{}` for an amount such as `10G`, `4` or `1:15:00`."""

    @property
    def cgroup_scheduler(self) -> str:
        """The `Owner.scheduler` of its jobs' cgroups."""
        return self.runs_in or self.scheduler


class JobFact(Fact, frozen=True, kw_only=True):
    """Something that happened to a job."""

    scheduler: str
    job_id: str
    job_name: str
    user: str
    account: str
    queue: str
    attempt: int
    submit_time: float | None = None
    tasks: int = 1
    """How many jobs it stands for: more than one only for a very large group of array tasks."""

    @property
    def job(self) -> JobKey:
        """The job that it is about."""
        return JobKey(self.cluster, self.scheduler, self.job_id)


def job_fact_fields(cluster: str, scheduler: str, job: Job, *occasion: object) -> dict[str, Any]:
    """Give a `JobFact` all but its time. `occasion` tells it apart within the job's attempt."""
    submitted = int(job.submit_time or 0)
    return {
        "id": make_key(cluster, scheduler, job.id, submitted, job.attempt, *occasion),
        "cluster": cluster,
        "scheduler": scheduler,
        "job_id": job.id,
        "job_name": job.name,
        "user": job.user,
        "account": job.account,
        "queue": job.queue,
        "attempt": job.attempt,
        "submit_time": job.submit_time,
    }


class JobSubmitted(JobFact, frozen=True, kw_only=True):
    """A job has joined the queue. Like its start and its ending, it comes from `lifecycle`."""

    kind: ClassVar[str] = "job_submitted"


class JobStarted(JobFact, frozen=True, kw_only=True):
    """An attempt has begun to run."""

    kind: ClassVar[str] = "job_started"

    wait_seconds: float | None = None
    """Since it was submitted, or requeued."""
    eligible_wait_seconds: float | None = None
    """Since it could first have started."""
    nodes: tuple[str, ...] = ()


class AttemptEnded(JobFact, frozen=True, kw_only=True):
    """One attempt at running a job is over. It has what that attempt held, if it started."""

    start_time: float | None = None
    run_seconds: float | None = None
    """Without suspensions."""
    cpus: float | None = None
    gpus: int | None = None
    memory_bytes: int | None = None


class JobRequeued(AttemptEnded, frozen=True, kw_only=True):
    """A job has gone back to the queue. `attempt` is the one that has ended."""

    kind: ClassVar[str] = "job_requeued"

    cause: RequeueCause


class JobEnded(AttemptEnded, frozen=True, kw_only=True):
    """A job has ended. A requeue is no ending."""

    kind: ClassVar[str] = "job_ended"

    outcome: Outcome
    exit_code: int | None = None
    signal: int | None = None
    ran_out_of_memory: bool | None = None
    """True if one of its steps did, though its outcome is another."""
