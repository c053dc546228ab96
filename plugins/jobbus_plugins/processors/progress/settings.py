from typing import Annotated

from msgspec import Meta

from jobbus.model.names import GENERIC_JOB_NAMES
from jobbus.plugin import Duration, NameKind, ProcessorSettings, doc


class ProgressSettings(ProcessorSettings, frozen=True, kw_only=True):
    stall_after: Annotated[Duration, doc("No shorter silence is a stall.")] = Duration(300)
    stall_factor: Annotated[
        float, Meta(gt=1), doc("Nor is one under this many times the job's longest so far.")
    ] = 3.0
    resumable: Annotated[
        tuple[str, ...], doc("Patterns of job names or templates that a time limit does not harm.")
    ] = ()
    generic_names: Annotated[
        tuple[str, ...], doc("Patterns of job names that say nothing of how long a job takes.")
    ] = GENERIC_JOB_NAMES

    def names_needed(self) -> dict[str, NameKind]:
        changed = {
            "resumable": self.resumable,
            "generic_names": self.generic_names != GENERIC_JOB_NAMES,
        }
        return {setting: "job_names" for setting in changed if changed[setting]}
