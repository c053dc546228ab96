"""What `jobbus exec` knows of its command, for the collector that makes a job of it."""

from typing import ClassVar, Literal

from msgspec import Struct, field

from jobbus.model.events import Snapshot
from jobbus.model.progress import Meter
from jobbus.model.usage import JobSummary


class CommandExit(Struct, frozen=True, kw_only=True):
    """The kernel's account of a command, and of all its descendants that ended before it."""

    exit_code: int
    """As a shell gives it: 128 + `signal` after death by a signal."""
    signal: int | None
    wall_seconds: float
    cpu_seconds: float
    peak_resident_bytes: int
    """Of the largest single process, with the files that it had mapped."""
    machine_oom_kills: int = 0
    """How many processes the kernel has killed for lack of memory meanwhile, in any cgroup."""


class WrappedCommand(Snapshot, frozen=True, kw_only=True):
    kind: ClassVar[str] = "wrapped_command"

    stage: Literal["before", "started", "running", "ended"]
    """Each is shown at least once, in this order, however short the command is."""
    scheduler: str
    job_id: str
    rank: int
    name: str
    start_time: float
    start_clock: float
    root_pid: int
    """The supervisor: the command's parent, which also adopts its orphans."""
    own_pids: tuple[int, ...]
    """Children of `root_pid` that are jobbus's. They and their own are no part of the job."""
    earlier_cpu_seconds: float
    """What the children of `root_pid` had used before it became jobbus."""
    output_rings: tuple[int, ...] = ()
    """Descriptors of files that hold the newest output, which must never be put in an event.

    Each has the count of bytes so far, as a native 64-bit number. The rest is filled in a circle.
    """
    second_observer: bool = False
    """The first was killed for lack of memory, and this one has started after the command ended."""
    exit: CommandExit | None = None
    """The last `running` has it too, for a closing sample."""


class CommandView(Snapshot, frozen=True, kw_only=True):
    """How well a wrapped command's job can be seen from where it runs."""

    kind: ClassVar[str] = "command_view"

    blind_spots: tuple[str, ...] = ()
    """A sentence for each part of the job that the figures may leave out."""
    progress: Meter | None = None
    """The meter that stands for the whole command."""
    request_flags: dict[str, str] = field(default_factory=dict)
    """As in `Queue`."""
    at_limit: JobSummary | None = None
    """Once the job has reached its time limit: the figures so far."""
