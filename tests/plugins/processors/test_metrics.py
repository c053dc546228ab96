from jobbus.model import (
    AllocationSummary,
    Capacity,
    Disk,
    FairShare,
    Family,
    HostUsage,
    Metrics,
    Node,
    SchedulerStats,
    Share,
    Supply,
    TaskGroup,
)
from tests.support.jobs import job, queue, waiting_tasks
from tests.support.rig import START


def node(name, available=True, **supplies):
    return Node(
        name=name, available=available, **{"cpus": Supply(), "memory_bytes": Supply()} | supplies
    )


def test_a_queue_is_counted_by_state_and_reason_with_zeros(rig):
    jobs = [job(1), job(2, "suspended"), job(3, "failed"), waiting_tasks(4, (1, 5))]
    held = job(5, "pending", queue="gpu,short", reason="JobHeldUser", submit_time=START - 9)
    page = rig.tick(queue(*jobs, held, queues=("gpu", "empty")))
    assert page.by("state", "jobbus_jobs", queue="gpu") == {
        "running": 1,
        "suspended": 1,
        "pending": 5,
    }
    assert page.value("jobbus_jobs", queue="empty", state="pending") == 0
    assert page.value("jobbus_pending_jobs", queue="gpu,short", reason="JobHeldUser") == 1
    assert page.by("queue", "jobbus_oldest_pending_seconds") == {"gpu": 101, "gpu,short": 10}


def test_only_active_jobs_have_series_and_they_leave_with_the_job(rig):
    page = rig.tick(queue(job(1, cpus=4, gpus=0), job(2, "suspended"), job(3, "pending", cpus=1)))
    assert page.by("job_id", "jobbus_job_info") == {"1": 1, "2": 1}
    assert page.by("job_id", "jobbus_job_suspended") == {"2": 1}
    assert [it.value for it in page.select("jobbus_job_allocated_cpus")] == [4]
    assert [it.value for it in page.select("jobbus_job_allocated_gpus")] == [0]
    assert "jobbus_job_time_limit_seconds" not in page.text
    assert "job_id" not in rig.tick(queue(job(1, "completed"))).text


def test_a_snapshot_stands_until_it_expires(rig):
    rig.tick(queue(job(1)), ttl=90)
    assert rig.tick(after=89).value("jobbus_job_info") == 1
    assert rig.tick(after=2).value("jobbus_job_info") is None


def test_capacity_and_allocation_ratios(rig):
    nodes = (
        node("a", cpus=Supply(8, 2), gpus={"a100": Supply(4, 1), "t4": Supply(2, 0)}),
        node("b", available=False, cpus=Supply(8, 4), gpus={"a100": Supply(2, 1)}),
    )
    page = rig.tick(Capacity(scheduler="slurm", nodes=nodes))
    assert page.by("state", "jobbus_cluster_cpus") == {"allocated": 6, "idle": 6, "unavailable": 4}
    a100 = page.by("state", "jobbus_cluster_gpus", gpu_type="a100")
    assert a100 == {"allocated": 2, "idle": 3, "unavailable": 1}
    assert page.by("resource", "jobbus_cluster_allocation_ratio") == {"cpu": 6 / 16, "gpu": 2 / 8}
    assert page.value("jobbus_cluster_allocation_ratio", resource="memory") == 0


def test_a_host_figure_that_is_unknown_is_absent(rig):
    page = rig.tick(HostUsage(cpus=2, disks=(Disk("/", 3, 10),)))
    assert page.value("jobbus_host_cpus", cluster="lab", node="n1") == 2
    assert page.value("jobbus_host_disk_used_bytes", mount="/") == 3
    assert page.value("jobbus_host_sample_timestamp_seconds") == rig.now
    assert page.value("jobbus_host_cpu_utilization_ratio") is None


def test_a_plugins_own_metrics_are_passed_on(rig):
    seats = Family("licence_seats", "Seats in use.", ("product",))
    assert rig.tick(Metrics((seats.table({("cad",): 3}),))).value("licence_seats") == 3


def test_a_host_sample_does_not_touch_the_queues_tables(rig):
    rig.tick(queue(job(1)))
    rig.tick(HostUsage(cpus=2))
    assert all(table.family.name.startswith("jobbus_host_") for table in rig.changed)


def test_children_cost_the_summary_series_of_their_root(rig):
    children = [
        TaskGroup("ml", f"etl/dispatch-{n}", "etl", "load", (0, 0, n % 2, 1, 0, 0, 0))
        for n in range(10_000)
    ]
    page = rig.tick(AllocationSummary(scheduler="nomad", groups=tuple(children)))
    assert len(page.select("jobbus_task_group_allocations")) == 7
    counts = page.by("state", "jobbus_task_group_allocations", job_name="etl", task_group="load")
    assert counts == {"running": 5_000, "complete": 10_000}


def test_scheduler_statistics_and_shares_leave_out_what_is_unknown(rig):
    page = rig.tick(
        SchedulerStats(scheduler="slurm", threads=3, last_cycle=0.25),
        FairShare(scheduler="slurm", shares=(Share("ml", entitled=0.5), Share("ml", "bob", 0.75))),
    )
    assert page.value("jobbus_scheduler_last_cycle_seconds") == 0.25
    assert page.value("jobbus_scheduler_mean_cycle_seconds") is None
    assert page.by("user", "jobbus_fair_share_factor_ratio", account="ml") == {"bob": 0.75}
    assert page.by("user", "jobbus_fair_share_entitled_ratio", account="ml") == {"": 0.5}
