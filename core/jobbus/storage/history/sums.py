"""What one run adds to a report, in the order of `schema.SUMS`."""

from collections.abc import Iterable, Iterator

from jobbus.model import NodeTotals
from jobbus.model.history import Run
from jobbus.storage.history.schema import AMOUNTS, DAY, OUTCOMES

Sums = list[float]

_UNMEASURED = (0.0,) * 5
_PLACE_OF = {outcome: len(AMOUNTS) + at for at, outcome in enumerate(OUTCOMES)}


def amounts(run: Run, now: float = 0.0) -> tuple[float, ...]:
    """Give all of its `AMOUNTS`."""
    return run.held_seconds(now) + (_measured(run.usage) if run.usage else _UNMEASURED)


def amounts_by_node(run: Run, now: float) -> Iterator[tuple[str, tuple[float, ...]]]:
    """Where the queue has not said what it held on each node, that is spread evenly."""
    cpu_seconds, gpu_seconds, *_ = amounts(run, now)
    nodes = run.nodes or ("",)
    held = run.holdings if len(run.holdings) == len(nodes) else ((0.0, 0, 0),) * len(nodes)
    cpus, gpus = sum(it[0] for it in held), sum(it[1] for it in held)
    # A daemon may report under its node's short name.
    by_name = {name: node for node in nodes for name in (node.partition(".")[0], node)}
    usage = {by_name.get(it.node, it.node): it for it in run.usage}
    for node, (its_cpus, its_gpus, _) in zip(nodes, held, strict=True):
        cpu_share = its_cpus / cpus if cpus else 1 / len(nodes)
        gpu_share = its_gpus / gpus if gpus else 1 / len(nodes)
        measured = _measured([usage.pop(node)] if node in usage else [])
        yield node, (cpu_seconds * cpu_share, gpu_seconds * gpu_share, *measured)
    for node, totals in usage.items():
        yield node, (0.0, 0.0, *_measured([totals]))


def jobs_ended(run: Run) -> int:
    return run.tasks if run.outcome and not run.requeued else 0


def within(run: Run, whole: Iterable[float], since: float, until: float, now: float = 0.0) -> Sums:
    """Cut a run's amounts to a period. It counts as a job in the period in which it ended."""
    end = now if run.end_time is None else run.end_time
    start, ends_within = min(run.start_time or end, end), since <= end < until
    if since <= start and ends_within:
        sums = list(whole)
    else:
        length = _unsuspended(run, start, end)
        cut = _unsuspended(run, max(start, since), min(end, until))
        share = cut / length if length else float(ends_within)
        sums = [it * share for it in whole]
    sums += [0.0] * len(OUTCOMES)
    if run.outcome and ends_within:
        sums[_PLACE_OF[run.outcome]] = jobs_ended(run)
    return sums


def by_day(run: Run, whole: tuple[float, ...]) -> Iterator[tuple[int, Sums]]:
    """Days are UTC's. A run that its queue still lists is in no day's totals."""
    if (end := run.end_time) is not None:
        for day in range(int(min(run.start_time or end, end) // DAY), int(end // DAY) + 1):
            yield day, within(run, whole, day * DAY, (day + 1) * DAY)


def _unsuspended(run: Run, start: float, end: float) -> float:
    suspended = sum(max(0.0, min(end, last) - max(start, first)) for first, last in run.suspensions)
    return max(0.0, end - start - suspended)


def _measured(usage: Iterable[NodeTotals]) -> tuple[float, ...]:
    rows = [
        (
            *(it.sampled_cpu_seconds, it.sampled_held_cpu_seconds),
            *(it.gpu_busy_seconds, it.gpu_observed_seconds, it.gpu_energy_joules or 0.0),
        )
        for it in usage
    ]
    return tuple(map(sum, zip(_UNMEASURED, *rows, strict=True)))
