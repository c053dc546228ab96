"""A small HTTP server with deadlines and bounds, for the plugins that listen."""

import errno
import io
import logging
import os
import re
import socket
import socketserver
import struct
import sys
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from email.message import Message
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import parse_qsl, unquote

from jobbus.plugin import Address, Context, Deadline, PluginError

_MAX_HEAD_BYTES = 1 << 16
_SHUTDOWN_CHECK_SECONDS = 2.0
_BUSY = b"HTTP/1.0 503 Service Unavailable\r\nRetry-After: 1\r\n\r\ntoo many connections\n"


@dataclass(frozen=True)
class Limits:
    connections: int = 128
    connections_per_client: int = 128
    """A client is a uid on a Unix socket, and an address over TCP."""
    body_bytes: int = 0
    seconds: float = 10.0
    """For the whole request to arrive, and for each write of the answer."""


class Peer(NamedTuple):
    """The process that connected to a Unix socket, as the kernel knew it then."""

    pid: int
    uid: int
    accepted_at: float
    """In seconds since boot, as a process's start time is."""


@dataclass(frozen=True)
class Request:
    params: dict[str, str]
    """The named parts of the route's path."""
    query: dict[str, str]
    headers: Message
    body: bytes
    client: Peer | Address
    connection: socket.socket


@dataclass(frozen=True)
class Response:
    body: Sequence[bytes]
    """In pieces, so that a large cached page is sent without being copied."""
    status: HTTPStatus = HTTPStatus.OK
    content_type: str = "text/plain; charset=utf-8"
    headers: dict[str, str] = field(default_factory=dict)


class RequestError(Exception):
    """Raise it in a route to refuse a request. With a `reason`, it is counted as a drop."""

    def __init__(
        self, status: HTTPStatus, message: str, reason: str = "", headers: Mapping[str, str] = {}
    ) -> None:
        super().__init__(message)
        self.reason = reason
        body = f"{message}\n".encode(errors="replace")
        self.response = Response([body], status, headers=dict(headers))


Route = Callable[[Request], Response]


class HttpServer(socketserver.ThreadingTCPServer):
    """Serves from its creation until `close`, over TCP or on a Unix socket that anyone may use.

    A route's key is like `GET /jobs/{scheduler}/{id...}`, where `id` may hold slashes.
    """

    allow_reuse_address = True
    daemon_threads = True
    request_queue_size = 1024

    def __init__(
        self,
        address: Address | Path,
        routes: Mapping[str, Route],
        context: Context,
        limits: Limits | None = None,
    ) -> None:
        self.context = context
        self.limits = limits or Limits()
        self._names = list(routes)
        self._routes = [(*_compile(name), route) for name, route in routes.items()]
        self._clients: dict[socket.socket, int | str] = {}
        self.address = address
        try:
            self._listen()
        except OSError as error:
            raise PluginError(f"cannot listen on {address}: {error.strerror or error}") from None
        threading.Thread(
            target=self.serve_forever, args=[_SHUTDOWN_CHECK_SECONDS], daemon=True
        ).start()

    def _listen(self) -> None:
        address = self.address
        if isinstance(address, Path):
            self.address_family = socket.AF_UNIX
            _make_way_for(address)
            super().__init__(str(address), _Handler)  # type: ignore[arg-type]
            address.chmod(0o666)
        else:
            self.address_family = socket.AF_INET6 if ":" in address.host else socket.AF_INET
            super().__init__((address.host, address.port), _Handler)
            self.address = Address(address.host, self.server_address[1])

    def close(self) -> None:
        with suppress(OSError):
            if isinstance(self.address, Path):
                self.address.unlink()
        with suppress(OSError):
            self.socket.shutdown(socket.SHUT_RDWR)  # on Linux, this wakes the serving thread
        self.shutdown()
        self.server_close()

    def find_route(self, method: str, path: str) -> tuple[Route, dict[str, str]]:
        allowed = []
        for its_method, pattern, route in self._routes:
            if match := pattern.fullmatch(path):
                if its_method == method:
                    return route, {name: unquote(it) for name, it in match.groupdict().items()}
                allowed.append(its_method)
        if allowed:
            allow = ", ".join(allowed)
            raise RequestError(HTTPStatus.METHOD_NOT_ALLOWED, f"Use {allow}", "", {"Allow": allow})
        paths = ", ".join(name.removeprefix("GET ") for name in self._names)
        raise RequestError(HTTPStatus.NOT_FOUND, f"Not found. Try {paths}")

    def get_request(self) -> tuple[socket.socket, Peer | Address]:
        connection, address = self.socket.accept()
        if self.address_family != socket.AF_UNIX:
            return connection, Address(*address[:2])
        credentials = connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12)
        pid, uid, _ = struct.unpack("iII", credentials)
        return connection, Peer(pid, uid, time.clock_gettime(time.CLOCK_BOOTTIME))

    def verify_request(self, request: Any, client_address: Any) -> bool:
        client = client_address.uid if isinstance(client_address, Peer) else client_address.host
        others, limits = list(self._clients.values()), self.limits
        if (
            len(others) < limits.connections
            and others.count(client) < limits.connections_per_client
        ):
            self._clients[request] = client
            return True
        self.context.dropped("too_many_connections")
        with suppress(OSError):
            request.send(_BUSY, socket.MSG_DONTWAIT)
        return False

    def shutdown_request(self, request: Any) -> None:
        self._clients.pop(request, None)
        super().shutdown_request(request)

    def handle_error(self, request: Any, client_address: Any) -> None:
        client_left = isinstance(sys.exception(), OSError)
        level = logging.DEBUG if client_left else logging.ERROR
        self.context.log.log(level, "a request failed", exc_info=True)


def _compile(name: str) -> tuple[str, re.Pattern[str]]:
    method, path = name.split(" ")
    levels = [
        f"(?P<{part[1]}>{'.+' if part[2] else '[^/]+'})"
        if (part := re.fullmatch(r"\{(\w+)(\.\.\.)?\}", level))
        else re.escape(level)
        for level in path.split("/")
    ]
    return method, re.compile("/".join(levels))


def _make_way_for(path: Path) -> None:
    """Remove the socket of a daemon that was killed, and never that of one that runs."""
    if not path.parent.exists():
        path.parent.mkdir(parents=True)
        path.parent.chmod(0o755)
    if path.is_socket():
        with socket.socket(socket.AF_UNIX) as probe:
            probe.setblocking(False)
            if probe.connect_ex(os.fspath(path)) == errno.ECONNREFUSED:
                path.unlink()


class _Incoming(io.RawIOBase):
    """A request's bytes. A client that drips them, or never ends its headers, is cut off."""

    def __init__(self, connection: socket.socket, seconds: float) -> None:
        self._connection = connection
        self._deadline = Deadline(seconds)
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


class _Handler(BaseHTTPRequestHandler):
    server: HttpServer
    client_address: Any
    wbufsize = 1 << 16
    server_version = "jobbus"
    sys_version = ""

    def setup(self) -> None:
        super().setup()
        self.rfile.close()
        self._incoming = _Incoming(self.connection, self.server.limits.seconds)
        self.rfile = io.BufferedReader(self._incoming)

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
        for name, value in response.headers.items():
            self.send_header(name, value)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.writelines(response.body)
        if self._body_is_unread:
            self._let_the_client_finish()

    do_GET = do_HEAD = do_POST = do_PUT = do_DELETE = _answer  # noqa: N815 - the base class's names

    def _call_route(self) -> Response:
        body = self._read_body()
        path, _, query = self.path.partition("?")
        method = "GET" if self.command == "HEAD" else self.command
        route, params = self.server.find_route(method, path)
        fields = dict(parse_qsl(query, keep_blank_values=True))
        return route(
            Request(params, fields, self.headers, body, self.client_address, self.connection)
        )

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
        self.wfile.flush()
        self._incoming.allowance = sys.maxsize
        while self.rfile.read(1 << 16):
            pass

    def log_message(self, format: str, *args: Any) -> None:
        """Requests are not logged: a scrape comes every few seconds."""
