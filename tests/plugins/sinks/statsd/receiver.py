"""A socket that keeps what it is sent, for exact bytes and for faults."""

import contextlib
import socket
from pathlib import Path

from jobbus.plugin import Batch
from jobbus_plugins.sinks.statsd.settings import Endpoint


class Receiver:
    """It reads only when asked, so between calls it is a receiver that has stalled."""

    def __init__(self, scheme, folder):
        self._scheme = scheme
        self._streams = scheme in ("tcp", "unix")
        self._place = str(folder / "s") if scheme.startswith("unix") else ("127.0.0.1", 0)
        self._peers = []
        self.start()

    def start(self):
        """Listen, at the same address as before."""
        is_path = isinstance(self._place, str)
        kind = socket.SOCK_STREAM if self._streams else socket.SOCK_DGRAM
        self._socket = socket.socket(socket.AF_UNIX if is_path else socket.AF_INET, kind)
        self._socket.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, self._streams)
        self._socket.bind(self._place)
        self._socket.setblocking(False)
        if self._streams:
            self._socket.listen()
        self._place = self._socket.getsockname()
        place = self._place if is_path else "{}:{}".format(*self._place)
        self.address = Endpoint.parse(f"{self._scheme}://{place}")

    def close(self):
        for each in (*self._peers, self._socket):
            each.close()
        self._peers = []
        if isinstance(self._place, str):
            Path(self._place).unlink(missing_ok=True)

    def packets(self):
        with contextlib.suppress(BlockingIOError):
            while self._streams:
                self._peers.append(self._socket.accept()[0])
        packets = []
        for source in self._peers if self._streams else [self._socket]:
            with contextlib.suppress(BlockingIOError):
                while packet := source.recv(1 << 16, socket.MSG_DONTWAIT):
                    packets.append(packet)
        return packets

    def lines(self):
        *lines, rest = b"".join(self.packets()).decode("ascii").split("\n")
        assert not rest
        return lines


class Wired:
    """A sink and its receiver."""

    def __init__(self, bench, receiver):
        self.sink, self.drops, self.receiver = bench.plugin, bench.drops, receiver

    def write(self, *tables, **flags):
        self.sink.write(Batch(tables=tables, **flags))

    def send(self, *tables, **flags):
        """Write a batch, and return the lines that arrive."""
        self.write(*tables, **flags)
        return self.receiver.lines()
