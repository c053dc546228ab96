"""Reading the output of a job's pods, for the `logs` collector."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import UTC, datetime
from typing import NamedTuple
from urllib.parse import quote

from jobbus.model import Job
from jobbus.plugin import Deadline, LogChunk, LogReader, LogStream, LogUnreadableError
from jobbus_plugins.common.kubernetes.api import Api, ApiError, Endpoint, Query, lines

TAIL_LINES = 500
"""A container runtime cuts lines at 16 KiB, so this bounds a reply at about 8 MiB."""

NEEDS = "get on pods/log"
_LONGEST_STAMP = 40
NEVER = datetime.min.replace(tzinfo=UTC)


class Cursor(NamedTuple):
    """Logs have no offsets, so it is the last line's time, and the bytes read with that time."""

    time: datetime
    length: int


class PodLogs(LogReader):
    """Reads pods' output through the API.

    A stream is named `pod/container`.
    """

    def __init__(self, endpoint: Endpoint) -> None:
        self._api = Api(endpoint)
        self.by_job: Mapping[str, Sequence[LogStream]] = {}

    def close(self) -> None:
        self._api.close()

    def streams(self, job: Job) -> Sequence[LogStream]:
        return self.by_job.get(job.id, ())

    def read(
        self, job: Job, stream: LogStream, cursor: Cursor | None, max_bytes: int, deadline: Deadline
    ) -> LogChunk:
        pod, container = stream.name.split("/")
        query: Query = {"container": container, "timestamps": "true", "tailLines": TAIL_LINES}
        try:
            return _after(cursor, self._lines(job, pod, query, cursor, deadline), max_bytes)
        except ApiError as error:
            if error.status in (401, 403):
                raise LogUnreadableError("permission_denied", str(error)) from None
            raise LogUnreadableError(
                "not_found" if error.status == 404 else "failed", str(error)
            ) from None

    def _lines(
        self, job: Job, pod: str, query: Query, cursor: Cursor | None, deadline: Deadline
    ) -> Iterator[bytes]:
        if cursor and cursor.time > NEVER:
            query = {**query, "sinceTime": f"{cursor.time.astimezone(UTC):%Y-%m-%dT%H:%M:%SZ}"}
        path = f"/api/v1/namespaces/{quote(job.id.partition('/')[0])}/pods/{quote(pod)}/log"
        with self._api.request(path, deadline, query, needs=NEEDS) as reply:
            yield from lines(reply)


def _after(cursor: Cursor | None, stamped: Iterable[bytes], max_bytes: int) -> LogChunk:
    """The server repeats lines, since it takes a time only in whole seconds."""
    start = cursor or Cursor(NEVER, 0)
    data, latest, length, at = bytearray(), start.time, 0, start.time
    continues, cut = start.time == NEVER, False
    count = 0
    for line in stamped:
        count += 1
        at, text = _unstamped(line, at)
        if at > latest:
            latest, length = at, 0
        if at == start.time == latest:
            continues = True
            data += text[max(0, start.length - length) :]
        elif at > start.time:
            data += text
        length += len(text) if at == latest else 0
        if len(data) > max_bytes:
            cut = True
            del data[:-max_bytes]
    if start.time == NEVER and count >= TAIL_LINES:
        continues = False
    reached = max(start, Cursor(latest, length))
    return LogChunk(bytes(data), reached, not data or (continues and not cut))


def _unstamped(line: bytes, previous: datetime) -> tuple[datetime, bytes]:
    stamp = line[:_LONGEST_STAMP].partition(b" ")[0]
    try:
        at = datetime.fromisoformat(stamp.decode())
    except ValueError:
        return previous, line
    return (at, line[len(stamp) + 1 :]) if at.tzinfo else (previous, line)
