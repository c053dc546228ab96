import pytest

from jobbus.model import GpuFault, GpuGrant, GpuProcess, JobGpuFault, JobSummary, Owner, Placement
from tests.support.jobs import queue
from tests.support.rig import START
from tests.support.usage import GIB, FakeNode, placed, run

IDLE, IDLE_SECONDS = "jobbus_job_idle_gpus", "jobbus_job_gpu_idle_seconds"
RATIO = "jobbus_job_gpu_utilization_ratio"


@pytest.fixture
def node(rig):
    return FakeNode(rig)


def test_a_job_that_holds_two_and_uses_one_has_that_one_idle(rig, node):
    node.cores, node.work = {"7": 1}, {1: (0.8, "7")}
    node.gpu_fields = {n: {"power_watts": 100 * n, "power_limit_watts": 400} for n in range(4)}
    page = run(rig, [node], queue(placed(7, "n1", indexes=(1, 3))), rounds=4)
    assert page.value("jobbus_job_gpu_power_ratio") == 0.5
    assert page.by("uuid", "jobbus_job_gpu_info") == {"n1-gpu1": 1, "n1-gpu3": 1}
    assert page.by("uuid", IDLE_SECONDS) == {"n1-gpu3": 30}
    assert (page.value(IDLE), page.value(RATIO)) == (1, 0.4)
    assert page.value("jobbus_job_gpu_memory_used_bytes", uuid="n1-gpu1") == GIB


def test_idle_time_starts_again_after_work_and_survives_a_restart(rig, node):
    jobs = queue(placed(7, "n1", indexes=(0,)))
    run(rig, [node], jobs, rounds=3)
    node.work = {0: (1.0, "7")}
    assert run(rig, [node], jobs).value(IDLE_SECONDS) == 0
    node.work = {}
    run(rig, [node], jobs, rounds=2)
    rig.restart()
    assert run(rig, [node], jobs).value(IDLE_SECONDS) == 30


def test_nothing_is_idle_during_the_grace_even_with_no_process_at_all(rig, node):
    jobs = queue(placed(7, "n1", indexes=(0, 1), start_time=START))
    page = run(rig, [node], jobs, rounds=29)
    assert (page.value(IDLE), page.total(IDLE_SECONDS), page.value(RATIO)) == (0, 0, 0)
    page = run(rig, [node], jobs)
    assert (page.value(IDLE), page.value(IDLE_SECONDS, uuid="n1-gpu0")) == (2, 290)
    assert page.value("jobbus_job_cpu_utilization_ratio") is None


def test_a_silent_node_and_a_lost_gpu_are_unknown_not_idle(rig, node):
    other = FakeNode(rig, "n2")
    node.work = {0: (0.5, "7")}
    node.gpu_fields = {1: {"up": False, "utilization": None, "processes": None}}
    jobs = queue(placed(7, "n1", "n2", indexes=(0, 1)))
    assert run(rig, [node, other], jobs, rounds=2).value(IDLE) == 2
    page = run(rig, [node], jobs, rounds=4)
    assert (page.value(IDLE), page.value(RATIO)) == (0, 0.5)
    assert page.value("jobbus_job_observed_nodes_ratio") == 0.5
    page = run(rig, [], jobs, rounds=4)
    assert (page.value(IDLE), page.value(RATIO), page.value("jobbus_job_info")) == (None, None, 1)


def test_another_jobs_process_is_a_stray_and_no_credit_to_the_holder(rig, node):
    node.cores, node.work = {"7": 1, "8": 1}, {0: (1.0, "8")}
    page = run(rig, [node], queue(placed(7, "n1", indexes=(0,)), placed(8, "n1")), rounds=2)
    assert page.by("job_id", IDLE) == {"7": 1}
    assert page.value("jobbus_job_stray_gpu_processes", job_id="8", uuid="n1-gpu0") == 1
    assert page.by("uuid", "jobbus_gpu_stray_processes") == {"n1-gpu0": 1}


def test_a_process_is_left_over_only_once_the_queue_has_had_time_to_list_its_job(rig, node):
    node.work = {2: (1.0, "5")}
    assert run(rig, [node], queue(), rounds=9).total("jobbus_gpu_stray_processes") == 0
    assert run(rig, [node], queue(), rounds=2).total("jobbus_gpu_stray_processes") == 1


def test_a_process_that_cannot_be_traced_counts_for_the_holder(rig, node):
    node.work = {0: (0.9, None)}
    page = run(rig, [node], queue(placed(7, "n1", indexes=(0,))), rounds=2)
    assert (page.value(IDLE), page.value(RATIO)) == (0, 0.9)


def test_a_job_with_no_cgroup_is_not_idle_because_its_scheduler_runs_in_a_pod(rig):
    node = FakeNode(rig, scheduler="kubernetes")
    node.work = {0: (0.9, "the schedulers pod")}
    placement = Placement("n1", gpus=(GpuGrant(1, indexes=(0,)),))
    page = run(rig, [node], queue(placed(7, placements=(placement,), gpus=1)), rounds=2)
    assert (page.value(IDLE, job_id="7"), page.value(RATIO, job_id="7")) == (0, 0.9)


def test_gpus_by_uuid(rig):
    node = FakeNode(rig, scheduler="nomad")
    held = placed("ml/a", "n1", key="alloc", grant=GpuGrant(1, uuids=("n1-gpu2",)))
    page = run(rig, [node], queue(held, scheduler="nomad"), rounds=2)
    assert page.value(IDLE_SECONDS, job_id="ml/a", uuid="n1-gpu2") == 10


def test_with_a_mere_count_idle_is_held_minus_busy(rig):
    node = FakeNode(rig, scheduler="kubernetes")
    node.work = {2: (0.9, "pod"), 3: (1.0, "another")}
    held = placed("ml/a", "n1", key="pod", grant=GpuGrant(3))
    jobs = queue(held, scheduler="argo", runs_in="kubernetes")
    page = run(rig, [node], jobs, rounds=3)
    assert page.value(IDLE, job_id="ml/a") == 2
    assert page.value(RATIO, job_id="ml/a") == pytest.approx(0.3)
    assert page.by("uuid", IDLE_SECONDS) == {"": 20}

    node.work = {}
    assert run(rig, [node], jobs).by("uuid", IDLE_SECONDS) == {"": 30, "n1-gpu2": 10}
    node.work = {0: (1.0, None)}  # from another PID namespace: it could be this job's
    assert run(rig, [node], jobs, rounds=9).by("uuid", IDLE_SECONDS) == {"n1-gpu2": 100}
    node.work = {}
    assert run(rig, [node], jobs, rounds=2).value(IDLE_SECONDS, uuid="") == 10


def test_gpus_that_tell_nothing_do_not_make_a_count_idle(rig, node):
    node.gpu_fields = {index: {"utilization": None, "processes": None} for index in range(4)}
    assert run(rig, [node], queue(placed(7, "n1", grant=GpuGrant(4))), rounds=2).value(IDLE) is None


def test_a_job_is_not_credited_with_what_another_did_on_its_gpu_meanwhile(rig, node):
    node.cores = {"7": 1, "9": 1}
    for key, rounds in [("7", 3), ("9", 20), ("7", 2)]:
        node.work = {0: (1.0, key)}
        run(rig, [node], rounds=rounds)
    node.cores, node.work = {"9": 1}, {}
    run(rig, [node], rounds=2)
    assert [it.gpu_busy_seconds for it in rig.facts(JobSummary)] == [30]


def test_an_outage_and_a_late_poll_do_not_skew_an_accounts_seconds(rig, node):
    node.cores, node.work = {"7": 1}, {0: (1.0, "7")}
    run(rig, [node], queue(placed(7, "n1", indexes=(0, 1))))
    run(rig, [node], rounds=30)
    node.work, ended = {}, placed(7, "n1", indexes=(0, 1), state="failed", end_time=rig.now)
    run(rig, [node], rounds=3)
    page = run(rig, [node], queue(ended))
    names = ("allocated", "observed", "busy")
    assert [page.value(f"jobbus_account_gpu_{it}_seconds_total") for it in names] == [600, 600, 300]


def test_jobs_that_share_a_gpu_do_not_each_get_all_of_it(rig, node):
    node.work = {0: (0.8, "a", "b")}
    assert not run(rig, [node]).select(RATIO)
    shares = [GpuProcess(1, Owner("slurm", key), GIB, it) for key, it in [("a", 0.3), ("b", 0.1)]]
    node.gpu_fields = {0: {"processes": tuple(shares)}}
    assert run(rig, [node]).by("job_id", RATIO) == pytest.approx({"a": 0.6, "b": 0.2})


def test_a_mig_instance_with_no_figure_is_idle_only_if_it_has_no_process(rig, node):
    unmeasured = {"utilization": None, "observed_seconds": None, "busy_seconds": None}
    node.gpu_fields, node.work = {0: unmeasured, 1: unmeasured}, {0: (0, "7")}
    page = run(rig, [node], queue(placed(7, "n1", indexes=(0, 1))), rounds=2)
    assert [(it.labels["uuid"], it.value) for it in page.select(IDLE_SECONDS)] == [("n1-gpu1", 10)]


def test_gpu_seconds_by_account_leave_a_silent_node_out_of_the_observed(make_rig):
    rig = make_rig("processors: {utilization: {by: user}, cardinality: {max_jobs: 0}}")
    node = FakeNode(rig)
    node.work = {0: (0.5, "7")}
    running = placed(7, "n1", "n2", indexes=(0, 1))
    run(rig, [node], queue(running), rounds=4)
    rig.restart()
    run(rig, [node], queue(running), rounds=3)
    ended = placed(7, "n1", "n2", indexes=(0, 1), state="completed", end_time=rig.now + 5)
    page = run(rig, [node], queue(ended), rounds=2)
    seconds = [
        page.value(f"jobbus_account_gpu_{name}_seconds_total", account="ml", user="alice")
        for name in ("allocated", "observed", "busy")
    ]
    assert seconds == [4 * 65, 2 * 60, 30]


def test_a_fault_names_the_job_that_held_the_gpu(rig, node):
    jobs = queue(placed("6_0", "n1", key="9", indexes=(0,)), placed(8, "n1", indexes=(1,)))
    fault = GpuFault(id="f", cluster="lab", time=START, node="n1", uuid="n1-gpu0", code=79)
    run(rig, [node], jobs, fault, rounds=2)
    assert [(it.job_id, it.user, it.code) for it in rig.facts(JobGpuFault)] == [
        ("6_0", "alice", 79)
    ]


def test_a_gpu_is_no_longer_the_jobs_once_its_cgroup_has_gone(rig, node):
    jobs = queue(placed(7, "n1", indexes=(0,)))
    node.cores, node.work = {"7": 1}, {0: (1.0, "7")}
    run(rig, [node], jobs, rounds=3)
    node.cores, node.work = {}, {}
    assert not run(rig, [node], jobs, rounds=2).value(IDLE)
    run(rig, [node], queue(placed(7, "n1", indexes=(0,), state="completed")))
    assert [it.gpu_efficiency for it in rig.facts(JobSummary)] == [1]


def test_a_job_with_no_cgroup_says_so(rig, node):
    node.cores = {"7": 1}
    page = run(rig, [node], queue(placed(7, "n1"), placed(8, "n1")), rounds=3)
    assert page.by("job_id", "jobbus_job_unmeasured", reason="no_cgroup") == {"8": 1}
