"""Which runs are followed, from the queues."""

from collections import Counter
from collections.abc import Callable
from functools import partial

from msgspec.structs import replace

from jobbus.model import Envelope, Job, JobKey, Queue, RunKey
from jobbus.plugin import CollectorContext, LogReader, LogStream
from jobbus_plugins.collectors.logs.runs import SHARED, Run
from jobbus_plugins.collectors.logs.settings import LogsSettings
from jobbus_plugins.collectors.logs.sources import (
    LogFile,
    ProgramFolder,
    ProgressFile,
    SchedulerLog,
    Source,
)
from jobbus_plugins.common.owned_files import Position
from jobbus_plugins.common.scanner import ProgramFiles

MAX_STREAMS = 64
"""Of one job."""
_REMEMBERED_FILES = 10_000
_PROGRESS_FILE, _FOLDER = "progress file", "working folder"


class FollowedJobs:
    """The runs in one collector's queue. They are kept while the queue is briefly missing."""

    def __init__(
        self,
        settings: LogsSettings,
        context: CollectorContext,
        on_one_server: Callable[[str, str], bool],
    ) -> None:
        self._on_one_server = on_one_server
        self._settings = settings
        self._context = context
        self._seen: tuple[int, LogReader | None] | None = None
        self._runs: dict[RunKey, Run] = {}
        self._left_off: dict[str, Position] = {}
        """How far the files of runs that have ended were read."""

    def runs(self, queue: Envelope[Queue], reader: LogReader | None) -> list[Run]:
        if self._seen != (queue.sequence, reader):
            self._update(queue.cluster, queue.event, reader)
            self._seen = (queue.sequence, reader)
        for run in self._runs.values():
            if run.wanted_files():
                self._follow(run, [it for it in run.followed if it.name != _FOLDER], reader)
        return [run for run in self._runs.values() if run.followed]

    def _update(self, cluster: str, queue: Queue, reader: LogReader | None) -> None:
        jobs = {
            RunKey(JobKey(cluster, queue.scheduler, job.id), job.attempt, None, job.start_time): job
            for job in queue.jobs
            if job.active and self._settings.selects(job)
        }
        for key in self._runs.keys() - jobs.keys():
            self._remember_files(self._runs.pop(key))
        streams = {key: self._streams(job, reader) for key, job in jobs.items()}
        writers = Counter(stream.path for own in streams.values() for stream in own if stream.path)
        for key, job in jobs.items():
            if key not in self._runs:
                self._runs[key] = Run(queue.scheduler, job, self._settings.patterns_for(job))
            run = self._runs[key]
            run.job = job
            # In a file that several jobs write, a count may be any one's.
            own = [
                replace(it, prefix=SHARED, whole=False) if writers[it.path] > 1 else it
                for it in streams[key]
            ]
            self._follow(run, own, reader)

    def _follow(self, run: Run, streams: list[LogStream], reader: LogReader | None) -> None:
        if run.wanted_files() and run.job.work_dir.startswith("/"):
            # As if it were a file in the folder, so that it is read in that server's pool.
            streams.append(LogStream(_FOLDER, path=f"{run.job.work_dir}/{_FOLDER}"))
        run.follow(streams, partial(self._source, run, reader))

    def _streams(self, job: Job, reader: LogReader | None) -> list[LogStream]:
        streams = list(reader.streams(job)) if reader else []
        if len(streams) > MAX_STREAMS:
            self._context.dropped("too_many_streams", len(streams) - MAX_STREAMS)
            del streams[MAX_STREAMS:]
        if path := self._settings.progress_path(job):
            streams.append(LogStream(_PROGRESS_FILE, path=path))
        return streams

    def _source(self, run: Run, reader: LogReader | None, stream: LogStream) -> Source:
        if not stream.path:
            assert reader
            return SchedulerLog(stream, reader)
        if stream.name == _PROGRESS_FILE:
            return ProgressFile(stream)
        if stream.name == _FOLDER:
            job, may_touch = run.job, partial(self._on_one_server, stream.path)
            files = ProgramFiles(job.work_dir, job.uid, job.start_time or 0.0, may_touch)
            return ProgramFolder(stream, files, run.wanted_files)
        return LogFile(stream, self._left_off.get(stream.path))

    def _remember_files(self, run: Run) -> None:
        for stream, followed in run.followed.items():
            position = followed.source.cursor
            if isinstance(position, Position):
                self._left_off.pop(stream.path, None)
                self._left_off[stream.path] = position
        while len(self._left_off) > _REMEMBERED_FILES:
            del self._left_off[next(iter(self._left_off))]
