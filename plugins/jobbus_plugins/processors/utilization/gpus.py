"""Which of a node's GPUs are a job's, and how much it does with them."""

from collections.abc import Container, Sequence
from math import inf

from msgspec import Struct
from msgspec.structs import replace

from jobbus.model import Gpu, GpuProcess
from jobbus_plugins.processors.utilization.holdings import Holding
from jobbus_plugins.processors.utilization.tally import GpuTally, highest, increase, total

_UNUSED = Gpu(uuid="", processes=())


class HeldGpu(Struct, frozen=True):
    gpu: Gpu
    part: float | None
    """How much of the GPU's work is this job's: 1 unless another job has processes on it."""
    memory_bytes: int | None
    count: int = 1
    """More than one only for those that were granted as a count, and never used."""

    @property
    def utilization(self) -> float | None:
        gpu = self.gpu
        if not gpu.up or self.part is None:
            return None
        if gpu.utilization is None:  # MIG may have no figure, but with no process it does nothing
            return 0.0 if gpu.processes == () or not self.part else None
        return gpu.utilization * self.part


def held_gpus(
    holding: Holding,
    gpus: Sequence[Gpu],
    in_use: Sequence[Gpu],
    used_before: Container[str],
    idle_below: float,
) -> list[HeldGpu]:
    """`in_use` are those that it has processes on."""
    if holding.gpus is None:
        return [_held(holding, gpu) for gpu in in_use]
    uuids = {uuid for grant in holding.gpus for uuid in grant.uuids}
    indexes = {index for grant in holding.gpus for index in grant.indexes}
    named = [gpu for gpu in gpus if gpu.uuid in uuids or gpu.scheduler_index in indexes]

    # The rest were granted as a count, or by an id that the node does not know.
    room = max(0, sum(grant.count for grant in holding.gpus) - len(named))
    if not room:
        return [_held(holding, gpu) for gpu in named]
    left = [it for it in gpus if it.uuid in used_before and not it.processes]
    found = [gpu for gpu in [*in_use, *left] if gpu not in named][:room]
    held = [_held(holding, gpu) for gpu in [*named, *found]]
    counted = sum(grant.count for grant in holding.gpus if not (grant.uuids or grant.indexes))
    unused = min(counted, room - len(found))
    if unused and gpus and all(_is_accounted_for(gpu, idle_below) for gpu in gpus):
        held.append(HeldGpu(_UNUSED, 1.0, None, unused))
    return held


def own_processes(holding: Holding, gpu: Gpu) -> list[GpuProcess]:
    return [process for process in gpu.processes or () if process.owner in holding.owners]


def _is_accounted_for(gpu: Gpu, idle_below: float) -> bool:
    """Whether we know whose work it does. If not, it might be any job's."""
    if gpu.processes:
        return all(process.owner for process in gpu.processes)
    if gpu.utilization is None:
        return gpu.up and gpu.processes is not None
    return gpu.up and gpu.utilization < idle_below


def _held(holding: Holding, gpu: Gpu) -> HeldGpu:
    own = own_processes(holding, gpu)
    others = [it for it in gpu.processes or () if it.owner and it.owner not in holding.owners]
    memory = total(*(process.memory_bytes for process in own))
    if not others:
        return HeldGpu(gpu, 1.0, gpu.memory_used_bytes if memory is None else int(memory))
    if not all(process.owner for process in gpu.processes or ()):
        return HeldGpu(gpu, None, None)
    if not own:
        return HeldGpu(gpu, 0.0, 0)
    mine, theirs = (total(*(it.utilization for it in each)) for each in (own, others))
    both = total(mine, theirs)
    part = (mine or 0.0) / both if both else None if gpu.utilization != 0 else 0.0
    return HeldGpu(gpu, part, None if memory is None else int(memory))


def after_absence(tally: GpuTally) -> GpuTally:
    """Keep the totals, but count nothing of the time in which the GPU was not the job's."""
    return replace(tally, clock=inf, last=(None, None, None), idle_seconds=0.0)


def advance(before: GpuTally | None, held: HeldGpu, clock: float, idle_below: float) -> GpuTally:
    """Take a sample in. The same sample again changes nothing."""
    if before and before.clock == clock:
        return before
    gpu, utilization, part = held.gpu, held.utilization, held.part or 0.0
    now = gpu.observed_seconds, gpu.busy_seconds, gpu.energy_joules
    previous = before or GpuTally(clock, now)
    observed, busy, energy = (
        None if old is None else increase(old, new)
        for old, new in zip(previous.last, now, strict=True)
    )
    if utilization is None:
        observed = busy = 0.0
    elif observed is None or busy is None:
        observed = max(0.0, clock - previous.clock)
        busy = observed * utilization
    else:
        busy *= part  # the GPU's own counters also cover the snapshots that did not reach us
    is_busy = (utilization or 0.0) >= idle_below or busy >= idle_below * observed > 0
    # What a GPU draws while another job is on it cannot be divided between the two.
    energy = energy if part == 1 else None
    return GpuTally(
        clock,
        now,
        0.0 if is_busy else previous.idle_seconds + observed,
        previous.observed_seconds + observed * held.count,
        previous.busy_seconds + busy,
        total(previous.energy_joules, energy),
        highest(previous.peak_memory_bytes, held.memory_bytes),
        previous.was_busy or is_busy,
    )
