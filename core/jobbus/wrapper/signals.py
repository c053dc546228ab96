"""Giving the command each signal once, and stopping when it does.

The command stays in our process group, so that the terminal treats it as it would without us. A
signal to the group, or to each process of a Slurm job, therefore needs no help; one to us alone
does. The two look the same from here, so an idle process beside the command tells them apart.
"""

import os
import signal
import time
from contextlib import suppress
from pathlib import Path

from jobbus.wrapper.processes import ALL_SIGNALS

_STOPS = (signal.SIGTSTP, signal.SIGTTIN, signal.SIGTTOU)
_FROM_A_TERMINAL = (signal.SIGINT, signal.SIGQUIT, signal.SIGWINCH, *_STOPS)
_SI_KERNEL = 0x80
_SENDER_SECONDS = 0.05
"""For a sender that goes through the processes one by one to reach the witness."""


class Witness:
    """A `cat` with nothing to read and all signals blocked, so that they show as pending.

    It has a name of its own because `pkill jobbus` does not reach the command either.
    """

    def __init__(self) -> None:
        self._silence, self._held_open = os.pipe()
        self._seen: set[int] = set()
        self._pid = self._spawn()

    def saw(self, number: int, within: float) -> bool:
        deadline = time.monotonic() + within
        self._take_pending()
        while number not in self._seen and time.monotonic() < deadline:
            time.sleep(_SENDER_SECONDS / 10)
            self._take_pending()
        seen = number in self._seen
        self._seen.discard(number)
        return seen

    def forget(self) -> None:
        """Drop what was sent to it but never to us, which would hide a later signal."""
        self._take_pending()
        self._seen &= signal.sigpending()

    def note_exit(self, pid: int) -> None:
        if pid == self._pid:
            self._pid = None

    def close(self) -> None:
        if self._pid:
            os.kill(self._pid, signal.SIGKILL)
            os.waitpid(self._pid, 0)

    def _spawn(self) -> int | None:
        streams: list[tuple[int, ...]] = [(os.POSIX_SPAWN_DUP2, self._silence, n) for n in range(3)]
        for descriptor in map(int, os.listdir("/proc/self/fd")):  # noqa: PTH208 - they are numbers
            if descriptor > 2:
                streams.append((os.POSIX_SPAWN_CLOSE, descriptor))
        try:
            return os.posix_spawn(
                "/bin/cat", ["cat"], {}, file_actions=streams, setsigmask=ALL_SIGNALS
            )
        except OSError:
            return None

    def _take_pending(self) -> None:
        """Only a new process has none pending."""
        if self._pending():
            successor = self._spawn()
            self._seen |= self._pending()
            self.close()
            self._pid = successor

    def _pending(self) -> set[int]:
        try:
            status = Path(f"/proc/{self._pid}/status").read_bytes()
            mask = int(status.partition(b"ShdPnd:")[2].split()[0], 16)
        except (OSError, IndexError):
            return set()
        return {number for number in ALL_SIGNALS if mask >> (number - 1) & 1}


class Forwarder:
    def __init__(self, command: int, witness: Witness) -> None:
        self._command = command
        self._witness = witness
        self._asked_to_stop = False

    def pass_on(self, received: signal.struct_siginfo) -> None:
        number = received.si_signo
        if number in _STOPS or number == signal.SIGCONT:
            self._asked_to_stop = number in _STOPS
        typed = received.si_code == _SI_KERNEL and number in _FROM_A_TERMINAL
        to_all = self._witness.saw(number, 0 if typed else _SENDER_SECONDS) or typed
        with suppress(OSError):  # it may have become another user's
            group = os.getpgid(self._command)
            if to_all and group == self._command:  # it has left our group, as `timeout` does
                os.killpg(group, number)
            elif received.si_pid != self._command and not (to_all and group == os.getpgrp()):
                os.kill(self._command, number)

    def follow_stop(self) -> None:
        """Stop while the command is stopped, but only if somebody will continue us too."""
        if signal.sigpending() or not self._is_stopped():
            return
        if self._asked_to_stop or _is_a_shells_foreground_job():
            self._asked_to_stop = False
            # A SIGCONT from now on cancels this one, so none can slip in before we stop.
            os.kill(os.getpid(), signal.SIGTSTP)
            if self._is_stopped():
                signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGTSTP])
                signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTSTP])
            else:
                signal.sigtimedwait([signal.SIGTSTP], 0)

    def _is_stopped(self) -> bool:
        states = os.WSTOPPED | os.WEXITED | os.WNOHANG | os.WNOWAIT
        found = os.waitid(os.P_PID, self._command, states)
        return found is not None and found.si_code == os.CLD_STOPPED


def _is_a_shells_foreground_job() -> bool:
    try:
        with open("/dev/tty", "rb", buffering=0) as terminal:  # noqa: PTH123 - a device
            return os.tcgetpgrp(terminal.fileno()) == os.getpid() != os.getsid(0)
    except OSError:
        return False
