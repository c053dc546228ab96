from jobbus.model import (
    LATENCY_BUCKETS,
    AllocationSummary,
    Capacity,
    Disk,
    Distribution,
    Gpu,
    GpuUsage,
    HostUsage,
    Node,
    Placement,
    SchedulerLatency,
    Supply,
    TaskGroup,
)
from tests.support.jobs import job, queue, waiting_tasks

GIB = 1 << 30


def summary(*job_ids):
    groups = [TaskGroup("ml", each, "etl", "load", (1, 2, 3, 4, 5, 6, 7)) for each in job_ids]
    return AllocationSummary(scheduler="nomad", groups=tuple(groups))


def node(name, gpus=(0, 0), memory=(0, 0), **fields):
    supplies = {"cpus": Supply(), "gpus": {"": Supply(*gpus)}, "memory_bytes": Supply(*memory)}
    return Node(name=name, **{"available": True} | supplies | fields)


def test_nomad_children_appear_one_by_one(profile):
    nested = "etl/dispatch-7-a/periodic-9"
    page = profile("nomad").tick(summary("etl", "etl/dispatch-7-a", nested))
    common = {"task_group": "load", "namespace": "ml", "host": "n1"}
    assert [(it.labels, it.value) for it in page.select("nomad_nomad_job_summary_failed")] == [
        (common | {"job": "etl"}, 5),
        (common | {"job": "etl/dispatch-7-a", "parent_id": "etl", "dispatch_id": "7-a"}, 5),
        (common | {"job": nested, "parent_id": "etl/dispatch-7-a", "periodic_id": "9"}, 5),
    ]


def test_the_nomad_host_can_be_named_and_left_out_of_the_key(profile):
    rig = profile("nomad", "nomad: {host: s1.example.org, host_in_key: false}")
    assert rig.tick(summary("a")).value("nomad_nomad_job_summary_lost", host="s1.example.org") == 6
    keys = {table.family.statsd_key for table in rig.changed}
    assert "nomad.nomad.job_summary.{job}.{task_group}.lost" in keys


def test_the_series_limit_holds_for_old_names_too(profile):
    rig = profile("nomad", others="cardinality: {max_series: 2}")
    page = rig.tick(summary(*"abcde"))
    assert page.by("overflow", "nomad_nomad_job_summary_running") == {"": 6, "true": 9}


def test_one_clusters_outage_does_not_show_anothers_figures(profile, caplog):
    rig = profile("gflow")
    rig.tick(queue(job(1)), cluster="a", ttl=5)
    assert rig.tick(queue(job(1), job(2)), cluster="b").value("gflow_jobs_running") == 1
    assert "shows the cluster a, and not b" in caplog.text
    assert rig.tick(queue(job(1), job(2)), cluster="b", after=9).value("gflow_jobs_running") is None


def test_dispatched_children_can_be_left_out(profile):
    page = profile("nomad", "nomad: {dispatched: false}").tick(summary("a", "a/dispatch-1-b"))
    assert page.by("job", "nomad_nomad_job_summary_queued") == {"a": 1}


def test_the_cluster_can_be_chosen(profile, caplog):
    rig = profile("gflow", "cluster: b")
    assert rig.tick(queue(job(1)), cluster="a").value("gflow_jobs_running") is None
    assert "nothing is known of the cluster b, only of a" in caplog.text
    assert rig.tick(queue(job(1), job(2)), cluster="b").value("gflow_jobs_running") == 2


def test_gflow_counters_have_a_user_only_if_lifecycle_does(profile):
    jobs = [job(1, "completed"), job(2, "oom", user="bob"), job(3, "timeout"), job(4, "cancelled")]
    for others, submitted in [("", {"": 4}), ("lifecycle: {by: user}", {"alice": 3, "bob": 1})]:
        rig = profile("gflow", others=others)
        rig.tick(queue())
        page = rig.tick(queue(*jobs))
        assert page.by("user", "gflow_jobs_submitted_total") == submitted
        endings = [
            page.total(f"gflow_jobs_{it}_total") for it in ("finished", "failed", "cancelled")
        ]
        assert endings == [1, 1, 1]


def test_gflow_gauges_and_latency(profile):
    nodes = (
        node("a", gpus=(4, 1), memory=(8 * GIB, 2 * GIB)),
        node("b", gpus=(4, 0), available=False),
    )
    slow_call = Distribution.of(20, LATENCY_BUCKETS)
    page = profile("gflow").tick(
        queue(job(1), waiting_tasks(2, (0, 4)), job(3, "pending", native_state="Hold")),
        Capacity(scheduler="slurm", nodes=nodes),
        SchedulerLatency(scheduler="slurm", operations={"jobs": slow_call}),
    )
    expected = {
        "jobs_queued": 5,
        "jobs_running": 1,
        "gpus_available": 3,
        "gpus_total": 8,
        "gpu_utilization_ratio": 5 / 8,
        "memory_available_mb": 6144,
        "memory_total_mb": 8192,
        "memory_utilization_ratio": 0.25,
    }
    assert {name: page.value(f"gflow_{name}") for name in expected} == expected
    buckets = page.select("gflow_scheduler_latency_seconds_bucket", operation="jobs")
    assert [(it.labels["le"], it.value) for it in buckets[-2:]] == [("5.0", 0), ("+Inf", 1)]


def test_overbrainer_follows_a_runs_first_node_until_it_ends(profile):
    rig = profile("overbrainer")
    run = job(7, placements=(Placement("gpu01"), Placement("gpu02")), work_dir="/data/runs/7")
    rig.tick(queue(run), Capacity(scheduler="slurm", nodes=(node("gpu01", host="box.lan"),)))
    disks = tuple(Disk(mount, 1, 2) for mount in ("/", "/data", "/data/runs", "/datab"))
    rig.tick(HostUsage(cpus=4), node="gpu02")
    page = rig.tick(HostUsage(cpus=8, disks=disks), node="box")
    assert page.by("run_id", "overbrainer_target_cpus") == {"7": 8}
    assert page.by("mount", "overbrainer_target_disk_size_bytes") == {"/": 2, "/data/runs": 2}
    assert page.value("overbrainer_target_sample_timestamp_seconds") == rig.now
    assert "overbrainer" not in rig.tick(queue(job(7, "completed"))).text


def test_overbrainer_shows_the_targets_cards_by_index(profile):
    rig = profile("overbrainer")
    rig.tick(queue(job(7, placements=(Placement("gpu01"),))))
    gpus = (
        Gpu(uuid="a", index=0, up=False),
        Gpu(uuid="b", index=1, name="H100", utilization=0.5, power_watts=300),
        Gpu(uuid="c", parent="b", utilization=1),
    )
    page = rig.tick(GpuUsage(clock=0, gpus=gpus), node="gpu01")
    found = {it.name: (it.labels, it.value) for it in page.all if "overbrainer" in it.name}
    card = {"run_id": "7", "gpu": "1"}
    assert found == {
        "overbrainer_gpu_utilization_ratio": (card, 0.5),
        "overbrainer_gpu_power_watts": (card, 300),
        "overbrainer_gpu_info": (card | {"name": "H100"}, 1),
    }
    assert len(page.select("overbrainer_gpu_info")) == 1
    assert "overbrainer" not in rig.tick(queue(job(7, "completed"))).text
