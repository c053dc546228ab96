"""Whether a job has stalled, and which of its GPUs is the likely cause."""

from collections.abc import Sequence
from statistics import median_high

from jobbus.model import JobUsage, Meter, OutlierGpu
from jobbus_plugins.processors.progress.settings import ProgressSettings
from jobbus_plugins.processors.progress.state import MOVES_FOR_A_RHYTHM, ProgressState

_FIRST_STEP_FACTOR = 6
"""Times `stall_after`: a first step may have to compile, or to fill a cache."""
_MANY_STEPS = 100
"""A count of fewer has longer steps, so its first is allowed longer in proportion."""
_MAY_STAND_STILL = ("buffered", "uneven", "last")
_OUTLIER_GAP = 0.5


def has_stalled(
    meters: Sequence[Meter],
    chosen: Meter | None,
    state: ProgressState,
    silence: float,
    settings: ProgressSettings,
) -> bool | None:
    """`meters` are the job's own. Return None while there is too little to judge by."""
    latest, rhythm = state.last_to_move(meters), state.rhythm
    assert latest
    allowed = max(settings.stall_after, settings.stall_factor * rhythm.longest_gap)
    if latest.total and _is_at_its_first_steps(latest):
        few_steps = max(1.0, _MANY_STEPS / latest.total)
        allowed = max(allowed, _FIRST_STEP_FACTOR * few_steps * settings.stall_after)
    elif rhythm.moves < MOVES_FOR_A_RHYTHM:
        return None
    if silence <= allowed or latest.caveat in _MAY_STAND_STILL:
        return False
    # Only a job that has said that there is more to come. After its last bar, silence is fine.
    if chosen and chosen.source != "steps":
        return not (chosen.caveat in _MAY_STAND_STILL or state.tracks[chosen.name].finished)
    open_ended = latest.total is None and latest.source == "bar"
    return not (open_ended or state.tracks[latest.name].finished)


def _is_at_its_first_steps(meter: Meter) -> bool:
    if meter.elapsed is None:  # a printed line, unlike a report, may be followed by buffered ones
        return meter.source == "report" and not meter.done
    return not meter.elapsed or meter.done < MOVES_FOR_A_RHYTHM


def outlier_gpus(usage: JobUsage | None) -> tuple[OutlierGpu, ...]:
    """Ranks that wait for another spin at full use, so of two equal groups it is the idle one."""
    gpus = [
        OutlierGpu(node=node.node, uuid=it.gpu.uuid, index=it.gpu.index, utilization=it.utilization)
        for node in (usage.nodes if usage else ())
        for it in node.gpus
        if it.gpu.uuid and it.utilization is not None
    ]
    usual = median_high([it.utilization for it in gpus] or [0.0])
    return tuple(it for it in gpus if abs(it.utilization - usual) >= _OUTLIER_GAP)
