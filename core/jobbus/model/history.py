"""What the history keeps of each attempt, and the events that go to it and come from it."""

from math import inf
from typing import ClassVar, Self

from msgspec import Struct

from jobbus.model.events import Fact, SchedulerSnapshot
from jobbus.model.jobs import Job, JobKey, Outcome
from jobbus.model.metrics import Row
from jobbus.model.ranges import IndexRanges
from jobbus.model.usage import JobSummary, NodeTotals

KEPT_RUNS = 9
"""How many earlier runs of a job say what to expect of the next."""


class Resized(Struct, frozen=True, array_like=True, gc=False):
    """The last change in what a run holds, as when a workflow goes on to its next step."""

    after_seconds: float
    cpu_seconds: float
    """Like `gpu_seconds`, held until then."""
    gpu_seconds: float
    cpus: float
    """Like `gpus`, held from then on."""
    gpus: int


class Run(Struct, frozen=True, array_like=True, gc=False):
    """One attempt at a job, or as much of it as one source knows. Most fields are as in `Job`.

    It is stored: add fields only at the end, with defaults.
    """

    cluster: str
    scheduler: str
    job_id: str
    name: str = ""
    user: str = ""
    account: str = ""
    queue: str = ""
    submit_time: float | None = None
    start_time: float | None = None
    end_time: float | None = None
    """With no `outcome`, when it was last known to be running. None while its queue lists it."""
    outcome: Outcome | None = None
    requeued: bool = False
    accounted: bool = False
    """This is the word of the scheduler's accounting."""
    vanished: bool = False
    """It left the queue with no ending, so `end_time` is only as near as a poll."""
    cpus: float | None = None
    gpus: int | None = None
    memory_bytes: int | None = None
    time_limit: float | None = None
    suspended_seconds: float | None = None
    exit_code: int | None = None
    signal: int | None = None
    nodes: tuple[str, ...] = ()
    native_id: str = ""
    uid: int | None = None
    attributes: tuple[tuple[str, str], ...] = ()
    attempt: int = 0
    tasks: int = 1
    indexes: IndexRanges = ()
    """Of the tasks of an array that never started, if it stands for those."""
    template: str = ""
    ranks: int | None = None
    ran_out_of_memory: bool = False
    largest_rss_bytes: int | None = None
    """Of any one task, by the accounting."""
    holdings: tuple[tuple[float, int, int], ...] = ()
    """Its CPUs, GPUs and bytes of memory on each of `nodes`, if the queue said."""
    suspensions: tuple[tuple[float, float], ...] = ()
    """The start and end of each that was seen. One that is not over ends at infinity."""
    usage: tuple[NodeTotals, ...] = ()
    summary: JobSummary | None = None
    """Only from a summary of format 1, whose figures are not by node."""
    progress: float | None = None
    start_guessed: bool = False
    """Only its cgroups were seen."""
    listed_at: float | None = None
    """When its queue said what it holds."""
    resized: Resized | None = None
    """With this, `cpus` and `gpus` are the most that it has held."""

    @classmethod
    def of(cls, key: JobKey, job: Job, listed_at: float | None = None) -> Self:
        holdings: dict[str, tuple[float, int, int]] = {}
        for it in job.placements:
            cpus, gpus, memory = holdings.get(it.node, (0.0, 0, 0))
            gpus += sum(grant.count for grant in it.gpus)
            holdings[it.node] = cpus + (it.cpus or 0), gpus, memory + (it.memory_bytes or 0)
        has_ended = job.state == "ended"
        return cls(
            *key,
            **{name: getattr(job, name) for name in _AS_IN_A_JOB},
            end_time=job.end_time if has_ended else None,
            outcome=(job.outcome or "unknown") if has_ended else None,
            suspended_seconds=job.suspended_seconds or 0.0,
            nodes=tuple(holdings),
            holdings=tuple(holdings.values()) if any(map(any, holdings.values())) else (),
            indexes=job.array.indexes if job.array and job.array.grouped else (),
            suspensions=((job.suspended_since, inf),) if job.suspended_since else (),
            listed_at=None if has_ended else listed_at,
        )

    @property
    def job(self) -> JobKey:
        return JobKey(self.cluster, self.scheduler, self.job_id)

    def run_seconds(self, now: float = 0.0) -> float | None:
        """Say how long it ran, or has run by `now`, without its suspensions."""
        if self.start_time is None:
            return None
        end = now if self.end_time is None else self.end_time
        if self.suspensions and self.suspensions[-1][1] == inf:
            end = min(end, self.suspensions[-1][0])
        return max(0.0, end - self.start_time - (self.suspended_seconds or 0))

    def held_seconds(self, now: float = 0.0) -> tuple[float, float]:
        """Give its CPU-seconds and GPU-seconds."""
        seconds = self.run_seconds(now) or 0.0
        if not (last := self.resized):
            return (self.cpus or 0) * seconds, (self.gpus or 0) * seconds
        since = max(0.0, seconds - last.after_seconds)
        return last.cpu_seconds + last.cpus * since, last.gpu_seconds + last.gpus * since


_AS_IN_A_JOB = (
    *("name", "user", "account", "queue", "submit_time", "start_time", "cpus", "gpus"),
    *("memory_bytes", "time_limit", "exit_code", "signal", "native_id", "uid", "attributes"),
    *("attempt", "tasks", "template", "ranks", "ran_out_of_memory"),
)


def kind_of(cluster: str, scheduler: str, job: Job | Run) -> Row:
    """Name what a job is a run of. Runs of one kind are expected to be alike."""
    if job.template:
        return cluster, scheduler, job.queue, job.template
    return cluster, scheduler, job.user, job.name, f"{job.cpus or 0:g}", str(job.gpus or 0)


class RunAccounted(Fact, frozen=True, kw_only=True):
    """A scheduler's accounting has told of an attempt that is over."""

    kind: ClassVar[str] = "run_accounted"
    internal: ClassVar[bool] = True

    run: Run
    native_cluster: str = ""
    """The scheduler's own name for the cluster, by which a saved listing is matched with it."""


class EarlierRuns(SchedulerSnapshot, frozen=True, kw_only=True):
    """From the history: how long the earlier runs of a queue's running jobs took."""

    kind: ClassVar[str] = "earlier_runs"
    internal: ClassVar[bool] = True

    groups: tuple[tuple[tuple[str, ...], tuple[float, ...]], ...] = ()
    """The ids of the jobs of one kind, and the seconds that each of its last runs took."""
