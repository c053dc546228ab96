import pytest
from hypothesis import given
from hypothesis import strategies as st

from jobbus.model import (
    JOB_LABELS,
    Distribution,
    Family,
    HostUsage,
    JobMeters,
    Meter,
    Metrics,
    Progress,
)
from tests.support.jobs import job, queue
from tests.support.rig import START, Rig

SEATS = Family("seats", "Seats.", ("cluster", "user", "product"), summable=True)
SHARE = Family("share_ratio", "Share.", ("cluster", "user", "product"))
CALLS = Family("calls_total", "Calls.", ("cluster", "user"), type="counter", summable=True)
WAITS = Family("waits", "Waits.", ("cluster", "user"), "histogram", True, buckets=(1.0,))
JOB_CPU = Family("job_cpu_total", "CPU.", JOB_LABELS, "counter", summable=True, scope="job")


@pytest.fixture
def limited(make_rig):
    return lambda settings: make_rig(f"processors: {{cardinality: {{{settings}}}}}")


def by_user(family, **values):
    rest = ("cad",) * (len(family.labels) - 2)
    return Metrics((family.table({("lab", user, *rest): it for user, it in values.items()}),))


def admitted(page):
    families = ["jobbus_job_info", "jobbus_job_start_time_seconds", "jobbus_job_suspended"]
    ids = [{it.labels.get("job_id") for it in page.select(name)} - {None} for name in families]
    assert ids[0] == ids[1] == ids[2]
    return ids[0]


def test_whole_jobs_are_admitted_and_the_rest_fold(limited, caplog):
    page = limited("max_jobs: 2").tick(queue(*(job(n, cpus=n) for n in range(1, 6))))
    assert admitted(page) == {"1", "2"}
    assert page.value("jobbus_job_allocated_cpus", overflow="true", scheduler="slurm") == 12
    assert not page.select("jobbus_job_start_time_seconds", overflow="true")
    assert page.value("jobbus_series_dropped", family="jobbus_job_start_time_seconds") == 3
    assert "limited jobbus_job_info" in caplog.text


def test_jobs_stay_admitted_and_slots_come_free(limited):
    rig = limited("max_jobs: 1")
    older = job(1, start_time=START - 999)
    rig.tick(queue(job(2)))
    assert admitted(rig.tick(queue(older, job(2)))) == {"2"}
    page = rig.tick(queue(older, job(2, "completed")))
    assert admitted(page) == {"1"}
    assert "overflow" not in page.text


def test_a_job_with_gpus_displaces_only_one_without(limited):
    rig = limited("max_jobs: 2")
    jobs = [job(1), job(2, gpus=1)]
    rig.tick(queue(*jobs))
    assert admitted(rig.tick(queue(*jobs, job(4, gpus=1)))) == {"2", "4"}
    assert admitted(rig.tick(queue(*jobs, job(3, gpus=8), job(4, gpus=1)))) == {"2", "4"}


def test_a_filter_chooses_which_jobs_qualify(limited):
    rig = limited("jobs: {users: ['a*'], min_gpus: 1}")
    page = rig.tick(queue(job(1, gpus=1), job(2, gpus=0), job(3, gpus=2, user="bob")))
    assert admitted(page) == {"1"}
    assert page.total("jobbus_job_allocated_gpus") == 3
    assert not page.select("jobbus_series_dropped")


def test_a_displaced_jobs_counter_is_not_counted_twice(limited):
    rig = limited("max_jobs: 1")

    def used(seconds):
        return Metrics((JOB_CPU.table({("lab", "slurm", "1"): seconds}),))

    rig.tick(queue(job(1)), used(100))
    page = rig.tick(queue(job(1), job(2, gpus=1)), used(130))
    assert [(it.labels.get("overflow"), it.value) for it in page.select("job_cpu_total")] == [
        ("true", 30)
    ]


def test_max_series_keeps_totals_and_never_sums_ratios(limited):
    rig = limited("max_series: 2")
    rig.publish(by_user(SHARE, a=0.5, b=0.5, c=0.5), source="other")
    page = rig.tick(by_user(SEATS, a=1, b=2, c=4, d=8))
    assert page.by("user", "seats") == {"a": 1, "b": 2, "": 12}
    assert page.by("user", "share_ratio") == {"a": 0.5, "b": 0.5}
    assert page.by("family", "jobbus_series_dropped") == {"seats": 2, "share_ratio": 1}


def test_histograms_fold(limited):
    waits = {user: Distribution.of(value, WAITS.buckets) for user, value in [("a", 1), ("b", 5)]}
    page = limited("max_series: 0").tick(by_user(WAITS, **waits))
    assert page.by("le", "waits_bucket", overflow="true") == {"1.0": 1, "+Inf": 2}


def test_families_of_nodes_are_not_limited(limited):
    assert limited("max_series: 0").tick(HostUsage(cpus=2)).value("jobbus_host_cpus", node="n1")


def test_overrides_by_pattern(limited):
    rig = limited("max_series: 1, overrides: {'s*': {max_series: 9, drop_labels: [user]}}")
    rig.publish(by_user(SHARE, a=0.5, b=0.25), source="other")
    page = rig.tick(by_user(SEATS, a=1, b=2))
    assert [(it.labels, it.value) for it in page.select("seats")] == [
        ({"cluster": "lab", "product": "cad"}, 3)
    ]
    assert not page.select("share_ratio")
    assert page.by("family", "jobbus_series_dropped") == {"share_ratio": 2}


def test_the_overflow_counter_survives_a_restart(limited):
    rig = limited("max_series: 0")
    rig.tick(by_user(CALLS, a=5, b=7))
    rig.tick(by_user(CALLS, a=6))
    rig.restart()
    assert rig.tick(by_user(CALLS, a=6)).value("calls_total", overflow="true") == 13


@given(st.lists(st.dictionaries(st.sampled_from("abcde"), st.integers(0, 9)), max_size=12))
def test_no_counter_falls_and_no_increase_is_lost(tmp_path_factory, steps):
    rig = Rig(tmp_path_factory.mktemp("rig"), "processors: {cardinality: {max_series: 2}}")
    values, shown = {}, {}
    for increases in steps:
        values |= {user: values.get(user, 0) + more for user, more in increases.items()}
        page = rig.tick(by_user(CALLS, **values))
        now = page.by("user", "calls_total")
        assert all(now.get(user, 0) >= before for user, before in shown.items())
        assert page.total("calls_total") == sum(values.values())
        assert len(page.select("calls_total")) <= 3
        shown = now
    rig.close()


@pytest.mark.parametrize("limit_after", [4, 6, 100])
def test_a_restart_does_not_count_folded_counters_twice(make_rig, limit_after):
    config = "processors: {lifecycle: {by: user}, cardinality: {max_series: %d}}"
    rig = make_rig(config % 4)
    for cluster, users in [("b", 3), ("a", 6)]:
        rig.tick(queue(), cluster=cluster)
        page = rig.tick(queue(*(job(n, user=f"u{n}") for n in range(users))), cluster=cluster)
    assert page.total("jobbus_jobs_submitted_total") == 9
    rig.restart(config % limit_after)
    assert rig.tick().total("jobbus_jobs_submitted_total") == 9


def test_a_family_that_is_declared_anew_is_limited_as_it_now_is(limited):
    rig = limited("max_series: 1")
    assert rig.tick(by_user(SEATS, a=1, b=2)).value("seats", overflow="true") == 2
    narrower = Family("seats", "Seats.", ("cluster", "user"), summable=True)
    assert [it.value for it in rig.tick(by_user(narrower, c=5)).select("seats")] == [5]


def test_a_meter_for_each_file_makes_no_new_series_and_costs_no_other_job(rig):
    def poll(names_by_job):
        def meters(names):
            common = {"source": "report", "done": 1, "total": 2, "time": rig.now}
            return tuple(Meter(name=it, whole=it == "job", **common) for it in names)

        entries = [
            JobMeters(scheduler="slurm", job_id=job_id, meters=meters(names))
            for job_id, names in names_by_job.items()
        ]
        page = rig.tick(queue(*map(job, names_by_job)), Progress(tuple(entries)))
        shown = page.select("jobbus_job_meter_done")
        return page, {(it.labels["job_id"], it.labels["meter"]) for it in shown}

    ever = set()
    for round_ in range(5):
        ever |= poll({"1": [f"file-{round_}-{it}" for it in range(20)]})[1]
    assert len(ever) == 32
    page, shown = poll({"1": ["job", "late"], "2": ["train"]})
    assert shown == {("1", "job"), ("2", "train")}
    assert page.value("jobbus_series_dropped", family="jobbus_job_meter_done") == 1
    poll({})
    assert poll({"1": ["late"]})[1] == {("1", "late")}
