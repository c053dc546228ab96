"""What the views show of a user's own work where no agent or no scheduler knows of it."""

from typing import ClassVar

from msgspec import Struct

from jobbus.model.events import SchedulerSnapshot, Snapshot
from jobbus.model.jobs import Job

EXEC = "exec"
"""The `scheduler` of a command that `jobbus exec` runs outside any job."""


class RunningCommands(Snapshot, frozen=True, kw_only=True):
    """The commands of `jobbus exec` on one node that are in no scheduler's job."""

    kind: ClassVar[str] = "running_commands"
    internal: ClassVar[bool] = True

    jobs: tuple[Job, ...]


class StepTotals(Struct, frozen=True):
    """Over the steps of one job that are running."""

    cores: float
    """The mean since each began."""
    memory_bytes: int


class StepUsage(SchedulerSnapshot, frozen=True, kw_only=True):
    """What a scheduler itself has measured of running jobs."""

    kind: ClassVar[str] = "step_usage"
    internal: ClassVar[bool] = True

    jobs: dict[str, StepTotals]
