"""The ZeroMQ bus that carries events from a daemon's collectors to its main loop."""

import itertools
import threading
from collections.abc import Iterator
from functools import cache

import zmq

from jobbus.transport.handoff import JobHandoff

_INBOX_MESSAGES = 128
_SEND_TIMEOUT_MS = 5000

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

    def __init__(self, address: str) -> None:
        self._socket = _shared_context().socket(zmq.PUSH)
        self._socket.setsockopt(zmq.SNDHWM, _INBOX_MESSAGES)
        self._socket.connect(address)
        self._lock = threading.Lock()

    def send(self, message: Message) -> bool:
        """Return False if the inbox stayed full, or either end has closed."""
        with self._lock:
            if self._socket.closed or not self._socket.poll(_SEND_TIMEOUT_MS, zmq.POLLOUT):
                return False
            self._socket.send_multipart(message, copy=False)
            return True

    def close(self) -> None:
        with self._lock:
            self._socket.close()


class LocalBus:
    """Any thread may publish to it. One thread reads its `inbox`."""

    def __init__(self) -> None:
        self.handoff = JobHandoff()
        self._address = f"inproc://pipeline-{next(_numbers)}"
        self.inbox: zmq.Socket[bytes] = _shared_context().socket(zmq.PULL)
        self.inbox.setsockopt(zmq.RCVHWM, _INBOX_MESSAGES)
        self.inbox.bind(self._address)

    def publisher(self) -> Sender:
        return Sender(self._address)

    def drain(self) -> Iterator[Message]:
        """Yield what is waiting, but not for ever if more keeps coming."""
        for _ in range(100 * _INBOX_MESSAGES):
            if not self.inbox.poll(0):
                return
            yield self.inbox.recv_multipart()

    def close(self) -> None:
        """Each sender is closed by its owner, whose thread may still be stuck in a plugin."""
        self.inbox.close()
