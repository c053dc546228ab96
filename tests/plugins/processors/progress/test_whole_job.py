"""When a meter stands for the job, and how jobbus scores its own finish times."""

import pytest

from tests.support.jobs import job, queue
from tests.support.rig import START

RATIO, REMAINING = "jobbus_job_progress_ratio", "jobbus_job_remaining_seconds"
ERROR = "jobbus_finish_prediction_error_ratio"


@pytest.mark.parametrize(
    ("seconds", "limit", "is_believed"),
    [
        (700, 2400, True),
        (500, 2400, False),
        (1000, 7 * 86400, True),
        (800, 7 * 86400, False),
        (400, None, True),
        (200, None, False),
    ],
)
def test_a_bar_that_may_be_a_loops_first_round_must_be_long(start_run, seconds, limit, is_believed):
    run = start_run(time_limit=limit)
    for elapsed in (10, 20, 30, 40):
        bar = run.meter(elapsed, seconds, "bar", "bar", elapsed=elapsed, assumed=True)
        page = run.poll(bar)
    assert page.value(RATIO) == (40 / seconds if is_believed else None)
    (result,) = run.rig.output.results
    assert (result.stage, result.rate) == ("" if is_believed else "bar", 1)


def test_a_bar_that_is_much_shorter_than_earlier_runs_gives_way_to_them(start_run):
    run = start_run()
    run.rig.tick(queue())
    ended = (job(it, "completed", start_time=START - 3000, end_time=START) for it in (1, 2))
    run.rig.tick(queue(*ended))
    for elapsed in (10, 20, 30, 40):
        page = run.poll(run.meter(elapsed, 1000, "bar", "bar", elapsed=elapsed, assumed=True))
    assert page.by("source", "jobbus_job_progress_info") == {"history": 1}


def test_uneven_steps_give_a_share_and_no_finish(run):
    page = run.count(range(1, 9), total=10, name="snakemake", source="bar", caveat="uneven")
    assert (page.value(RATIO), page.value(REMAINING)) == (0.8, None)
    assert page.by("source", "jobbus_job_progress_info") == {"steps": 1}


def test_a_share_that_a_buffer_has_let_go_stale_is_withheld(run):
    assert run.count([50, 100, 150, 150], caveat="buffered").value(RATIO) == 0.15
    assert run.count([150] * 2, caveat="buffered").value(RATIO) is None


@pytest.mark.parametrize(("outcome", "scored"), [("completed", 3), ("cancelled", 0)])
def test_predictions_are_scored_when_the_job_completes(run, outcome, scored):
    run.count(range(0, 1000, 50))  # at this pace it would end at 210 s
    run.rig.restart()
    run.fields["end_time"] = START + 260
    run.poll(state=outcome, after=70)
    run.rig.restart()
    page = run.rig.tick(queue())
    assert page.total(f"{ERROR}_count", source="report") == scored
    if scored:
        errors = page.by("progress", f"{ERROR}_sum")
        assert errors == pytest.approx({"0.25": 50 / 200, "0.5": 50 / 150, "0.75": 50 / 100})
