"""A small HTTP server with deadlines and a cap on connections, for the plugins that listen."""

import logging
import socket
import socketserver
import sys
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from email.message import Message
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from typing import Any

from jobbus.plugin import Address, Context, PluginError

_MAX_CONNECTIONS = 128
_SOCKET_TIMEOUT = 10.0
_SHUTDOWN_CHECK_SECONDS = 2.0


@dataclass(frozen=True)
class Response:
    body: Sequence[bytes]
    """In pieces, so that a large cached page is sent without being copied."""
    status: HTTPStatus = HTTPStatus.OK
    content_type: str = "text/plain; charset=utf-8"
    headers: dict[str, str] = field(default_factory=dict)


Route = Callable[[Message], Response]
"""Answers a GET, given its headers."""


class HttpServer(socketserver.ThreadingTCPServer):
    """Serves from its creation until `close`."""

    allow_reuse_address = True
    daemon_threads = True
    request_queue_size = _MAX_CONNECTIONS

    def __init__(self, address: Address, routes: dict[str, Route], context: Context) -> None:
        self.routes = routes
        self._context = context
        self._slots = threading.BoundedSemaphore(_MAX_CONNECTIONS)
        self.address_family = socket.AF_INET6 if ":" in address.host else socket.AF_INET
        try:
            super().__init__((address.host, address.port), _Handler)
        except OSError as error:
            raise PluginError(f"cannot listen on {address}: {error.strerror}") from None
        self.address = Address(address.host, self.server_address[1])
        threading.Thread(
            target=self.serve_forever, args=[_SHUTDOWN_CHECK_SECONDS], daemon=True
        ).start()

    def close(self) -> None:
        with suppress(OSError):
            self.socket.shutdown(socket.SHUT_RDWR)  # on Linux, this wakes the serving thread
        self.shutdown()
        self.server_close()

    def verify_request(self, request: Any, client_address: Any) -> bool:
        admitted = self._slots.acquire(blocking=False)
        if not admitted:
            self._context.dropped("too_many_connections")
        return admitted

    def process_request_thread(self, request: Any, client_address: Any) -> None:
        try:
            super().process_request_thread(request, client_address)
        finally:
            self._slots.release()

    def handle_error(self, request: Any, client_address: Any) -> None:
        client_left = isinstance(sys.exception(), OSError)
        level = logging.DEBUG if client_left else logging.ERROR
        self._context.log.log(level, "a request failed", exc_info=True)


class _Handler(BaseHTTPRequestHandler):
    server: HttpServer
    timeout = _SOCKET_TIMEOUT
    wbufsize = 1 << 16
    server_version = "jobbus"
    sys_version = ""

    def do_GET(self) -> None:
        self.wfile.writelines(self._start_response().body)

    def do_HEAD(self) -> None:
        self._start_response()

    def _start_response(self) -> Response:
        if route := self.server.routes.get(self.path.partition("?")[0]):
            response = route(self.headers)
        else:
            paths = ", ".join(self.server.routes)
            response = Response([f"Not found. Try {paths}\n".encode()], HTTPStatus.NOT_FOUND)
        self.send_response(response.status)
        self.send_header("Content-Type", response.content_type)
        self.send_header("Content-Length", str(sum(map(len, response.body))))
        for name, value in response.headers.items():
            self.send_header(name, value)
        self.end_headers()
        return response

    def log_message(self, format: str, *args: Any) -> None:
        """Requests are not logged: a scrape comes every few seconds."""
