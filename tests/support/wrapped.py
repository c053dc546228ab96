"""`jobbus exec` around a real command."""

import json
import os
import select
import signal
import subprocess
import sys
from contextlib import suppress

import psutil

from tests.support.daemon import JOBBUS, run_jobbus

EXEC = [*JOBBUS, "exec"]

SIGNAL_PRINTER = """
import os, signal
watched = {signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT, signal.SIGUSR1,
           signal.SIGUSR2, signal.SIGWINCH, signal.SIGRTMIN}
signal.pthread_sigmask(signal.SIG_BLOCK, watched)
print("ready", os.getpid(), flush=True)
while (number := signal.sigwait(watched)) != signal.SIGRTMIN:
    print("got", signal.Signals(number).name, flush=True)
print("done", flush=True)
"""
"""SIGRTMIN ends it. That is delivered after any lower signal, so none goes unseen."""


def python(source):
    return [sys.executable, "-S", "-c", source]


def report_on(folder, *command, options=(), **how):
    """Return the finished process, and its report."""
    result = run_jobbus("exec", *options, "--report", "report.json", *command, cwd=folder, **how)
    return result, json.loads((folder / "report.json").read_text())


class Output:
    """What has come from a pipe or a terminal so far."""

    def __init__(self, descriptor):
        self._descriptor = descriptor
        self._unread = b""

    def until(self, text):
        """Return all up to and including the next `text`."""
        while text.encode() not in self._unread:
            assert select.select([self._descriptor], [], [], 30)[0], (text, self._unread)
            block = os.read(self._descriptor, 4096)
            assert block, (text, self._unread)
            self._unread += block
        before, _, self._unread = self._unread.partition(text.encode())
        return before.decode() + text


class Wrapped:
    """In a process group of its own, with pipes for its three streams."""

    def __init__(self, *arguments, **options):
        pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
        self.process = subprocess.Popen([*EXEC, *arguments], process_group=0, **pipes, **options)
        self.pid = self.process.pid
        self.output = Output(self.process.stdout.fileno())

    def await_command(self):
        self.output.until("ready ")
        return psutil.Process(int(self.output.until("\n")))

    @property
    def children(self):
        return psutil.Process(self.pid).children()

    @property
    def observer(self):
        (found,) = (it for it in self.children if os.getsid(it.pid) == it.pid)
        return found

    def finish(self):
        """Close its input, and return its exit status and standard error."""
        _, errors = self.process.communicate(timeout=40)
        return self.process.returncode, errors.decode()

    def close(self):
        if self.process.poll() is None:
            os.killpg(self.pid, signal.SIGKILL)
        with suppress(BrokenPipeError), self.process:
            pass
