"""One connection: its handshake, its request and the answer."""

import io
import re
import socket
import ssl
import sys
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from typing import TYPE_CHECKING, Any
from urllib.parse import parse_qs

from jobbus.plugin import Deadline
from jobbus.plugin.munge import MUNGE, OFFER_HEADER
from jobbus_plugins.common.http_server.messages import Request, RequestError, Response

if TYPE_CHECKING:
    from jobbus_plugins.common.http_server.server import HttpServer

_MAX_HEAD_BYTES = 1 << 16
_OPEN_TO_PROBES = ("/healthz", "/readyz")


class _Incoming(io.RawIOBase):
    """A request's bytes. A client that drips them, or never ends its headers, is cut off."""

    def __init__(self, connection: socket.socket, deadline: Deadline) -> None:
        self._connection = connection
        self._deadline = deadline
        self.allowance = _MAX_HEAD_BYTES

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        if self.allowance <= 0:
            raise ConnectionAbortedError("the request is too long")
        if not (seconds := self._deadline.remaining()):
            raise TimeoutError
        self._connection.settimeout(seconds)
        count = self._connection.recv_into(buffer)
        self._connection.settimeout(self._deadline.seconds)
        self.allowance -= count
        return count


class Handler(BaseHTTPRequestHandler):
    """Reads one request under a deadline, and writes its answer."""

    server: "HttpServer"
    client_address: Any
    wbufsize = 1 << 16
    server_version = "jobbus"
    sys_version = ""

    def setup(self) -> None:
        deadline = Deadline(self.server.limits.seconds)
        if self.server.tls:
            self.request = self.server.tls.accept(self.request, deadline)
        super().setup()
        self.rfile.close()
        self._incoming = _Incoming(self.connection, deadline)
        self.rfile = io.BufferedReader(self._incoming)

    def finish(self) -> None:
        try:
            super().finish()
        finally:
            if isinstance(self.connection, ssl.SSLSocket):
                self.connection.close()  # the server knows only the socket that this replaced

    def _answer(self) -> None:
        self._body_is_unread = True
        try:
            response = self._call_route()
        except RequestError as error:
            if error.reason:
                self.server.context.dropped(error.reason)
            response = error.response
        self.send_response(response.status)
        self.send_header("Content-Type", response.content_type)
        self.send_header("Content-Length", str(sum(map(len, response.body))))
        if self.server.takes_munge:
            self.send_header(OFFER_HEADER, MUNGE)
        for name, value in response.headers.items():
            self.send_header(name, value)
        self.end_headers()
        try:
            self.wfile.writelines(() if self.command == "HEAD" else response.body)
            self.wfile.flush()
        except TimeoutError:
            seconds = self.server.limits.seconds
            self.server.context.dropped("client_stalled")
            self.server.context.log.warning("cut off a client that read nothing for %gs", seconds)
            self.connection.shutdown(socket.SHUT_RDWR)  # or closing would wait as long again
            raise
        if self._body_is_unread:
            self._let_the_client_finish()

    do_GET = do_HEAD = do_POST = do_PUT = do_DELETE = _answer  # noqa: N815 - the base class's names

    def _call_route(self) -> Response:
        body = self._read_body()
        path, _, query = self.path.partition("?")
        client, connection = self.client_address, self.connection
        viewer = self.server.admit(client, connection, self.headers, path in _OPEN_TO_PROBES)
        method = "GET" if self.command == "HEAD" else self.command
        route, params = self.server.find_route(method, path)
        given = parse_qs(query, keep_blank_values=True)
        fields = {name: ",".join(values) for name, values in given.items()}
        return route(Request(params, fields, self.headers, body, client, viewer, connection))

    def _read_body(self) -> bytes:
        stated, most = self.headers.get("Content-Length", "0"), self.server.limits.body_bytes
        if "Transfer-Encoding" in self.headers or not re.fullmatch(r"[0-9]{1,18}\s*", stated):
            raise RequestError(HTTPStatus.LENGTH_REQUIRED, "send a Content-Length", "bad_request")
        if (length := int(stated)) > most:
            problem = f"the body may have at most {most:,} bytes"
            raise RequestError(HTTPStatus.REQUEST_ENTITY_TOO_LARGE, problem, "body_too_large")
        self._incoming.allowance += length
        body = self.rfile.read(length)
        self._body_is_unread = False
        if len(body) < length:
            raise RequestError(HTTPStatus.BAD_REQUEST, "the body was cut short", "bad_request")
        return body

    def _let_the_client_finish(self) -> None:
        """One that is cut off while it sends sees a broken pipe, and not the answer."""
        self._incoming.allowance = sys.maxsize
        while self.rfile.read(1 << 16):
            pass

    def log_message(self, format: str, *args: Any) -> None:
        """Requests are not logged: a scrape comes every few seconds."""
