import pytest

from jobbus.model import Job, Queue
from jobbus.plugin import PluginError
from jobbus.transport.codec import EnvelopeFactory
from jobbus.transport.handoff import JobHandoff, validate_jobs


def test_jobs_that_fit_the_model_are_shared():
    jobs = (Job(id="1", state="running", cpus=2.0),)
    assert validate_jobs(jobs, ())[0] is jobs[0]


@pytest.mark.parametrize("loose", [{"cpus": 2}, {"output_paths": ["a"]}])
def test_others_become_what_a_replay_would_decode(loose):
    (job,) = validate_jobs((Job(id="1", state="running", **{"cpus": 2.0} | loose),), ())
    assert (type(job.cpus), type(job.output_paths)) == (float, tuple)


def test_a_job_of_the_wrong_shape_fails_the_poll():
    with pytest.raises(PluginError, match=r"does not fit the class `Job`: .*\.id"):
        validate_jobs((Job(id=1, state="running"),), ())


def test_only_the_newest_queue_waits():
    handoff, envelopes = JobHandoff(), EnvelopeFactory("n1")
    queues = [Queue(scheduler="s", jobs=(Job(id=it, state="pending"),)) for it in "12"]
    sent = [handoff.leave(envelopes.stamp(it, "c", "s", 9), it.jobs) for it in queues]
    assert [it.event.jobs for it in sent] == [(), ()]
    assert handoff.take(sent[0]) is None
    assert handoff.take(sent[1]).event == queues[1]
