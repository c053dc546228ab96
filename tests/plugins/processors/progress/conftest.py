import pytest

from jobbus.model import JobMeters, Meter, Progress
from tests.support.jobs import job, queue
from tests.support.rig import START


class Run:
    """Job 7, with a limit of an hour. Each `poll` is ten seconds after the last."""

    def __init__(self, rig, **fields):
        self.rig = rig
        self.fields = {"start_time": START, "time_limit": 3600} | fields
        self.entry = {"scheduler": "slurm", "job_id": "7"}
        self._since = {}

    def meter(self, done, total=1000, name="job", source="report", whole=True, **fields):
        if self._since.get(name, (None,))[0] != done:
            self._since[name] = done, self.rig.now + 10
        time = self._since[name][1]
        return Meter(
            name=name, source=source, done=done, total=total, whole=whole, time=time, **fields
        )

    def poll(self, *meters, state="running", after=10):
        progress = Progress((JobMeters(meters=meters, **self.entry),))
        return self.rig.tick(queue(job(7, state, **self.fields)), progress, after=after)

    def count(self, values, **fields):
        for done in values:
            page = self.poll(self.meter(done, **fields))
        return page


@pytest.fixture
def start_run(make_rig):
    def start(settings="", **fields):
        return Run(make_rig(f"processors: {{progress: {{{settings}}}}}"), **fields)

    return start


@pytest.fixture
def run(start_run):
    return start_run()
