"""What is said of each fact."""

from msgspec import Struct

from jobbus.jobs import summary
from jobbus.model import (
    JobEnded,
    JobFact,
    JobGpusIdle,
    JobNearMemoryLimit,
    JobStalled,
    JobSummary,
    JobWillMissLimit,
    ProgressFact,
)
from jobbus.wording import counted, duration, size

_ENDINGS = {
    "completed": "has completed",
    "failed": "has failed",
    "cancelled": "was cancelled",
    "timeout": "was cut off by its time limit",
    "oom": "ran out of memory",
    "preempted": "was preempted",
    "node_failed": "was ended by the failure of a node",
    "unknown": "has left the queue",
}


class Notice(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """One thing to tell. Saved state: add fields only with defaults."""

    topic: str
    cluster: str = ""
    scheduler: str = ""
    job_id: str = ""
    job_name: str = ""
    """Like `job_id` and `details`, it may hold anything."""
    tasks: int = 1
    more_ids: tuple[str, ...] = ()
    """Of the other tasks that a warning stands for, so that each can be withdrawn."""
    headline: str
    """The same for all the tasks of an array that fared alike."""
    details: tuple[str, ...] = ()
    event: bytes = b""
    """As JSON."""

    @property
    def array(self) -> str:
        array, _, task = self.job_id.partition("_")
        return array if array.isdecimal() and task else ""


def notice_of(fact: JobFact, event: bytes) -> Notice:
    headline, *details = _words(fact)
    return Notice(
        topic=fact.kind,
        cluster=fact.cluster,
        scheduler=fact.scheduler,
        job_id=fact.job_id,
        job_name=fact.job_name,
        tasks=fact.tasks,
        headline=headline,
        details=tuple(filter(None, details)),
        event=event,
    )


def closing_lines(closing: JobSummary, advice: list[str]) -> tuple[str, ...]:
    rows = [*summary.describe(closing), *(("Next time", it) for it in advice)]
    return tuple(f"{label}: {text}" for label, text in rows)


def _words(fact: JobFact) -> list[str]:
    match fact:
        case JobEnded():
            ran = "" if fact.run_seconds is None else f"It ran for {duration(fact.run_seconds)}."
            code = f" Its exit code was {fact.exit_code}." * bool(fact.exit_code)
            signal = f" It was ended by signal {fact.signal}." * bool(fact.signal)
            return [_ENDINGS[fact.outcome], f"{ran}{code}{signal}".strip()]
        case JobWillMissLimit():
            short = duration(-(fact.slack_seconds or 0))
            pace = f"At its pace it needs {short} more than it has." * bool(fact.slack_seconds)
            return ["will be cut off by its time limit", pace, _share(fact)]
        case JobStalled():
            unlike = (
                f"GPU {it.uuid if it.index is None else it.index} on {it.node} is unlike the rest."
                for it in fact.outlier_gpus
            )
            still = f"It has not moved for {duration(fact.silent_seconds or 0)}."
            return ["has stalled", still, _share(fact), *unlike]
        case JobGpusIdle():
            idle = counted(fact.idle_gpus, "GPU") + f" of its {fact.gpus}" * bool(fact.gpus)
            return ["has idle GPUs", f"{idle}, for up to {duration(fact.idle_seconds)}."]
        case JobNearMemoryLimit():
            used = f"{size(fact.memory_bytes)} of {size(fact.limit_bytes)}"
            return ["is near its memory limit", f"It uses {used} on {fact.node}."]
    assert isinstance(fact, ProgressFact)
    return ["has a loss that is not finite", _share(fact)]


def _share(fact: ProgressFact) -> str:
    return "" if fact.progress is None else f"It is at {int(100 * fact.progress)}%."
