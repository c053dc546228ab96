"""Waiting on several ZeroMQ sockets in one thread."""

import itertools
from collections.abc import Callable

import zmq

Handler = Callable[["zmq.Socket[bytes]"], None]
"""Takes one message from the socket."""

_MESSAGES_IN_A_ROW = 256


class Reactor:
    def __init__(self) -> None:
        self._context = zmq.Context()  # its I/O thread starts only with the first socket
        self._context.setsockopt(zmq.LINGER, 0)
        self._poller = zmq.Poller()
        self._handlers: dict[zmq.Socket[bytes], Handler] = {}
        self._monitors: dict[zmq.Socket[bytes], zmq.Socket[bytes] | None] = {}
        """Of each socket that was opened here."""
        self._numbers = itertools.count()

    def open(self, socket_type: int, handler: Handler) -> "zmq.Socket[bytes]":
        socket = self._context.socket(socket_type)
        self._monitors[socket] = None
        self.watch(socket, handler)
        return socket

    def watch(self, socket: "zmq.Socket[bytes]", handler: Handler) -> None:
        self._handlers[socket] = handler
        self._poller.register(socket, zmq.POLLIN)

    def monitor(self, socket: "zmq.Socket[bytes]", events: int, handler: Handler) -> None:
        """Hear of a socket's connections, for as long as it is open."""
        address = f"inproc://monitor-{next(self._numbers)}"
        monitor = self._context.socket(zmq.PAIR)
        self._monitors[socket] = monitor
        self.watch(monitor, handler)
        monitor.rcvhwm = 0  # a full one would block ZeroMQ's I/O thread
        socket.monitor(address, events)
        monitor.connect(address)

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
            for _ in range(_MESSAGES_IN_A_ROW):
                if socket.closed or not socket.get(zmq.EVENTS) & zmq.POLLIN:
                    break
                self._handlers[socket](socket)

    def close(self) -> None:
        for socket in list(self._monitors):
            self.discard(socket)
        self._context.term()
