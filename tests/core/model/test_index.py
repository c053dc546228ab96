import pytest

from jobbus.model import JobIndex, JobKey, Owner, Placement, RunKey
from jobbus.transport.codec import EnvelopeFactory
from tests.support.jobs import job, queue, task

KEY = JobKey("lab", "slurm", "1")


def index_of(*queues):
    return JobIndex(EnvelopeFactory("n").stamp(it, "lab", "test") for it in queues)


def test_a_cgroup_belongs_to_the_job_that_is_placed_under_its_key():
    index = index_of(
        queue(
            task(6, 0, placements=(Placement("n1", ("7",)),)),
            job(5, "failed", placements=(Placement("n1", ("7",)),)),
            job(8, "pending"),
        ),
        queue(job("ns/w", placements=(Placement("n1", ("pod",)),)), scheduler="a", runs_in="k8s"),
    )
    owners = [("slurm", "7"), ("slurm", "8"), ("k8s", "pod"), ("a", "pod"), ("k8s", "ns/w")]
    found = [index.job_of("lab", Owner(*it)) for it in owners]
    assert [it and it.id for it in found] == ["6_0", "8", "ns/w", None, None]
    assert index.job_of("elsewhere", Owner("slurm", "7")) is None
    assert [it.id for it in index.on_node("lab", "n1")] == ["6_0", "ns/w"]
    assert [it.id for it in index.tasks_of(JobKey("lab", "slurm", "6"))] == ["6_0"]


@pytest.mark.parametrize(
    ("first", "second", "same"),
    [
        ((0, 10, 20), (0, 10, 20.4), True),
        ((0, 10, None), (0, None, 20), True),
        ((1, 10, None), (1, 15, 20), True),
        ((0, 10, 20), (1, 10, 20), False),
        ((0, 10, None), (0, 11, None), False),
        ((1, 10, 20), (1, 10, 30), False),
    ],
)
def test_runs_differ_only_by_what_both_know(first, second, same):
    first, second = RunKey(KEY, *first), RunKey(KEY, *second)
    assert (first.is_same_run(second), second.is_same_run(first)) == (same, same)
    assert not first.is_same_run(first._replace(job=KEY._replace(id="2")))
