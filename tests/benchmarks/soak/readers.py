"""The far ends of the sinks, each of which keeps its own count."""

import re
import socket
import threading
from collections import Counter, OrderedDict

import msgspec

_RECENT_IDS = 100_000
_STATSD_ENDING = re.compile(rb"^jobbus_jobs_ended_total:(\d+)\|c", re.MULTILINE)


def on_page(page):
    """Return its counters in the form of the cluster's totals."""
    keys = {
        "jobbus_jobs_submitted_total": ("submitted", "queue"),
        "jobbus_jobs_started_total": ("started", "queue"),
        "jobbus_jobs_ended_total": ("ended", "queue", "outcome"),
        "jobbus_queue_wait_seconds_sum": ("waited", "queue"),
        "jobbus_account_gpu_allocated_seconds_total": ("gpu_seconds", "account"),
    }
    counters = Counter()
    for sample in page.all:
        if sample.name in keys:
            name, *labels = keys[sample.name]
            counters[name, *(sample.labels[it] for it in labels)] += sample.value
    return counters


class StatsdReader:
    def __init__(self):
        self.endings = 0
        self._socket = socket.create_server(("127.0.0.1", 0))
        self._socket.settimeout(60)
        self.address = f"tcp://127.0.0.1:{self._socket.getsockname()[1]}"

    def follow(self):
        """Read the next connection, and return a thread that ends when it does."""
        thread = threading.Thread(target=self._read, args=[self._socket.accept()[0]], daemon=True)
        thread.start()
        return thread

    def _read(self, connection):
        rest = b""
        with connection:
            while data := connection.recv(1 << 20):
                lines, _, rest = (rest + data).rpartition(b"\n")
                self.endings += sum(map(int, _STATSD_ENDING.findall(lines)))

    def close(self):
        self._socket.close()


class _Line(msgspec.Struct):
    id: str
    type: str
    queue: str
    tasks: int
    outcome: str = ""


class LogReader:
    def __init__(self, path):
        self.counters = Counter()
        self.repeats = 0
        self._path, self._offset = path, 0
        self._recent = OrderedDict()

    def catch_up(self):
        with self._path.open("rb") as file:
            file.seek(self._offset)
            lines, end, _ = file.read().rpartition(b"\n")
        self._offset += len(lines + end)
        self._count(lines)

    def finish(self):
        """Read the rest, and delete the file. Call this while nothing writes to it."""
        self.catch_up()
        self._path.unlink()
        self._offset = 0

    def _count(self, data):
        decode = msgspec.json.Decoder(_Line).decode
        for text in data.splitlines():
            try:
                line = decode(text)
            except msgspec.DecodeError:
                continue  # a kill has torn it; if it does not come again, the totals will differ
            if line.id in self._recent:
                self.repeats += 1
                continue
            self._recent[line.id] = None
            if len(self._recent) > _RECENT_IDS:
                self._recent.popitem(last=False)
            outcome = [line.outcome] if line.type == "job_ended" else []
            self.counters[line.type.removeprefix("job_"), line.queue, *outcome] += line.tasks
