"""Every target, by name."""

from tests.fuzz import core_targets, job_targets, slurm_targets
from tests.fuzz.target import Target

TARGETS = {
    name: value
    for module in (slurm_targets, job_targets, core_targets)
    for name, value in vars(module).items()
    if isinstance(value, Target)
}
