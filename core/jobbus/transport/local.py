"""The ZeroMQ sockets between the threads of one daemon."""

import itertools
import threading
from collections.abc import Iterator
from functools import cache

import zmq

_INBOX_MESSAGES = 128
_SEND_TIMEOUT = 5.0

Message = list[bytes]
"""Frames that arrive together or not at all."""


_numbers = itertools.count()


@cache
def _shared_context() -> "zmq.Context[zmq.Socket[bytes]]":
    """It lasts as long as the process, since ending it would wait for threads that are stuck."""
    context = zmq.Context(io_threads=0)
    context.setsockopt(zmq.LINGER, 0)
    return context


class Sender:
    """A sending socket that any thread may use."""

    def __init__(self, socket: "zmq.Socket[bytes]") -> None:
        self._socket = socket
        self._lock = threading.RLock()

    def writable(self, timeout: float) -> bool:
        with self._lock:
            if self._socket.closed:
                return False
            return bool(self._socket.poll(round(timeout * 1000), zmq.POLLOUT))

    def send(self, message: Message) -> bool:
        """Return False if the receiver's queue stayed full, or either end has closed."""
        with self._lock:
            if not self.writable(_SEND_TIMEOUT):
                return False
            self._socket.send_multipart(message, copy=False)
            return True

    def close(self) -> None:
        with self._lock:
            self._socket.close()


class Receiver:
    """A receiving socket, for one thread."""

    def __init__(self, socket: "zmq.Socket[bytes]") -> None:
        self.socket = socket

    def receive(self, timeout: float) -> Message | None:
        if self.socket.poll(round(timeout * 1000)):
            return self.socket.recv_multipart()
        return None

    def drain(self) -> Iterator[Message]:
        """Yield what is waiting, but not for ever if more keeps coming."""
        return itertools.islice(iter(lambda: self.receive(0), None), 100 * _INBOX_MESSAGES)

    def close(self) -> None:
        self.socket.close()


class LocalBus:
    """Collectors push into one inbox; each sink has a short channel of its own."""

    def __init__(self) -> None:
        self._context = _shared_context()
        self._inbox_address = f"inproc://pipeline-{next(_numbers)}"
        self.inbox = self._receiver(self._inbox_address, _INBOX_MESSAGES)

    def publisher(self) -> Sender:
        return self._sender(self._inbox_address, _INBOX_MESSAGES)

    def channel(self) -> tuple[Sender, Receiver]:
        address = f"inproc://sink-{next(_numbers)}"
        receiver = self._receiver(address, 1)
        return self._sender(address, 1), receiver

    def close(self) -> None:
        """Each other socket is closed by its owner, whose thread may still be stuck in a plugin."""
        self.inbox.close()

    def _receiver(self, address: str, depth: int) -> Receiver:
        socket = self._context.socket(zmq.PULL)
        socket.setsockopt(zmq.RCVHWM, depth)
        socket.bind(address)
        return Receiver(socket)

    def _sender(self, address: str, depth: int) -> Sender:
        socket = self._context.socket(zmq.PUSH)
        socket.setsockopt(zmq.SNDHWM, depth)
        socket.connect(address)
        return Sender(socket)
