"""Which of a node's GPUs are a job's, and how much it does with them."""

from collections.abc import Container, Iterable, Sequence
from math import inf

from msgspec.structs import replace

from jobbus.model import Gpu, GpuProcess, HeldGpu
from jobbus.model.summaries import known_sum
from jobbus_plugins.processors.utilization.allocations import NodeAllocation
from jobbus_plugins.processors.utilization.totals import GpuTotals, higher, increase

_UNUSED = Gpu(uuid="", processes=())


def held_gpus(
    allocation: NodeAllocation,
    gpus: Sequence[Gpu],
    in_use: Iterable[Gpu],
    used_before: Container[str],
    idle_below: float,
) -> list[HeldGpu]:
    """`in_use` are those that it has processes on."""
    if (grant := allocation.gpus) is None:
        return [_held(allocation, gpu) for gpu in in_use]
    uuids, indexes = grant.uuids, grant.indexes
    held = [
        _held(allocation, it) for it in gpus if it.scheduler_index in indexes or it.uuid in uuids
    ]

    # The rest were granted as a count, or by an id that the node does not know.
    room = grant.count - len(held)
    if room <= 0:
        return held
    named = [each.gpu for each in held]
    left = [it for it in gpus if it.uuid in used_before and not it.processes]
    found = [gpu for gpu in [*in_use, *left] if gpu not in named][:room]
    held += [_held(allocation, gpu) for gpu in found]
    # Under time-slicing, several of a count can be one card. An idle one must be there to see.
    free = sum(gpu.processes == () and gpu not in found for gpu in gpus)
    unused = min(grant.unnamed, room - len(found), free)
    if unused and all(_is_accounted_for(gpu, idle_below) for gpu in gpus):
        held.append(HeldGpu(_UNUSED, 1.0, None, 0.0, unused))
    return held


def own_processes(allocation: NodeAllocation, gpu: Gpu) -> list[GpuProcess]:
    return [process for process in gpu.processes or () if process.owner in allocation.owners]


def _is_accounted_for(gpu: Gpu, idle_below: float) -> bool:
    """Whether we know the one job whose work it does. If not, it might be any job's."""
    if gpu.processes:
        owners = {process.owner for process in gpu.processes}
        return len(owners) == 1 and None not in owners
    if gpu.utilization is None:
        return gpu.up and gpu.processes is not None
    return gpu.up and gpu.utilization < idle_below


def _held(allocation: NodeAllocation, gpu: Gpu) -> HeldGpu:
    memory, is_shared = None, False
    for process in gpu.processes or ():
        if process.owner not in allocation.owners:
            # A job with no cgroup of its own runs in its scheduler's, which may be a pod.
            is_shared |= process.owner is not None and bool(allocation.owners)
        elif process.memory_bytes is not None:
            memory = (memory or 0) + process.memory_bytes
    if is_shared:
        part, memory = _share(allocation, gpu, memory)
    else:
        part, memory = 1.0, gpu.memory_used_bytes if memory is None else memory
    if not gpu.up or part is None:
        utilization = None
    elif gpu.utilization is None:  # MIG may have no figure, but with no process it does nothing
        utilization = 0.0 if gpu.processes == () or not part else None
    else:
        utilization = gpu.utilization * part
    return HeldGpu(gpu, part, memory, utilization)


def _share(
    allocation: NodeAllocation, gpu: Gpu, memory: int | None
) -> tuple[float | None, int | None]:
    """Return the job's part of the work, and its memory, on a GPU that another job is on."""
    processes = gpu.processes or ()
    if not all(process.owner for process in processes):
        return None, None
    if not (own := own_processes(allocation, gpu)):
        # A container that the job has started may be in the cgroups of another scheduler.
        schedulers = {owner.scheduler for owner in allocation.owners}
        strangers = any(it.owner and it.owner.scheduler not in schedulers for it in processes)
        return (None, None) if strangers else (0.0, 0)
    mine, everyones = (known_sum(it.utilization for it in each) for each in (own, processes))
    if everyones:
        return (mine or 0.0) / everyones, memory
    return 0.0 if gpu.utilization == 0 else None, memory


def after_absence(totals: GpuTotals) -> GpuTotals:
    """Keep the totals, but count nothing of the time in which the GPU was not the job's."""
    return replace(totals, clock=inf, last=(None, None, None), idle_seconds=0.0)


def advance(before: GpuTotals | None, held: HeldGpu, clock: float, idle_below: float) -> GpuTotals:
    """Take a sample in. The same sample again changes nothing."""
    if before and before.clock == clock:
        return before
    gpu, utilization, part = held.gpu, held.utilization, held.part or 0.0
    now = is_observed, is_busy, has_drawn = (
        gpu.observed_seconds,
        gpu.busy_seconds,
        gpu.energy_joules,
    )
    previous = before or GpuTotals(clock, now)
    was_observed, was_busy, had_drawn = previous.last
    if utilization is None:
        observed = busy = 0.0
    elif was_observed is None or was_busy is None or is_observed is None or is_busy is None:
        observed = max(0.0, clock - previous.clock)
        busy = observed * utilization
    else:  # the GPU's own counters also cover the snapshots that did not reach us
        observed, busy = increase(was_observed, is_observed), increase(was_busy, is_busy) * part
    worked = (utilization or 0.0) >= idle_below or busy >= idle_below * observed > 0
    energy = previous.energy_joules
    # What a GPU draws while another job is on it cannot be divided between the two.
    if part == 1 and had_drawn is not None and has_drawn is not None:
        energy = (energy or 0.0) + increase(had_drawn, has_drawn)
    return GpuTotals(
        clock,
        now,
        0.0 if worked else previous.idle_seconds + observed,
        previous.observed_seconds + observed * held.count,
        previous.busy_seconds + busy,
        energy,
        higher(previous.peak_memory_bytes, held.memory_bytes),
        previous.was_busy or worked,
    )
