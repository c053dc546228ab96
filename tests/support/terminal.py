"""A command on a pty, and the screen that a terminal would show."""

import os
import select
import signal
import subprocess
import termios
from contextlib import suppress

import pyte

from tests.support.waiting import eventually


class Terminal:
    def __init__(self, command, columns=80, lines=24):
        self._master, self._slave = os.openpty()
        self._screen = pyte.Screen(columns, lines)
        self._stream = pyte.ByteStream(self._screen)
        self.output = b""
        termios.tcsetwinsize(self._slave, (lines, columns))
        self._modes = termios.tcgetattr(self._slave)
        self.process = subprocess.Popen(
            # A shell starts a job in the background with SIGINT ignored, and children inherit that.
            ["env", "--default-signal=INT", "setsid", "--ctty", *map(str, command)],
            env={"PATH": os.environ["PATH"], "TERM": "xterm", "LANG": "C.UTF-8"},
            **dict.fromkeys(["stdin", "stdout", "stderr"], self._slave),
        )

    @property
    def text(self):
        while select.select([self._master], [], [], 0)[0]:
            self.output += (block := os.read(self._master, 1 << 16))
            self._stream.feed(block)
        return "\n".join(line.rstrip() for line in self._screen.display)

    @property
    def as_it_was(self):
        """Whether its modes, its cursor and its main screen are back."""
        _ = self.text
        on_main_screen = self.output.count(b"\x1b[?1049h") == self.output.count(b"\x1b[?1049l")
        same_modes = termios.tcgetattr(self._slave) == self._modes
        return on_main_screen and same_modes and not self._screen.cursor.hidden

    def wait_for(self, *phrases, timeout=30):
        def shown():
            text = self.text
            assert all(it in text for it in phrases), text
            return text

        return eventually(shown, timeout)

    def press(self, keys):
        os.write(self._master, keys)

    def resize(self, columns, lines):
        self._screen.resize(lines, columns)
        termios.tcsetwinsize(self._slave, (lines, columns))

    def exit_status(self):
        eventually(lambda: self.text is not None and self.process.poll() is not None)
        return self.process.returncode

    def close(self):
        if self.process.poll() is None:
            with suppress(ProcessLookupError):
                os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()
        os.close(self._master)
        os.close(self._slave)
