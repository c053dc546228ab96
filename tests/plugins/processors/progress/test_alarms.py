import pytest

from jobbus.model import JobMeters, JobStalled, Progress, ProgressFact
from tests.support.jobs import queue
from tests.support.rig import START
from tests.support.usage import FakeNode, placed

STALLED, LATE = "jobbus_job_stalled", "jobbus_job_will_miss_limit"


def announced(run):
    return [(fact.kind, fact.episode) for fact in run.rig.facts(ProgressFact)]


def test_a_job_that_cannot_finish_is_announced_once_and_so_is_its_recovery(run):
    page = run.count(range(10))
    assert page.value("jobbus_job_time_limit_slack_seconds") < 0
    assert (page.value(LATE), announced(run)) == (0, [])
    run.count(range(10, 30))
    run.rig.restart()
    assert run.count(range(30, 40)).value(LATE) == 1
    assert run.count(range(50, 400, 10)).value(LATE) == 0
    assert announced(run) == [("job_will_miss_limit", 1), ("job_back_on_time", 1)]


def test_a_slow_start_raises_no_alarm(run):
    run.count([0, 1, 2, 3, 4, 6, 9, *range(14, 300, 5)])
    assert not announced(run)


@pytest.mark.parametrize("settings", ["", "resumable: tr*"])
def test_a_resumable_job_is_never_cut_off(start_run, settings):
    run = start_run(settings)
    run.entry["resumable"] = not settings
    page = run.count(range(40))
    assert page.value("jobbus_job_remaining_seconds") > 3600
    assert (page.value("jobbus_job_time_limit_slack_seconds"), announced(run)) == (None, [])


def test_a_stall_is_judged_against_the_jobs_own_rhythm(start_run):
    run = start_run("stall_after: 60s", time_limit=None)
    run.count([1, 2, 3])
    assert run.count([3] * 6).value(STALLED) == 0
    page = run.count([3] * 3)
    assert (page.value(STALLED), page.value("jobbus_job_remaining_seconds")) == (1, None)
    assert run.count([4]).value(STALLED) == 0
    assert run.count([4] * 30).value(STALLED) == 0  # three times its longest silence
    assert run.count([4]).value(STALLED) == 1
    assert announced(run) == [("job_stalled", 1), ("job_moving_again", 1), ("job_stalled", 2)]


def test_what_is_no_stall(start_run):
    def after(*values, **fields):
        return start_run("stall_after: 20s").count([*values, *values[-1:] * 20], **fields)

    assert after(1, 2, 3).value(STALLED) == 1
    assert after(1).value(STALLED) is None
    assert after(998, 999, 1000).value(STALLED) == 0
    assert after(1, 2, 3, source="steps").value(STALLED) is None
    assert after(1, 2, 3, source="bar", total=None).value(STALLED) == 0


def test_an_evaluation_is_a_sign_of_life(start_run):
    run = start_run("stall_after: 20s")
    run.count([1, 2, 3])
    for done in range(20):
        page = run.poll(run.meter(3), run.meter(done, 50, "eval", "bar", whole=False))
    assert page.value(STALLED) == 0


def test_neither_suspension_nor_a_silent_collector_is_a_stall(start_run):
    run = start_run("stall_after: 20s")
    run.count([10, 20, 30])
    for _ in range(20):
        run.poll(run.meter(30), state="suspended")
    page = run.count([30, 40, 50, 60])
    assert page.value("jobbus_job_time_limit_slack_seconds") == 3600 + 200 - 270 - 940
    for _ in range(20):
        run.poll()
    assert run.count([70]).value(STALLED) == 0
    assert not announced(run)


def test_a_stall_has_the_gpu_figures_beside_it(start_run):
    run = start_run("stall_after: 20s")
    node = FakeNode(run.rig)
    node.work, node.gpu_fields = {0: (1.0, "7")}, {0: {"power_watts": 80, "power_limit_watts": 400}}
    for done in [1, 2, *[3] * 6]:
        meters = JobMeters(scheduler="slurm", job_id="7", meters=(run.meter(done),))
        node.report()
        run.rig.tick(queue(placed(7, "n1", indexes=(0,))), Progress((meters,)), after=10)
    (stall,) = run.rig.facts(JobStalled)
    assert (stall.gpu_utilization, stall.gpu_power_ratio, stall.idle_gpus) == (1, 0.2, 0)
    assert (stall.user, stall.progress, stall.silent_seconds) == ("alice", 0.003, 40)


def test_one_long_pause_raises_no_alarm(start_run):
    run = start_run(time_limit=1200)
    run.count([*range(10, 200, 10), *[200] * 12, *range(210, 1000, 10)])
    assert not announced(run)


def test_an_alarm_is_withdrawn_when_its_bar_proves_to_be_an_epochs(run):
    assert run.count(range(30), name="bar", source="bar").value(LATE) == 1
    assert not run.count(range(30), name="bar", source="bar", whole=False).value(LATE)
    assert announced(run) == [("job_will_miss_limit", 1), ("job_back_on_time", 1)]


def test_a_suspension_before_the_first_poll_moves_the_limit(start_run):
    run = start_run(start_time=START - 10_800, time_limit=7200, suspended_seconds=7500)
    page = run.count(range(100, 200, 10))
    left = 3900 - (run.rig.now - START)
    remaining = page.value("jobbus_job_remaining_seconds")
    assert page.value("jobbus_job_time_limit_slack_seconds") == pytest.approx(left - remaining)


@pytest.mark.parametrize(("total", "polls"), [(1000, 12), (10, 120)])
def test_a_first_step_may_take_longer_but_not_for_ever(start_run, total, polls):
    run = start_run("stall_after: 20s")
    run.count([1, 2, 3, 4], total=4, name="load", source="bar", whole=False)
    opened = {"total": total, "name": "bar", "source": "bar", "elapsed": 0}
    assert run.count([0] * (polls + 1), **opened).value(STALLED) == 0
    assert run.count([0], **opened).value(STALLED) == 1


@pytest.mark.parametrize("caveat", ["buffered", "uneven", "last"])
def test_a_meter_that_is_known_to_pause_never_stalls(start_run, caveat):
    page = start_run("stall_after: 20s").count([1, 2, *[3] * 20], caveat=caveat)
    assert page.value(STALLED) == 0


@pytest.mark.parametrize(
    ("uses", "outliers"),
    [((1, 1, 0, 1), [2]), ((0, 1, 0, 0), [1]), ((1, 0), [1]), ((1, 0.9, 1), []), ((0,), [])],
)
def test_a_stall_names_the_gpus_that_differ_from_the_rest(start_run, uses, outliers):
    run = start_run("stall_after: 20s")
    node = FakeNode(run.rig, gpus=len(uses))
    node.work = {index: (use, "7") for index, use in enumerate(uses)}
    running = placed(7, "n1", indexes=tuple(range(len(uses))))
    for done in [1, 2, *[3] * 6]:
        meters = JobMeters(scheduler="slurm", job_id="7", meters=(run.meter(done),))
        node.report()
        run.rig.tick(queue(running), Progress((meters,)), after=10)
    (stall,) = run.rig.facts(JobStalled)
    assert [it.uuid for it in stall.outlier_gpus] == [f"n1-gpu{it}" for it in outliers]


def test_a_loss_that_is_not_finite_is_announced_once_and_flagged_while_it_lasts(run):
    seen = []
    for is_bad in (False, True, False, True):
        run.entry["loss_not_finite"] = is_bad
        seen.append(run.poll().value("jobbus_job_loss_not_finite"))
        run.rig.restart()
    assert (seen, announced(run)) == ([None, 1, None, 1], [("job_loss_not_finite", 1)])


def test_a_job_that_is_speeding_up_is_given_time_to_catch_up(start_run):
    run = start_run(time_limit=1000)
    run.count([round(3 * it**1.3) for it in range(87)])
    assert not announced(run)
