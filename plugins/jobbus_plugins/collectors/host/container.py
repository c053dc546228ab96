"""The limits of the container that we are in: those at the top of its cgroup mount.

On a plain machine the top of the mount has none, and every answer here is None.
"""

from dataclasses import dataclass
from pathlib import Path

from jobbus_plugins.collectors.cgroup.figures import GroupFigures
from jobbus_plugins.collectors.cgroup.files import Hierarchies

_TOP = ""


@dataclass(frozen=True)
class CpuQuota:
    cpus: float
    used_seconds: float | None


@dataclass(frozen=True)
class MemoryLimit:
    limit_bytes: int
    used_bytes: int | None


def cpu_quota(root: Path) -> CpuQuota | None:
    figures = GroupFigures(Hierarchies.below(root))
    cpus = figures.cpu_quota(_TOP)
    return CpuQuota(cpus, figures.cpu_time(_TOP).used_seconds) if cpus else None


def memory_limit(root: Path) -> MemoryLimit | None:
    memory = GroupFigures(Hierarchies.below(root)).memory(_TOP)
    return MemoryLimit(memory.limit_bytes, memory.working_set_bytes) if memory.limit_bytes else None
