import asyncio
import signal
import subprocess
import sys
import threading
import time
from contextlib import suppress

import psutil
import pytest

from jobbus.plugin import PluginError
from jobbus.runtime.inline import Inline
from tests.support.waiting import eventually


@pytest.fixture
def inline():
    before, inline = signal.getsignal(signal.SIGALRM), Inline()
    with inline.taking_alarms():
        yield inline
    assert signal.getsignal(signal.SIGALRM) == before
    assert signal.getitimer(signal.ITIMER_REAL) == (0, 0)


def spin():
    while True:
        with suppress(Exception):
            pass


def block_twice():
    with suppress(BaseException):
        threading.Event().wait()
    threading.Event().wait()


@pytest.mark.parametrize("hang", [spin, block_twice])
@pytest.mark.parametrize("timeout", [1e-9, 0.02])
def test_a_call_that_hangs_is_interrupted_and_the_next_one_works(inline, hang, timeout):
    with pytest.raises(PluginError, match="timed out after"):
        inline.call(hang, timeout)
    assert inline.call(lambda: 42, 30) == 42


def test_errors_pass(inline):
    with pytest.raises(ZeroDivisionError):
        inline.call(lambda: 1 / 0, 30)


@pytest.mark.parametrize("kind", [SystemExit, asyncio.CancelledError])
def test_what_is_no_exception_ends_nothing_either(inline, kind):
    def leave():
        raise kind(3)

    with pytest.raises(PluginError, match=rf"raised {kind.__name__}\(3\)"):
        inline.call(leave, 30)


def test_time_under_ctrl_z_is_no_timeout():
    program = """
import os, signal
from jobbus.runtime.inline import Inline
with (inline := Inline()).taking_alarms():
    inline.call(lambda: os.kill(os.getpid(), signal.SIGSTOP), 1.5)
"""
    with subprocess.Popen([sys.executable, "-c", program]) as child:
        try:
            eventually(lambda: psutil.Process(child.pid).status() == psutil.STATUS_STOPPED)
            overdue = time.monotonic() + 1.5
            eventually(lambda: time.monotonic() > overdue)
        finally:
            child.send_signal(signal.SIGCONT)
    assert child.returncode == 0
