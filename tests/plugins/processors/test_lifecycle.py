from collections import Counter
from itertools import permutations

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from jobbus.model import ArrayTasks, JobEnded, JobStarted, Standby
from tests.support.jobs import job, queue, task, waiting_tasks
from tests.support.rig import START, Rig


def counts(page):
    totals = {
        "submitted": page.total("jobbus_jobs_submitted_total"),
        "started": page.total("jobbus_jobs_started_total"),
    }
    return {name: total for name, total in totals.items() if total} | page.by(
        "outcome", "jobbus_jobs_ended_total"
    )


def settled(rig, listing):
    """Return the page once what `listing` leaves out counts as gone."""
    return [rig.tick(listing) for _ in range(3)][-1]


@pytest.fixture
def watching(rig):
    rig.tick(queue())
    return rig


def test_jobs_at_the_first_poll_are_not_counted_but_their_later_steps_are(rig):
    page = rig.tick(queue(job(1, "pending"), job(2), job(3, "failed")))
    assert counts(page) == {}
    assert page.value("jobbus_jobs_ended_total", queue="gpu", outcome="oom") == 0
    page = rig.tick(queue(job(1), job(2, "timeout"), job(3, "failed")))
    assert counts(page) == {"started": 1, "timeout": 1}


def test_a_guessed_submit_time_shows_a_reused_id_only_if_the_job_has_come_back_to_life(rig):
    rig.tick(queue(job(1), job(2, "failed"), job(3, "failed")))
    guess = {"submit_time": START - 50, "submit_time_guessed": True}
    page = rig.tick(queue(job(1, **guess), job(2, "failed", **guess), job(3, **guess)))
    assert counts(page) == {"submitted": 1, "started": 1}
    assert {fact.job_id for fact in rig.facts()} == {"3"}


def test_guessed_attempts_that_start_again_from_0_lose_no_ending(watching):
    before_restart = [job(1, "failed"), job(1, attempt=1)]
    for seen in [*before_restart, job(1), job(1, "oom"), job(1, attempt=1), job(1, "completed")]:
        watching.tick(queue(seen, attempts_guessed=True))
    endings = [(fact.attempt, fact.outcome) for fact in watching.facts(JobEnded)]
    assert endings == [(0, "failed"), (1, "oom"), (2, "completed")]
    assert [fact.attempt for fact in watching.facts(JobStarted)] == [0, 1, 2]


def test_an_ending_counts_once_however_long_it_is_listed(watching):
    watching.tick(queue(job(1, "pending")))
    watching.tick(queue(job(1)))
    for _ in range(3):
        watching.tick(queue(job(1, "failed", exit_code=3)))
    assert counts(watching.tick(queue())) == {"submitted": 1, "started": 1, "failed": 1}
    (ended,) = watching.facts(JobEnded)
    assert (ended.job_id, ended.exit_code, ended.run_seconds) == ("1", 3, 30)
    assert ended.time == START - 10


def test_a_job_that_came_and_went_between_two_polls(watching):
    page = watching.tick(queue(job(1, "completed")))
    assert counts(page) == {"submitted": 1, "started": 1, "completed": 1}
    assert page.value("jobbus_queue_wait_seconds_sum") == 60
    assert page.value("jobbus_queue_wait_seconds_bucket", le="30.0") == 0
    assert page.value("jobbus_queue_wait_seconds_bucket", le="60.0") == 1


def test_a_job_cancelled_while_pending_never_started(watching):
    page = watching.tick(queue(job(1, "cancelled", start_time=None)))
    assert counts(page) == {"submitted": 1, "cancelled": 1}


def test_a_job_that_vanishes_ends_as_unknown(watching):
    watching.tick(queue(job(1)))
    assert counts(settled(watching, queue())) == {"submitted": 1, "started": 1, "unknown": 1}
    assert [fact.time for fact in watching.facts(JobEnded)] == [watching.now - 2]


@pytest.mark.parametrize("restarts", [False, True])
def test_jobs_that_a_reply_leaves_out_end_once_and_as_they_really_did(rig, restarts):
    def poll(*jobs):
        if restarts:
            rig.restart()
        return counts(rig.tick(queue(*jobs)))

    running = [*map(job, range(100)), job(100, "completed"), waiting_tasks(200, (1, 12_000))]
    for listed in (running, [], running, [], [], running):
        assert poll(*listed) == {}
    ended = [*(job(it, "failed") for it in range(100))]
    ended.append(waiting_tasks(200, (1, 12_000), state="cancelled"))
    for listed in ([], ended, [], ended, *[[]] * 5, ended):
        counted = poll(*listed)
    assert counted == {"failed": 100, "cancelled": 12_000}


def test_a_job_that_comes_back_after_it_was_given_up_is_not_counted_again(rig):
    rig.tick(queue(job(1), waiting_tasks(6, (1, 12_000))))
    assert counts(settled(rig, queue())) == {"unknown": 12_001}
    rig.tick(queue(job(1), waiting_tasks(6, (1, 12_000))))
    rest = waiting_tasks(6, (2, 12_000), state="cancelled")
    page = rig.tick(queue(job(1, "failed"), task(6, 1, "cancelled", start_time=None), rest))
    assert counts(page) == {"unknown": 12_001}
    assert [(it.reason, it.count) for it in rig.monitor.health().drops] == [
        ("listed_after_ending", 12_001)
    ]


def test_a_job_that_was_given_up_does_not_start_after_its_ending(rig):
    rig.tick(queue(job(1, "pending")))
    settled(rig, queue())
    assert counts(rig.tick(queue(job(1)))) == {"unknown": 1}


@pytest.mark.parametrize("listed_at_first", [0, 4])
def test_an_array_too_scattered_to_list_is_counted_when_it_is_cancelled(watching, listed_at_first):
    if listed_at_first:
        watching.tick(queue(waiting_tasks(6, (1, listed_at_first))))
    tasks = ArrayTasks("6", (), grouped=True, truncated=True, omitted=9)
    watching.tick(queue(replace(waiting_tasks(6), array=tasks)))
    settled(watching, queue(replace(waiting_tasks(6, state="cancelled"), array=tasks)))
    assert counts(settled(watching, queue())) == {"submitted": 9, "cancelled": 9}


def test_an_array_whose_id_is_reused_at_once_still_ends(watching):
    watching.tick(queue(waiting_tasks(6, (0, 9))))
    watching.tick(queue())
    again = replace(waiting_tasks(6, (0, 9), state="cancelled"), submit_time=START)
    assert counts(watching.tick(queue(again))) == {"submitted": 20, "cancelled": 10, "unknown": 10}


def test_an_id_that_is_reused_soon_after_it_left_is_another_job(watching):
    cancelled = waiting_tasks(6, (0, 4), state="cancelled")
    watching.tick(queue(job(1, "completed", attempt=1), cancelled))
    before = counts(watching.tick(queue()))
    again = job(1, "pending", submit_time=START), replace(cancelled, submit_time=START)
    after = counts(watching.tick(queue(*again)))
    assert Counter(after) - Counter(before) == {"submitted": 6, "cancelled": 5}


def test_nothing_is_kept_for_long_of_jobs_that_have_left(watching):
    watching.tick(queue(job(1), job(2, "failed"), waiting_tasks(6, (0, 9))))
    for _ in range(20):
        watching.tick(queue())
    kept = {name for owner, name, _, _ in watching.journal.all_state() if owner == "lifecycle"}
    assert kept == {"counts", "polls", "terms"}


def test_lists_of_partitions_make_few_series_and_crowd_out_no_partition(make_rig):
    rig = make_rig("processors: {cardinality: {max_series: 100}}")
    rig.tick(queue())
    lists = [",".join(it) for it in permutations("abcdefg", 3)]
    theirs = [job(n, "pending", queue=it, user="eve") for n, it in enumerate(lists)]
    popular = [job(f"p{user}", "pending", queue="z,y", user=user) for user in "12"]
    rig.tick(queue(*theirs))
    page = rig.tick(queue(*theirs, *popular, job("new", "failed", queue="late")))
    submitted = page.by("queue", "jobbus_jobs_submitted_total")
    assert (submitted["a,b,c"], len(submitted), sum(submitted.values())) == (6, 5, 213)
    assert submitted["y,z"] == 2
    assert page.value("jobbus_jobs_ended_total", queue="late", outcome="failed") == 1
    pending = page.by("queue", "jobbus_jobs")
    assert (pending["y,z"], len(pending), sum(pending.values())) == (2, 4, 212)
    assert not page.select("jobbus_series_dropped")
    rig.restart()
    assert rig.tick(queue()).by("queue", "jobbus_jobs_submitted_total") == submitted


def test_an_unreadable_record_has_not_vanished(watching):
    watching.tick(queue(job(1)))
    settled(watching, queue(unreadable=("1",)))
    page = watching.tick(queue(job(1, "completed")))
    assert counts(page) == {"submitted": 1, "started": 1, "completed": 1}


def test_a_requeue_is_a_new_start_but_no_submission_and_no_ending(watching):
    watching.tick(queue(job(1)))
    watching.tick(queue(job(1, "unknown", attempt=1)))
    watching.tick(queue(job(1, "pending", attempt=1, submit_time=START)))
    watching.tick(queue(job(1, attempt=1, submit_time=START, start_time=START + 5)))
    page = watching.tick(queue(job(1, "completed", attempt=1, submit_time=START)))
    assert counts(page) == {"submitted": 1, "started": 2, "completed": 1}
    assert [fact.wait_seconds for fact in watching.facts(JobStarted)] == [60, 5]


def test_requeues_between_two_polls_were_starts_too(watching):
    watching.tick(queue(job(1, "pending")))
    assert counts(watching.tick(queue(job(1, attempt=2)))) == {"submitted": 1, "started": 3}


def test_a_reused_id_is_another_job(watching):
    watching.tick(queue(job(1, "completed")))
    page = watching.tick(queue(job(1, "failed", submit_time=START)))
    assert counts(page) == {"submitted": 2, "started": 2, "completed": 1, "failed": 1}


def test_an_array_counts_as_its_tasks(watching):
    assert counts(watching.tick(queue(waiting_tasks(6, (0, 9))))) == {"submitted": 10}
    watching.tick(queue(task(6, 0, "completed"), task(6, 1), waiting_tasks(6, (2, 9))))
    rest = waiting_tasks(6, (2, 8), state="cancelled")
    page = settled(watching, queue(task(6, 0, "completed"), task(6, 1, "failed"), rest))
    outcomes = {"completed": 1, "failed": 1, "cancelled": 7, "unknown": 1}
    assert counts(page) == {"submitted": 10, "started": 2} | outcomes
    assert counts(watching.tick(queue())) == counts(page)


def test_tasks_behind_a_truncated_list_have_not_vanished(watching):
    watching.tick(queue(waiting_tasks(6, (0, 9))))
    page = settled(watching, queue(waiting_tasks(6, (0, 3), truncated=True)))
    assert counts(page) == {"submitted": 10}


def test_a_huge_array_makes_one_fact(watching):
    page = watching.tick(queue(waiting_tasks(6, (1, 4_000_000))))
    assert counts(page) == {"submitted": 4_000_000}
    assert len(watching.facts()) == 1


def test_an_outage_ends_no_job_and_keeps_the_counters(watching):
    watching.tick(queue(job(1), job(2)))
    page = watching.tick(after=1000)
    assert not page.select("jobbus_jobs")
    assert counts(page) == {"submitted": 2, "started": 2}
    page = watching.tick(queue(job(1), job(2, "oom")))
    assert counts(page) == {"submitted": 2, "started": 2, "oom": 1}


def test_clusters_with_equal_job_ids_are_apart(rig):
    for cluster in ("a", "b"):
        rig.tick(queue(), cluster=cluster)
        page = rig.tick(queue(job(1, "failed")), cluster=cluster)
    assert page.by("cluster", "jobbus_jobs_ended_total") == {"a": 1, "b": 1}


def test_the_breakdown_can_be_changed_without_losing_totals(make_rig):
    rig = make_rig("processors: {lifecycle: {by: [account, user]}}")
    rig.tick(queue())
    jobs = queue(job(1), job(2), job(3, user="bob"))
    assert rig.tick(jobs).by("user", "jobbus_jobs_started_total", account="ml") == {
        "alice": 2,
        "bob": 1,
    }
    rig.restart("")
    assert rig.tick(jobs).value("jobbus_jobs_started_total", user="") == 3


STAGES = ["absent", "pending", "running", "failed"]


@given(
    steps=st.lists(st.tuples(st.lists(st.integers(0, 3), min_size=4, max_size=4), st.booleans())),
)
def test_restarts_at_any_moment_change_no_count(tmp_path_factory, steps):
    rig = Rig(tmp_path_factory.mktemp("rig"))
    page, stages = rig.tick(queue()), [0] * 4
    for advances, restart in steps:
        stages = [min(3, stage + advance) for stage, advance in zip(stages, advances, strict=True)]
        if restart:
            rig.restart()
        page = rig.tick(queue(*(job(n, STAGES[it]) for n, it in enumerate(stages) if it)))
    reached = Counter(
        name for stage in stages for name in ["submitted", "started", "failed"][:stage]
    )
    assert counts(page) == reached
    assert len(rig.facts()) == reached.total()
    rig.close()


def test_a_new_term_does_not_count_what_another_daemon_has_seen(rig):
    leading = rig.publish(queue(job(1), term="2"))
    rig.tick()
    page = rig.tick(queue(job(1), job(2), term="2"))
    assert page.total("jobbus_jobs_submitted_total") == 1

    rig.withdraw(leading)
    resting = rig.publish(Standby(scheduler="slurm"))
    assert not [each for each in rig.tick().all if each.name.startswith("jobbus_job")]

    rig.withdraw(resting)
    rig.tick(queue(job(2, "failed"), job(3), term="4"))
    page = rig.tick(queue(job(3, "completed"), term="4"))
    assert page.total("jobbus_jobs_submitted_total") == 1
    assert page.by("outcome", "jobbus_jobs_ended_total") == {"completed": 1}


def test_a_record_with_no_readable_id_could_be_any_job(watching):
    watching.tick(queue(job(1), job(2)))
    settled(watching, queue(job(2), unreadable=("",)))
    page = watching.tick(queue(job(1, "completed"), job(2)))
    assert page.by("outcome", "jobbus_jobs_ended_total") == {"completed": 1}


def test_an_unreadable_record_protects_only_its_own_array(watching):
    watching.tick(queue(waiting_tasks(5, (0, 2)), waiting_tasks(6, (0, 9))))
    page = settled(watching, queue(unreadable=("6", "99")))
    assert page.by("outcome", "jobbus_jobs_ended_total") == {"unknown": 3}


def test_a_burst_of_arrays_makes_a_bounded_number_of_facts(watching):
    page = watching.tick(queue(*(waiting_tasks(n, (0, 9999)) for n in range(1, 101))))
    assert page.total("jobbus_jobs_submitted_total") == 1_000_000
    assert len(watching.facts()) == 10_000 + 99
