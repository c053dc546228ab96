"""Passing the command's meters to the `reports` collector of the node's agent, if there is one."""

import os
import threading
from contextlib import closing
from pathlib import Path
from urllib.parse import quote

import msgspec

from jobbus.model import JobMeters
from jobbus.plugin import Context, Deadline, HttpClient, PluginError, Url

_DEFAULT_SOCKET = "/run/jobbus/reports.sock"
_EVERY_SECONDS = 2.0
_ANSWER_SECONDS = 2.0
_LAST_WORD_SECONDS = 1.0


class Agent:
    """Sends the command's meters to the node's agent.

    It sends from a thread of its own, so that an agent that hangs holds no sample up.
    """

    def __init__(self, context: Context, command_name: str) -> None:
        self._context = context
        self._headers = {"Content-Type": "application/json"}
        self._headers["Jobbus-Command"] = quote(command_name[:200], errors="replace")
        self._socket = Path(os.environ.get("JOBBUS_SOCKET", _DEFAULT_SOCKET)).absolute()
        self._expected = bool(os.environ.get("JOBBUS_SOCKET"))
        self._body = b""
        self._closing = False
        self._news = threading.Event()
        self._thread = threading.Thread(target=self._run, daemon=True)

    @property
    def was_told(self) -> bool:
        return bool(self._body)

    def tell(self, job: JobMeters) -> None:
        before = self._body
        said: dict[str, object] = {"meters": job.meters, "resumable": job.resumable}
        self._body = msgspec.json.encode(said | {"loss_not_finite": job.loss_not_finite})
        if self._body != before:
            self._news.set()
        if not before:
            self._thread.start()

    def close(self) -> None:
        self._closing = True
        self._news.set()
        if self._body:
            self._thread.join(_LAST_WORD_SECONDS)

    def _run(self) -> None:
        """Repeating itself tells an agent that has restarted, too."""
        last = False
        while not last:
            self._news.wait(_EVERY_SECONDS)
            self._news.clear()
            last = self._closing
            self._send()

    def _send(self) -> None:
        try:
            if self._expected or self._socket.is_socket():
                self._post()
        except (PluginError, OSError) as error:
            self._context.dropped("agent_not_told")
            if self._expected:
                self._context.log.warning("the agent was not told of progress: %s", error)

    def _post(self) -> None:
        deadline, headers = Deadline(_ANSWER_SECONDS), self._headers
        with (
            closing(HttpClient(Url(f"unix://{self._socket}"))) as client,
            client.request(
                "/v1/progress", deadline, method="POST", headers=headers, body=self._body
            ),
        ):
            pass
