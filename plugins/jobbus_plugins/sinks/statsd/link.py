"""The socket to the receiver. It is made when needed, and again after any error."""

import contextlib
import os
import selectors
import socket
import time
from collections.abc import Iterator

from jobbus.plugin import Context
from jobbus_plugins.sinks.statsd.settings import Endpoint

_CONNECT_SECONDS = 2.0
_RESOLVE_EVERY_SECONDS = 30.0
_DEAD_PEER_MILLISECONDS = 60_000


class Link:
    """The socket to the StatsD server.

    It never blocks on a full socket: `wait` for room, then `send`.
    """

    def __init__(self, endpoint: Endpoint, context: Context) -> None:
        self._endpoint = endpoint
        self._context = context
        self._socket: socket.socket | None = None
        self._opened_at = 0.0
        self._failures = 0
        self._last_datagram_lines = 0
        self.remainder = b""
        """The end of a packet that a stream took only in part. It goes before any other."""

    def is_hung_up(self) -> bool:
        """Ask before sending: a closed connection would still take one packet, and lose it."""
        if not (self._socket and self._endpoint.is_stream):
            return False
        try:
            return not self._socket.recv(1 << 16)
        except OSError as error:
            return not isinstance(error, BlockingIOError)

    def connect(self) -> None:
        # Nothing tells a UDP sender that its receiver has moved.
        aged = time.monotonic() > self._opened_at + _RESOLVE_EVERY_SECONDS
        if aged and self._endpoint.scheme == "udp":
            self.close()
        if self._socket is None:
            with self._closing_on_error():
                self._socket = self._open()
            self._socket.setblocking(False)
            self._opened_at = time.monotonic()

    def wait(self, seconds: float) -> bool:
        """Return whether the socket has room within `seconds`."""
        assert self._socket
        with selectors.PollSelector() as selector:
            selector.register(self._socket, selectors.EVENT_WRITE)
            return bool(selector.select(seconds))

    def send(self, data: bytes) -> None:
        """Send a packet, or the `remainder`. If this raises, none of it has arrived."""
        assert self._socket
        with self._closing_on_error():
            self.remainder = data[self._socket.send(data) :]
            if self._endpoint.scheme == "udp":
                # A refusal by this host is known at once, and so is about this very datagram.
                # Another host's comes later, out of the next `send`.
                self._last_datagram_lines = 0
                if code := self._socket.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR):
                    raise OSError(code, os.strerror(code))
                self._last_datagram_lines = data.count(b"\n")

    def close(self) -> None:
        if self.remainder:
            self._context.dropped("unreachable", self.remainder.count(b"\n"))
        if self._socket:
            self._socket.close()
        self._socket, self.remainder, self._last_datagram_lines = None, b"", 0

    @contextlib.contextmanager
    def _closing_on_error(self) -> Iterator[None]:
        try:
            yield
        except OSError:
            if self._last_datagram_lines:
                self._context.dropped("unreachable", self._last_datagram_lines)
            self._failures += 1
            self.close()
            raise

    def _open(self) -> socket.socket:
        place = self._endpoint.place
        kind = socket.SOCK_STREAM if self._endpoint.is_stream else socket.SOCK_DGRAM
        if isinstance(place, str):
            return _connected(socket.AF_UNIX, kind, place)
        if self._endpoint.is_stream:
            stream = socket.create_connection((place.host, place.port), _CONNECT_SECONDS)
            stream.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, _DEAD_PEER_MILLISECONDS)
            return stream
        # IPv4 first, as most servers listen only there; after a failure, the next address.
        found = sorted(socket.getaddrinfo(place.host, place.port, type=kind))
        family, *_, address = found[self._failures % len(found)]
        return _connected(family, kind, address)


def _connected(family: int, kind: int, address: str | tuple[object, ...]) -> socket.socket:
    made = socket.socket(family, kind)
    try:
        made.settimeout(_CONNECT_SECONDS)
        made.connect(address)
    except OSError:
        made.close()
        raise
    return made
