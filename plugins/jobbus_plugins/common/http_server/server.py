"""Listening, admitting connections and finding routes."""

import errno
import logging
import os
import re
import socket
import socketserver
import struct
import sys
import threading
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from email.message import Message
from http import HTTPStatus
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from jobbus.model.privacy import Viewer
from jobbus.plugin import Address, Context, PluginError, check_listening
from jobbus.plugin.accounts import peer_uid
from jobbus.plugin.munge import MUNGE, credential_for, munge_uid
from jobbus_plugins.common.http_server.access import Access, check_is_ours
from jobbus_plugins.common.http_server.auth import Auth, Credentials
from jobbus_plugins.common.http_server.handler import Handler
from jobbus_plugins.common.http_server.messages import Peer, RequestError, Route, TcpPeer
from jobbus_plugins.common.http_server.tls import ServerTls, TlsAcceptor

_SHUTDOWN_CHECK_SECONDS = 2.0
_UNSENT_BYTES = 1 << 16
"""With more in the kernel, a slow reader could drain it for so long that it would seem stalled."""
_BUSY = b"HTTP/1.0 503 Service Unavailable\r\nRetry-After: 1\r\n\r\ntoo many connections\n"


@dataclass(frozen=True)
class Limits:
    connections: int = 256
    connections_per_client: int = 64
    """A client is an account on this host, or the address of another."""
    body_bytes: int = 0
    seconds: float = 10.0
    """For the whole request to arrive, and for each write of the answer."""


class HttpServer(socketserver.ThreadingTCPServer):
    """Serves from its creation until `close`, over TCP or on a Unix socket that anyone may use.

    A route's key is like `GET /jobs/{scheduler}/{id...}`, where `id` may hold slashes.
    `tls` and `auth` guard every path but /healthz and /readyz. For `jobbus check --connect`, it
    loads their files and tries the address, but does not serve.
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
        *,
        tls: ServerTls | None = None,
        auth: Auth | None = None,
        hosts: tuple[str, ...] = (),
        admins: tuple[str, ...] = (),
        routes_authenticate: bool = False,
        munge: bool = False,
        anonymous: bool = True,
    ) -> None:
        """`anonymous` is whether the routes answer a caller whose account is unknown."""
        self.takes_munge, self._anonymous = munge, anonymous
        self.context = context
        listens_as = (address.host.lower(),) if isinstance(address, Address) else ()
        self.access = Access((*listens_as, *hosts), admins, context.log)
        self.tls = TlsAcceptor(tls, context) if tls else None
        self._credentials = Credentials(auth, context.log) if auth else None
        self.limits = limits or Limits()
        self._names = list(routes)
        self._routes = [(*_compile(name), route) for name, route in routes.items()]
        self._clients: dict[socket.socket, int | str] = {}
        self.address = address
        takes_secrets = bool(auth) or routes_authenticate
        if context.checking and munge:
            context.found(f"munge knows us as uid {munge_uid(credential_for('check'), 'check')}")
        if context.checking:
            check_listening(address, context)
            self._warn_if_exposed(tls, takes_secrets)
            return
        try:
            self._listen()
        except OSError as error:
            raise PluginError(f"cannot listen on {address}: {error.strerror or error}") from None
        self._warn_if_exposed(tls, takes_secrets)
        threading.Thread(
            target=self.serve_forever, args=[_SHUTDOWN_CHECK_SECONDS], daemon=True
        ).start()

    def _listen(self) -> None:
        address = self.address
        if isinstance(address, Path):
            self.address_family = socket.AF_UNIX
            _make_way_for(address)
            super().__init__(str(address), Handler)  # type: ignore[arg-type]
            address.chmod(0o666)
        else:
            self.address_family = socket.AF_INET6 if ":" in address.host else socket.AF_INET
            super().__init__((address.host, address.port), Handler)
            self.address = Address(address.host, self.server_address[1])

    def _warn_if_exposed(self, tls: ServerTls | None, takes_secrets: bool) -> None:
        address, log = self.address, self.context.log
        if isinstance(address, Path) or _as_bound(address).on_loopback:
            return
        if self._anonymous and not (takes_secrets or (tls and tls.client_ca_file)):
            log.warning("%s shows what is public to anyone who can reach it: set `auth`", address)
        elif not tls:
            what = "takes tokens and passwords" if takes_secrets else "answers"
            log.warning("%s %s unencrypted: set `tls`", address, what)

    @property
    def url(self) -> str:
        if isinstance(self.address, Path):
            return f"unix://{self.address}"
        return f"{'https' if self.tls else 'http'}://{self.address}"

    def close(self) -> None:
        if self.context.checking:
            return
        with suppress(OSError):
            if isinstance(self.address, Path):
                self.address.unlink()
        with suppress(OSError):
            self.socket.shutdown(socket.SHUT_RDWR)  # on Linux, this wakes the serving thread
        self.shutdown()
        self.server_close()

    def admit(
        self, client: Peer | TcpPeer, connection: socket.socket, headers: Message, is_probe: bool
    ) -> Viewer:
        """Raise RequestError to turn a request away, or else say who made it."""
        if isinstance(client, TcpPeer):
            self.access.check_host(headers)
        if is_probe:
            return Viewer()
        certified = bool(self.tls and self.tls.check_client(connection))
        scheme, _, credential = headers.get("Authorization", "").partition(" ")
        if self.takes_munge and scheme == MUNGE:
            try:
                check_is_ours(host := headers.get("Host", ""), connection.getsockname()[0])
                return self.access.viewer(munge_uid(credential, host), False)
            except PluginError as error:
                self.access.log_once(f"refused a credential: {error}")
                raise RequestError(HTTPStatus.UNAUTHORIZED, str(error), "bad_token") from None
        if self._credentials:
            self._credentials.check(headers.get("Authorization", ""))
        return self.access.viewer(client.uid, certified or bool(self._credentials))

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

    def get_request(self) -> tuple[socket.socket, Peer | TcpPeer]:
        connection, address = self.socket.accept()
        if self.address_family != socket.AF_UNIX:
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NOTSENT_LOWAT, _UNSENT_BYTES)
            return connection, TcpPeer(address[0], peer_uid(connection))
        credentials = connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12)
        pid, uid, _ = struct.unpack("iII", credentials)
        return connection, Peer(pid, uid, time.clock_gettime(time.CLOCK_BOOTTIME))

    def verify_request(self, request: Any, client_address: Any) -> bool:
        client = client_address.host if client_address.uid is None else client_address.uid
        others, limits = list(self._clients.values()), self.limits
        if (
            len(others) < limits.connections
            and others.count(client) < limits.connections_per_client
        ):
            self._clients[request] = client
            return True
        self.context.dropped("too_many_connections")
        with suppress(OSError):
            if not self.tls:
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


def _as_bound(address: Address) -> Address:
    """Look a name up as `bind` has just done."""
    if ":" in address.host:
        return address
    return Address(socket.gethostbyname(address.host), address.port)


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
