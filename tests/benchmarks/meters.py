"""What another process has used."""

import ctypes
import time
from pathlib import Path


def cpu_seconds(process):
    """Read its CPU clock, which counts ended threads too, and is finer than /proc's ticks."""
    clock = ctypes.c_int()
    assert ctypes.CDLL(None).clock_getcpuclockid(process.pid, ctypes.byref(clock)) == 0
    return time.clock_gettime(clock.value)


def megabytes(process, field):
    status = Path(f"/proc/{process.pid}/status").read_text()
    return int(status.partition(f"{field}:")[2].split()[0]) * 1024 / 1e6


def wait_until_idle(process):
    """Idle is under 1% of a core, for longer than a tick."""
    before = -1
    while (now := cpu_seconds(process)) - before > 0.025:
        before = now
        time.sleep(2.5)
