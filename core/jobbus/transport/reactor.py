"""Waiting on several ZeroMQ sockets in one thread."""

import itertools
from collections.abc import Callable
from contextlib import suppress

import zmq

Handler = Callable[["zmq.Socket[bytes]"], None]
"""Takes one message from the socket. With none there, it lets `zmq.Again` pass."""

_MESSAGES_IN_A_ROW = 512


class Reactor:
    """Calls each socket's handler when it has something to read."""

    def __init__(self) -> None:
        self._context = zmq.Context()  # its I/O thread starts only with the first socket
        self._context.setsockopt(zmq.LINGER, 0)
        self._poller = zmq.Poller()
        self._handlers: dict[zmq.Socket[bytes], Handler] = {}
        self._monitors: dict[zmq.Socket[bytes], zmq.Socket[bytes] | None] = {}
        """Of each socket that was opened here."""
        self.after_each_run: list[Callable[[], None]] = []
        self._numbers = itertools.count()

    def open(self, socket_type: int, handler: Handler) -> "zmq.Socket[bytes]":
        socket = self._context.socket(socket_type)
        self._monitors[socket] = None
        self.watch(socket, handler)
        return socket

    def watch(self, socket: "zmq.Socket[bytes]", handler: Handler) -> None:
        socket.rcvtimeo = 0  # cheaper than asking before each message whether there is one
        self._handlers[socket] = handler
        self._poller.register(socket, zmq.POLLIN)

    def monitor(
        self, socket: "zmq.Socket[bytes]", events: int, handler: Handler
    ) -> "zmq.Socket[bytes]":
        """Hear of a socket's connections, for as long as it is open."""
        address = f"inproc://monitor-{next(self._numbers)}"
        monitor = self._context.socket(zmq.PAIR)
        self._monitors[socket] = monitor
        self.watch(monitor, handler)
        monitor.rcvhwm = 0  # a full one would block ZeroMQ's I/O thread
        socket.monitor(address, events)
        monitor.connect(address)
        return monitor

    def discard(self, socket: "zmq.Socket[bytes]") -> None:
        if monitor := self._monitors.pop(socket):
            socket.disable_monitor()
        for each in filter(None, [monitor, socket]):
            self._poller.unregister(each)
            del self._handlers[each]
            each.close()

    def run(self, timeout: float) -> None:
        """Wait for messages, and handle those that have come."""
        for socket, _ in self._poller.poll(round(timeout * 1000)):
            with suppress(zmq.Again):
                for _ in range(_MESSAGES_IN_A_ROW):
                    if socket not in self._handlers:  # a handler has discarded it
                        break
                    self._handlers[socket](socket)
        for callback in self.after_each_run:
            callback()

    def close(self) -> None:
        for socket in list(self._monitors):
            self.discard(socket)
        self._context.term()
