"""From queues, facts and measurements to the history, and from there to a job's detail."""

from contextlib import closing

import pytest
from msgspec.structs import replace

from jobbus.jobs import Filters
from jobbus.model.privacy import Viewer
from jobbus.storage.history.writing import note_queue
from tests.support.history import DAY, HOUR, HistoryRig, accounted, all_runs, as_fact, store
from tests.support.jobs import job, queue, task, waiting_tasks
from tests.support.rig import START
from tests.support.usage import GIB, FakeNode, placed, run

BOB = Viewer(name="bob")


@pytest.fixture
def make_hub(tmp_path, location, cleanup):
    def make(name="hub", **options):
        return cleanup.enter_context(closing(HistoryRig(tmp_path / name, location, **options)))

    return make


@pytest.fixture
def hub(make_hub):
    return make_hub()


def measure(hub, nodes, running, rounds=12, memory=GIB):
    """Run it with one of each node's two GPUs busy, and then complete it."""
    for node in nodes:
        node.cores, node.work = {running.id: 3}, {0: (1.0, running.id)}
        node.group_fields = {
            running.id: {"memory_unreclaimable_bytes": memory, "memory_peak_bytes": memory}
        }
    for _ in range(rounds):
        run(hub, nodes, queue(running), hub.meters({running.id: hub.now - running.start_time}))
    for node in nodes:
        node.cores, node.work = {}, {}
    over = replace(running, state="ended", outcome="completed", end_time=hub.now)
    run(hub, nodes, queue(over), rounds=6)
    run(hub, nodes, queue(), rounds=6)


def two_nodes():
    return placed(1, "n1", "n2", indexes=(0, 1), start_time=START)


def test_a_measured_job_is_whole_after_a_restart(hub):
    measure(hub, [FakeNode(hub), FakeNode(hub, "n2")], two_nodes())
    before = hub.live.job("1")
    hub.restart()
    hub.tick(queue())
    after = hub.live.job("1")
    assert replace(after, now=before.now) == before
    assert hub.ids() == ["1"]
    assert (after.summary.cpu_efficiency, after.summary.gpus_used) == (0.75, 2)
    assert [it.name for it in after.nodes] == ["n1", "n2"]
    assert len(after.trend) >= 12
    assert after.attempts[0].progress == pytest.approx(0.11)
    row = hub.totals()["alice"]
    assert row["gpu_hours"] == pytest.approx(4 * 120 / HOUR, abs=1e-5)
    assert row["gpu_hours_wasted"] == pytest.approx(row["gpu_hours_observed"] / 2, rel=0.1)


def test_paired_hubs_give_the_figures_of_one_and_racks_add_up(make_hub):
    def figures(name, *nodes):
        hub = make_hub(name)
        measure(hub, [FakeNode(hub, it) for it in nodes], two_nodes())
        return hub.totals()["alice"]

    one = figures("rack1", "n1")
    assert figures("rack1-spare", "n1") == one
    both = figures("rack2", "n2")
    assert (both["jobs"], both["gpu_hours"]) == (1, one["gpu_hours"])
    assert both["gpu_hours_observed"] == pytest.approx(2 * one["gpu_hours_observed"], rel=1e-3)


def test_a_running_job_counts_up_to_the_last_poll(hub):
    hub.tick(queue(job(1, start_time=START, gpus=2)), after=HOUR)
    hub.tick(after=HOUR)
    row = hub.totals()["alice"]
    assert (row["jobs"], row["gpu_hours"]) == (0, 2)
    assert hub.live.history(Filters(), 10).jobs == ()


def test_a_job_whose_holdings_change_is_counted_step_by_step(make_hub):
    """As a workflow, or a Nomad job with several allocations. One of two hubs lags."""
    hub, lagging = make_hub(), make_hub("lagging")
    steps = [(10, {"cpus": 2}), (1, {"cpus": 4, "gpus": 8}), (5, {"state": "pending"}), (1, {})]
    steps.append((2, {"cpus": 1}))
    for each in (hub, lagging):
        waited = 0
        for hours, fields in steps:
            each.tick(queue(job(1, **fields, start_time=START)), after=waited * HOUR)
            waited = hours
    assert [hub.totals()["alice"][it] for it in ("cpu_hours", "gpu_hours")] == [24, 8]
    hub.tick(queue(job(1, "completed", start_time=START, end_time=START + 19 * HOUR)), after=DAY)
    assert [hub.totals()["alice"][it] for it in ("cpu_hours", "gpu_hours")] == [26, 8]
    assert hub.live.job("1").attempts[0].gpus == 8


def test_a_period_that_cuts_a_suspension_that_was_seen(hub):
    running = job(1, start_time=START, cpus=1)
    hub.tick(queue(running))
    hub.tick(queue(replace(running, state="suspended", suspended_since=START + HOUR)), after=HOUR)
    running = replace(running, suspended_seconds=2.0 * HOUR)
    hub.tick(queue(running), after=2 * HOUR)
    over = replace(running, state="ended", outcome="completed", end_time=START + 4 * HOUR)
    hub.tick(queue(over), after=HOUR)
    hours = [hub.totals(until=START + it * HOUR)["alice"]["cpu_hours"] for it in (1, 2, 3, 4)]
    assert hours == [1, 1, 1, 2]


@pytest.mark.parametrize("accounting_is_first", [True, False])
def test_accounting_puts_an_unknown_ending_right(hub, accounting_is_first):
    hub.tick(queue(job(1, name='say "hi"', cpus=1)))
    hub.restart()
    hub.now += DAY
    told = as_fact(accounted(1, end=START + HOUR - 40, outcome="timeout", name="say `hi`"))
    for event in [told, queue(), queue()] if accounting_is_first else [queue(), queue(), told]:
        hub.tick(event)
    row = hub.totals()["alice"]
    assert (row["jobs"], row["jobs_timeout"], row["cpu_hours"]) == (1, 1, 1)
    found = hub.live.job("1").job
    assert (found.outcome, found.name) == ("timeout", 'say "hi"')


def test_a_job_that_vanishes_holds_nothing_after_it_was_last_listed(hub):
    hub.tick(queue(job(1, start_time=START, cpus=1)), after=HOUR)
    hub.restart()
    for _ in range(3):
        hub.tick(queue(), after=DAY)
    row = hub.totals()["alice"]
    assert (row["jobs_unknown"], row["cpu_hours"]) == (1, 1)


def test_a_job_that_was_imported_under_slurms_name_for_the_cluster_counts_once(hub):
    store(hub.history, accounted(1, cluster="hpc"))
    with hub.history.writing() as db:
        note_queue(db, ("hpc", "slurm"), native_cluster="hpc")
    hub.tick(queue(job(1, "completed")))
    hub.tick(replace(as_fact(accounted(1)), native_cluster="hpc"))
    assert {name: it["jobs"] for name, it in hub.totals("cluster").items()} == {"lab": 1}


def test_the_queue_and_the_accounting_tell_of_the_same_attempts(hub):
    hub.tick(queue(job(1, cpus=1)))
    hub.tick(queue(job(1, "pending", attempt=1, submit_time=START + 1)))
    again = {"attempt": 1, "submit_time": START + 1, "start_time": START + 2, "cpus": 1}
    hub.tick(queue(job(1, **again)))
    assert [it.requeued for it in hub.live.job("1").attempts] == [True, False]
    hub.tick(queue(job(1, "failed", **again, end_time=START + 3)))
    first = accounted(1, end=START, outcome="node_failed")
    hub.tick(as_fact(first), as_fact(accounted(1, START + 2, START + 3, "failed")))
    attempts = [(it.outcome, it.run_seconds) for it in hub.live.job("1").attempts]
    assert attempts == [("node_failed", 40), ("failed", 1)]
    assert hub.totals()["alice"]["jobs"] == 1


def test_cancelled_arrays_push_out_nobodys_summary(hub):
    measure(hub, [FakeNode(hub)], placed(1, "n1", start_time=START))
    hub.tick(queue(*(waiting_tasks(it, (1, 10_000)) for it in (2, 3))))
    gone = (waiting_tasks(it, (1, 10_000), state="cancelled") for it in (2, 3))
    hub.tick(queue(*gone))
    hub.tick(queue())
    assert hub.live.job("1").summary.cpu_efficiency == 0.75
    assert hub.totals()["alice"]["jobs_cancelled"] == 20_000
    assert len(all_runs(hub.history)) == 3


def test_an_array_has_one_summary_with_its_spread(hub):
    tasks = [
        task(7, it, outcome, start_time=START - 10 - 60 * it, cpus=2)
        for it, outcome in [(1, "completed"), (2, "completed"), (9, "failed")]
    ]
    hub.tick(queue())
    hub.tick(queue(*tasks))
    hub.tick(queue())
    detail = hub.live.job("7")
    assert detail.tasks == {"completed": 2, "failed": 1}
    spread = detail.array.spread["run_seconds"]
    assert (spread.least, spread.median, spread.most, detail.array.cpu_hours) == (60, 120, 540, 0.4)


def test_advice_for_a_repeated_job_covers_its_largest_recent_run(hub):
    node, advice = FakeNode(hub, gpus=0), []
    for number, memory in enumerate([GIB, 3 * GIB, GIB], 1):
        measure(hub, [node], placed(number, "n1", start_time=hub.now), 40, memory)
        advice += [it for it in hub.live.job(str(number)).advice if "memory" in it]
    small, large, small_again = (it.rpartition("ask for")[2] for it in advice)
    assert small != large == small_again


def test_who_may_see_a_job_is_as_for_a_live_one(hub):
    def seen_by(viewer):
        ids = [it.id for it in hub.live.history(Filters(), 10, viewer=viewer).jobs]
        rows = hub.live.report(["user"], Filters(), viewer).rows
        found = [it for it in ("2", "1", "7") if hub.live.job(it, viewer=viewer)]
        return ids, sorted(it["user"] for it in rows), found

    hub.tick()
    store(hub.history, accounted("7_1"), accounted(1, progress=0.5), accounted(2, user="bob"))
    own, everyones = (["2"], ["bob"], ["2"]), (["2", "1", "7_1"], ["alice", "bob"], ["2", "1", "7"])
    assert seen_by(BOB) == own  # its queue has not said yet
    hub.tick(queue())
    assert seen_by(BOB) == everyones
    assert seen_by(replace(BOB, only_own=True)) == own
    assert hub.live.job("1", viewer=BOB).attempts[0].progress is None
    assert hub.live.job("1", viewer=Viewer(name="alice")).attempts[0].progress == 0.5
    hub.tick(queue(private=True))
    assert seen_by(BOB) == own
    assert seen_by(Viewer()) == ([], [], [])
    assert hub.live.report(["queue"], Filters(users=("alice",)), BOB).rows == ()


def test_series_are_kept_for_90_days_and_runs_for_their_retention(make_hub):
    hub = make_hub(retention=100 * DAY)
    measure(hub, [FakeNode(hub)], placed(1, "n1", start_time=START))
    hub.tick(queue(), after=91 * DAY)
    detail = hub.live.job("1")
    assert (detail.trend, detail.summary.cpu_efficiency) == ((), 0.75)
    hub.tick(queue(), after=10 * DAY)
    assert (hub.live.job("1"), hub.totals(), hub.ids()) == (None, {}, [])
