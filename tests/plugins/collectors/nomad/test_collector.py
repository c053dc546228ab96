from pathlib import Path

import pytest

from jobbus.model import AllocationSummary, Capacity, Queue, SchedulerLatency, Standby
from jobbus.plugin import ClientTls, Duration, PluginError, Secret, Url
from jobbus_plugins.collectors.nomad import NomadCollector
from jobbus_plugins.collectors.nomad.settings import NomadSettings
from tests.plugins.collectors.nomad.fake import allocation, job, recording
from tests.support.daemon import run_jobbus


def refusing(status, text):
    return lambda request: request.reply(text.encode(), status)


@pytest.mark.parametrize("page_size", [2, 2000])
def test_a_recorded_cluster(collector, page_size):
    events = collector(page_size=page_size).collect()
    queue = events[Queue]
    grandchild = "default/both/dispatch-1798195449-699539bd/periodic-1798195449"
    assert {
        job.id: (job.outcome or job.reason or job.state, job.template) for job in queue.jobs
    } == {
        "default/agent": ("running", ""),
        "default/boom": ("failed", ""),
        grandchild: ("completed", "both"),
        "default/example": ("running", ""),
        "default/once": ("completed", ""),
        "default/stopped": ("cancelled", ""),
        "ml/encode/dispatch-clip7-1798195449-3fe54b34": ("completed", "encode"),
        "ml/example": ("running", ""),
        "ml/huge": ("resources", ""),
        "ml/needs-gpu": ("constraints", ""),
    }
    assert (queue.queues, queue.term) == (("default", "empty", "ml"), "")
    (example,) = [job for job in queue.jobs if job.id == "ml/example"]
    assert (example.cpus, example.memory_bytes, example.gpus) == (0.05, 32 << 20, 0)
    assert [(it.node, it.keys[0][:8]) for it in example.placements] == [
        ("n1", "1bf4763e"),
        ("n1", "4408a6bb"),
    ]
    groups = {(it.queue, it.job): it.allocations for it in events[AllocationSummary].groups}
    assert groups["default", "boom"] == (0, 0, 0, 0, 3, 0, 0)
    assert groups["ml", "huge"] == (4, 0, 0, 0, 0, 0, 0)
    assert len(events[SchedulerLatency].operations) == 5


def test_ten_thousand_children_cost_the_series_of_one_even_with_their_parent_purged(
    nomad, collector, rig
):
    parent = "encode/dispatch-1798195449-699539bd"
    nomad.lists["jobs"] = [
        job("dead", ID=f"{parent}/periodic-{n}", ParentID=parent, counts={"Complete": 1})
        for n in range(10_000)
    ]
    page = rig.tick(collector().collect()[AllocationSummary])
    assert len(page.select("jobbus_task_group_allocations")) == 7
    assert page.by("job_name", "jobbus_task_group_allocations") == {"encode": 10_000}


def test_null_summaries_and_negative_counts(nomad, collector, caplog):
    nomad.lists["jobs"] = [
        *recording("jobs-after-reconcile"),
        job("pending", ID="null", JobSummary=None),
        job("pending", ID="null-group", JobSummary={"Summary": {"work": None}}),
        job("pending", ID="hollow", JobSummary={"Summary": None, "Children": None}),
        job("running", ID="drifted", counts={"Running": -2, "Failed": 1}),
        job("dead", ID="own-parent", ParentID="own-parent", JobSummary=None),
    ]
    bench = collector()
    events = bench.collect()
    groups = {it.job: it.allocations for it in events[AllocationSummary].groups}
    assert groups.keys() == {"example", "drifted"}
    assert groups["drifted"] == (0, 0, 0, 0, 1, 0, 0)
    assert {"default/null", "default/hollow"} < {job.id for job in events[Queue].jobs}
    assert bench.drops == {"negative_count": 1}
    assert "nomad system reconcile summaries" in caplog.text


@pytest.mark.parametrize(("what", "left"), [("jobs", set()), ("allocations", {AllocationSummary})])
@pytest.mark.parametrize(
    ("fault", "message"),
    [
        (refusing(500, "No cluster leader"), "no quorum"),
        (refusing(403, "Permission denied"), "the capability `(list-jobs|read-job)`"),
        (refusing(500, "rpc error: Permission denied"), "the capability"),
        (refusing(200, "<html>"), "did not give the expected JSON"),
        (refusing(200, "null"), "did not give the expected JSON"),
        (refusing(200, '[{"ID": "x"}]'), "missing required field"),
        (refusing(200, '[{"ID": "x", "Names'), "did not give the expected JSON"),
    ],
)
def test_a_later_page_that_fails_gives_no_queue(nomad, collector, what, left, fault, message):
    nomad.faults[what] = lambda it: (fault if "next_token" in it.query else nomad.answer)(it)
    bench = collector(page_size=3)
    assert bench.collect_until_failure()[0].keys() == {SchedulerLatency, *left}
    with pytest.raises(PluginError, match=message):
        bench.collect()


def losing_a_record_after_one_page(nomad, what, index):
    def answer(request):
        if "next_token" in request.query:
            del nomad.lists[what][index], nomad.faults[what]
        nomad.answer(request)

    return {what: answer}


def test_a_job_purged_between_pages_hides_no_others(nomad, collector):
    keys = [("ml", "a"), ("ml", "z"), ("ml-2", "b"), ("other", "z")]
    nomad.lists["jobs"] = [job("pending", Namespace=space, ID=name) for space, name in keys]
    nomad.faults = losing_a_record_after_one_page(nomad, "jobs", 1)
    listed = [job.id for job in collector(page_size=1).collect()[Queue].jobs]
    assert listed == ["ml/a", "ml-2/b", "other/z"]


def test_an_allocation_collected_between_pages_hides_no_others(nomad, collector):
    nomad.lists["jobs"] = [job("running")]
    nomad.lists["allocations"] = [allocation("running", created) for created in (98, 99, 100)]
    nomad.faults = losing_a_record_after_one_page(nomad, "allocations", 1)
    (listed,) = collector(page_size=1).collect()[Queue].jobs
    assert [it.keys for it in listed.placements] == [("alloc-98-0",), ("alloc-100-0",)]


def test_pages_that_follow_on_are_not_asked_for_whole(nomad, stub, collector):
    for record in nomad.lists["allocations"] + nomad.lists["evaluations"]:
        record["CreateIndex"] += 1000  # so that as text they sort alike
    collector(page_size=1).collect()
    assert {it.query.get("per_page") for it in stub.requests} == {"1", None}


def test_pages_that_go_in_a_circle_are_given_up(nomad, collector):
    nomad.faults["jobs"] = lambda it: it.reply([], headers={"X-Nomad-NextToken": "again"})
    events, error = collector().collect_until_failure()
    assert Queue not in events
    assert "circle" in error


def test_the_queue_outlives_refused_nodes_evaluations_and_namespaces(nomad, collector):
    refused = refusing(403, "Permission denied")
    nomad.faults = dict.fromkeys(["nodes", "evaluations", "namespaces"], refused)
    events, error = collector(token=Secret("sesame")).collect_until_failure()
    jobs = {job.id: job for job in events[Queue].jobs}
    assert jobs["ml/huge"].reason == "unknown"
    assert (jobs["ml/example"].cpus, jobs["ml/example"].memory_bytes) == (None, 32 << 20)
    assert Capacity not in events
    for right in ('node { policy = "read" }', "`read-job`", "`list-jobs`"):
        assert right in error
    assert "sesame" not in error


def test_allocations_that_are_silently_left_out_give_no_capacity(nomad, collector):
    nomad.lists["allocations"] = [
        it for it in nomad.lists["allocations"] if it["Namespace"] != "ml"
    ]
    events, error = collector().collect_until_failure()
    assert Capacity not in events
    assert "`ml` has running jobs, but no allocations" in error


def test_chosen_namespaces_narrow_the_queue_but_not_what_nodes_hold(collector, caplog):
    events = collector(namespaces=("ml", "typo")).collect()
    assert {job.queue for job in events[Queue].jobs} == set(events[Queue].queues) == {"ml"}
    assert events[Capacity] == collector().collect()[Capacity]
    assert "no namespace `typo`" in caplog.text


@pytest.mark.parametrize(
    ("what", "kinds"), [("jobs", {Queue, AllocationSummary}), ("nodes", {Capacity})]
)
def test_only_what_is_collected_is_asked_for(nomad, collector, what, kinds):
    assert collector(collect=(what,)).collect().keys() == {SchedulerLatency, *kinds}
    asked = {name for name, _ in nomad.asked}
    assert asked & {"jobs", "nodes"} == {what}


def test_a_leader_names_its_term_and_a_follower_only_stands_by(nomad, collector):
    bench = collector(leader_only=True)
    assert bench.collect()[Queue].term == "2"
    nomad.term = None
    nomad.asked.clear()
    assert bench.collect_all() == [Standby(scheduler="nomad")]
    assert (nomad.asked, bench.drops) == ([("agent/self", None)], {})
    nomad.term = "3"
    assert (bench.collect()[Queue].term, bench.drops) == ("3", {"leader_change": 1})


@pytest.mark.parametrize("term", [None, "4"])
def test_a_poll_during_which_the_lead_changed_is_not_published(nomad, collector, term):
    def deposed(request):
        nomad.term = term
        nomad.answer(request)

    nomad.faults["allocations"] = deposed
    assert collector(leader_only=True).collect_all() == [Standby(scheduler="nomad")]


@pytest.mark.parametrize("what", ["agent/self", "allocations"])
def test_a_leader_that_hangs_stands_by_and_fails(nomad, stub, collector, what):
    nomad.faults[what] = lambda request: stub.closing.wait()
    events, error = collector(leader_only=True, timeout=Duration(0.2)).collect_until_failure()
    assert events.keys() == {Standby}
    assert "timed out" in error


def test_a_daemon_whose_server_stops_answering_withdraws_at_once(nomad, stub, start_daemon):
    daemon = start_daemon(
        f"collectors: {{nomad: {{address: '{stub.url}', leader_only: yes, interval: 100ms,"
        " ttl: 1h}}\nsinks: {prometheus: {listen: '127.0.0.1:0'}}"
    )
    daemon.wait_for(lambda page: bool(page.select("jobbus_jobs_ended_total")))
    nomad.faults["agent/self"] = refusing(502, "gone")
    daemon.wait_for(
        lambda page: page.value("jobbus_collector_up") == 0 and 'scheduler="nomad"' not in page.text
    )


def test_variables_fill_in_only_what_is_unset(monkeypatch):
    assert not NomadCollector.detect()
    variables = {"ADDR": "https://a:1", "TOKEN": "t", "REGION": "eu", "NAMESPACE": "ml"}
    variables |= {"CAPATH": "/ca", "CLIENT_CERT": "/cert", "CLIENT_KEY": "/key", "SKIP_VERIFY": "1"}
    for name, value in variables.items():
        monkeypatch.setenv(f"NOMAD_{name}", value)
    assert NomadCollector.detect()
    assert NomadSettings().with_environment() == NomadSettings(
        address=Url("https://a:1"),
        token=Secret("t"),
        region="eu",
        namespaces=("ml",),
        tls=ClientTls(
            ca_file=Path("/ca"), cert_file=Path("/cert"), key_file=Path("/key"), skip_verify=True
        ),
    )
    own = {"address": Url("https://b:2"), "token_file": Path("/token"), "region": "us"}
    given = NomadSettings(**own, namespaces=("*",), tls=ClientTls(cert_file=Path("/own")))
    tls = ClientTls(ca_file=Path("/ca"), cert_file=Path("/own"))
    assert given.with_environment() == NomadSettings(**own, tls=tls)
    monkeypatch.setenv("NOMAD_ADDR", "nomad:4646")
    with pytest.raises(PluginError, match="NOMAD_ADDR: expected http"):
        NomadSettings().with_environment()


def test_a_rotated_token_is_used_at_the_next_poll(nomad, collector, tmp_path):
    bench = collector(token_file=tmp_path / "token")
    for token in ("old", "new"):
        (tmp_path / "token").write_text(f"{token}\n")
        nomad.asked.clear()
        bench.collect()
        assert {sent for _, sent in nomad.asked} == {token}


@pytest.mark.parametrize(
    ("collectors", "message"),
    [
        ("{nomad: {token: a, token_file: b}}", "not both"),
        ("{nomad: , other: {type: nomad, region: eu}}", "already collects jobs"),
    ],
)
def test_settings_that_contradict_are_refused(tmp_path, collectors, message):
    (tmp_path / "jobbus.yaml").write_text(f"collectors: {collectors}")
    result = run_jobbus("check", "-c", tmp_path / "jobbus.yaml")
    assert result.returncode == 2
    assert message in result.stderr


def test_what_it_took_a_token_to_read_is_private(collector):
    for settings, private in [({}, False), ({"token": Secret("of-nomad")}, True)]:
        events = collector(**settings).collect()
        assert {events[it].private for it in (Queue, AllocationSummary, Capacity)} == {private}
