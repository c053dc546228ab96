"""Reading the output of a workflow's pods through Argo Server."""

from collections.abc import Iterator

import msgspec

from jobbus.model import Job
from jobbus.plugin import Deadline, LogUnreadableError, PluginError
from jobbus_plugins.collectors.argo.server import workflow_path
from jobbus_plugins.common.kubernetes.api import Query, lines
from jobbus_plugins.common.kubernetes.logs import NEEDS, NEVER, Cursor, PodLogs
from jobbus_plugins.common.kubernetes.schema import Record


class _Entry(Record, frozen=True):
    content: str = ""


class _Message(Record, frozen=True):
    result: _Entry | None = None
    error: object = None


class ServerLogs(PodLogs):
    def _lines(
        self, job: Job, pod: str, query: Query, cursor: Cursor | None, deadline: Deadline
    ) -> Iterator[bytes]:
        query = {"podName": pod} | {f"logOptions.{name}": value for name, value in query.items()}
        path = f"{workflow_path(job.id)}/log"
        entries = 0
        with self._api.request(path, deadline, query, needs=NEEDS) as reply:
            for line in lines(reply):
                if not line.strip() or line.startswith(b":"):  # an event stream's keep-alive
                    continue
                text = line.removeprefix(b"data: ").decode(errors="replace")
                try:
                    message = msgspec.json.decode(text, type=_Message)
                except msgspec.DecodeError:
                    raise PluginError(f"{reply.request} gave what is no log entry") from None
                if not message.result:
                    raise PluginError(f"{reply.request} ended with {message.error!s:.200}")
                entries += 1
                yield f"{message.result.content}\n".encode()
        # It gives the last lines again each time, but none for a pod that it cannot read.
        if not entries and cursor and cursor.time > NEVER:
            raise LogUnreadableError("failed", f"Argo Server has stopped giving the log of {pod}")
