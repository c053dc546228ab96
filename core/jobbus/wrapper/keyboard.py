"""Letting a pager or an editor use the terminal, though its output goes through our pty."""

import fcntl
import os
import struct
import termios
import time
from contextlib import suppress
from typing import Any

_INPUT_FLAGS, _LOCAL_FLAGS, _SPECIAL_KEYS = 0, 3, 6
_RAW_WAIT_MS, _COOKED_WAIT_MS = 10, 200
_UNREAD_SECONDS = 0.05


class Keyboard:
    """Copies the pty's input modes to the real terminal, and keys back if they are wanted there.

    Some programs set modes through their output and read standard input. Others, such as `less`,
    read from the terminal that their output goes to, which is the pty.
    """

    def __init__(self, pty: int, terminal: int) -> None:
        self._pty, self._terminal = pty, terminal
        self._modes = self._modes_of_pty()
        self._is_raw = self._has_a_reader = False
        self._unread_since: float | None = None

    @property
    def wait_ms(self) -> int:
        return _RAW_WAIT_MS if self._is_raw else _COOKED_WAIT_MS

    def follow_the_pty(self) -> None:
        with suppress(OSError, termios.error):
            if os.tcgetpgrp(self._terminal) != os.getpgrp():
                return  # the terminal is another job's
            if (modes := self._modes_of_pty()) != self._modes:
                self._modes, real = modes, termios.tcgetattr(self._terminal)
                real[_INPUT_FLAGS], real[_LOCAL_FLAGS], real[_SPECIAL_KEYS] = modes
                termios.tcsetattr(self._terminal, termios.TCSANOW, real)
                self._is_raw, self._has_a_reader = not modes[1] & termios.ICANON, False
            if self._is_raw and not self._has_a_reader:
                self._pass_unread_keys()

    def _pass_unread_keys(self) -> None:
        (waiting,) = struct.unpack("i", fcntl.ioctl(self._terminal, termios.FIONREAD, bytes(4)))
        if not waiting:
            self._has_a_reader, self._unread_since = self._unread_since is not None, None
        elif self._unread_since is None:
            self._unread_since = time.monotonic()
        elif time.monotonic() > self._unread_since + _UNREAD_SECONDS:
            self._unread_since = None
            os.write(self._pty, os.read(self._terminal, waiting))

    def _modes_of_pty(self) -> tuple[Any, Any, Any]:
        modes = termios.tcgetattr(self._pty)
        return modes[_INPUT_FLAGS], modes[_LOCAL_FLAGS], modes[_SPECIAL_KEYS]
