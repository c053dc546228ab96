"""Starting processes so that they inherit just what they should, and ending as the command did."""

import ctypes
import errno
import os
import signal
import sys
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NoReturn, Self

ALL_SIGNALS = signal.valid_signals()

_PR_SET_DUMPABLE = 4
_PR_SET_NAME = 15
_PR_SET_CHILD_SUBREAPER = 36
_IGNORED_BY_PYTHON = (signal.SIGPIPE, signal.SIGXFSZ)
_libc = ctypes.CDLL(None, use_errno=True)


@dataclass(frozen=True)
class Inheritance:
    """What the command would have been given, had it been started in place of jobbus."""

    blocked: Iterable[int]
    ignores_children: bool
    environment: Sequence[bytes]

    @classmethod
    def take(cls) -> Self:
        return cls(
            signal.pthread_sigmask(signal.SIG_BLOCK, ()),
            # While this is ignored, the kernel discards exit statuses.
            signal.signal(signal.SIGCHLD, signal.SIG_DFL) == signal.SIG_IGN,
            # In the C locale, Python adds LC_CTYPE to its own.
            Path("/proc/self/environ").read_bytes().split(b"\0")[:-1],
        )

    def with_defaults(self, variables: Mapping[bytes, bytes]) -> Self:
        """Add those of these variables that are not set."""
        names = {it.partition(b"=")[0] for it in self.environment}
        added = (b"%s=%s" % it for it in variables.items() if it[0] not in names)
        return replace(self, environment=[*self.environment, *added])

    def become(self, command: Sequence[str]) -> NoReturn:
        """Replace this process with the command, or exit as a shell would."""
        for number in _IGNORED_BY_PYTHON:
            signal.signal(number, signal.SIG_DFL)
        if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
            signal.signal(signal.SIGINT, signal.SIG_DFL)
        if self.ignores_children:
            signal.signal(signal.SIGCHLD, signal.SIG_IGN)
        signal.pthread_sigmask(signal.SIG_SETMASK, self.blocked)
        arguments = [os.fsencode(word) for word in command]
        # Unlike Python's, the C library's also runs a script that has no `#!` line.
        _libc.execvpe(arguments[0], _c_strings(arguments), _c_strings(self.environment))
        error = ctypes.get_errno()
        complain(f"cannot run {command[0]!r}: {os.strerror(error)}")
        os._exit(127 if error == errno.ENOENT else 126)


def _c_strings(strings: Sequence[bytes]) -> "ctypes.Array[ctypes.c_char_p]":
    return (ctypes.c_char_p * (len(strings) + 1))(*strings, None)


def fork(work: Callable[[], object]) -> int:
    """Do `work` in a child that starts with every signal blocked, and never returns from here."""
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, ALL_SIGNALS)
    try:
        if pid := os.fork():
            return pid
        try:
            work()
            os._exit(0)
        except Exception as error:
            complain(f"{type(error).__name__}: {error}")
        finally:
            os._exit(1)
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)


def complain(message: str) -> None:
    if sys.stderr:
        with suppress(OSError):
            os.write(2, os.fsencode(f"jobbus: {message}\n"))


def reserve_standard_descriptors() -> None:
    """Fill any that are closed, until the next exec, or a pipe of ours would get the number."""
    while (descriptor := os.open(os.devnull, os.O_RDWR)) <= 2:
        pass
    os.close(descriptor)


def let_go_of_inherited(keep: Collection[int] = ()) -> None:
    """Leave the command's descriptors to it alone, so that the other end sees it close them."""
    null = os.open(os.devnull, os.O_RDWR)
    for descriptor in map(int, os.listdir("/proc/self/fd")):  # noqa: PTH208 - they are numbers
        with suppress(OSError):  # the listing's own has gone
            if descriptor not in keep and os.get_inheritable(descriptor):
                os.dup2(null, descriptor, inheritable=descriptor <= 2)
    os.close(null)


def close_all_but(keep: Collection[int]) -> None:
    for descriptor in map(int, os.listdir("/proc/self/fd")):  # noqa: PTH208 - they are numbers
        if descriptor not in keep:
            with suppress(OSError):  # the listing's own has gone
                os.close(descriptor)


def rename(name: str) -> None:
    """Change what `ps` and `pkill` see: this process's name, and its command line."""
    _libc.prctl(_PR_SET_NAME, name.encode(), 0, 0, 0)
    start, end = map(int, Path("/proc/self/stat").read_bytes().rpartition(b")")[2].split()[45:47])
    if room := end - start:
        ctypes.memmove(start, name.encode()[: room - 1].ljust(room, b"\0"), room)


def machine_oom_kills() -> int:
    with suppress(OSError, IndexError):
        return int(Path("/proc/vmstat").read_text().partition("\noom_kill ")[2].split()[0])
    return 0


def adopt_orphans() -> None:
    _libc.prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def end_as(status: int) -> NoReturn:
    """End with a child's wait status."""
    if not os.WIFSIGNALED(status):
        os._exit(os.WEXITSTATUS(status))
    number = os.WTERMSIG(status)
    _libc.prctl(_PR_SET_DUMPABLE, 0, 0, 0, 0)  # our core file would replace the command's
    with suppress(OSError):  # SIGKILL has no other action
        signal.signal(number, signal.SIG_DFL)
    os.kill(os.getpid(), number)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [number])
    os._exit(128 + number)  # a container's first process cannot kill itself
