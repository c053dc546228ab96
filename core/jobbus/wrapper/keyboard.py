"""Letting a pager or an editor use the terminal, though its output goes through our pty."""

import fcntl
import os
import struct
import termios
from contextlib import suppress
from typing import Any

_INPUT_FLAGS, _LOCAL_FLAGS, _SPECIAL_KEYS = 0, 3, 6
_RAW_WAIT_MS, _COOKED_WAIT_MS = 10, 200
_TIOCGPTPEER = 0x5441


class Keyboard:
    """Copies the pty's input modes to the real terminal, and keys back if they are wanted there.

    Some programs set modes through their output and read standard input. Others, such as `less`,
    read from the terminal that their output goes to, which is the pty.
    """

    def __init__(self, pty: int, terminal: int) -> None:
        self._pty, self._terminal = pty, terminal
        self._modes = self._modes_of_pty()
        self._is_raw = False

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
                self._is_raw = not modes[1] & termios.ICANON
            if self._is_raw:
                self._pass_keys()

    def _pass_keys(self) -> None:
        (waiting,) = struct.unpack("i", fcntl.ioctl(self._terminal, termios.FIONREAD, bytes(4)))
        if waiting and self._has_a_reader():
            os.write(self._pty, os.read(self._terminal, waiting))

    def _has_a_reader(self) -> bool:
        """Whether a process is reading the pty. While one is, even a read of no bytes blocks."""
        far_end = fcntl.ioctl(self._pty, _TIOCGPTPEER, os.O_RDONLY | os.O_NOCTTY | os.O_NONBLOCK)
        try:
            os.read(far_end, 0)
        except BlockingIOError:
            return True
        finally:
            os.close(far_end)
        return False

    def _modes_of_pty(self) -> tuple[Any, Any, Any]:
        modes = termios.tcgetattr(self._pty)
        return modes[_INPUT_FLAGS], modes[_LOCAL_FLAGS], modes[_SPECIAL_KEYS]
