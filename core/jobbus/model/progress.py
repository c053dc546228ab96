"""How far jobs say that they have got, and what follows from it."""

from typing import ClassVar, Literal

from msgspec import Struct

from jobbus.model.events import Snapshot
from jobbus.model.jobs import JobFact

MeterSource = Literal["report", "bar", "steps"]
"""The job's own report, a bar that it prints anyway, or its scheduler's count of steps."""

MAX_METERS = 32
"""Of one job, from one collector."""
MAX_MESSAGE_LENGTH = 200
"""Of a meter's message, in characters."""


class Meter(Struct, frozen=True, kw_only=True, omit_defaults=True, gc=False):
    """The latest reading of one count."""

    name: str
    source: MeterSource
    done: float
    total: float | None = None
    whole: bool = False
    """Whether it covers the whole run, and not an epoch, a stage or an evaluation."""
    time: float
    """When the collector first saw `done` at this value."""
    elapsed: float | None = None
    """The program's own clock at this value, which output that was held back does not upset."""
    remaining: float | None = None
    """The program's own estimate of the seconds left. It is shown until there is a rate."""
    message: str = ""
    assumed: bool = False
    """It is `whole` only for lack of other evidence, and may be the first round of a loop."""
    caveat: str = ""
    """`buffered`: its counts arrive late. `uneven`: its steps are of any length. `last`: no further
    count may be printed. Such a meter never stalls. `unsure`: its share is known, but not its pace.
    """


class JobMeters(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """All that one collector has read of one job's progress."""

    scheduler: str
    job_id: str = ""
    """As the queue spells it. A collector that knows only the cgroup gives `key` instead."""
    key: str = ""
    """With `scheduler`, the `Owner` of the job's cgroup."""
    meters: tuple[Meter, ...] = ()
    resumable: bool = False
    """The job says that it carries on from a checkpoint, so its time limit is no threat."""
    problem: str = ""
    """Why its output cannot be followed: one of a small set of words, fit for a label."""
    loss_not_finite: bool = False
    """The last loss that it printed was NaN or infinite."""


class Progress(Snapshot, frozen=True):
    """Every job that one collector is following. Listing a meter says that it is up to date."""

    kind: ClassVar[str] = "progress"

    jobs: tuple[JobMeters, ...] = ()


class ProgressFact(JobFact, frozen=True, kw_only=True):
    """An alarm about a job's progress was raised or cleared. It has the figures at that time."""

    episode: int
    """From 1. A recovery has the number of the trouble that it ends."""
    progress: float | None = None
    remaining_seconds: float | None = None
    slack_seconds: float | None = None
    silent_seconds: float | None = None
    """Since a meter last moved."""
    gpu_utilization: float | None = None
    gpu_power_ratio: float | None = None
    idle_gpus: int | None = None


class OutlierGpu(Struct, frozen=True, kw_only=True, omit_defaults=True, gc=False):
    """A GPU of a stalled job whose use differs from the rest. Its rank is usually the cause."""

    node: str
    uuid: str
    index: int | None = None
    utilization: float


class JobStalled(ProgressFact, frozen=True, kw_only=True):
    """A job's meters have not moved for unusually long."""

    kind: ClassVar[str] = "job_stalled"

    outlier_gpus: tuple[OutlierGpu, ...] = ()


class JobMovingAgain(ProgressFact, frozen=True, kw_only=True):
    """A stalled job's meters have moved."""

    kind: ClassVar[str] = "job_moving_again"


class JobWillMissLimit(ProgressFact, frozen=True, kw_only=True):
    """At its pace, a job will be cut off by its time limit."""

    kind: ClassVar[str] = "job_will_miss_limit"


class JobBackOnTime(ProgressFact, frozen=True, kw_only=True):
    """A job is no longer expected to miss its limit."""

    kind: ClassVar[str] = "job_back_on_time"


class JobLossNotFinite(ProgressFact, frozen=True, kw_only=True):
    """The loss that a job prints has turned NaN or infinite. It comes once for a run."""

    kind: ClassVar[str] = "job_loss_not_finite"
