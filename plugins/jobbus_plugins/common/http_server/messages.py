"""What a route takes, gives and raises."""

import socket
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from email.message import Message
from http import HTTPStatus
from typing import NamedTuple

from jobbus.model.privacy import Viewer


class Peer(NamedTuple):
    """The process that connected to a Unix socket, as the kernel knew it then."""

    pid: int
    uid: int
    accepted_at: float
    """In seconds since boot, as a process's start time is."""


class TcpPeer(NamedTuple):
    host: str
    uid: int | None
    """Known if it is on this host."""


@dataclass(frozen=True)
class Request:
    params: dict[str, str]
    """The named parts of the route's path."""
    query: dict[str, str]
    headers: Message
    body: bytes
    client: Peer | TcpPeer
    viewer: Viewer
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
