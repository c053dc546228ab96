"""Giving the command each signal once, and stopping when it does.

The command stays in our process group, so that the terminal treats it as it would without us. A
signal to the group, or to each process of a Slurm job, therefore needs no help; one to us alone
does. The two look the same from here, so an idle process beside the command tells them apart.
"""

import os
import signal
import socket
from contextlib import suppress

from jobbus.wrapper import processes

_STOPS = (signal.SIGTSTP, signal.SIGTTIN, signal.SIGTTOU)
_FROM_A_TERMINAL = (signal.SIGINT, signal.SIGQUIT, signal.SIGWINCH, *_STOPS)
_SI_KERNEL = 0x80
_ANSWER_SECONDS = 2.0
_UNCLAIMED_SECONDS = 1.0
_SENDER_SECONDS = 0.05
"""For a sender that goes through the processes one by one to reach the witness."""


class Witness:
    """The supervisor's line to a process that keeps all signals blocked, and so pending."""

    def __init__(self, link: socket.socket) -> None:
        self._link = link
        link.settimeout(_ANSWER_SECONDS)

    def saw(self, number: int) -> bool:
        with suppress(OSError):
            self._link.send(bytes([number]))
            while answer := self._link.recv(2):
                if answer[0] == number:  # others are late answers to earlier questions
                    return bool(answer[1])
        return False


def bear_witness(link: socket.socket) -> None:
    # `pkill jobbus` does not reach the command, so it must not reach this either.
    processes.rename("signal-witness")
    processes.let_go_of_inherited()
    link.settimeout(_UNCLAIMED_SECONDS)
    unclaimed: set[int] = set()
    while True:
        try:
            if not (question := link.recv(1)):
                return
            seen = signal.sigtimedwait([question[0]], _SENDER_SECONDS)
            link.send(question + bytes([seen is not None]))
            unclaimed.clear()
        except TimeoutError:
            # One that the supervisor never got would hide the next that it does get.
            for number in unclaimed:
                signal.sigtimedwait([number], 0)
            unclaimed = set(signal.sigpending())
        except OSError:
            return


class Forwarder:
    """Passes signals on to the command, unless it has had them already."""

    def __init__(self, command: int, witness: Witness) -> None:
        self._command = command
        self._witness = witness
        self._asked_to_stop = False

    def pass_on(self, received: signal.struct_siginfo) -> None:
        number = received.si_signo
        if number in _STOPS or number == signal.SIGCONT:
            self._asked_to_stop = number in _STOPS
        typed = received.si_code == _SI_KERNEL and number in _FROM_A_TERMINAL
        to_all = self._witness.saw(number) or typed
        with suppress(OSError):  # it may have become another user's
            group = os.getpgid(self._command)
            if to_all and group == self._command:  # it has left our group, as `timeout` does
                os.killpg(group, number)
            elif not (to_all and group == os.getpgrp()):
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
