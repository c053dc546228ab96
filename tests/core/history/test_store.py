"""Runs in, and totals out."""

import time
from collections import Counter
from contextlib import closing
from datetime import datetime

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from jobbus.jobs import Filters, LiveJobs
from jobbus.jobs.past import PastJobs
from jobbus.model import NodeTotals
from jobbus.storage.history import History, HistoryError, schema, writing
from tests.support.history import DAY, HOUR, accounted, all_runs, report, store
from tests.support.rig import START

MIDNIGHT = START // DAY * DAY


@pytest.fixture
def history(location):
    with closing(History(location)) as history:
        yield history


def ended(history, limit=100, **filters):
    return [
        it.id for it in LiveJobs(past=PastJobs(history)).history(Filters(**filters), limit).jobs
    ]


_MOMENTS = st.integers(0, 5 * 48).map(lambda it: MIDNIGHT + it * 1800)
_JOBS = st.tuples(
    _MOMENTS,
    st.sampled_from([0, 60, 1800, 7 * HOUR, 3 * DAY]),
    st.sampled_from(["alice", "bob"]),
    st.sampled_from([("n1",), ("n2",), ("n1", "n2")]),
)


@settings(max_examples=25, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.lists(_JOBS, min_size=1, max_size=12), _MOMENTS, st.integers(1, 200), st.randoms())
def test_any_period_has_the_hours_that_lie_in_it(history, jobs, since, half_hours, dice):
    until = since + 1800 * half_hours
    runs = [
        accounted(number, start, start + seconds, user=user, nodes=nodes, gpus=2)
        for number, (start, seconds, user, nodes) in enumerate(jobs)
    ]
    with history.writing() as db:
        db.execute("DELETE FROM runs")
        db.execute("DELETE FROM days")
    # Each is first stored with a wrong end, as a queue might have it, and then twice.
    store(history, *(replace(it, end_time=it.end_time + DAY, accounted=False) for it in runs))
    store(history, *dice.sample(runs, len(runs)))
    store(history, *runs)

    hours, endings, node_hours = Counter(), Counter(), Counter()
    for run in runs:
        inside = 2 * max(0, min(run.end_time, until) - max(run.start_time, since)) / HOUR
        hours[run.user] += inside
        node_hours.update(dict.fromkeys(run.nodes, inside / len(run.nodes)))
        endings[run.user] += since <= run.end_time < until

    def summed(by, column):
        sums = Counter()
        for key, row in report(history, by, since=since, until=until).items():
            sums[key.partition(",")[0]] += row[column]
        return +sums

    for by in ("user", "user,name", "user,day", "user,month,account"):
        assert summed(by, "gpu_hours") == pytest.approx(+hours, abs=1e-4)
        assert summed(by, "jobs") == +endings
    assert summed("node", "gpu_hours") == pytest.approx(+node_hours, abs=1e-4)


def test_a_requeue_is_hours_but_no_job(history):
    first = accounted(1, START, START + HOUR, "preempted", gpus=4)
    second = accounted(1, START + 2 * HOUR, START + 3 * HOUR, submit_time=START + HOUR, gpus=4)
    store(history, first)
    assert report(history)["alice"]["jobs_preempted"] == 1
    store(history, second)
    row = report(history)["alice"]
    assert (row["jobs"], row["jobs_completed"], row["gpu_hours"]) == (1, 1, 8)
    assert [(it.attempt, it.requeued) for it in all_runs(history)] == [(0, True), (1, False)]


def test_an_id_that_is_used_again_is_another_job(history):
    store(history, accounted(1, outcome="preempted"), accounted(1, START + DAY, START + DAY + 5))
    assert report(history)["alice"]["jobs"] == 2
    assert len(LiveJobs(past=PastJobs(history)).job("1").attempts) == 1


def test_suspended_time_is_not_held(history):
    store(history, accounted(1, START, START + 3 * HOUR, suspended_seconds=2.0 * HOUR))
    assert report(history)["alice"]["cpu_hours"] == 1


def test_a_silent_node_is_not_waste_and_what_was_not_measured_is_unknown(history):
    seen = NodeTotals(node="n1", gpu_observed_seconds=HOUR, gpu_busy_seconds=HOUR / 4)
    store(history, accounted(1, START, START + HOUR, gpus=2, nodes=("n1", "n2"), usage=(seen,)))
    row = report(history)["alice"]
    columns = ("gpu_hours", "gpu_hours_observed", "gpu_hours_busy", "gpu_hours_wasted")
    assert [row[it] for it in columns] == [2, 1, 0.25, 0.75]
    assert row["cpu_hours_used"] is row["gpu_energy_kwh"] is None
    by_node = report(history, "node")
    assert [by_node[it]["gpu_hours_wasted"] for it in ("n1", "n2")] == [0.75, None]
    assert report(history, until=START + HOUR / 2)["alice"]["gpu_hours_wasted"] == 0.375


def test_days_are_local_also_when_the_clocks_change(history, monkeypatch, cleanup):
    cleanup.callback(time.tzset)
    cleanup.callback(monkeypatch.undo)
    monkeypatch.setenv("TZ", "CET-1CEST,M3.5.0,M10.5.0/3")
    time.tzset()
    start, end = (datetime(2026, *it).timestamp() for it in [(10, 24, 12), (11, 1, 6)])
    store(history, accounted(1, start, end))
    hours = {day: row["cpu_hours"] for day, row in report(history, "day").items()}
    assert [hours[f"2026-10-{it}"] for it in (24, 25, 26)] == [12, 25, 24]
    months = {
        month: (it["cpu_hours"], it["jobs"]) for month, it in report(history, "month").items()
    }
    assert months == {"2026-10": (181, 0), "2026-11": (6, 1)}


def test_filters(history):
    store(
        history,
        accounted(1, end=START + 1, name="a_b 100%", nodes=("n1", "n10")),
        accounted(2, end=START + 2, name="axb 100x", user="bob", outcome="oom"),
        accounted(3, end=START + 3, name="A\0'?", account="bio", queue="cpu", nodes=("n10",)),
        accounted(4, end=START + 4, cluster="other"),
    )
    assert ended(history) == ["4", "3", "2", "1"]
    assert ended(history, limit=1, users=("bob", "carol")) == ["2"]
    assert ended(history, names=("a_b 100%",)) == ["1"]
    assert ended(history, names=("a*",)) == ["2", "1"]
    assert ended(history, names=("*'?",)) == ended(history, accounts=("bio",)) == ["3"]
    assert ended(history, nodes=("n10",)) == ["3", "1"]
    assert ended(history, outcomes=("oom",), queues=("gpu",)) == ["2"]
    assert ended(history, cluster="other") == ["4"]
    assert ended(history, since=START + 2, until=START + 4) == ["3", "2"]
    assert report(history, "cluster", nodes=("n10",))["lab"]["jobs"] == 2


def test_tasks_that_never_started_share_a_row_and_count_once(history):
    def cancelled(name, first, last):
        fields = {"indexes": ((first, last),), "tasks": last - first + 1}
        return accounted(name, None, START, "cancelled", **fields)

    store(history, accounted("7_0"), *(cancelled(f"7_{it}", it, it) for it in range(1, 500)))
    store(history, cancelled("7_[400-9999]", 400, 9999), cancelled("7_[0-9]", 0, 9))
    assert len(all_runs(history)) == 2
    row = report(history)["alice"]
    assert (row["jobs_completed"], row["jobs_cancelled"]) == (1, 9999)
    assert LiveJobs(past=PastJobs(history)).job("7_5000").job.outcome == "cancelled"


def test_tasks_that_are_cancelled_later_do_not_move_the_earlier_ones(history):
    store(history, accounted("7_[1-50]", None, START, "cancelled", indexes=((1, 50),)))
    store(history, accounted("7_51", None, START + 3 * DAY, "cancelled"))
    assert [it["jobs"] for it in report(history, "day").values()] == [50, 1]


def test_retention_takes_old_runs_out_of_the_totals_too(history):
    store(history, accounted(1, START - 9 * DAY, START - 8 * DAY), accounted(2, user="bob"))
    with history.writing() as db:
        writing.delete_old_runs(db, START - DAY)
    assert (list(report(history)), ended(history)) == (["bob"], ["2"])


def test_a_write_that_fails_leaves_nothing(history):
    def fail_midway():
        with history.writing() as db:
            writing.write(db, [accounted(2)])
            db.execute("SELECT nonsense")

    store(history, accounted(1))
    with pytest.raises(HistoryError, match="nonsense"):
        fail_midway()
    store(history, accounted(3))
    assert report(history)["alice"]["jobs"] == 2


def test_a_newer_schema_is_refused_and_left_alone(history, location, monkeypatch):
    with monkeypatch.context() as later:
        later.setattr(schema, "VERSION", schema.VERSION + 1)
        store(history, accounted(1))
        history.close()
    before = location.path and location.path.read_bytes()
    for use in (lambda: store(history, accounted(2)), lambda: report(history), history.check):
        with pytest.raises(HistoryError, match="is newer than ours, 1: upgrade jobbus"):
            use()
    assert before == (location.path and location.path.read_bytes())
    monkeypatch.setattr(schema, "VERSION", schema.VERSION + 1)
    assert ended(history) == ["1"]


def test_names_that_are_hidden_and_names_that_are_not_share_no_history(history, location):
    store(history, accounted(1))
    with closing(History(location, hiding="abc")) as hiding:
        for use in (lambda: store(hiding, accounted(2)), lambda: report(hiding)):
            with pytest.raises(HistoryError, match="another `hide`"):
                use()
