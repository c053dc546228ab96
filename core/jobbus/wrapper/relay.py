"""Carrying the command's output to where it was going, and leaving a copy for the observer.

The copy goes into a ring in memory that is written over whether or not anybody has read it, so the
output never waits for the observer.
"""

import fcntl
import os
import select
import socket
import stat
import struct
import termios
from collections.abc import Callable
from contextlib import suppress

from jobbus.wrapper import processes
from jobbus.wrapper.keyboard import Keyboard

_RING_BYTES = 2 << 20
_WRITTEN = struct.Struct("Q")
_BLOCK_BYTES = 1 << 16
_MOST_IN_A_PTY = 1 << 17
_GLANCE_SECONDS = 0.1


class Relay:
    """Copies the command's standard output or error.

    Its steps are in the order of their methods.
    """

    def __init__(self, descriptors: tuple[int, ...]) -> None:
        self._descriptors = descriptors
        self.ring = os.memfd_create("output")
        """Laid out as `WrappedCommand.output_rings` says."""
        os.ftruncate(self.ring, _WRITTEN.size + _RING_BYTES)
        self._terminal: int | None = None
        self._written = 0

    def start(self, fork: Callable[[Callable[[], None]], int | None]) -> bool:
        """If this fails, the command gets the descriptors themselves."""
        target = self._descriptors[0]
        try:
            source, self._inlet = _pty_like(target) if os.isatty(target) else os.pipe()
            self._terminal = os.dup(target) if os.isatty(target) else None
            self.link, far_end = socket.socketpair()
        except (OSError, termios.error):
            return False
        with far_end:
            started = fork(lambda: self._run(source, target, far_end))
        os.close(source)
        return started is not None

    def redirect(self) -> None:
        """In the process that becomes the command."""
        for descriptor in self._descriptors:
            os.dup2(self._inlet, descriptor)

    def let_go(self) -> None:
        """Leave a pipe to the command, so that its reader sees the command close it."""
        if self._terminal is None:
            os.close(self._inlet)

    def copy_window_size(self) -> bool:
        """Return whether it had changed."""
        return self._terminal is not None and _copy_window_size(self._terminal, self._inlet)

    def ask_to_catch_up(self) -> None:
        """`link` ends once all that was written so far is out. If some was lost, it says why."""
        with suppress(OSError):
            self.link.shutdown(socket.SHUT_WR)
        if self._terminal is not None:
            os.close(self._inlet)

    def _run(self, source: int, target: int, link: socket.socket) -> None:
        # Every signal stays blocked, and `pkill -9 jobbus` must not cut the command off either.
        processes.rename("output-relay")
        processes.close_all_but([source, target, self.ring, link.fileno()])
        os.set_blocking(source, False)
        poller = select.poll()
        poller.register(source, select.POLLIN)
        poller.register(link, select.POLLIN)
        poller.register(target, 0)  # only to hear of a reader that has left
        keyboard = None if self._terminal is None else Keyboard(source, target)
        try:
            while target not in (
                ready := dict(poller.poll(keyboard.wait_ms if keyboard else None))
            ):
                if keyboard:
                    keyboard.follow_the_pty()
                if link.fileno() in ready:
                    self._catch_up(source, target)
                    poller.unregister(link)
                    link.close()  # what is still running in the background may write on
                self._carry(source, target)
        except (EOFError, ConnectionError):
            pass  # as this process ends, the command's pipe breaks too
        except OSError as error:
            if self._terminal is None:
                link.send(os.strerror(error.errno or 0).encode())

    def _catch_up(self, source: int, target: int) -> None:
        is_pipe = self._terminal is None
        left = fcntl.fcntl(source, fcntl.F_GETPIPE_SZ) if is_pipe else _MOST_IN_A_PTY
        while left > 0 and (carried := self._carry(source, target)):
            left -= carried

    def _carry(self, source: int, target: int) -> int:
        try:
            block = os.read(source, _BLOCK_BYTES)
        except BlockingIOError:
            return 0
        if not block:
            raise EOFError
        with suppress(OSError):
            self._copy_to_ring(block)
        unwritten = memoryview(block)
        while unwritten:
            try:
                unwritten = unwritten[os.write(target, unwritten) :]
            except BlockingIOError:  # whoever shares it has made it non-blocking
                select.select([], [target], [])
        return len(block)

    def _copy_to_ring(self, block: bytes) -> None:
        at = self._written % _RING_BYTES
        os.pwrite(self.ring, block[: _RING_BYTES - at], _WRITTEN.size + at)
        if rest := block[_RING_BYTES - at :]:
            os.pwrite(self.ring, rest, _WRITTEN.size)
        self._written += len(block)
        os.pwrite(self.ring, _WRITTEN.pack(self._written), 0)


class FileFollower(Relay):
    """Leaves a file to the command, which may need to seek in it, and reads what is added."""

    def start(self, fork: Callable[[Callable[[], None]], int | None]) -> bool:
        try:
            source = os.open(f"/proc/self/fd/{self._descriptors[0]}", os.O_RDONLY)
            os.lseek(source, 0, os.SEEK_END)
            self.link, far_end = socket.socketpair()
        except OSError:
            return False
        with far_end:
            started = fork(lambda: self._follow(source, far_end))
        os.close(source)
        return started is not None

    def redirect(self) -> None:
        """The command keeps the file."""

    def let_go(self) -> None:
        """There is no pipe."""

    def _follow(self, source: int, link: socket.socket) -> None:
        processes.rename("output-relay")
        processes.close_all_but([source, self.ring, link.fileno()])
        ended = False
        while not ended:
            ended = bool(select.select([link], [], [], _GLANCE_SECONDS)[0])
            end, at = os.fstat(source).st_size, os.lseek(source, 0, os.SEEK_CUR)
            if end - at > _RING_BYTES:  # counted as written, so that the observer sees the gap
                self._written += os.lseek(source, end - _RING_BYTES, os.SEEK_SET) - at
            elif end < at:
                os.lseek(source, 0, os.SEEK_SET)
            for _ in range(_RING_BYTES // _BLOCK_BYTES):
                if not (block := os.read(source, _BLOCK_BYTES)):
                    break
                self._copy_to_ring(block)


def plan_relays(shared_logs: bool) -> list[Relay]:
    """Streams that are the same file share a relay, which keeps them in order.

    With `shared_logs`, a file that is appended to may be the whole job's, with others' bars in it.
    """

    def relay(*streams: int) -> Relay:
        is_file = stat.S_ISREG(os.fstat(streams[0]).st_mode)
        is_shared = shared_logs and fcntl.fcntl(streams[0], fcntl.F_GETFL) & os.O_APPEND
        return FileFollower(streams) if is_file and not is_shared else Relay(streams)

    try:
        streams = [number for number in (1, 2) if _is_for_writing(number)]
        if len(streams) == 2 and os.path.sameopenfile(1, 2):
            return [relay(1, 2)]
        return [relay(number) for number in streams]
    except OSError:
        return []


def _is_for_writing(descriptor: int) -> bool:
    mode = fcntl.fcntl(descriptor, fcntl.F_GETFL) & os.O_ACCMODE
    return os.get_inheritable(descriptor) and mode != os.O_RDONLY


def _pty_like(terminal: int) -> tuple[int, int]:
    master, slave = os.openpty()
    modes = termios.tcgetattr(terminal)
    modes[1] &= ~termios.OPOST  # the real terminal adds the carriage returns
    termios.tcsetattr(slave, termios.TCSANOW, modes)
    _copy_window_size(terminal, slave)
    return master, slave


def _copy_window_size(terminal: int, pty: int) -> bool:
    with suppress(OSError):
        size, before = (fcntl.ioctl(it, termios.TIOCGWINSZ, bytes(8)) for it in (terminal, pty))
        fcntl.ioctl(pty, termios.TIOCSWINSZ, size)
        return size != before
    return False
