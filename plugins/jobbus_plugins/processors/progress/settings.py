from typing import Annotated

from msgspec import Meta

from jobbus.plugin import Duration, ProcessorSettings, doc

_GENERIC_NAMES = (
    *("wrap", "sbatch", "srun", "salloc", "interactive", "bash", "sh", "zsh", "python*"),
    *("job", "job.sh", "run", "run.sh", "script.sh", "submit*", "test", "*jupyter*", "sys/*"),
)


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
    ] = _GENERIC_NAMES
