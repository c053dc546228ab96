"""What is saved of a job's use so far. Add fields only at the end, with defaults."""

from msgspec import Struct

from jobbus.model import NodeTotals

COUNTERS = (
    "cpu_seconds",
    "throttled_seconds",
    "oom_kills",
    "io_read_bytes",
    "io_written_bytes",
    "cpu_stall_seconds",
    "memory_stall_seconds",
    "io_stall_seconds",
)
"""The fields of `GroupUsage` that only rise."""
CPU_SECONDS, OOM_KILLS = COUNTERS.index("cpu_seconds"), COUNTERS.index("oom_kills")

Counts = tuple[float | None, ...]
"""In the order of `COUNTERS`."""


class GroupTotals(Struct, frozen=True, array_like=True, gc=False):
    """A job's cgroups on one node."""

    clock: float
    last: dict[str, tuple[int, Counts]]
    """Each group's instance and counters at that time, by its path."""
    totals: Counts
    """They keep what groups that have gone had used."""
    cpu_rate: float | None = None
    sampled_seconds: float = 0.0
    sampled_cpu_seconds: float = 0.0
    sampled_held_cpu_seconds: float = 0.0
    peak_memory_bytes: int | None = None
    peak_memory_with_cache_bytes: int | None = None
    held_memory_bytes: float | None = None
    cpu_clock: float | None = None
    """Of the last sample that had CPU time."""


class GpuTotals(Struct, frozen=True, array_like=True, gc=False):
    """One GPU of a job."""

    clock: float
    last: tuple[float | None, float | None, float | None]
    """The GPU's own observed seconds, busy seconds and energy at that time."""
    idle_seconds: float = 0.0
    """Since it was last busy."""
    observed_seconds: float = 0.0
    busy_seconds: float = 0.0
    energy_joules: float | None = None
    peak_memory_bytes: int | None = None
    was_busy: bool = False


class UsageTotals(Struct, frozen=True, array_like=True, gc=False):
    """What one job has used on one node so far."""

    attempt: int
    first_seen: float
    last_seen: float
    groups: GroupTotals | None = None
    gpus: dict[str, GpuTotals] = {}
    """By UUID. The empty one stands for those that were granted as a count, and never used."""
    gpu_clock: float = 0.0
    """Of the last sample of the node's GPUs. A GPU with an older `clock` was not the job's then."""

    def on(self, node: str) -> NodeTotals:
        groups, gpus = self.groups or _NO_GROUPS, self.gpus.values()
        sampled, kills = groups.sampled_seconds, groups.totals[OOM_KILLS]
        if not self.groups:
            longest = max((it.observed_seconds for it in gpus), default=0.0)
            sampled = min(longest, self.last_seen - self.first_seen)
        used, observed, busy, peak, energy = 0, 0.0, 0.0, None, None
        for it in gpus:
            used, peak = used + it.was_busy, higher(peak, it.peak_memory_bytes)
            observed, busy = observed + it.observed_seconds, busy + it.busy_seconds
            energy = energy if it.energy_joules is None else (energy or 0.0) + it.energy_joules
        return NodeTotals(
            node=node,
            sampled_seconds=sampled,
            cpu_seconds=groups.totals[CPU_SECONDS],
            sampled_cpu_seconds=groups.sampled_cpu_seconds,
            sampled_held_cpu_seconds=groups.sampled_held_cpu_seconds,
            held_memory_bytes=groups.held_memory_bytes,
            peak_memory_bytes=groups.peak_memory_bytes,
            peak_memory_with_cache_bytes=groups.peak_memory_with_cache_bytes,
            oom_kills=None if kills is None else int(kills),
            gpus_used=used,
            gpu_observed_seconds=observed,
            gpu_busy_seconds=busy,
            peak_gpu_memory_bytes=peak,
            gpu_energy_joules=energy,
        )


_NO_GROUPS = GroupTotals(0.0, {}, (None,) * len(COUNTERS))


class Granted(Struct, frozen=True, array_like=True, gc=False):
    """What the queue last said of a running job. Its record may say less once it has ended."""

    nodes: int
    cpus: float | None
    memory_bytes: int | None
    gpus: int | None
    time_limit: float | None
    ranks: int | None = None
    node_memory_bytes: int | None = None


def increase(before: float, now: float) -> float:
    """Say how much a counter has risen. After a fall, which is a reset, that is all of it."""
    return now if now < before else now - before


def higher(first: int | None, second: int | None) -> int | None:
    return first if second is None or (first is not None and first > second) else second
