import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from jobbus.model import POLLS_UNTIL_GONE, Meter, Placement
from jobbus_plugins.processors.progress import rate, tracks
from tests.support.jobs import job, queue, task, waiting_tasks
from tests.support.rig import START

RATIO, REMAINING = "jobbus_job_progress_ratio", "jobbus_job_remaining_seconds"
SLACK = "jobbus_job_time_limit_slack_seconds"


def source(page, job_id="7"):
    return "".join(page.by("source", "jobbus_job_progress_info", job_id=job_id))


def rate_of(durations, work=10):
    track, time = None, 0
    for index, seconds in enumerate([0, *durations]):
        time += seconds
        reading = Meter(name="job", source="report", done=index * work, whole=True, time=time)
        track = tracks.advance(track, reading, time)
    assert len(track.points) <= rate.MAX_POINTS
    return rate.rate(track.points)


def test_the_rate_forgets_a_slow_start_and_follows_a_slow_down():
    assert rate_of([300, 60, 30, 15] + [10] * 20) == pytest.approx(1, rel=0.03)
    assert rate_of([10] * 200 + [20] * 8) == pytest.approx(0.5)


def test_the_rate_includes_pauses_that_recur():
    chance = random.Random(1)
    steps = [chance.uniform(9, 11) + 100 * (index % 20 == 19) for index in range(207)]
    assert rate_of(steps) == pytest.approx(10 / 15, rel=0.03)


@given(st.lists(st.floats(0.01, 1e5), min_size=1, max_size=70))
def test_the_rate_lies_between_the_slowest_and_the_fastest(durations):
    assert 10 / max(durations) * 0.999 <= rate_of(durations) <= 10 / min(durations) * 1.001


def test_a_resumed_run_is_judged_by_its_rise_and_only_with_three_readings(run):
    page = run.count([900, 905])
    assert (page.value(RATIO), source(page), page.value(REMAINING)) == (0.905, "report", None)
    page = run.count([910])
    assert (page.value(REMAINING), page.value(SLACK)) == (180, 3600 - 30 - 180)
    assert page.value("jobbus_job_meter_rate", meter="job") == 0.5


def test_half_a_minute_is_too_thin_for_an_estimate_of_days(run):
    assert run.count([1, 2, 3], total=100_000).value(REMAINING) is None
    assert run.count(range(4, 40), total=100_000).value(REMAINING) == pytest.approx(999_610)


def test_a_new_total_or_a_fall_starts_the_rate_again(run):
    run.count([10, 20, 30], total=100)
    assert run.count([600, 610]).value(REMAINING) is None
    assert run.count([620]).value(REMAINING) == 380
    assert run.count([5, 7]).value(REMAINING) is None
    assert run.count([9, 11, 13]).value(REMAINING) == 4935


@pytest.mark.parametrize(("done", "total"), [(5, 0), (7, 5), (3, None)])
def test_a_count_that_makes_no_fraction_is_only_a_meter(run, done, total):
    page = run.poll(run.meter(done, total))
    assert (page.value(RATIO), page.value("jobbus_job_meter_done")) == (None, done)


def test_a_report_beats_a_bar_which_beats_steps_and_an_epochs_bar_is_nothing(run):
    meters = [
        run.meter(1, 10, "epoch", "bar", whole=False),
        run.meter(2, 10, "steps", "steps"),
        run.meter(3, 10, "train", "bar"),
        run.meter(4, 10),
    ]
    pages = [run.poll(*meters[:count]) for count in (1, 2, 3, 4)]
    assert [(source(page), page.value(RATIO)) for page in pages] == [
        ("", None),
        ("steps", 0.2),
        ("bar", 0.3),
        ("report", 0.4),
    ]


def test_a_bar_that_goes_round_again_was_an_epochs(run):
    assert run.count([300, 600, 950], name="bar", source="bar").value(RATIO) == 0.95
    assert run.count([100, 400, 700], name="bar", source="bar").value(RATIO) is None


def test_a_bar_that_finished_early_was_a_stages(run):
    loaded = run.meter(8, 8, "shards", "bar", elapsed=9)
    assert run.poll(loaded).value(RATIO) == 1
    assert run.poll(loaded).value(RATIO) is None


def test_a_jobs_only_named_report_stands_for_it(run):
    train = run.meter(5, 10, "train", whole=False)
    assert run.poll(train).value(RATIO) == 0.5
    assert run.poll(train, run.meter(1, 4, "test", whole=False)).value(RATIO) is None


def test_a_bars_own_clock_corrects_for_output_that_was_held_back(run):
    for elapsed in (10, 13, 29, 31):
        page = run.poll(run.meter(2 * elapsed, name="bar", source="bar", elapsed=elapsed))
    assert page.value(REMAINING) == 500 - 40


def test_an_estimate_survives_a_restart_but_not_a_requeue(run):
    run.count([10, 20, 30])
    run.rig.restart()
    assert run.count([40]).value(REMAINING) == 960
    run.fields |= {"attempt": 1, "start_time": run.rig.now + 5}
    assert run.count([40]).value(RATIO) is None  # left by the attempt before
    assert run.count([50]).value(REMAINING) is None


def test_meters_known_by_a_cgroup_go_to_the_job_as_its_queue_spells_it(run):
    run.entry = {"scheduler": "slurm", "key": "1007"}
    run.fields["placements"] = (Placement("n1", ("1007",)),)
    assert run.count([5]).by("job_id", RATIO) == {"7": 0.005}
    assert "jobbus_job_meter" not in run.poll(run.meter(6), state="completed").text


def test_an_unreadable_log_is_shown_for_the_job(run):
    run.entry["problem"] = "permission_denied"
    assert run.poll().by("reason", "jobbus_job_log_unreadable") == {"permission_denied": 1}


def test_an_arrays_tasks_are_its_steps_also_once_slurm_forgets_them(rig):
    rig.tick(queue(waiting_tasks(5, (0, 9))))
    for index in (1, 2, 3, 4):
        page = rig.tick(queue(task(5, index), waiting_tasks(5, (index + 1, 9))), after=60)
    assert (page.value(RATIO, job_id="5"), source(page, "5")) == (0.4, "steps")
    assert page.value(REMAINING, job_id="5") == 360
    assert not rig.tick(queue(task(5, 9, "completed"))).select(RATIO)


def test_nothing_is_kept_of_an_array_that_has_left_the_queue(rig):
    def kept():
        return [row for row in rig.journal.all_state() if row[0] == "progress"]

    rig.tick(queue(task(5, 0), waiting_tasks(5, (1, 9))))
    assert kept()
    rig.restart()
    for _ in range(POLLS_UNTIL_GONE):
        rig.tick(queue())
    assert not kept()


def after_runs(rig, durations, outcome="completed", **fields):
    """Return the page for a job that is 100 s into its run, after those."""
    rig.tick(queue())
    ended = [
        job(100 + number, outcome, start_time=START - seconds, end_time=START, **fields)
        for number, seconds in enumerate(durations)
    ]
    rig.tick(queue(*ended))
    rig.restart()
    return rig.tick(queue(job(7, start_time=rig.now + 1 - 100, **fields)))


def test_earlier_runs_give_an_estimate(rig):
    page = after_runs(rig, [390, 400, 410, 5000, 400])
    assert (source(page), page.value(RATIO), page.value(REMAINING)) == ("history", 0.25, 300)
    page = rig.tick(queue(job(8, gpus=4), job(9, user="bob")))
    assert not page.select(RATIO)


@pytest.mark.parametrize(
    "case",
    [
        {"durations": [400]},
        {"durations": [200, 900]},
        {"durations": [50, 60]},
        {"durations": [400, 400], "name": "wrap"},
        {"durations": [400, 400], "outcome": "failed"},
    ],
)
def test_earlier_runs_that_are_no_guide(rig, case):
    assert not after_runs(rig, **case).select(REMAINING)


def test_the_schedulers_estimate_serves_until_there_are_earlier_runs(make_rig):
    fields = {"template": "etl", "expected_seconds": 1000}
    page = after_runs(make_rig(), [400], **fields)
    assert (source(page), page.value(REMAINING)) == ("scheduler", 900)
    assert after_runs(make_rig(), [400, 400], **fields).value(REMAINING) == 300


def test_two_passes_over_the_data_do_not_spoil_the_bar_after_them(run):
    run.count([10, 20, 5, 20], total=20, name="bar", source="bar")
    assert run.count([100], name="bar", source="bar").value(RATIO) == 0.1


def test_a_finished_bar_gives_way_once_another_meter_moves(run):
    prepared = run.meter(8, 8, "bar", "bar", elapsed=600)
    assert run.poll(prepared).value(RATIO) == 1
    assert run.poll(prepared, run.meter(1, 9, "epoch", "bar", whole=False)).value(RATIO) is None


def test_a_report_that_goes_round_again_was_an_epochs(run):
    assert run.count([500, 1000, 100, 200, 300]).value(RATIO) is None


def test_an_array_that_one_reply_leaves_out_keeps_its_finished_tasks(rig):
    rig.tick(queue(task(5, 0), waiting_tasks(5, (1, 9))))
    rig.tick(queue())
    page = rig.tick(queue(task(5, 8), waiting_tasks(5, (9, 9))))
    assert page.value("jobbus_job_progress_ratio", job_id="5") == 0.8
