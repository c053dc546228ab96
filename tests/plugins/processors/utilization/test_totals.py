"""What must not be added to a job's or an account's totals."""

from jobbus.model import JobSummary
from tests.support.jobs import queue
from tests.support.usage import FakeNode, placed, run


def test_the_energy_of_a_shared_gpu_is_charged_to_neither_job(rig):
    node = FakeNode(rig)
    node.cores = {"1": 1, "2": 1}
    jobs = placed(1, "n1", indexes=(0,)), placed(2, "n1", indexes=(0,))
    node.work = {0: (0.8, "1")}
    run(rig, [node], queue(jobs[0]), rounds=3)
    node.work = {0: (0.8, "1", "2")}
    run(rig, [node], queue(*jobs), rounds=5)
    rig.tick(queue(*(placed(it, "n1", state="completed") for it in (1, 2))))
    energy = {it.job_id: it.gpu_energy_joules for it in rig.facts(JobSummary)}
    assert energy == {"1": 2 * 10 * 100, "2": None}


def test_a_counter_that_falls_has_started_again(rig):
    node = FakeNode(rig)
    node.cores = {"1": 1}
    for seconds in (50, 70, 5, 8):
        node.group_fields = {"1": {"cpu_seconds": seconds}}
        page = run(rig, [node], queue(placed(1, "n1")))
    assert page.value("jobbus_job_cpu_seconds_total") == 78


def test_gpu_seconds_of_another_leaders_term_are_not_counted(rig):
    held = placed(1, "n1", indexes=(0, 1))
    for term, after in [("a", 1), ("a", 10), ("c", 60), ("c", 10)]:
        page = rig.tick(queue(held, term=term), after=after)
    assert page.value("jobbus_account_gpu_allocated_seconds_total") == 2 * 20
