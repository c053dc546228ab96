"""Tasks' standard output and error, through the logs API.

An offset from the start shifts whenever Nomad deletes a rotated file, so every read asks for the
end, and finds its place in that.
"""

import json
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple
from urllib.parse import quote

import msgspec

from jobbus.model import Job
from jobbus.plugin import (
    Deadline,
    HttpClient,
    HttpError,
    LogChunk,
    LogReader,
    LogStream,
    LogUnreadableError,
    read_token,
)
from jobbus_plugins.collectors.nomad.schema import NANOSECONDS, Allocation, JobRecord, LogFrame
from jobbus_plugins.collectors.nomad.settings import NomadSettings

_FIRST_TRY_BYTES = 4096
_FINGERPRINT_BYTES = 64
_GROWTH_DURING_READ = 1 << 20


class _Cursor(NamedTuple):
    file: str = ""
    offset: int = 0
    fingerprint: bytes = b""
    growth: int = 0


class _Tail:
    """The end of a stream, which may span rotated files."""

    def __init__(self, frames: Iterable[LogFrame]) -> None:
        self.data = b""
        self._zero_at: dict[str, int] = {}
        """Where each file's first byte is in `data`: below 0 if it was not asked for."""
        for frame in frames:
            if frame.data:
                self.data += frame.data
                self._zero_at.setdefault(frame.file, len(self.data) - frame.offset)

    @property
    def begins_a_file(self) -> bool:
        return next(iter(self._zero_at.values()), 0) == 0

    def after(self, cursor: _Cursor) -> bytes | None:
        """Return None if the cursor is not within it."""
        if not cursor.file:
            return self.data if self.begins_a_file else None
        at = self._zero_at.get(cursor.file, -cursor.offset) + cursor.offset
        found = at > 0 and self.data.endswith(cursor.fingerprint, 0, at) and at <= len(self.data)
        return self.data[at:] if found else None

    def end(self, growth: int) -> _Cursor:
        file, zero_at = next(reversed(self._zero_at.items()), ("", 0))
        return _Cursor(file, len(self.data) - zero_at, self.data[-_FINGERPRINT_BYTES:], growth)


class TaskLogs(LogReader):
    """Reads tasks' output for the `logs` collector."""

    def __init__(self, settings: NomadSettings) -> None:
        assert settings.address
        self._settings = settings
        self._client = HttpClient(settings.address, settings.tls)
        self._jobs: dict[str, tuple[list[Allocation], bool]] = {}

    def close(self) -> None:
        self._client.close()

    def see(self, records: Mapping[str, JobRecord], allocations: Iterable[Allocation]) -> None:
        by_job: defaultdict[str, list[Allocation]] = defaultdict(list)
        for allocation in allocations:
            by_job[allocation.job_key].append(allocation)
        self._jobs = {
            key: (own, records[key].has("queued"))
            for key, own in by_job.items()
            if key in records and any(each.is_live for each in own)
        }

    def streams(self, job: Job) -> list[LogStream]:
        allocations, more_queued = self._jobs.get(job.id, ([], False))
        live = Counter(each.name for each in allocations if each.is_live)
        since = (job.submit_time or 0) * NANOSECONDS
        slots = {each.name for each in allocations if each.is_live or each.create_time >= since}
        alone = len(slots) == live.total() == 1 and not more_queued
        streams: list[LogStream] = []
        for allocation in sorted(allocations, key=lambda each: each.create_index):
            if allocation.client_status == "running":
                slot = allocation.name.removeprefix(f"{allocation.job_id}.")
                if live[allocation.name] > 1:  # as in a system job, or beside a canary
                    slot += f"@{allocation.id[:8]}"
                streams += _streams_of(allocation, "" if alone else slot)
        return streams

    def read(
        self,
        job: Job,
        stream: LogStream,
        cursor: _Cursor | None,
        max_bytes: int,
        deadline: Deadline,
    ) -> LogChunk:
        allocation, restarts, kind, task = stream.name.split("/", 3)

        def fetch(size: int) -> _Tail:
            query: dict[str, str | int] = {"task": task, "type": kind, "namespace": job.queue}
            query |= {"origin": "end", "offset": size + _FINGERPRINT_BYTES}
            return _Tail(_frames(self._get(allocation, query, 2 * size, deadline)))

        if cursor is None and int(restarts):  # the log goes on from the task's earlier run
            tail = fetch(0)
            return LogChunk(tail.data[-1:] or b"\n", tail.end(0), continues=False)
        usual = min(max(_FIRST_TRY_BYTES, 2 * cursor.growth), max_bytes) if cursor else max_bytes
        for size in dict.fromkeys([usual, max_bytes]):
            tail = fetch(size)
            new = tail.after(cursor) if cursor else None
            if new is not None and len(new) <= max_bytes:
                return LogChunk(new, tail.end(len(new)))
        data = b"\n" * tail.begins_a_file + tail.data
        return LogChunk(data[-max_bytes:], tail.end(len(data)), continues=False)

    def _get(
        self, allocation: str, query: dict[str, str | int], max_bytes: int, deadline: Deadline
    ) -> bytes:
        token = read_token(self._settings.token, self._settings.token_file)
        try:
            with self._client.request(
                f"/v1/client/fs/logs/{quote(allocation, safe='')}",
                deadline,
                query=query | ({"region": self._settings.region} if self._settings.region else {}),
                headers={"X-Nomad-Token": token} if token else {},
            ) as reply:
                return reply.read(max_bytes + _GROWTH_DURING_READ)
        except HttpError as error:
            if error.status == 403 or b"Permission denied" in error.body:
                advice = f"{error}. The ACL token needs the capability `read-logs`"
                raise LogUnreadableError("permission_denied", advice) from None
            if error.status == 404:
                raise LogUnreadableError("not_found", str(error)) from None
            raise


def _streams_of(allocation: Allocation, slot: str) -> Iterator[LogStream]:
    states = allocation.task_states or {}
    resources = allocation.allocated_resources
    lifecycles = (resources and resources.task_lifecycles) or {}
    main = [task for task in states if not lifecycles.get(task)]
    for task, state in states.items():
        if state.state == "running":
            prefix = "/".join(filter(None, [slot, "" if main == [task] else task]))
            for kind in ("stdout", "stderr"):
                name = f"{allocation.id}/{state.restarts}/{kind}/{task}"
                yield LogStream(name, prefix, whole=not prefix)


def _frames(body: bytes) -> Iterator[LogFrame]:
    """They follow one another with nothing between."""
    text, decoder = body.decode(errors="replace").strip(), json.JSONDecoder()
    while text:
        frame, end = decoder.raw_decode(text)
        yield msgspec.convert(frame, LogFrame)
        text = text[end:].lstrip()
