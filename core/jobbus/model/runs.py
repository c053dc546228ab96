"""Telling one attempt at running a job from another."""

from typing import NamedTuple, Self

from jobbus.model.jobs import Job, JobKey

_SAME_TIME_SECONDS = 1.0


class RunKey(NamedTuple):
    """Names one attempt at running a job. Schedulers reuse ids, so times are part of it."""

    job: JobKey
    attempt: int = 0
    """How many times the job had been requeued before."""
    submit_time: float | None = None
    start_time: float | None = None

    @classmethod
    def of(cls, key: JobKey, job: Job) -> Self:
        """Name the attempt that a job's record describes."""
        submit_time = None if job.submit_time_guessed else job.submit_time
        return cls(key, job.attempt, submit_time, job.start_time)

    def is_same_run(self, other: "RunKey") -> bool:
        """Say whether both could name one attempt. A time that either lacks is no difference."""
        return (
            (self.job, self.attempt) == (other.job, other.attempt)
            and not (self.reuses_id_of(other) or other.reuses_id_of(self))
            and (
                self.start_time is None
                or other.start_time is None
                or abs(self.start_time - other.start_time) < _SAME_TIME_SECONDS
            )
        )

    def reuses_id_of(self, earlier: "RunKey") -> bool:
        """Say whether this is a new job under an earlier one's id, and no attempt of that one."""
        # A requeue can reset the submit time too, so only a first attempt's proves anything.
        if self.attempt or self.submit_time is None or earlier.submit_time is None:
            return False
        return self.submit_time > earlier.submit_time
