"""What we read of gflow's HTTP API. Fields that are not named here are ignored."""

from typing import TypeVar

from msgspec import Struct

from jobbus.plugin import CallTimer, CollectorContext, HttpClient, Url

ReplyT = TypeVar("ReplyT")


class Instant(Struct, frozen=True):
    secs_since_epoch: int
    nanos_since_epoch: int

    @property
    def seconds(self) -> float:
        return self.secs_since_epoch + self.nanos_since_epoch / 1e9


class TimeLimit(Struct, frozen=True):
    secs: int


class JobRecord(Struct, frozen=True):
    id: int
    state: str
    submitted_by: str
    gpus: int
    run_name: str | None = None
    run_dir: str = ""
    project: str | None = None
    gpu_ids: tuple[int, ...] | None = None
    memory_limit_mb: int | None = None
    time_limit: TimeLimit | None = None
    submitted_at: Instant | None = None
    started_at: Instant | None = None
    finished_at: Instant | None = None
    reason: str | dict[str, object] | None = None


class GpuSlot(Struct, frozen=True):
    uuid: str
    index: int
    available: bool


class Info(Struct, frozen=True):
    gpus: tuple[GpuSlot, ...]
    allowed_gpu_indices: tuple[int, ...] | None = None


class _DebugState(Struct, frozen=True):
    total_memory_mb: int


class Api:
    """Each call is timed, ends by the poll's deadline, and raises PluginError if it fails."""

    def __init__(self, address: Url, context: CollectorContext, timer: CallTimer) -> None:
        self._client = HttpClient(address)
        self._context = context
        self._timer = timer

    def close(self) -> None:
        self._client.close()

    def jobs(self, offset: int, limit: int) -> list[JobRecord]:
        """Oldest first. Unfiltered, a job keeps its offset, so none slips between two pages."""
        return self._get("jobs", list[JobRecord], offset=offset, limit=limit)

    def info(self) -> Info:
        return self._get("info", Info)

    def total_memory_mb(self) -> int:
        """Costly: the one reply that has this figure has the whole history too."""
        return self._get("debug/state", _DebugState).total_memory_mb

    def _get(self, path: str, expected: type[ReplyT], **query: int) -> ReplyT:
        deadline = self._context.deadline
        with (
            self._timer.timing(path),
            self._client.request(f"/{path}", deadline, query=query) as reply,
        ):
            return reply.json(expected)
