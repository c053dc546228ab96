"""Putting together what the queue, the accounting and the nodes each say of one attempt.

Saying anything twice changes nothing, so any write can be repeated.
"""

from itertools import pairwise
from math import inf

from msgspec.structs import astuple, replace

from jobbus.model import NodeTotals
from jobbus.model.history import Resized, Run

_SAME_TIME_SECONDS = 1.0
_SAMPLING_SLACK_SECONDS = 120.0
_REQUEUE_SECONDS = 600.0
"""A requeued job is submitted anew once its nodes have cleaned up."""
_ID_REUSE_SECONDS = 30 * 86400
_MAY_BE_REQUEUED = ("preempted", "node_failed", "unknown")


def is_same_attempt(old: Run, new: Run) -> bool:
    """Both have the same job id, which may have been used again."""
    if old.start_guessed or new.start_guessed:
        return _overlap(old, new)
    if old.start_time is not None and new.start_time is not None:
        if abs(old.start_time - new.start_time) < _SAME_TIME_SECONDS:
            return True
        # A scheduler may revise the start of an attempt that is under way.
        return not (old.accounted or new.accounted or _is_over(old)) and _numbered_alike(old, new)
    if _is_over(old) and _is_over(new) and (old.start_time or new.start_time):
        return False  # a job that is cancelled after a requeue may keep its submit time
    if old.accounted or new.accounted:
        return _submitted_together(old, new)
    return _numbered_alike(old, new)


def is_same_array(task: Run, other: Run) -> bool:
    """Both have the same array's id. A task that is requeued has a later submit time."""
    apart = abs((task.submit_time or began(task)) - (other.submit_time or began(other)))
    return task.user == other.user and apart < _ID_REUSE_SECONDS


def merged(old: Run, new: Run) -> Run:
    """Take the better account of how it ended, and fill its gaps from the other."""
    main, other = (new, old) if _tells_the_ending(old, new) else (old, new)
    filled = Run(*(
        it if it is not None and it != "" and it != () else spare
        for it, spare in zip(astuple(main), astuple(other), strict=True)
    ))  # fmt: skip
    listed = other if main.accounted else main
    end = main.end_time
    if main.vanished and other.end_time and other.end_time > (other.start_time or inf):
        end = min(end or inf, other.end_time)
    if resized := None if main.accounted else _resized(old, new):
        cpus, gpus = max(old.cpus or 0, new.cpus or 0), max(old.gpus or 0, new.gpus or 0)
        filled = replace(filled, cpus=cpus, gpus=gpus)
    return replace(
        filled,
        resized=resized,
        listed_at=max(old.listed_at or 0, new.listed_at or 0) or None,
        start_time=other.start_time if main.start_guessed else filled.start_time,
        end_time=end,
        outcome=filled.outcome if main.vanished else main.outcome,
        requeued=old.requeued or new.requeued,
        name=listed.name or filled.name,  # slurmdbd changes some characters
        attempt=max(old.attempt, new.attempt),
        tasks=max(old.tasks, new.tasks),
        ran_out_of_memory=old.ran_out_of_memory or new.ran_out_of_memory,
        holdings=filled.holdings if len(filled.holdings) == len(filled.nodes) else (),
        suspensions=_suspensions(old, new),
        usage=_usage(old.usage, new.usage),
        progress=old.progress if new.progress is None else new.progress,
        start_guessed=old.start_guessed and new.start_guessed,
    )


def in_sequence(runs: list[Run]) -> list[Run]:
    """Mark those of one id that were requeued, and number those that follow. Keep their order.

    Accounting gives an attempt that was preempted the same state, whether or not another followed.
    """
    runs = list(runs)
    order = sorted(range(len(runs)), key=lambda at: began(runs[at]))
    for before, after in pairwise(order):
        if follows(runs[before], runs[after]):
            runs[before] = replace(runs[before], requeued=True)
            attempt = max(runs[after].attempt, runs[before].attempt + 1)
            runs[after] = replace(runs[after], attempt=attempt)
    return runs


def follows(earlier: Run, later: Run) -> bool:
    """Whether `later` is the next attempt of the same job."""
    if earlier.user != later.user or later.start_guessed:
        return False
    if earlier.requeued:
        return True
    submitted_anew = (later.submit_time or inf) <= (earlier.end_time or 0) + _REQUEUE_SECONDS
    return earlier.accounted and earlier.outcome in _MAY_BE_REQUEUED and submitted_anew


def began(run: Run) -> float:
    return run.start_time or run.end_time or run.submit_time or 0.0


def _is_over(run: Run) -> bool:
    return bool(run.outcome) and not run.vanished


def _tells_the_ending(old: Run, new: Run) -> bool:
    if _is_over(old) or _is_over(new):
        return _is_over(new) and (new.accounted or not (old.accounted and _is_over(old)))
    if new.start_guessed != old.start_guessed:
        return old.start_guessed
    if new.end_time is None or new.vanished:
        return True
    return not old.outcome and old.end_time is not None and old.end_time < new.end_time


def _submitted_together(old: Run, new: Run) -> bool:
    if old.submit_time is None or new.submit_time is None:
        return old.user == new.user and abs(began(old) - began(new)) < _REQUEUE_SECONDS
    return abs(old.submit_time - new.submit_time) < _SAME_TIME_SECONDS


def _numbered_alike(old: Run, new: Run) -> bool:
    return old.attempt == new.attempt and _submitted_together(old, new)


def _overlap(old: Run, new: Run) -> bool:
    if old.start_time is None or new.start_time is None:
        return False
    slack = 0 if old.start_guessed and new.start_guessed else _SAMPLING_SLACK_SECONDS
    return (
        max(old.start_time, new.start_time) <= min(old.end_time or inf, new.end_time or inf) + slack
    )


def _resized(old: Run, new: Run) -> Resized | None:
    if not (old.listed_at and new.listed_at) or new.listed_at <= old.listed_at or _is_over(old):
        return old.resized
    before, now = old.resized or old, (new.cpus or 0, new.gpus or 0)
    if now == (before.cpus or 0, before.gpus or 0):
        return old.resized
    running = replace(old, end_time=None)
    return Resized(
        running.run_seconds(new.listed_at) or 0, *running.held_seconds(new.listed_at), *now
    )


def _suspensions(old: Run, new: Run) -> tuple[tuple[float, float], ...]:
    """A queue says when the current one began, and later how long all have lasted."""
    over = tuple(it for it in old.suspensions if it[1] < inf)
    current = old.suspensions[len(over) :]
    if _is_over(old) or new.suspended_seconds is None or current == new.suspensions:
        return old.suspensions
    if current and (lasted := new.suspended_seconds - (old.suspended_seconds or 0)) > 0:
        over += ((current[0][0], current[0][0] + lasted),)
    return over + tuple(it for it in new.suspensions if not over or it[0] >= over[-1][1])


def _usage(old: tuple[NodeTotals, ...], new: tuple[NodeTotals, ...]) -> tuple[NodeTotals, ...]:
    """Of two hubs' totals for a node, keep that which has seen more."""
    by_node = {it.node: it for it in old}
    for it in new:
        rival = by_node.get(it.node)
        if not rival or it.sampled_seconds >= rival.sampled_seconds:
            by_node[it.node] = it
    if len(by_node) > 1:
        by_node.pop("", None)  # the same totals, not by node
    return tuple(by_node[node] for node in sorted(by_node))
