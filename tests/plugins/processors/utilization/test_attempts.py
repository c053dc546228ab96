import pytest

from jobbus.model import JobSummary
from tests.plugins.collectors.slurm.test_jobs import one_job
from tests.support.jobs import queue
from tests.support.rig import START
from tests.support.usage import FakeNode, placed, run


@pytest.mark.parametrize("attempt", [0, 1])
def test_a_slow_epilog_adds_no_gpu_seconds(rig, attempt):
    def listed(*flags):
        times = {"start_time": int(START), "end_time": int(START) + 610}
        gpu = {"gres_detail": ["gpu:1(IDX:0)"]}
        return queue(one_job(job_state=flags, restart_cnt=attempt, **times, **gpu))

    rig.tick(queue(), after=0)
    for flags in [["RUNNING"]] * 20 + [["COMPLETED", "COMPLETING"]] * 5 + [["COMPLETED"]]:
        page = rig.tick(listed(*flags), after=30)
    assert page.total("jobbus_account_gpu_allocated_seconds_total") == 610


def test_a_suspension_lowers_no_efficiency(rig):
    node = FakeNode(rig)
    for state, busy in [("running", 1.0), ("suspended", 0.0), ("running", 1.0)]:
        node.cores, node.work = {"7": 4 * busy}, {0: (busy, "7")}
        run(rig, [node], queue(placed(7, "n1", indexes=(0,), state=state)), rounds=10)
    run(rig, [], queue(placed(7, "n1", indexes=(0,), state="completed")))
    assert [(it.cpu_efficiency, it.gpu_efficiency) for it in rig.facts(JobSummary)] == [(1, 1)]
