from contextlib import closing
from typing import get_args

import msgspec
import pytest
from msgspec.structs import replace

from jobbus.jobs import (
    AmbiguousJobError,
    JobDetail,
    JobQuery,
    LiveJobs,
    LiveJobsSink,
    Sort,
    events,
    past,
    trends,
)
from jobbus.model import Health, JobMeters, Meter, PluginStatus, Progress
from jobbus.model.privacy import Viewer
from jobbus.plugin import Batch
from jobbus.testing import check_sink
from tests.support.jobs import job, queue, task, waiting_tasks
from tests.support.live_jobs import LiveJobsRig
from tests.support.rig import START
from tests.support.usage import GIB, FakeNode, placed, run

BOB = Viewer(name="bob", only_own=True)


@pytest.fixture
def make_rig(tmp_path, cleanup):
    return lambda config="": cleanup.enter_context(closing(LiveJobsRig(tmp_path, config)))


def train(rig, node, jobs, rounds):
    """Job 1 makes a step a second."""
    for _ in range(rounds):
        meters = rig.meters({1: rig.now - START}, message="loss 0.3")
        run(rig, [node], jobs, meters)


def test_a_job_in_full(rig):
    node = FakeNode(rig)
    node.cores, node.work = {"1": 3}, {0: (0.8, "1")}
    train(rig, node, queue(placed(1, "n1", indexes=(0, 1), time_limit=900)), rounds=30)

    detail = rig.live.job("1")
    row = detail.job
    assert rig.live.jobs().jobs == (row,)
    assert (detail.now, row.progress, row.progress_source) == (START + 300, 0.29, "report")
    assert (row.rate, row.cpu_ratio, row.memory_ratio) == pytest.approx((1, 0.75, 0.25))
    assert (row.gpu_ratio, row.idle_gpus) == (0.4, 1)
    assert row.slack_seconds < -600
    assert row.flags == ("will_be_cut_off", "idle_gpus")
    assert [(it.name, it.done, it.message) for it in detail.meters] == [("steps", 290, "loss 0.3")]
    assert [(it.name, it.cpus, it.cpu_seconds) for it in detail.nodes] == [("n1", 4, 900)]
    gpus = [(it.uuid, it.utilization, it.idle_seconds) for it in detail.gpus]
    assert gpus == [("n1-gpu0", 0.8, 0), ("n1-gpu1", 0, 290)]
    assert [it.progress for it in detail.trend] == [step / 100 for step in range(30)]
    assert msgspec.json.decode(msgspec.json.encode(detail), type=JobDetail) == detail


def test_page_cache_does_not_bring_a_job_near_its_memory_limit(rig):
    node = FakeNode(rig)
    node.cores = {"1": 1, "2": 1}
    full = {"memory_limit_bytes": 8 * GIB, "memory_working_set_bytes": 8 * GIB}
    node.group_fields = {"1": full, "2": full | {"memory_unreclaimable_bytes": 15 * GIB // 2}}
    run(rig, [node], queue(placed(1, "n1"), placed(2, "n1")))
    assert rig.ids(flags=("near_memory_limit",)) == ["2"]
    assert rig.ids() == ["2", "1"]


def test_a_stall_and_an_unreadable_log_are_flagged(rig):
    jobs = queue(job(1), job(2))
    train(rig, FakeNode(rig), jobs, rounds=5)
    blind = JobMeters(scheduler="slurm", job_id="2", problem="permission")
    still = Progress((*rig.meters({1: 40}).jobs, blind))
    for _ in range(30):
        rig.tick(jobs, still, after=60, node="poller")
    assert [it.flags for it in rig.live.jobs().jobs] == [("stalled",), ("log_unreadable",)]
    assert rig.live.job("2").log_problem == "permission"


def test_a_limit_on_series_cuts_no_view(make_rig):
    rig = make_rig("processors: {cardinality: {max_jobs: 1}}")
    rig.tick(queue(job(1), job(2), job(3)), rig.meters({1: 100, 2: 200, 3: 300}))
    assert [it.progress for it in rig.live.jobs().jobs] == [0.1, 0.2, 0.3]


def test_filters_counts_and_pages(rig):
    jobs = [job(10), job(9, user="bob", name="Big Model"), job(11, "pending", queue="gpu,short")]
    rig.tick(queue(job(8, "failed"), *jobs))
    assert rig.ids() == ["9", "10", "11", "8"]
    assert rig.ids(users=("bob",)) == rig.ids(text="model BIG") == ["9"]
    assert rig.ids(queues=("short",)) == ["11"]
    assert rig.ids(cluster="other") == []
    found = rig.live.jobs(JobQuery(users=("alice",), states=("running", "ended"), offset=1))
    assert (found.total, [it.id for it in found.jobs]) == (2, ["8"])
    assert found.states == {"running": 1, "pending": 1, "ended": 1}
    assert rig.ids(sort="id", descending=True, limit=2) == ["11", "10"]


def test_what_is_unknown_sorts_last_either_way(rig):
    rig.tick(queue(job(1), job(2), job(3), job(4, "pending")), rig.meters({2: 500, 3: 100}))
    assert rig.ids(sort="progress") == ["3", "2", "1", "4"]
    assert rig.ids(sort="progress", descending=True) == ["2", "3", "1", "4"]
    for sort in get_args(Sort):
        assert sorted(rig.ids(sort=sort)) == ["1", "2", "3", "4"]


def test_an_ended_job_outlasts_its_record_but_not_its_id(rig):
    node, running = FakeNode(rig), placed(1, "n1", start_time=START)
    node.cores = {"1": 0.5}
    run(rig, [node], queue(running), rounds=12)
    node.cores = {}
    run(rig, [node], queue(replace(running, state="ended", outcome="completed", end_time=rig.now)))
    run(rig, [node], queue())

    detail = rig.live.job("1")
    assert (detail.job.outcome, detail.job.cpus, detail.job.cpu_ratio) == ("completed", 4, 0.125)
    assert detail.summary.cpu_efficiency == 0.125
    assert detail.summary_lines[0] == ("CPU", "1m, 0.5 cores on average, 12% of 4 CPUs")
    assert detail.advice[0].startswith("ask for 1 CPU (not 4)")
    assert len(detail.trend) == 12

    rig.tick(queue(job(1, "failed", user="bob", submit_time=rig.now, start_time=rig.now)))
    again = rig.live.job("1")
    assert (rig.ids(), again.job.user, again.summary, again.trend) == (["1"], "bob", None, ())


def test_a_job_that_was_cut_off_gets_advice_without_measurements(rig):
    rig.tick(queue(job(1, "timeout", time_limit=600)))
    assert rig.live.job("1").advice == ("ask for more time than 10m: it was cut off",)


def test_a_job_that_only_its_cgroup_reveals(rig):
    node = FakeNode(rig, scheduler="docker")
    node.cores = {"db": 1}
    run(rig, [node])
    (row,) = rig.live.jobs().jobs
    assert (row.scheduler, row.id, row.state, row.nodes) == ("docker", "db", "running", 1)
    node.cores = {}
    run(rig, [node], rounds=3)
    assert rig.live.job("db").job.state == "ended"


def test_an_array_is_found_whole_and_by_task(rig):
    tasks = task(6, 0, "completed"), task(6, 1, native_id="8"), waiting_tasks(6, (2, 3))
    rig.tick(queue(*tasks))
    assert rig.ids() == ["6_1", "6_[...]", "6_0"]
    whole = rig.live.job("6").job
    assert (whole.state, whole.user, whole.progress) == ("running", "alice", 0.25)
    assert [rig.live.job(it).job.id for it in ("6_3", "8")] == ["6_[...]", "6_1"]
    assert rig.live.job("6_4") is None
    assert rig.live.job("6").tasks == {"pending": 2, "running": 1, "completed": 1}
    assert rig.live.job("6_1").tasks == {}


def test_an_id_in_two_clusters_is_ambiguous_only_to_those_who_see_both(rig):
    rig.tick(queue(job(1)))
    rig.tick(queue(job(1, user="bob")), cluster="beta")
    with pytest.raises(AmbiguousJobError, match=r"beta \(slurm\), lab \(slurm\)"):
        rig.live.job("1")
    assert rig.live.job("1", cluster="beta") == rig.live.job("1", viewer=BOB)
    assert rig.live.job("1", cluster="lab", viewer=BOB) is None


def test_events_follow_on_and_say_what_was_missed(make_rig, monkeypatch):
    monkeypatch.setattr(events, "MAX_EVENTS", 4)
    rig = make_rig()
    rig.tick(queue())
    rig.tick(queue(*(job(it, "pending", user="bob" if it == 5 else "al") for it in range(1, 7))))

    def read(*arguments, **options):
        page = rig.live.events(*arguments, **options)
        return "".join(it.fields["job_id"] for it in page.events), page.last, page.missed

    assert read(1, limit=3) == ("345", 5, 1)
    assert read(5) == ("6", 6, 0)
    assert read(6) == ("", 6, 0)
    assert read(-2) == ("56", 6, 0)
    assert read(99) == read() == ("3456", 6, 0)
    assert read(1, viewer=BOB) == ("5", 6, 0)


def test_a_reader_keeps_its_place_while_the_journal_is_read_again():
    live = LiveJobs()
    assert live.events(after=500).last == 500
    live.update(Batch(ready=False))
    assert live.events(after=500).last == 500
    live.update(Batch(ready=True))
    assert live.events(after=500).last == 0


def test_memory_is_bounded(rig, monkeypatch):
    monkeypatch.setattr(past, "MAX_RECENT", 2)
    monkeypatch.setattr(trends, "MAX_POINTS", 8)
    rig.tick(queue())
    rig.tick(queue(job(2, "failed"), job(3, "failed"), job(4, "failed")), node="poller")
    train(rig, FakeNode(rig), queue(job(1)), rounds=50)
    assert len(rig.ids(states=("ended",))) == 2
    assert [rig.live.job(it).job.outcome for it in "234"] == ["failed"] * 3
    times = [it.time - START for it in rig.live.job("1").trend]
    assert len(times) <= 8
    assert times[0] < 20
    assert times[-1] > 400


def test_health_puts_trouble_first(rig):
    def report(node, error=""):
        plugins = (PluginStatus(role="collector", name="nvml", cluster="lab", error=error),)
        sent = Health(version="1", plugins=plugins)
        rig.accept(replace(rig.publish(sent, node=node), relayed=True))

    report("silent")
    rig.tick()
    rig.now += 100
    report("fine")
    report("ill", "no driver")
    rig.tick()
    nodes = [(it.node, it.up, [p.error for p in it.plugins]) for it in rig.live.health().nodes]
    assert nodes == [("silent", False, []), ("ill", True, ["no driver"]), ("fine", True, [""])]


def test_the_sink_keeps_the_contract():
    check_sink(LiveJobsSink, [[queue(job(1))], [queue(job(1, "failed"))]])


def test_a_job_that_vanishes_keeps_its_record(make_rig):
    rig = make_rig()
    rig.tick(queue(job(1, cpus=4, time_limit=600)))
    for _ in range(3):
        rig.tick(queue())
    view = rig.live.job("1").job
    assert (view.outcome, view.start_time, view.cpus) == ("unknown", START - 40, 4)


@pytest.mark.parametrize("attempt", [0, 1])
def test_a_summary_is_not_shown_for_a_later_job_with_its_id(make_rig, attempt):
    rig = make_rig()
    node = FakeNode(rig)
    node.cores["1"] = 1
    run(rig, [node], queue(placed(1, "n1", attempt=attempt)), rounds=2)
    ended = placed(1, "n1", state="completed", attempt=attempt)
    rig.tick(queue(ended))
    assert rig.live.job("1").summary
    later = replace(ended, submit_time=START, start_time=START + 1, end_time=START + 2)
    rig.live.update(Batch(snapshots=[rig.publish(queue(later))]))
    assert rig.live.job("1").summary is None


def test_a_workflow_shows_its_labels_and_the_meters_that_its_pods_report(make_rig):
    rig = make_rig()
    workflow = placed("ml/train", "n1", key="pod-1", attributes=(("team", "vision"),))
    meter = Meter(name="epochs", source="report", done=3, time=rig.now, message="loss 0.3")
    progress = Progress((JobMeters(scheduler="kubernetes", key="pod-1", meters=(meter,)),))
    rig.tick(queue(workflow, scheduler="argo", runs_in="kubernetes"), progress)
    detail = rig.live.job("ml/train")
    assert [(it.name, it.done, it.message) for it in detail.meters] == [("epochs", 3, "loss 0.3")]
    assert (detail.attributes, rig.ids()) == ({"team": "vision"}, ["ml/train"])
