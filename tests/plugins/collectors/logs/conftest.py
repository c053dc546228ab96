import os
import time

import pytest

from jobbus.model import Progress
from jobbus.plugin import LogReader, LogStream
from jobbus.transport.codec import EnvelopeFactory
from jobbus_plugins.collectors.logs import LogsCollector
from tests.support.jobs import job, queue


class Files(LogReader):
    def streams(self, job):
        return [LogStream(path, path=path) for path in job.output_paths]


class Following:
    """The collector, with the test as the scheduler."""

    def __init__(self, bench, folder, reader):
        self.bench, self.drops, self._folder = bench, bench.drops, folder
        self._envelopes = EnvelopeFactory("n1")
        self._started = time.time() - 30
        bench.log_readers["slurm"] = reader

    def job(self, job_id, *names, **fields):
        paths = tuple(str(self._folder / name) for name in names)
        own = {"uid": os.getuid(), "work_dir": str(self._folder), "start_time": self._started}
        return job(job_id, output_paths=paths, **own | fields)

    def lists(self, *jobs, cluster="lab"):
        self.bench.snapshots[:] = [self._envelopes.stamp(queue(*jobs), cluster, "slurm", 90)]

    def reports(self):
        return {each.job_id: each for each in self.bench.collect()[Progress].jobs}

    def poll(self):
        """By job: its counts, or else its problem."""
        return {
            job_id: [(meter.done, meter.total) for meter in each.meters] or each.problem
            for job_id, each in self.reports().items()
        }


@pytest.fixture
def follow(open_plugin, tmp_path):
    def start(reader=None, **settings):
        return Following(open_plugin(LogsCollector, **settings), tmp_path, reader or Files())

    return start


@pytest.fixture
def logs(follow):
    return follow()


@pytest.fixture
def append(tmp_path):
    def write(name, data):
        with (tmp_path / name).open("ab") as file:
            file.write(data.encode() if isinstance(data, str) else data)

    return write
