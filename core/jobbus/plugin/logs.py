"""How a scheduler's collector lets the `logs` collector follow its jobs' output."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Literal

from msgspec import Struct

from jobbus.model import Job
from jobbus.plugin.errors import PluginError

if TYPE_CHECKING:
    from jobbus.plugin.context import Deadline

LogProblem = Literal[
    "permission_denied", "not_found", "not_regular", "wrong_owner", "timeout", "failed"
]
"""Why a job's output cannot be read."""


class LogStream(Struct, frozen=True, gc=False):
    """One of a job's outputs."""

    name: str
    """Tells it from the job's others. Under a new name, a stream is read afresh."""
    prefix: str = ""
    """Its meters are named `prefix/name`. Streams with the same prefix share their meters."""
    whole: bool = True
    """Whether it covers the whole job: one allocation of several, or one pod, does not."""
    path: str = ""
    """If it is a file, `logs` reads it without the reader, provided that `Job.uid` owns it."""


class LogChunk(Struct, frozen=True):
    """What one read of a stream has given."""

    data: bytes
    """What is new, which may be nothing. Of more than was asked for, the end."""
    cursor: Any
    """Where this read ended, in the reader's own terms. The next read is handed it."""
    continues: bool = True
    """False if `data` does not follow on from the last read: some was skipped or rotated away."""


class LogUnreadableError(PluginError):
    """`problem` becomes a label. The message is only logged, and must not quote the output."""

    def __init__(self, problem: LogProblem, message: str = "") -> None:
        super().__init__(message or problem)
        self.problem: LogProblem = problem


class LogReader(ABC):
    """Offered with `CollectorContext.offer_logs`, and called from several of `logs`' threads.

    It need remember nothing of a job, since `logs` keeps each stream's cursor.
    """

    @abstractmethod
    def streams(self, job: Job) -> Sequence[LogStream]:
        """Name a running job's streams, with no I/O. Asked again for each new queue."""

    def read(
        self, job: Job, stream: LogStream, cursor: Any, max_bytes: int, deadline: "Deadline"
    ) -> LogChunk:
        """Read on from `cursor`, which is None at first: then give the end of this run's output.

        Raise LogUnreadableError to say why not. Any other error counts as `timeout` or `failed`.
        """
        raise NotImplementedError(f"{type(self).__name__} names a stream that is not a file")
