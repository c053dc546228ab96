"""Set-ups that real sites have. tests/data/README.md says what the folders hold."""

from contextlib import closing

import pytest

from jobbus.model import JobEnded, JobRequeued, JobStalled, JobStarted, JobSubmitted
from tests.support.cases import Case

GIB = 1 << 30
RATIO, REMAINING = "jobbus_job_progress_ratio", "jobbus_job_remaining_seconds"


@pytest.fixture
def case(tmp_path, monkeypatch, cleanup):
    return lambda name: cleanup.enter_context(closing(Case(name, tmp_path, monkeypatch)))


def test_an_exit_handler_does_not_hide_why_the_work_failed(case):
    site = case("argo-exit-handler-hides-cause")
    site.until("jobbus_jobs", state="running")
    site.until("jobbus_jobs_ended_total", 2, outcome="oom")
    endings = {it.job_id: (it.outcome, it.exit_code) for it in site.facts(JobEnded)}
    assert endings == {"a/w": ("oom", 137), "a/v": ("failed", 6)}


def test_a_workflow_whose_only_pod_cannot_be_scheduled_is_pending(case):
    page = case("argo-unschedulable-is-running").poll()
    assert page.by("state", "jobbus_jobs") == {"pending": 1}
    assert page.by("reason", "jobbus_pending_jobs") == {"unschedulable": 1}


def test_an_array_that_is_cancelled_whole_is_cancelled_once(case):
    site = case("array-cancel-is-unknown")
    for number in (1, 2, 2, 2, 2):
        page = site.poll(number)
    assert page.by("outcome", "jobbus_jobs_ended_total") == {"cancelled": 998}


def test_cgroups_that_cannot_be_read_are_reported(case, caplog):
    site = case("cgroup-silent-gaps")
    page = site.until("jobbus_events_dropped_total", reason="unknown_cgroup")
    assert page.by("job_id", "jobbus_job_cpu_seconds_total") == {"1": 5}
    assert "next-layout-2" in caplog.text
    assert "job_1 has no memory figures" in caplog.text


def test_the_wait_runs_until_the_node_has_booted(case):
    site = case("cloud-wait-is-zero")
    for number in (1, 2, 3):
        page = site.poll(number)
    assert [it.wait_seconds for it in site.facts(JobStarted)] == [300]
    assert page.value("jobbus_queue_wait_seconds_sum") == 300


def test_gpus_with_no_device_files_are_counted(case):
    page = case("counted-gpus-are-one").poll()
    assert page.by("job_id", "jobbus_job_allocated_gpus") == {"1": 4, "2": 4}


def test_an_impossible_temperature_is_left_out(case):
    site = case("impossible-temperature")
    shown = [site.poll(it).value("jobbus_gpu_temperature_celsius") for it in (1, 2, 3)]
    assert shown == [61, None, 62]


@pytest.mark.parametrize(
    ("name", "utilization", "memory"),
    [
        ("k8s-shared-gpu-is-stray", {"a/w": 0.8}, {"a/w": GIB}),
        ("shard-job-is-stray", {"1": 0.6, "2": 0.2}, {"1": GIB, "2": 2 * GIB}),
        ("slurm-inside-a-pod", {"1": 0.8}, {"1": GIB}),
    ],
)
def test_a_gpus_work_goes_to_the_job_that_does_it(case, name, utilization, memory):
    page = case(name).until("jobbus_job_gpu_utilization_ratio", job_id=min(utilization))
    assert page.by("job_id", "jobbus_job_gpu_utilization_ratio") == pytest.approx(utilization)
    assert page.by("job_id", "jobbus_job_gpu_memory_used_bytes") == memory
    assert page.total("jobbus_gpu_stray_processes") == page.total("jobbus_job_idle_gpus") == 0
    if name == "slurm-inside-a-pod":
        assert page.value("jobbus_job_cpu_seconds_total", job_id="1") == 7
    if name == "k8s-shared-gpu-is-stray":
        assert page.value("jobbus_job_allocated_gpus") == 1


def test_an_idle_gpu_is_seen_on_a_node_with_mig_on_some_cards(case):
    assert case("mixed-mig-idle-unknown").poll().value("jobbus_job_idle_gpus") == 1


def test_a_requeue_is_a_fact_and_is_counted(case):
    site = case("requeue-is-invisible")
    site.poll(1)
    assert site.poll(2).by("cause", "jobbus_jobs_requeued_total") == {"unknown": 1}
    assert [(it.attempt, it.run_seconds, it.cpus) for it in site.facts(JobRequeued)] == [
        (0, 600, 4)
    ]
    assert not site.facts(JobEnded | JobSubmitted)


def test_reserved_and_rebooting_nodes_are_not_idle(case):
    page = case("reserved-looks-idle").poll()
    assert page.by("state", "jobbus_cluster_cpus") == {"reserved": 32, "unavailable": 32}
    assert page.by("state", "jobbus_cluster_gpus") == {"reserved": 2, "unavailable": 4}


def test_cards_whose_shards_are_held_are_not_idle(case):
    assert case("shard-gpus-look-idle").poll().by("state", "jobbus_cluster_gpus") == {
        "allocated": 2
    }


def test_suspension_is_not_run_time(case):
    site = case("suspension-counts-as-run")
    for number in (1, 2, 3, 4):
        site.poll(number)
    assert [it.run_seconds for it in site.facts(JobEnded)] == [900]


def test_the_eligible_wait_leaves_out_holds_and_dependencies(case):
    site = case("wait-counts-held-time")
    assert site.poll(1).value("jobbus_oldest_eligible_seconds") is None
    page = site.poll(2)
    assert page.value("jobbus_queue_eligible_wait_seconds_count") == 1
    assert page.value("jobbus_queue_eligible_wait_seconds_sum") == 10
    assert page.value("jobbus_queue_wait_seconds_sum") == 86_410
    assert page.value("jobbus_oldest_eligible_seconds") is None


def test_bars_through_a_logger_with_no_bar_and_in_other_shapes(case):
    page = case("bar-shapes-not-read").follow_logs()
    assert page.by("job_id", RATIO) == {"1": 0.3, "2": 0.3, "3": 0.3, "4": 0.046}
    for job_id in "1234":
        assert 300 in page.by("meter", "jobbus_job_meter_done", job_id=job_id).values()


def test_a_bar_for_each_epoch_gives_a_finish(case):
    page = case("epoch-bars-give-no-finish").follow_logs()
    assert page.value(RATIO, job_id="1") == pytest.approx(0.491, abs=0.001)
    remaining = page.by("job_id", REMAINING)
    assert remaining.keys() == {"1", "2"}
    assert remaining["1"] == pytest.approx(540, rel=0.05)
    assert remaining["2"] == pytest.approx(210 * (100 * 2281 - 7), rel=0.01)
    assert page.value("jobbus_job_time_limit_slack_seconds", job_id="2") < 0


def test_a_hang_before_the_first_step_is_a_stall(case):
    site = case("hang-before-first-step")
    site.follow_logs()
    site.until("jobbus_job_stalled")
    site.poll()
    assert len(site.facts(JobStalled)) == 1


def test_a_bar_of_a_second_does_not_spoil_the_next_with_the_same_total(case):
    page = case("second-bar-same-total").follow_logs()
    assert page.by("job_id", RATIO) == {"1": 0.12, "2": 0.12}
    assert list(page.by("job_id", REMAINING).values()) == pytest.approx([264, 264], rel=0.02)


def test_a_validation_bar_is_not_the_whole_job(case):
    page = case("validation-bar-is-whole-job").follow_logs()
    assert page.value(RATIO) == 0.005
    assert (page.value(REMAINING) or 3600) >= 3600
