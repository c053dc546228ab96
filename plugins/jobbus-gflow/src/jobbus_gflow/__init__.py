"""A jobbus collector for the gflow GPU scheduler."""

import shutil
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Annotated

from jobbus.model import Capacity, Event, Job, Metrics, Queue
from jobbus.plugin import (
    CallTimer,
    Collector,
    CollectorSettings,
    LogReader,
    LogStream,
    Register,
    Url,
    doc,
    hookimpl,
)
from jobbus_gflow.api import Api
from jobbus_gflow.convert import GPU_STATE, QUEUE, as_job, as_node, gpu_states
from jobbus_gflow.history import History

JOBBUS_API = 1
SCHEDULER = "gflow"


class GflowSettings(CollectorSettings, frozen=True, kw_only=True):
    address: Annotated[Url, doc("Where `gflowd` listens.")] = Url("http://localhost:59000")
    node: Annotated[str | None, doc("The machine that it runs on. Default: this one.")] = None
    log_dir: Annotated[Path | None, doc("Its folder of jobs' output, for `logs`.")] = None

    def claims(self) -> tuple[str, ...]:
        return ("jobs",)  # so a second gflow in the same cluster is refused


class JobLogs(LogReader):
    """The files, since gflow's API cuts at newlines, and a progress bar has none."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def streams(self, job: Job) -> list[LogStream]:
        return [LogStream("output", path=str(self._folder / f"{job.id}.log"))]


class GflowCollector(Collector):
    """Jobs, GPUs and memory from the gflow scheduler."""

    families = (GPU_STATE,)
    settings: GflowSettings

    @classmethod
    def detect(cls) -> str | None:
        return "gflowd is on PATH" if shutil.which("gflowd") else None

    def open(self) -> None:
        self._timer = CallTimer(SCHEDULER)
        self._api = Api(self.settings.address, self.context, self._timer)
        self._history = History(self._api.jobs)
        self._total_memory_mb: int | None = None
        if self.settings.log_dir:
            self.context.offer_logs(JobLogs(self.settings.log_dir.absolute()))

    def close(self) -> None:
        self._api.close()

    def collect(self) -> Iterator[Event]:
        """What has been yielded is published even if the rest fails, so the queue comes first."""
        node, uid = self.settings.node or self.context.node, self._jobs_uid()
        records = self._history.listed(time.time())
        info = self._api.info()
        jobs = tuple(as_job(record, node, info, uid) for record in records)
        yield Queue(scheduler=SCHEDULER, jobs=jobs, queues=(QUEUE,))
        yield Metrics((gpu_states(self.context.cluster, node, info, records),))
        yield self._timer.snapshot()
        if self._total_memory_mb is None:
            self._total_memory_mb = self._api.total_memory_mb()
        yield Capacity(
            scheduler=SCHEDULER, nodes=(as_node(node, info, self._total_memory_mb, jobs),)
        )

    def _jobs_uid(self) -> int | None:
        """Every job runs as gflowd's user, and `logs` reads only the files of a job's user."""
        with suppress(OSError):  # `logs` will meet the same error, and report it
            return self.settings.log_dir.stat().st_uid if self.settings.log_dir else None
        return None


@hookimpl
def register_plugins(register: Register) -> None:
    register("gflow", GflowCollector)
