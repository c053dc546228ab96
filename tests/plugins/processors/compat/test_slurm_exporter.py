import pytest
from msgspec.structs import replace

from jobbus.model import Capacity, FairShare, Node, Placement, SchedulerStats, Share, Supply
from tests.support.jobs import job, queue, waiting_tasks

MIB = 1 << 20


@pytest.fixture
def rig(profile):
    return profile("slurm_exporter")


def capacity(*states):
    supplies = {"cpus": Supply(8, 2), "memory_bytes": Supply(100 * MIB, 30 * MIB)}
    nodes = [
        Node(name=f"n{number}", available=True, native_state=state, queues=("gpu",), **supplies)
        for number, state in enumerate(states)
    ]
    return Capacity(scheduler="slurm", nodes=tuple(nodes))


def test_each_record_has_a_series_with_its_raw_id(rig):
    asked = {"cpus": 4, "memory_bytes": 512 * MIB, "uid": 1000, "gid": 0, "group": "root"}
    placed = {"placements": (Placement("n1"),), "native_nodes": "n1", "native_id": "12"}
    page = rig.tick(
        queue(
            job("6_0", native_state="RUNNING", **asked, **placed),
            job(7, "pending", native_state="PENDING+COMPLETING", **asked),
        )
    )
    common = {"account": "ml", "name": "train", "partition": "gpu", "user_name": "alice"}
    common |= {"user_id": "1000", "group_id": "0", "group_name": "root"}
    assert [sample.labels for sample in page.select("slurm_jobs")] == [
        common
        | {"job_id": "12", "cpus": "4", "memory": "512", "state": "[RUNNING]", "nodes": "n1"},
        common | {"job_id": "7", "cpus": "0", "memory": "0", "state": "[PENDING COMPLETING]"},
    ]
    assert (page.value("slurm_queue_completing"), page.value("slurm_queue_pending")) == (1, 0)
    assert page.by("user", "slurm_user_cpus_running") == {"alice": 4}
    assert not page.select("slurm_user_jobs_suspended")


def test_array_tasks_count_one_each_in_every_partition_they_wait_in(rig):
    fields = {"native_state": "PENDING", "reason": "Dependency", "queue": "gpu,short"}
    page = rig.tick(
        queue(job("5_[0-9]", "pending", array=waiting_tasks(5, (0, 9)).array, **fields))
    )
    assert page.value("slurm_queue_pending_dependency") == 10
    assert page.by("partition", "slurm_partition_jobs_pending") == {"gpu": 10, "short": 10}
    assert page.value("slurm_account_jobs_pending", account="ml") == 10


@pytest.mark.parametrize(
    ("state", "status", "counted_as"),
    [
        ("MIXED", "mixed", "mix"),
        ("MIXED+DRAIN", "draining", "drain"),
        ("IDLE+DRAIN+NOT_RESPONDING", "drained*", "drain"),
        ("DOWN+NOT_RESPONDING", "down*", "down"),
        ("IDLE+MAINTENANCE+RESERVED", "maint", "maint"),
        ("IDLE+RESERVED", "reserved", "resv"),
        ("IDLE+CLOUD+POWERED_DOWN", "idle~", "idle"),
        ("ALLOCATED+COMPLETING", "allocated+", "alloc"),
        ("IDLE+COMPLETING", "completing", "comp"),
    ],
)
def test_a_nodes_status_is_spelt_as_sinfo_spells_it(rig, state, status, counted_as):
    page = rig.tick(capacity(state))
    assert page.by("status", "slurm_node_mem_alloc") == {status: 30}
    counted = [it.name for it in page.all if it.name.startswith("slurm_nodes_") and it.value]
    assert counted == [f"slurm_nodes_{counted_as}"]


def test_free_cpus_of_a_draining_node_are_other(rig):
    page = rig.tick(capacity("MIXED", "MIXED+DRAIN"))
    cpus = [page.value(f"slurm_cpus_{state}") for state in ("alloc", "idle", "other", "total")]
    assert cpus == [4, 6, 6, 16]
    assert page.value("slurm_partition_cpus_other", partition="gpu") == 6


def test_a_node_in_no_partition_is_left_out_as_by_sinfo(rig):
    listed, other = capacity("IDLE", "IDLE").nodes
    page = rig.tick(Capacity(scheduler="slurm", nodes=(listed, replace(other, queues=()))))
    assert (page.value("slurm_nodes_idle"), page.value("slurm_cpus_total")) == (1, 8)


def test_cycles_are_in_microseconds_and_only_accounts_have_a_fair_share(rig):
    page = rig.tick(
        SchedulerStats(scheduler="slurm", last_cycle=0.000123),
        FairShare(scheduler="slurm", shares=(Share("ml", factor=0.5), Share("ml", "bob", 0.1))),
    )
    assert page.value("slurm_scheduler_last_cycle") == 123
    assert page.value("slurm_account_fairshare", account="ml") == 0.5


def test_another_schedulers_queue_is_not_shown(rig):
    assert "slurm_queue" not in rig.tick(queue(job(1), scheduler="nomad")).text
