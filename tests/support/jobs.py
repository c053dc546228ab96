"""Short ways to write queues."""

from jobbus.model import ArrayTasks, Job, Queue
from tests.support.rig import START

_DEFAULTS = {"name": "train", "user": "alice", "account": "ml", "queue": "gpu"}


def job(job_id, state="running", **fields):
    """`state` may also be an outcome, for a job that ran and has ended."""
    times = {"submit_time": START - 100}
    if state != "pending":
        times["start_time"] = START - 40
    if state not in ("pending", "running", "suspended", "unknown"):
        times |= {"end_time": START - 10, "outcome": state}
        state = "ended"
    identity = {"id": str(job_id), "native_id": str(job_id), "state": state}
    return Job(**_DEFAULTS | times | identity | fields)


def task(array_id, index, state="running", **fields):
    array = ArrayTasks(str(array_id), ((index, index),))
    return job(f"{array_id}_{index}", state, array=array, **fields)


def waiting_tasks(array_id, *ranges, state="pending", truncated=False):
    array = ArrayTasks(str(array_id), ranges, grouped=True, truncated=truncated)
    return job(f"{array_id}_[...]", state, array=array, start_time=None)


def queue(*jobs, **fields):
    return Queue(**{"scheduler": "slurm", "jobs": jobs, "queues": ("gpu",)} | fields)
