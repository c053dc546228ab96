"""The sampler as its parent sees it: a process that can be asked, and given up on."""

import contextlib
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from pathlib import Path

import msgspec
from msgspec import Struct

from jobbus.model import Gpu
from jobbus.plugin import Deadline, PluginError

_SAMPLER = Path(__file__).with_name("sampler.py")
_MAX_LINE_BYTES = 4 << 20
_SHUTDOWN_CHECK_SECONDS = 0.1
_DEATH_SECONDS = 1.0


class Device(Gpu, frozen=True, kw_only=True):
    """Its seconds count from the sampler's start, and its utilization is the latest sample."""

    minor: int | None = None
    bus: str | None = None
    partitioned: bool = False
    instance_id: int | None = None
    gpm_utilization: float | None = None
    fault: str = ""


class Reading(Struct, tag="reading"):
    number: int
    devices: list[Device]
    refused: list[str]
    """The calls for which it lacks permission."""


class Unavailable(Struct, tag="unavailable"):
    reason: str
    ordinary: bool
    """Whether this is how a node without GPUs answers."""


class Xid(Struct, tag="xid"):
    uuid: str
    code: int
    pids: list[int]


_decode = msgspec.json.Decoder(Reading | Unavailable | Xid).decode


class Child:
    """The sampler's process, which can be asked for a sample, or killed."""

    def __init__(self, period: float, on_xid: Callable[[Xid], None]) -> None:
        self._process = subprocess.Popen(
            [sys.executable, "-P", _SAMPLER, str(float(period))],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            start_new_session=True,  # a terminal's signals are not for it
        )
        self.pid = self._process.pid
        self.ended = False
        self._on_xid = on_xid
        self._changed = threading.Condition()
        self._answer: Reading | Unavailable | None = None
        self._last_words = ""
        self._asked = 0
        self._unanswered_since: float | None = None
        threading.Thread(target=self._listen, name="nvml child", daemon=True).start()

    @property
    def silent_seconds(self) -> float:
        since = self._unanswered_since
        return 0.0 if since is None else time.monotonic() - since

    def read(self, deadline: Deadline) -> Reading | Unavailable:
        assert self._process.stdin
        with self._changed:
            self._asked += 1
            self._unanswered_since = self._unanswered_since or time.monotonic()
            with contextlib.suppress(BrokenPipeError):
                self._process.stdin.write(b"%d\n" % self._asked)
                self._process.stdin.flush()
            while True:
                answer = self._answer
                if isinstance(answer, Unavailable) or (answer and answer.number == self._asked):
                    return answer
                if self.ended:
                    self.kill()
                    said = self._last_words and f": {self._last_words}"
                    status = self._process.returncode
                    raise PluginError(f"the NVML process ended with status {status}{said}")
                if not (remaining := deadline.remaining()):
                    raise PluginError(f"NVML did not answer in {deadline.seconds:g}s")
                self._changed.wait(min(remaining, _SHUTDOWN_CHECK_SECONDS))

    def kill(self) -> bool:
        """Say whether it has gone. A process that is stuck in the kernel outlasts SIGKILL."""
        assert self._process.stdin
        self.ended = True
        self._process.kill()
        with contextlib.suppress(BrokenPipeError):
            self._process.stdin.close()
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(_DEATH_SECONDS)
        return self._process.returncode is not None

    def _listen(self) -> None:
        assert self._process.stdout
        try:
            with self._process.stdout as output:
                while line := output.readline(_MAX_LINE_BYTES):
                    self._take(line)
        finally:
            with self._changed:
                self.ended = True
                self._changed.notify()

    def _take(self, line: bytes) -> None:
        try:
            message = _decode(line)
        except (msgspec.DecodeError, UnicodeDecodeError):
            self._last_words = line[:300].decode(errors="replace").strip() or self._last_words
            return
        if isinstance(message, Xid):
            self._on_xid(message)
            return
        with self._changed:
            self._answer, self._unanswered_since = message, None
            self._changed.notify()
