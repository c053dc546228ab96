"""Telling systemd that the daemon is ready, and still ticking."""

import contextlib
import os
import socket
import time


class Notifier:
    """Sends systemd its notifications. It does nothing outside a unit of `Type=notify`."""

    def __init__(self) -> None:
        # Taken out of the environment, so that commands such as squeue do not speak for us.
        address = os.environ.pop("NOTIFY_SOCKET", "")
        self._address = f"\0{address[1:]}" if address.startswith("@") else address
        self._ping_seconds = int(os.environ.pop("WATCHDOG_USEC", 0)) / 4e6
        self._next_ping = 0.0
        self._ready = False

    def after_tick(self, ready: bool) -> None:
        if ready and not self._ready:
            self._ready = True
            self._send("READY=1")
        if self._ping_seconds and time.monotonic() >= self._next_ping:
            self._next_ping = time.monotonic() + self._ping_seconds
            self._send("WATCHDOG=1")

    def stopping(self) -> None:
        self._send("STOPPING=1")

    def _send(self, message: str) -> None:
        if self._address:
            kind = socket.SOCK_DGRAM | socket.SOCK_NONBLOCK
            with contextlib.suppress(OSError), socket.socket(socket.AF_UNIX, kind) as sender:
                sender.sendto(message.encode(), self._address)
