"""A queue's jobs, handed from a collector to the pipeline by reference.

Its frame crosses the socket without them. A copy of 100,000 jobs would double the daemon's memory.
"""

import re
import threading
from collections.abc import Iterable
from typing import Any

import msgspec
from msgspec.structs import replace

from jobbus.model import Envelope, Job, Queue
from jobbus.plugin import PluginError

_JOBS_AT_ONCE = 1000
"""Other threads cannot run while msgspec does."""

_decode_jobs = msgspec.msgpack.Decoder(list[Job]).decode


class JobHandoff:
    """Holds the newest jobs of each queue, until the pipeline takes them."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._waiting: dict[tuple[str, str], tuple[int, tuple[Job, ...]]] = {}

    def leave(self, envelope: Envelope[Queue], jobs: tuple[Job, ...]) -> Envelope[Queue]:
        """Return what is to be sent."""
        with self._lock:
            self._waiting[envelope.source, envelope.key] = envelope.sequence, jobs
        return replace(envelope, event=replace(envelope.event, jobs=()))

    def take(self, envelope: Envelope[Any]) -> Envelope[Any] | None:
        """Make what has arrived whole. None is a queue whose successor is on its way."""
        if type(envelope.event) is not Queue:
            return envelope
        with self._lock:
            sequence, jobs = self._waiting.get(place := (envelope.source, envelope.key), (0, ()))
            if sequence != envelope.sequence:
                return None
            del self._waiting[place]
        return replace(envelope, event=replace(envelope.event, jobs=jobs))


def validate_jobs(jobs: Iterable[Job], checked: tuple[Job, ...]) -> tuple[Job, ...]:
    """Return the jobs as a hub or a replay would see them: the same objects, wherever they fit.

    `checked` is an earlier result. A collector that keeps its unchanged jobs is spared the work.
    """
    jobs, known = tuple(jobs), set(map(id, checked))
    new = [job for job in jobs if id(job) not in known]
    mended: dict[int, Job] = {}
    for start in range(0, len(new), _JOBS_AT_ONCE):
        originals = new[start : start + _JOBS_AT_ONCE]
        try:
            copies = _decode_jobs(encoded := msgspec.msgpack.encode(originals))
        except msgspec.ValidationError as error:
            position = re.search(r"`\$\[(\d+)\]", str(error))
            job_id = getattr(originals[int(position[1])], "id", "") if position else ""
            raise PluginError(f"job {job_id!r} does not fit the class `Job`: {error}") from None
        if copies != originals or msgspec.msgpack.encode(copies) != encoded:  # 1 is not 1.0
            mended.update(zip(map(id, originals), copies, strict=True))
    return tuple(map(mended.get, map(id, jobs), jobs)) if mended else jobs
