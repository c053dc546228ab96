"""What `jobbus exec` adds before a command, after it, and beside it."""

import statistics
import subprocess
import sys
import time

import psutil

from tests.support.wrapped import EXEC

RUNS = 9
WATCHED_SECONDS = 10


def delays(wrapper):
    """Return the time to a command's first byte, and from its end to the wrapper's."""
    began = time.monotonic()
    command = [*wrapper, "sh", "-c", "echo; sleep 1.5; echo"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as process:
        process.stdout.readline()
        started = time.monotonic()
        process.stdout.readline()
        ended = time.monotonic()
    return started - began, time.monotonic() - ended


def main():
    bare = [sys.executable, "-c", "import os, sys; os.execvp(sys.argv[1], sys.argv[1:])"]
    baseline = statistics.median(delays(bare)[0] for _ in range(RUNS))
    before, after = map(statistics.median, zip(*(delays(EXEC) for _ in range(RUNS)), strict=True))
    print(f"start: {before:.3f} s, {before / baseline:.1f} times a bare Python wrapper's")
    print(f"end: {after:.3f} s, {after / baseline:.1f} times that start")
    with subprocess.Popen([*EXEC, "cat"], stdin=subprocess.PIPE, stderr=subprocess.DEVNULL) as run:
        time.sleep(3)
        supervisor = psutil.Process(run.pid)
        ours = [supervisor, *(it for it in supervisor.children() if it.name() != "cat")]
        earlier = sum(sum(it.cpu_times()[:2]) for it in ours)
        time.sleep(WATCHED_SECONDS)
        cpu = (sum(sum(it.cpu_times()[:2]) for it in ours) - earlier) / WATCHED_SECONDS
        memory = sum(it.memory_full_info().pss for it in ours) / (1 << 20)
    print(f"beside the command: {cpu:.1%} of a core, {memory:.0f} MiB")


if __name__ == "__main__":
    main()
