"""The process that the user's shell waits for. Nothing here depends on the telemetry working."""

import json
import os
import select
import signal
import socket
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn

from jobbus.wrapper import processes
from jobbus.wrapper.identity import Identity, Options
from jobbus.wrapper.relay import plan_relays
from jobbus.wrapper.signals import Forwarder, Witness, bear_witness

if TYPE_CHECKING:
    from jobbus.wrapper.findings import Findings

_UNBUFFERED = {b"PYTHONUNBUFFERED": b"1"}
"""For all programs it would take a pty, to which many print other bytes, or a preloaded library,
which some refuse to start with."""
_VERDICT_SECONDS = 20.0
_OBSERVER_SECONDS = 10.0
_CONCLUSION_SECONDS = 5.0
_HURRIED_SECONDS = 1.0
_DYING_SECONDS = 0.5
_GLANCE_SECONDS = 0.1
_HURRY = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT)

Conclude = Callable[[dict[str, Any], socket.socket], None]
"""Takes the fields of a `CommandExit`, and the link on which the observer gives its findings."""
AtLimit = Callable[["Findings"], None]
"""Is called in the observer when the job reaches its time limit."""


class RefusedError(Exception):
    """The configuration file or the pattern is wrong."""


class Supervisor:
    """Starts the command and its observer, and ends as the command did.

    It sends the observer two lines of JSON: one when the command starts, and one at its end.
    """

    def __init__(self, identity: Identity, options: Options, at_limit: AtLimit) -> None:
        """Start the observer. With a file or a pattern, wait to hear that it is valid."""
        processes.reserve_standard_descriptors()
        self._identity = identity
        self._inheritance = processes.Inheritance.take()
        self._relays = []
        if options.reads_output:
            self._relays = plan_relays(shared_logs=identity.scheduler != "exec")
            self._inheritance = self._inheritance.with_defaults(_UNBUFFERED)
        self._at_limit = at_limit
        self._own: set[int] = set()
        """Our own children that have not been reaped, and whose ids are therefore still theirs."""
        self._options = options
        self._start_observer()
        if options.config_path or (options.pattern, options.notify) != (None, None):
            self._await_verdict()

    def run(self, command: Sequence[str], conclude: Conclude) -> NoReturn:
        signal.pthread_sigmask(signal.SIG_BLOCK, processes.ALL_SIGNALS)
        processes.adopt_orphans()
        witness = self._start_witness()
        self._relays = [relay for relay in self._relays if relay.start(self._fork_own)]
        times, earlier_kills = os.times(), processes.machine_oom_kills()
        start: dict[str, Any] = vars(self._identity) | {
            "name": os.fsencode(Path(command[0]).name[:255]).decode(errors="replace"),
            "root_pid": os.getpid(),
            "own_pids": sorted(self._own),
            "output_rings": [relay.ring for relay in self._relays],
            "earlier_cpu_seconds": times.children_user + times.children_system,
            "start_time": time.time(),
            "start_clock": time.monotonic(),
        }
        try:
            pid = processes.fork(partial(self._become, command))
        except OSError as error:
            processes.complain(f"cannot run {command[0]!r}: {error.strerror}")
            os._exit(126)
        self._tell(start)
        with suppress(OSError):
            for relay in self._relays:
                relay.let_go()
            processes.let_go_of_inherited(keep=[2])
        status, usage = self._wait_for(pid, witness)
        try:
            killer = os.WTERMSIG(status) if os.WIFSIGNALED(status) else None
            ending = usage | {
                "wall_seconds": time.monotonic() - start["start_clock"],
                "exit_code": 128 + killer if killer else os.WEXITSTATUS(status),
                "signal": killer,
                "machine_oom_kills": processes.machine_oom_kills() - earlier_kills,
            }
            while signal.sigtimedwait(_HURRY, 0):
                pass  # these were meant for the command
            if not self._deliver_output():
                status = status or 1 << 8  # written directly, it would have failed the command
            self._wind_up(start, ending, conclude)
        finally:
            processes.end_as(status)

    def _become(self, command: Sequence[str]) -> NoReturn:
        for relay in self._relays:
            relay.redirect()
        self._inheritance.become(command)

    def _follow_window_size(self, command: int) -> None:
        """The command may have asked before we had copied it, and so is told to ask again."""
        if [relay for relay in self._relays if relay.copy_window_size()]:
            with suppress(OSError):
                os.killpg(os.getpgid(command), signal.SIGWINCH)

    def _deliver_output(self) -> bool:
        """Wait for a slow reader as the command would have. Return whether nothing was lost."""
        for relay in self._relays:
            relay.ask_to_catch_up()
        delivered = True
        for relay in self._relays:
            poller = select.poll()
            poller.register(relay.link, select.POLLIN)
            while not poller.poll(_GLANCE_SECONDS * 1000):
                if signal.sigtimedwait(_HURRY, 0):
                    return delivered  # the relays go on by themselves
            if problem := relay.link.recv(200):
                processes.complain(f"cannot write the command's output: {problem.decode()}")
                delivered = False
        return delivered

    def _start_observer(self) -> None:
        self._link, far_end = socket.socketpair()
        with far_end:
            self._observer = self._fork_own(partial(self._observe, far_end))

    def _observe(self, link: socket.socket) -> None:
        self._link.close()
        os.setsid()
        with suppress(OSError):  # if memory runs out, the kernel takes this before the command
            Path("/proc/self/oom_score_adj").write_text("1000")
        from jobbus.wrapper.observer import observe

        observe(link, self._options, self._at_limit)

    def _start_witness(self) -> Witness:
        near_end, far_end = socket.socketpair(type=socket.SOCK_SEQPACKET)

        def work() -> None:
            self._link.close()
            near_end.close()
            bear_witness(far_end)

        with far_end:
            self._witness = self._fork_own(work)
        return Witness(near_end)

    def _await_verdict(self) -> None:
        """An observer that hangs or dies before it answers is no reason to hold the command up."""
        self._link.settimeout(_VERDICT_SECONDS)
        with suppress(OSError, ValueError), self._link.makefile("rb", buffering=0) as lines:
            if mistake := json.loads(lines.readline()):
                raise RefusedError(mistake)
        self._link.settimeout(None)

    def _tell(self, message: dict[str, Any]) -> None:
        with suppress(OSError):
            self._link.send(json.dumps(message).encode() + b"\n", socket.MSG_DONTWAIT)

    def _fork_own(self, work: Callable[[], object]) -> int | None:
        try:
            pid = processes.fork(work)
        except OSError:
            return None
        self._own.add(pid)
        return pid

    def _wait_for(self, command: int, witness: Witness) -> tuple[int, dict[str, float]]:
        """Return the command's wait status, and what it and its orphans have used."""
        forwarder = Forwarder(command, witness)
        cpu_seconds, peak_kib, status = 0.0, 0, None
        while status is None:
            received = signal.sigwaitinfo(processes.ALL_SIGNALS)
            if received.si_signo in (signal.SIGWINCH, signal.SIGCONT):
                self._follow_window_size(command)
            if received.si_signo != signal.SIGCHLD and received.si_pid != os.getpid():
                forwarder.pass_on(received)
            with suppress(ChildProcessError):
                while (reaped := os.wait4(-1, os.WNOHANG))[0]:
                    pid, its_status, usage = reaped
                    if pid not in self._own:
                        cpu_seconds += usage.ru_utime + usage.ru_stime
                        peak_kib = max(peak_kib, usage.ru_maxrss)
                    self._own.discard(pid)
                    status = its_status if pid == command else status
            if status is None:
                forwarder.follow_stop()
        return status, {"cpu_seconds": cpu_seconds, "peak_resident_bytes": peak_kib * 1024}

    def _wind_up(self, start: dict[str, Any], ending: dict[str, Any], conclude: Conclude) -> None:
        """Conclude with whatever the observer has sent by the time that it ends or is killed."""
        self._tell(ending)
        self._allow(self._witness, 0)
        # An observer that was killed just before the command may be reaped only after it.
        observer_died = (
            self._observer not in self._own
            or self._allow(self._observer, _OBSERVER_SECONDS) == signal.SIGKILL
        )
        if ending["machine_oom_kills"] and observer_died:
            self._link.close()
            self._start_observer()  # the command's memory is free again
            self._tell(start | {"own_pids": sorted(self._own), "second_observer": True})
            self._tell(ending)
            self._allow(self._observer, _OBSERVER_SECONDS)
        self._link.shutdown(socket.SHUT_RD)  # a process that a plugin forked may hold the other end
        self._allow(self._fork_own(partial(conclude, ending, self._link)), _CONCLUSION_SECONDS)

    def _allow(self, pid: int | None, seconds: float) -> int | None:
        """Give one of our own a while to finish, and return its wait status. Or else kill it."""
        if pid is None or pid not in self._own:
            return None
        deadline = time.monotonic() + seconds
        killed = False
        while not (reaped := os.waitpid(pid, os.WNOHANG))[0]:
            if (left := deadline - time.monotonic()) <= 0:
                if killed:
                    return None  # it is stuck in the kernel
                os.kill(pid, signal.SIGKILL)
                killed, deadline = True, time.monotonic() + _DYING_SECONDS
                continue
            received = signal.sigtimedwait([signal.SIGCHLD, *_HURRY], left)
            if received and received.si_signo in _HURRY:
                deadline = min(deadline, time.monotonic() + _HURRIED_SECONDS)
        self._own.discard(pid)
        return None if killed else reaped[1]
