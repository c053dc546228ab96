"""What people act on: outages, counts, waste, reasons, arrays, events and health."""

from contextlib import closing

import pytest
from msgspec.structs import replace

from jobbus.jobs import EventFilter, JobQuery, Stale, events
from jobbus.model import (
    Capacity,
    Drops,
    Health,
    JobGpusIdle,
    JobNearMemoryLimit,
    Node,
    PluginStatus,
    SchedulerLatency,
    Supply,
)
from jobbus.model.privacy import Viewer
from tests.support.jobs import job, queue, task, waiting_tasks
from tests.support.live_jobs import LiveJobsRig
from tests.support.rig import START
from tests.support.usage import GIB, FakeNode, placed, run


@pytest.fixture
def make_rig(tmp_path, cleanup):
    return lambda config="": cleanup.enter_context(closing(LiveJobsRig(tmp_path, config)))


def health(error="", **fields):
    status = PluginStatus(role="collector", name="test", cluster="lab", error=error, **fields)
    return Health(version="1", plugins=(status,))


def test_through_an_outage_the_last_known_jobs_stay_and_are_said_to_be_stale(rig):
    node, running = FakeNode(rig), placed("7_1", "n1", key="8")
    node.cores = {"8": 1}
    run(rig, [node], queue(running))
    assert rig.live.jobs().stale == ()
    run(rig, [node], health("it is down", last_success=rig.now + 0.1))
    assert rig.live.jobs().stale == (Stale("lab", "slurm", START + 10, "it is down"),)
    run(rig, [node], rounds=30)
    listing = rig.live.jobs(viewer=Viewer(name="bob"))
    assert [(it.id, it.name, it.user) for it in listing.jobs] == [("7_1", "train", "alice")]
    assert listing.stale == rig.live.job("7_1").stale == (Stale("lab", "slurm", START + 10),)
    run(rig, [node], queue(running))
    assert rig.live.jobs().stale == ()


def test_a_poll_that_hangs_is_no_collector_that_works(rig):
    rig.tick(queue(job(1)), health())
    rig.tick(health(), after=70)
    assert rig.live.health().nodes[0].plugins[0].error == "its poll is overdue"


def test_a_poll_that_fails_after_it_gave_its_queue_is_not_stale(rig):
    rig.tick(queue(job(1)), health("no nodes", last_success=START - 500))
    assert rig.live.jobs().stale == ()


def test_a_scheduler_that_has_never_answered_is_named(rig):
    rig.tick(SchedulerLatency(scheduler="slurm", operations={}), health("it is down"))
    assert [(it.scheduler, it.jobs_known) for it in rig.live.jobs().stale] == [("slurm", False)]
    assert rig.live.jobs().idle_gpus is None


def test_a_collector_that_is_removed_while_it_fails_takes_its_jobs_along(rig):
    listed = rig.publish(queue(job(1)))
    rig.tick()
    for _ in range(2):
        rig.accept(replace(rig.publish(Health(version="1")), boot_id=listed.boot_id))
        rig.tick(after=70)
    assert (rig.ids(), rig.live.jobs().stale) == ([], ())


def test_a_queue_that_is_withdrawn_takes_its_jobs_along(rig):
    listed = rig.publish(queue(job(1)))
    rig.tick()
    rig.withdraw(listed)
    rig.tick()
    assert (rig.ids(), rig.live.jobs().stale) == ([], ())


def test_an_array_counts_as_its_tasks_and_once_when_it_is_cancelled(rig):
    rig.tick(queue())
    rig.tick(queue(task(7, 0), waiting_tasks(7, (1, 5000)), job(8, "pending")))
    assert rig.live.jobs().job_counts == {"running": 1, "pending": 5001}
    cancelled = replace(waiting_tasks(7, (1, 5000), state="cancelled"), id="7_[1-5000%2]")
    for listed in [queue(task(7, 0), cancelled), queue(task(7, 0))]:
        rig.tick(listed)
        assert rig.live.jobs(JobQuery(array="7")).job_counts == {"running": 1, "ended": 5000}


def test_idle_gpus_are_counted_and_waste_is_ranked_also_once_it_has_ended(rig):
    node = FakeNode(rig, gpus=8)
    node.work = {0: (0.5, "1"), 7: (1.0, "3")}
    jobs = [placed(1, "n1", indexes=(0, 1, 2)), placed(2, "n1", indexes=(3, 4, 5, 6))]
    jobs.append(placed(3, "n1", indexes=(7,)))
    run(rig, [node], queue(*jobs, job(4, "pending")), rounds=37)
    listing = rig.live.jobs(JobQuery(sort="wasted", descending=True))
    assert (listing.idle_gpus, listing.flags) == (6, {"idle_gpus": 2})
    wasted = [it.gpu_hours_wasted for it in listing.jobs]
    assert wasted == [pytest.approx(it, abs=0.02) for it in (0.4, 0.25, 0)] + [None]
    ended = [replace(it, state="ended", outcome="failed", end_time=rig.now) for it in jobs[:2]]
    run(rig, [node], queue(*ended, jobs[2]))
    assert rig.ids(sort="wasted", descending=True)[:3] == ["2", "1", "3"]
    assert rig.ids(sort="gpu", states=("failed",), descending=True) == ["1", "2"]


def test_lasting_idleness_and_memory_near_its_limit_are_facts_once(rig):
    node, jobs = FakeNode(rig), queue(placed(1, "n1", indexes=(0, 1)))
    node.cores, node.work = {"1": 1}, {0: (0.9, "1"), 1: (0.9, "1")}
    run(rig, [node], jobs, rounds=3)
    node.work[1] = (0.0, "1")
    run(rig, [node], jobs, rounds=20)
    assert rig.facts(JobGpusIdle) == []
    node.group_fields = {"1": {"memory_limit_bytes": GIB, "memory_unreclaimable_bytes": GIB}}
    run(rig, [node], jobs, rounds=20)
    rig.restart()
    run(rig, [node], jobs, rounds=3)
    assert [(it.idle_gpus, it.gpus, it.user) for it in rig.facts(JobGpusIdle)] == [(1, 2, "alice")]
    assert [(it.node, it.limit_bytes) for it in rig.facts(JobNearMemoryLimit)] == [("n1", GIB)]


def test_reasons_are_counted_filtered_and_searched_in_plain_words(rig):
    held = replace(waiting_tasks(7, (1, 10)), reason="JobHeldUser")
    behind = job(1, "pending", reason="Priority", expected_start=START + 500, user="Bob")
    late = job(2, "pending", reason="Priority", expected_start=START - 5)
    rig.tick(queue(held, behind, late, reason_texts={"JobHeldUser": "held by its owner"}))
    reasons = [(it.reason, it.text, it.jobs) for it in rig.live.jobs().reasons]
    assert reasons == [("JobHeldUser", "held by its owner", 10), ("Priority", "", 2)]
    assert rig.ids(reasons=("Priority",)) == rig.ids(text="priority") == ["1", "2"]
    assert rig.ids(text="held owner") == [held.id]
    assert [it.expected_start for it in rig.live.jobs().jobs[:2]] == [START + 500, None]
    assert rig.ids(users=("bOB",)) == ["1"]


def test_an_array_lists_its_tasks_and_each_is_found_by_either_id(rig):
    rig.tick(queue())
    rig.tick(queue(task(7, 0, "failed", native_id="901"), waiting_tasks(7, (1, 99))))
    rig.tick(queue(task(7, 1, native_id="902"), waiting_tasks(7, (2, 99))))
    assert [it.id for it in rig.live.job("7").task_rows] == ["7_0", "7_1", "7_[...]"]
    assert [rig.ids(text=it) for it in ("901", "902", "7_55")] == [["7_0"], ["7_1"], ["7_[...]"]]
    assert rig.live.job("7_[1-99]").job.id == "7"


def test_a_time_tells_a_job_from_a_later_one_of_its_id(rig):
    rig.tick(queue())
    rig.tick(queue(job(1, "failed")))
    rig.tick(queue(job(1, user="bob", submit_time=START + 1, start_time=START + 1)), after=60)
    assert [rig.live.job("1", at=START + it).job.user for it in (-10, 30)] == ["alice", "bob"]
    assert rig.live.job("1", at=START - 5000) is None


def test_my_events_outlast_anothers_array_and_come_folded_in_time_order(rig, monkeypatch):
    monkeypatch.setattr(events, "MAX_EVENTS", 100)
    rig.tick(queue())
    rig.tick(queue(job(1, "failed", user="bob")))
    rig.tick(queue(*(task(7, it, "completed", end_time=START - 20) for it in range(300))))

    def latest(offset=0, **filters):
        page = rig.live.events(limit=3, offset=offset, wanted=EventFilter(**filters))
        return [(it.type[4:], it.fields["job_id"], it.fields["tasks"] > 1) for it in page.events]

    assert latest() == [("ended", "1", False), ("ended", "7", True), ("started", "7", True)]
    assert [it[0] for it in latest(users=("BOB",))] == ["ended", "started", "submitted"]
    assert latest(2, users=("bob",)) == [("submitted", "1", False)]
    assert latest(jobs=("7",), types=("*ended",))[0] == ("ended", "7_299", False)


def test_a_silent_agent_is_listed_with_its_time_whatever_the_scheduler_says(rig):
    def report(*nodes, after, listed=("n1", "n2", "n3")):
        rig.now += after
        for node in nodes:
            rig.accept(replace(rig.publish(Health(version="1"), node=node), relayed=True))
            FakeNode(rig, node, gpus=0).report()
        capacity = Capacity(
            scheduler="slurm",
            nodes=tuple(
                Node(name=it, available=True, cpus=Supply(), memory_bytes=Supply()) for it in listed
            ),
        )
        rig.tick(*[capacity][: len(listed)], after=0)
        return {it.node: it.time for it in rig.live.health().nodes if not it.up}

    report("n1", "n2", "stray", after=0)
    silent = {"n2": START + 10, "n3": None, "stray": START + 10}
    assert report("n1", after=100) == silent
    assert report("n1", after=100, listed=()) == silent
    assert report("n1", "stray", after=10).keys() == {"n2", "n3"}


def test_old_drops_are_no_problem(rig):
    def recent(count, after):
        rig.tick(Health(version="1", drops=(Drops("json", "malformed", count),)), after=after)
        return [it.count for it in rig.live.health().nodes[0].recent_drops]

    assert [recent(1, 1), *(recent(1, 80) for _ in range(12)), recent(2, 1)][-3:] == [[1], [], [2]]


def test_a_bars_own_estimate_is_shown_until_there_is_a_rate_and_raises_no_alarm(rig):
    jobs = queue(job(1, time_limit=100))
    rig.tick(jobs, rig.meters({1: 100}, source="bar", elapsed=40, remaining=360))
    row = rig.live.job("1").job
    assert (row.bar_remaining_seconds, row.remaining_seconds, row.flags) == (360, None, ())
