import pytest
from msgspec.structs import asdict

from jobbus.model import Capacity, JobOomKill, JobSummary, Node, Placement, Supply
from tests.support.jobs import job, queue
from tests.support.rig import START
from tests.support.usage import GIB, FakeNode, placed, run

CPU, CPU_RATIO = "jobbus_job_cpu_seconds_total", "jobbus_job_cpu_utilization_ratio"


@pytest.fixture
def node(rig):
    return FakeNode(rig)


def test_used_over_held_across_a_jobs_nodes(rig, node):
    other = FakeNode(rig, "n2")
    node.cores, other.cores = {"7": 3}, {"7": 1}
    jobs = queue(placed(7, "n1", "n2"))
    assert run(rig, [node, other], jobs).value(CPU_RATIO) is None
    page = run(rig, [node, other], jobs)
    assert page.by("node", CPU) == {"n1": 60, "n2": 20}
    assert page.value(CPU_RATIO) == 0.5
    assert page.value("jobbus_job_memory_utilization_ratio") == 0.25
    assert page.value("jobbus_job_memory_limit_bytes") is None


def test_a_job_keeps_the_id_in_its_path_until_the_queue_is_known(rig, node):
    node.cores, node.group_fields = {"1007": 1}, {"1007": {"cpu_limit": 2}}
    assert run(rig, [node], rounds=2).by("job_id", CPU_RATIO) == {"1007": 0.5}
    page = run(rig, [node], queue(placed("1000_7", "n1", key="1007")))
    assert page.by("job_id", CPU) == {"1000_7": 30}
    assert not rig.facts(JobSummary)


def test_a_leftover_cgroup_is_no_job(rig, node):
    node.cores, node.group_fields = {"1": 0, "2": 1}, {"1": {"populated": False}}
    assert run(rig, [node]).by("job_id", "jobbus_job_memory_working_set_bytes").keys() == {"2"}
    assert not run(rig, [node], queue()).select(CPU)
    assert run(rig, [node], queue(restricted=True)).by("job_id", CPU).keys() == {"2"}


@pytest.mark.parametrize(("listed", "host"), [("n1.example.org", ""), ("gpu01", "n1.lan")])
def test_a_node_is_matched_by_its_short_name_or_its_host(rig, node, listed, host):
    node.cores = {"7": 1}
    nodes = (Node(name=listed, host=host, available=True, cpus=Supply(), memory_bytes=Supply()),)
    page = run(rig, [node], queue(placed(7, listed)), Capacity(scheduler="slurm", nodes=nodes))
    assert page.by("node", CPU) == {"n1": 10}


def test_counters_keep_what_a_finished_step_used_and_a_missed_sample_costs_nothing(rig, node):
    steps = job(7, placements=(Placement("n1", ("a",), 1), Placement("n1", ("b",), 1)))
    totals = []
    for cores in [{"a": 1, "b": 1}, {"b": 1}, {}, {"b": 1}]:
        node.cores = cores
        totals.append(run(rig, [node], queue(steps)).value(CPU))
    assert totals == [20, 30, None, 40]


def test_a_cgroup_that_is_made_anew_counts_from_its_own_start(rig, node):
    node.cores = {"7": 1}
    run(rig, [node], queue(placed(7, "n1")))
    node.group_fields = {"7": {"instance": 2, "cpu_seconds": 15}}
    assert run(rig, [node], queue(placed(7, "n1"))).value(CPU) == 25


def test_each_oom_kill_is_reported_once(rig, node):
    node.cores, jobs = {"7": 1}, queue(placed(7, "n1"))
    run(rig, [node], jobs)
    node.group_fields = {"7": {"oom_kills": 2}}
    run(rig, [node], jobs, rounds=2)
    rig.restart()
    assert run(rig, [node], jobs).value("jobbus_job_oom_kills_total") == 2
    assert [(it.job_id, it.node, it.kills) for it in rig.facts(JobOomKill)] == [("7", "n1", 2)]


def test_the_summary_covers_a_restart_and_says_how_much_was_sampled(rig, node):
    run(rig, [], queue())
    fields = {"indexes": (0, 1), "start_time": START + 10, "time_limit": 3600}
    running = queue(placed(7, "n1", "n2", **fields))
    node.cores, node.work = {"7": 1}, {0: (0.5, "7")}
    run(rig, [node], running, rounds=5)
    node.group_fields = {"7": {"memory_unreclaimable_bytes": 6 * GIB, "memory_peak_bytes": 7 * GIB}}
    run(rig, [node], running)
    rig.restart()
    node.group_fields = {}
    run(rig, [node], running, rounds=3)
    ended = job(7, "timeout", start_time=START + 10, end_time=START + 110)
    page = run(rig, [node], queue(ended), rounds=2)

    assert "job_id" not in page.text
    (summary,) = rig.facts(JobSummary)
    expected = {
        "outcome": "timeout",
        "run_seconds": 100,
        "time_limit": 3600,
        "user": "alice",
        "nodes": 2,
        "sampled_nodes": 1,
        "sampled_ratio": 0.4,
        "cpus": 8,
        "cpu_seconds": 100,
        "cpu_efficiency": 0.25,
        "peak_memory_bytes": 6 * GIB,
        "peak_memory_with_cache_bytes": 7 * GIB,
        "memory_bytes": 16 * GIB,
        "memory_efficiency": 0.75,
        "oom_kills": 0,
        "gpus": 4,
        "gpus_used": 1,
        "gpu_busy_seconds": 40,
        "gpu_efficiency": 0.25,
        "gpu_energy_joules": 2 * 80 * 100,
        "peak_gpu_memory_bytes": GIB,
    }
    assert {name: asdict(summary)[name] for name in expected} == expected
    assert not rig.journal.load("utilization", "tallies")


def test_a_requeued_job_is_summed_up_for_each_attempt(rig, node):
    node.cores = {"7": 4}
    run(rig, [node], queue(placed(7, "n1")), rounds=3)
    node.cores = {"7": 1}
    run(rig, [node], queue(placed(7, "n1", attempt=1)), rounds=3)
    run(rig, [node], queue(job(7, "completed", attempt=1)))
    assert [(it.attempt, it.requeued, it.cpu_efficiency) for it in rig.facts(JobSummary)] == [
        (0, True, 1),
        (1, None, 0.25),
    ]


def test_a_new_attempt_that_is_listed_before_its_cgroup_is_there_has_its_own_grant(rig, node):
    node.cores = {"7": 4}
    run(rig, [node], queue(placed(7, "n1", "n2", time_limit=60)), rounds=2)
    again = queue(placed(7, "n1", attempt=1, time_limit=900))
    node.cores = {}
    run(rig, [node], again)
    node.cores = {"7": 1}
    run(rig, [node], again, rounds=2)
    run(rig, [node], queue(job(7, "completed", attempt=1)))
    assert [(it.nodes, it.cpus, it.time_limit) for it in rig.facts(JobSummary)] == [
        (2, 8, 60),
        (1, 4, 900),
    ]


@pytest.mark.parametrize("blinking", [0, 1])
def test_a_node_that_forgets_the_expired_queue_leaves_the_share_of_nodes_seen(rig, blinking):
    nodes = [FakeNode(rig, name, gpus=0) for name in ("n1", "n2")]
    nodes[0].cores = nodes[1].cores = {"7": 1}
    run(rig, nodes, queue(placed(7, "n1", "n2", "n3", "n4"), restricted=True))
    run(rig, nodes, rounds=12)
    nodes[blinking].cores = {}
    run(rig, nodes)
    nodes[blinking].cores = {"7": 1}
    assert run(rig, nodes).value("jobbus_job_observed_nodes_ratio") == 0.5


def test_with_no_queue_a_job_ends_when_its_cgroup_goes_but_not_when_its_node_does(rig, node):
    node.cores = {"7": 2}
    run(rig, [node], rounds=2)
    run(rig, [], rounds=5)
    assert not rig.facts(JobSummary)
    node.cores = {}
    run(rig, [node])
    assert [(it.outcome, it.cpu_seconds) for it in rig.facts(JobSummary)] == [("unknown", 40)]


@pytest.mark.parametrize(("fields", "rounds"), [(None, 2), ({"populated": False}, 31)])
def test_with_no_queue_one_sample_does_not_end_a_job(rig, node, fields, rounds):
    node.cores = {"7": 2}
    run(rig, [node])
    node.cores, node.group_fields = {"7": 0} if fields else {}, {"7": fields}
    run(rig, [node], rounds=rounds - 1)
    assert not rig.facts(JobSummary)
    run(rig, [node])
    assert len(rig.facts(JobSummary)) == 1


def test_an_array_task_keeps_its_id_through_an_outage_and_a_restart(rig, node):
    node.cores = {"1007": 1}
    run(rig, [node], queue(placed("1000_7", "n1", key="1007")))
    assert run(rig, [node], rounds=20).by("job_id", CPU) == {"1000_7": 210}
    rig.restart()
    assert not run(rig, [node]).select(CPU)
    node.cores = {}
    run(rig, [node], rounds=3)
    run(rig, [node], queue(job("1000_7", "completed")))
    assert [(it.job_id, it.cpu_seconds) for it in rig.facts(JobSummary)] == [("1000_7", 210)]


def test_cpu_time_that_was_missing_for_a_while_is_spread_over_that_while(rig, node):
    node.cores, jobs = {"7": 2}, queue(placed(7, "n1"))
    run(rig, [node], jobs)
    node.group_fields = {"7": {"cpu_seconds": None}}
    assert run(rig, [node], jobs, rounds=5).value(CPU_RATIO) is None
    node.group_fields = {}
    assert run(rig, [node], jobs).value(CPU_RATIO) == 0.5


def test_a_job_that_is_cancelled_after_a_requeue_is_summed_up_for_the_run_that_it_had(rig, node):
    node.cores = {"7": 4}
    run(rig, [node], queue(placed(7, "n1")), rounds=2)
    run(rig, [node], queue(job(7, "cancelled", attempt=1, start_time=None)))
    assert [(it.attempt, it.cpu_seconds) for it in rig.facts(JobSummary)] == [(0, 80)]


def test_a_controller_outage_ends_no_job(rig, node):
    node.cores = {"7": 2}
    run(rig, [node], queue(placed(7, "n1")))
    assert run(rig, [node], rounds=12).value(CPU, job_id="7") == 260
    node.cores = {}
    run(rig, [node])
    run(rig, [node], queue(job(7, "failed")))
    assert [(it.outcome, it.cpu_seconds) for it in rig.facts(JobSummary)] == [("failed", 260)]


def test_one_nodes_sample_changes_no_other_nodes_tables(rig):
    nodes = [FakeNode(rig, f"n{number}") for number in range(20)]
    for number, node in enumerate(nodes):
        node.cores = {str(number): 1}
    run(rig, nodes, queue(*(placed(n, f"n{n}", indexes=(0,)) for n in range(20))), rounds=2)
    run(rig, nodes[3:4])
    assert {row[2] for it in rig.changed if it.family.scope == "job" for row in it.rows} == {"3"}
