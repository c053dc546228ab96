"""What the job is called, which must be known before its command starts."""

import os
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Identity:
    scheduler: str
    job_id: str
    rank: int = 0

    def fill(self, pattern: str) -> Path:
        """Replace `%j`, `%t` and `%%` in a file name. Any other `%` is a ValueError."""
        values = {"%j": self.job_id, "%t": str(self.rank), "%%": "%"}
        try:
            return Path(re.sub("%.?", lambda match: values[match[0]], pattern))
        except KeyError as error:
            raise ValueError(f"`{error.args[0]}` is none of %j, %t and %%") from None


@dataclass(frozen=True)
class Wrapped:
    """What `jobbus exec` was asked to do, and where."""

    identity: Identity
    command: tuple[str, ...]
    report_path: Path | None
    is_whole_script: bool
    """Whether nothing in the job's script can come after it."""


def identify(environment: Mapping[str, str]) -> Identity:
    numbers = {
        name.removeprefix("SLURM_"): value
        for name, value in environment.items()
        if name.startswith("SLURM_") and re.fullmatch("[0-9]{1,10}", value)
    }
    if "JOB_ID" not in numbers:
        return Identity("exec", str(os.getpid()))
    return Identity("slurm", _as_the_queue_spells_it(numbers), int(numbers.get("PROCID", 0)))


def is_started_by_the_scheduler() -> bool:
    """If so, the job ends when we do. Otherwise it ends, and we with it, when some script does."""
    with suppress(OSError):
        return Path(f"/proc/{os.getppid()}/comm").read_text().strip() == "slurmstepd"
    return False


def _as_the_queue_spells_it(numbers: Mapping[str, str]) -> str:
    if "ARRAY_JOB_ID" in numbers and "ARRAY_TASK_ID" in numbers:
        return f"{numbers['ARRAY_JOB_ID']}_{numbers['ARRAY_TASK_ID']}"
    leader = numbers.get("JOB_ID_HET_GROUP_0")
    for name, value in numbers.items():
        if leader and name.startswith("JOB_ID_HET_GROUP_") and value == numbers["JOB_ID"]:
            return f"{leader}+{name.rpartition('_')[2]}"
    return numbers["JOB_ID"]


@dataclass(frozen=True)
class Options:
    """How the user has asked for the command to be observed."""

    config_path: Path | None
    reads_output: bool
    pattern: str | None
    total: float | None
    notify: str | None = None
