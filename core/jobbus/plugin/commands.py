"""Running a command under a deadline."""

import contextlib
import fcntl
import os
import selectors
import shlex
import signal
import subprocess
from collections.abc import Generator, Iterator, Mapping, Sequence

from jobbus.plugin.context import Deadline
from jobbus.plugin.errors import PluginError
from jobbus.plugin.latency import CALL_LOG

_READ_BYTES = 1 << 18
_KEPT_STDERR_BYTES = 2000
_MAX_TEXT_BYTES = 16 << 20
_SHUTDOWN_CHECK_SECONDS = 0.1


class CommandError(PluginError):
    """A command is missing, ran out of time, or exited with a status other than 0."""


def stream_command(
    command: Sequence[str], deadline: Deadline, env: Mapping[str, str] | None = None
) -> Generator[bytes, None, None]:
    """Yield a command's standard output as it comes.

    If the deadline passes or the generator is closed early, its whole process group is killed.
    """
    if isinstance(command, str):
        raise TypeError(f"give a command as a list of words, not as {command.split()[0]!r}...")
    shown = shlex.join(command)
    CALL_LOG.debug("%s", command[0])  # its arguments may be secret
    try:
        process = subprocess.Popen(
            command,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            env=env,
            start_new_session=True,
        )
    except FileNotFoundError:
        raise CommandError(f"{command[0]} was not found: install it, or check PATH") from None
    except OSError as error:
        raise CommandError(f"cannot run {command[0]}: {error.strerror}") from None

    stderr = bytearray()
    with process:
        try:
            yield from _read_until_exit(process, deadline, stderr)
        finally:
            status = process.returncode
            if status is None:
                with contextlib.suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
    if status != 0:
        ending = (
            f"timed out after {deadline.seconds:g}s"
            if status is None
            else f"was killed by signal {-status}"
            if status < 0
            else f"exited with status {status}"
        )
        said = " ".join(stderr.decode(errors="replace").split())
        raise CommandError(f"`{shown}` {ending}" + (f": {said}" if said else ""))


def run_command(
    command: Sequence[str], deadline: Deadline, env: Mapping[str, str] | None = None
) -> str:
    """Return a command's standard output, of at most 16 MiB, as text."""
    output = bytearray()
    with contextlib.closing(stream_command(command, deadline, env)) as blocks:
        for block in blocks:
            output += block
            if len(output) > _MAX_TEXT_BYTES:
                raise CommandError(f"`{shlex.join(command)}` printed more than 16 MiB")
    return output.decode(errors="replace")


def _read_until_exit(
    process: subprocess.Popen[bytes], deadline: Deadline, stderr: bytearray
) -> Iterator[bytes]:
    assert process.stdout
    assert process.stderr
    with contextlib.suppress(PermissionError):  # the account's pipes have used up their quota
        fcntl.fcntl(process.stdout, fcntl.F_SETPIPE_SZ, _READ_BYTES)
    with selectors.DefaultSelector() as selector:
        selector.register(process.stdout, selectors.EVENT_READ)
        selector.register(process.stderr, selectors.EVENT_READ)
        while process.returncode is None and (remaining := deadline.remaining()):
            wait = min(remaining, _SHUTDOWN_CHECK_SECONDS)
            if not selector.get_map():
                with contextlib.suppress(subprocess.TimeoutExpired):
                    process.wait(wait)
                continue
            for ready, _ in selector.select(wait):
                block = os.read(ready.fd, _READ_BYTES)
                if not block:
                    selector.unregister(ready.fileobj)
                elif ready.fileobj is process.stdout:
                    yield block
                else:
                    stderr += block
                    del stderr[:-_KEPT_STDERR_BYTES]
