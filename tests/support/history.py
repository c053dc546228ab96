"""A history, written directly or from behind the real pipeline."""

from jobbus.jobs import Filters, LiveJobs
from jobbus.jobs.history_writer import HistoryWriter
from jobbus.jobs.past import PastJobs
from jobbus.model.history import Run, RunAccounted
from jobbus.storage.history import History, reading, writing
from tests.support.live_jobs import LiveJobsRig
from tests.support.rig import START

HOUR, DAY = 3600, 86400


def accounted(job_id, start=START - 40, end=START - 10, outcome="completed", **fields):
    """An attempt as Slurm's accounting tells of it. By default it is that of `jobs.job`."""
    common = {"name": "train", "user": "alice", "account": "ml", "queue": "gpu", "cpus": 1.0}
    common |= {"submit_time": (start or end) - 60, "start_time": start, "end_time": end}
    common |= {"outcome": outcome, "accounted": True, "nodes": ("n1",) * bool(start)}
    return Run(fields.pop("cluster", "lab"), "slurm", str(job_id), **common | fields)


def as_fact(run):
    name = f"{run.job_id} {run.start_time} {run.outcome}"
    return RunAccounted(id=name, cluster=run.cluster, time=run.end_time, run=run)


def store(history, *runs):
    with history.writing() as db:
        writing.write(db, runs)


def all_runs(history):
    with history.reading() as db:
        return list(reading.runs_where(db, ("1 = 1", ()), "ORDER BY job_id, start_time"))


def report(history, by="user", **filters):
    """Give its rows by their keys."""
    keys = by.split(",")
    rows = LiveJobs(past=PastJobs(history)).report(keys, Filters(**filters)).rows
    return {",".join(row[it] for it in keys): row for row in rows}


class HistoryRig(LiveJobsRig):
    """As a daemon with the sinks `history` and `web`."""

    def __init__(self, folder, location, config="", retention=None):
        folder.mkdir(exist_ok=True)
        self.history, self._retention = History(location), retention
        super().__init__(folder, config)
        self._open_sinks()

    def _open_sinks(self):
        past = PastJobs(self.history)
        self.live, self._writer = LiveJobs(past=past), HistoryWriter(past, self._retention)

    def deliver(self, batch):
        self._writer.write(batch)
        self.live.update(batch)

    def restart(self, config=None):
        super().restart(config)
        self._open_sinks()

    def totals(self, by="user", **filters):
        return report(self.history, by, **filters)

    def close(self):
        super().close()
        self.history.close()
