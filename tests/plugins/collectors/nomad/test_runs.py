"""Polls in a row, through the real `lifecycle` processor."""

import pytest

from jobbus.model import JobEnded, Queue
from tests.plugins.collectors.nomad.fake import allocation, at, job

STOPPED = {"DesiredStatus": "stop"}
STOP = {"Stop": True, "changed": 30}
OOM = {"ExitCode": 137, "Signal": 9, "Details": {"oom_killed": "true"}}
CUT_OFF = {"ClientDescription": "allocation exceeded max_run_duration"}
RAN = ["submitted", "started"]


class Watcher:
    def __init__(self, nomad, collector, rig):
        self._nomad, self._collector, self.rig = nomad, collector, rig
        self.restart()
        self.poll(None)

    def restart(self):
        self._bench = self._collector(collect=("jobs",))

    def poll(self, record, *allocations):
        self._nomad.lists |= {"jobs": [record] if record else [], "allocations": allocations}
        queue = self._bench.collect()[Queue]
        self.rig.tick(queue)
        return queue.jobs[0] if queue.jobs else None

    @property
    def steps(self):
        facts = self.rig.facts()
        return [getattr(it, "outcome", it.kind.removeprefix("job_")) for it in facts]


@pytest.fixture
def watcher(nomad, collector, rig):
    return Watcher(nomad, collector, rig)


@pytest.mark.parametrize(
    ("fields", "allocations", "outcome"),
    [
        ({}, [allocation("complete"), allocation("failed", slot=1)], "failed"),
        ({}, [allocation("failed"), allocation("complete", 20)], "completed"),
        ({}, [allocation("lost", **STOPPED), allocation("complete", 20)], "completed"),
        ({}, [allocation("failed", exit=OOM), allocation("failed", slot=1)], "oom"),
        ({}, [allocation("complete"), allocation("complete", slot=1, **CUT_OFF)], "timeout"),
        ({}, [allocation("lost", **STOPPED)], "node_failed"),
        ({}, [allocation("unknown", **STOPPED)], "node_failed"),
        ({}, [allocation("complete", DesiredStatus="evict")], "preempted"),
        ({}, [allocation("complete", **STOPPED)], "cancelled"),
        ({}, [allocation("failed", slot=1), allocation("complete", 20, JobVersion=1)], "completed"),
        (
            {"Type": "sysbatch"},
            [allocation("failed"), allocation("complete", 20, NodeID="2")],
            "failed",
        ),
        (STOP, [], "cancelled"),
        (STOP, [allocation("failed"), allocation("complete", slot=1, **STOPPED)], "cancelled"),
        (STOP, [allocation("failed", FollowupEvalID="retry")], "cancelled"),
        (STOP, [allocation("failed")], "failed"),
        ({"counts": {"Complete": 2}}, [], "completed"),
        ({"counts": {"Complete": 2}, "Type": "service"}, [], "unknown"),
        ({"counts": {"Complete": 1, "Failed": 1}}, [], "unknown"),
    ],
)
def test_the_outcome_is_that_of_the_last_allocations(watcher, fields, allocations, outcome):
    watcher.poll(job("dead", **fields), *allocations)
    assert [fact.outcome for fact in watcher.rig.facts(JobEnded)] == [outcome]


def test_a_rescheduled_job_starts_and_ends_once_and_outlives_its_allocations(watcher):
    assert watcher.poll(job("pending", modified=10, counts={"Queued": 1})).reason == "scheduling"
    assert watcher.poll(job("running"), allocation("pending")).reason == "starting"
    first = allocation("failed", FollowupEvalID="retry")
    assert watcher.poll(job("pending"), first).reason == "rescheduling"
    assert watcher.poll(job("running"), first, allocation("pending", 20)).state == "running"
    ended = watcher.poll(job("dead"), allocation("failed", 20, exit={"ExitCode": 3}))
    assert (ended.start_time, ended.end_time, ended.exit_code) == (at(12), at(23), 3)
    assert watcher.poll(job("dead", counts={"Failed": 1, "Lost": 1})) == ended
    watcher.poll(None)
    assert watcher.steps == [*RAN, "failed"]


def test_a_job_that_is_stopped_with_work_still_queued_is_cancelled(watcher):
    watcher.poll(job("pending", modified=20, counts={"Queued": 3}), allocation("complete"))
    watcher.poll(job("dead", **STOP), allocation("complete"))
    assert watcher.steps == [*RAN, "cancelled"]


def test_a_stopped_job_holds_its_place_until_its_tasks_have_gone(watcher):
    stopping = watcher.poll(job("dead", **STOP), allocation("running", **STOPPED))
    assert (stopping.state, len(stopping.placements), watcher.steps) == ("unknown", 1, RAN)


@pytest.mark.parametrize("restarts", [False, True])
def test_updates_and_a_stop_make_no_new_job(watcher, restarts):
    old, new = allocation("complete", **STOPPED), allocation("running", 21, JobVersion=1)
    watcher.poll(job("running"), allocation("running"))
    for record, allocations in [
        (job("running", changed=20), [old, new]),
        (job("running", changed=25), [new]),
        (job("dead", **STOP), [new | STOPPED | {"ClientStatus": "complete"}]),
        (job("dead", **STOP), []),
    ]:
        if restarts:
            watcher.restart()
        listed = watcher.poll(record, *allocations)
        assert restarts or (listed.submit_time, listed.start_time) == (at(10), at(12))
    assert watcher.steps == [*RAN, "cancelled"]


@pytest.mark.parametrize(
    ("record", "submitted"),
    [
        (job("dead", changed=60, modified=70), 60),
        (job("dead", modified=70), 61),  # rescheduled by force
        (job("dead", created=60, modified=70), 60),  # purged first
        (job("dead", created=59, changed=60, modified=70), 60),  # purged, and updated at once
        (job("dead", changed=80, Stop=True), 61),
    ],
)
def test_a_dead_job_that_runs_again_between_two_polls_is_a_new_job(watcher, record, submitted):
    old = allocation("failed", slot=1)
    watcher.poll(job("dead"), old)
    for _ in range(2):
        listed = watcher.poll(record, old, allocation("complete", 61))
    assert (listed.submit_time, listed.start_time) == (at(submitted), at(62))
    assert watcher.steps == [*RAN, "failed", *RAN, "completed"]


@pytest.mark.parametrize("restarts", [False, True])
def test_a_dead_job_that_is_submitted_again_and_waits_is_a_new_job(watcher, restarts):
    watcher.poll(job("dead"), allocation("complete"))
    if restarts:
        watcher.restart()
    listed = watcher.poll(job("pending", changed=60, counts={"Queued": 1}), allocation("complete"))
    assert (listed.state, listed.submit_time, listed.start_time) == ("pending", at(60), None)
    assert watcher.steps == [*RAN, "completed", "submitted"]


def test_a_dead_job_that_is_evaluated_or_stopped_stays_ended(watcher):
    for record in job("dead"), job("pending", modified=55), job("dead", changed=60, Stop=True):
        watcher.poll(record, allocation("complete"))
    assert watcher.steps == [*RAN, "completed"]


def test_allocations_that_are_newer_than_the_list_of_jobs(watcher):
    assert watcher.poll(job("pending", modified=10), allocation("running")).state == "running"
    assert watcher.poll(job("running", modified=11), allocation("failed")).state == "unknown"
    watcher.poll(job("dead"), allocation("failed"))
    assert watcher.poll(job("dead"), allocation("running", 61)).state == "running"
    assert watcher.poll(job("dead"), allocation("complete", 61)).state == "unknown"
    watcher.poll(job("dead", changed=60, modified=70), allocation("complete", 61))
    assert watcher.poll(None, allocation("running", 80)) is None
    assert watcher.steps == [*RAN, "failed", *RAN, "completed"]


@pytest.mark.parametrize(
    ("failures", "reason"),
    [({"work": {"QuotaExhausted": ["cpu"], "NodesFiltered": 2}}, "quota"), (None, "unknown")],
)
def test_rarer_pending_reasons(nomad, watcher, failures, reason):
    blocked = {"ID": "e", "Namespace": "default", "JobID": "train", "FailedTGAllocs": failures}
    nomad.lists["evaluations"] = [blocked]
    assert watcher.poll(job("pending", counts={"Queued": 1})).reason == reason
