"""Real Nomad agents run real tasks; the oracle is Nomad's own gauges, and what each task does."""

import os
from collections import Counter
from itertools import product

import pytest

from jobbus.model import ALLOCATION_STATES, AllocationSummary, Capacity, Queue
from jobbus.plugin import ClientTls, HttpClient, PluginError, Secret, Url
from jobbus_plugins.collectors.nomad import NomadCollector
from tests.live.nomad import CLIENT_MHZ, CLIENT_MIB, CLIENT_NAME, SERVER_NAME, task_group
from tests.support.daemon import read_json_lines, run_jobbus
from tests.support.samples import Samples
from tests.support.waiting import eventually

MIB = 1 << 20
GAUGES = {f"nomad_nomad_job_summary_{state}" for state in ALLOCATION_STATES}
YEARLY = {"Enabled": True, "SpecType": "cron", "Spec": "0 0 29 2 *"}
CONFIG = """
node: {name}
collectors:
  nomad: {{address: "{url}", token: {token}, interval: 300ms, timeout: 8s, ttl: 10m, {more}}}
processors:
  compat: {{profiles: [nomad]}}
sinks:
  prometheus: {{listen: "127.0.0.1:0"}}
  json: {{path: {name}.jsonl}}
"""


@pytest.fixture(autouse=True)
def _no_variables(monkeypatch):
    for name in [each for each in os.environ if each.startswith("NOMAD_")]:
        monkeypatch.delenv(name)


@pytest.fixture
def watch(start_daemon):
    """Start a daemon beside an agent. Its `ttl` is too long for anything to leave by expiry."""

    def start(agent, token, more=""):
        config = CONFIG.format(name=agent.name, url=agent.url, token=token, more=more)
        daemon = start_daemon(config, agent.name)
        daemon.wait_for(lambda page: page.value("jobbus_collector_up") == 1)
        return daemon

    return start


def summary_gauges(page):
    """Each series but for `host`. Prometheus takes an empty label for an absent one."""
    return {
        (it.name, *sorted((k, v) for k, v in it.labels.items() if v and k != "host")): it.value
        for it in page.all
        if it.name in GAUGES
    }


def history(path):
    """What has happened to each job, in order."""
    steps = {}
    for line in read_json_lines(path) if path.exists() else ():
        step = line.get("outcome") or line["type"].removeprefix("job_")
        steps.setdefault(line["job_id"], []).append(step)
    return steps


def assert_history(path, expected):
    def agrees():
        assert history(path) == expected

    eventually(agrees, 45)


def submit_assorted_jobs(nomad):
    nomad.add_namespace("ml")
    odd = [task_group(name="front end"), task_group(name="a|b,c#d")]
    nomad.submit("web.v2:blue", *odd, Type="service")
    nomad.submit("web.v2:blue", task_group(count=2, CPU=500), namespace="ml", Type="service")
    nomad.submit("ok", task_group("true", count=3))
    nomad.submit("bad", task_group("exit 3"))
    nomad.submit("huge", task_group(count=4, MemoryMB=10**6), namespace="ml")
    nomad.submit("gpu", task_group(Devices=[{"Name": "nvidia/gpu", "Count": 1}]), namespace="ml")
    nomad.submit("nightly", task_group("true"), Periodic=YEARLY)
    nomad.job("nightly", "/periodic/force", {})
    nomad.submit("encode", task_group("true"), ParameterizedJob={})
    for prefix in ("", "", "clip7"):
        nomad.job("encode", "/dispatch", {"IdPrefixTemplate": prefix})

    def settled():
        statuses = Counter(it["ClientStatus"] for it in nomad.call("/v1/allocations?namespace=*"))
        assert statuses == {"running": 4, "complete": 7, "failed": 1}

    eventually(settled, 60)


def assert_gauges_agree(nomad, server, daemon):
    def agree():
        theirs, page = summary_gauges(nomad.metrics(server)), daemon.scrape()
        assert summary_gauges(page) == theirs
        assert len(theirs) >= 13 * len(GAUGES)
        assert {it.labels["host"] for it in page.all if it.name in GAUGES} == {server.name}

    eventually(agree)


def publishes(daemon):
    about_nomad = ("nomad_", "jobbus_job", "jobbus_cluster_", "jobbus_task_", "jobbus_scheduler_")
    return any(sample.name.startswith(about_nomad) for sample in daemon.scrape().all)


def test_the_leaders_daemon_alone_publishes_nomads_own_gauges(start_nomad, watch, tmp_path):
    nomad = start_nomad(servers=3)
    token = nomad.make_token()
    daemons = {it: watch(it, token, "leader_only: true, page_size: 5") for it in nomad.servers}

    def poll_each():
        for server, daemon in daemons.items():
            for _ in range(2 * server.is_running):  # the first may have begun before now
                last = daemon.scrape().value(polled := "jobbus_collector_duration_seconds")
                daemon.wait_for(lambda page, last=last, it=polled: page.value(it) != last)

    def publishers():
        return [server for server, daemon in daemons.items() if publishes(daemon)]

    first = nomad.leader()
    submit_assorted_jobs(nomad)
    assert_gauges_agree(nomad, first, daemons[first])
    assert publishers() == [first]
    page = daemons[first].wait_for(lambda page: page.total("jobbus_jobs_ended_total") == 6)
    assert page.total("jobbus_task_group_allocations", job_name="encode") == 3

    # The lead is handed over, and the old leader lives on.
    heir = next(server for server in nomad.servers if server is not first)
    nomad.hand_lead_to(heir)
    poll_each()
    assert publishers() == [heir]
    assert daemons[first].scrape().value("jobbus_collector_up") == 1
    assert_gauges_agree(nomad, heir, daemons[heir])
    nomad.submit("second", task_group("true"))
    once = ["submitted", "started", "completed"]
    assert_history(tmp_path / f"{heir.name}.jsonl", {"default/second": once})

    # It comes back to a daemon that remembers the queue from before `second`.
    nomad.hand_lead_to(first)
    poll_each()
    assert publishers() == [first]
    assert daemons[first].scrape().total("jobbus_jobs_ended_total") == 6

    # The leader dies.
    first.kill()
    last = nomad.leader()
    daemons[first].wait_for(lambda page: page.value("jobbus_collector_up") == 0)
    poll_each()
    assert publishers() == [last]
    nomad.submit("third", task_group("true"))
    eventually(lambda: history(tmp_path / f"{last.name}.jsonl").get("default/third") == once)
    endings = Counter(
        job_id
        for server in nomad.servers
        for job_id, steps in history(tmp_path / f"{server.name}.jsonl").items()
        for step in steps
        if step in ("completed", "failed", "unknown")
    )
    assert list(endings.values()) == [1] * 8

    # The leader loses its quorum.
    next(server for server in nomad.servers if server.is_running and server is not last).kill()
    eventually(lambda: publishers() == [])
    config = tmp_path / "plain.yaml"
    config.write_text(f"collectors: {{nomad: {{address: '{last.url}', token: {token}}}}}")
    result = run_jobbus("once", "-c", config)
    assert result.returncode == 1
    assert "no quorum" in result.stderr
    assert not Samples(result.stdout).select("jobbus_jobs")


def test_each_run_counts_once_through_updates_reruns_and_a_restart(start_nomad, watch, tmp_path):
    nomad = start_nomad()
    (server,), token = nomad.servers, nomad.make_token()
    daemon, facts = watch(server, token), tmp_path / "server1.jsonl"
    marker = nomad.folder / CLIENT_NAME / "tried"
    nomad.submit(
        "flaky", task_group(f"test -e {marker} || {{ touch {marker}; exit 1; }}", retries=1)
    )
    nomad.submit("again", task_group("exit 3"))
    nomad.submit("killed", task_group("kill -9 $$"))
    nomad.submit("web", task_group("exec sleep 900", count=2, CPU=500), Type="service")
    nomad.submit("api", task_group("exec sleep 900"), Type="service")
    nomad.submit("huge", task_group(MemoryMB=10**6))
    nomad.submit("gpu", task_group(Devices=[{"Name": "nvidia/gpu", "Count": 1}]))
    nomad.submit("far", Datacenters=["moon"])
    reasons = dict.fromkeys(["rescheduling", "resources", "constraints", "no_nodes"], 1)
    page = daemon.wait_for(
        lambda page: (
            page.by("reason", "jobbus_pending_jobs") == reasons
            and page.total("jobbus_jobs_ended_total") == 2
        )
    )
    cores = int(
        nomad.call(f"/v1/node/{nomad.call('/v1/nodes')[0]['ID']}")["Attributes"]["cpu.numcores"]
    )
    held = page.value("jobbus_job_allocated_cpus", job_id="default/web")
    assert held == pytest.approx(cores * 1000 / CLIENT_MHZ)
    assert page.total("jobbus_cluster_cpus") == pytest.approx(cores)
    assert page.by("state", "jobbus_cluster_memory_bytes") == {
        "allocated": 96 * MIB,
        "idle": (CLIENT_MIB - 96) * MIB,
    }

    ran = ["submitted", "started"]
    expected = {f"default/{name}": ["submitted"] for name in ("huge", "gpu", "far")}
    expected |= {"default/web": ran, "default/api": ran, "default/killed": [*ran, "failed"]}
    expected |= {"default/flaky": [*ran, "completed"], "default/again": [*ran, "failed"]}
    assert_history(facts, expected)
    ended = {it["job_id"]: it for it in read_json_lines(facts) if it["type"] == "job_ended"}
    assert (ended["default/again"]["exit_code"], ended["default/killed"]["signal"]) == (3, 9)

    nomad.submit("web", task_group("exec sleep 800", count=2), Type="service")
    nomad.submit("again", task_group("true"))
    nomad.submit("killed", task_group("kill -9 $$"))  # unchanged, so Nomad runs nothing
    for name in ("huge", "api", "flaky"):
        nomad.stop(name)
    nomad.wait_for("web", "complete", "complete", "running", "running")
    expected["default/again"] = [*ran, "failed", *ran, "completed"]
    expected |= {"default/huge": ["submitted", "cancelled"], "default/api": [*ran, "cancelled"]}
    assert_history(facts, expected)

    # A new daemon knows nothing of the submit times that updates and stops have overwritten.
    assert daemon.stop() == 0
    nomad.submit("api", task_group("exec sleep 900"), Type="service")
    daemon = watch(server, token)
    expected["default/api"] = [*ran, "cancelled", *ran]
    assert_history(facts, expected)
    nomad.call("/v1/system/gc", {}, "PUT")
    nomad.wait_for("web", "running", "running")
    nomad.stop("web")
    expected["default/web"] = [*ran, "cancelled"]
    assert_history(facts, expected)


def test_pages_add_up_to_the_whole_list(start_nomad, open_plugin, monkeypatch):
    nomad = start_nomad(client=False)
    namespaces, names = ["ml", "ml-2", "ml0"], ["a", "a-b", "a.b", "a/b", "z", "训练", "训练&=+%"]
    for namespace in namespaces:
        nomad.add_namespace(namespace)
        for name in names:
            nomad.submit(name, namespace=namespace)
    eventually(lambda: len(nomad.call("/v1/evaluations?namespace=*&status=blocked")) == 21)
    settings = {"address": Url(nomad.url), "token": Secret(nomad.token)}
    for size, chosen in product([1, 2, 5, 100], [(), ("ml", "ml-2")]):
        bench = open_plugin(NomadCollector, **settings, page_size=size, namespaces=chosen)
        assert sorted((job.id, job.reason) for job in bench.collect()[Queue].jobs) == sorted(
            (f"{namespace}/{name}", "no_nodes")
            for namespace, name in product(chosen or namespaces, names)
        )

    def purging_what_the_token_names(client, path, deadline, query, **options):
        if query.get("next_token") == f"ml.{names[-1]}":
            nomad.stop(names[-1], purge=True, namespace="ml")
        return request(client, path, deadline, query=query, **options)

    request = HttpClient.request
    monkeypatch.setattr(HttpClient, "request", purging_what_the_token_names)
    jobs = open_plugin(NomadCollector, **settings, page_size=6).collect()[Queue].jobs
    assert Counter(job.queue for job in jobs) == {"ml": 6, "ml-2": 7, "ml0": 7}


def test_a_missing_right_is_named_and_costs_only_what_needs_it(start_nomad, open_plugin, caplog):
    nomad = start_nomad()
    nomad.add_namespace("ml")
    nomad.submit("train", namespace="ml")
    (allocation,) = nomad.wait_for("train", "running", namespace="ml")

    def poll(token, **settings):
        bench = open_plugin(NomadCollector, address=Url(nomad.url), token=token, **settings)
        return bench.collect_until_failure()

    def granting(*capabilities, namespace="*"):
        listed = ", ".join(f'"{each}"' for each in capabilities)
        return f'namespace "{namespace}" {{ capabilities = [{listed}] }}\n'

    events, error = poll(nomad.make_token())
    ((placement,),) = [job.placements for job in events[Queue].jobs]
    assert (placement.node, placement.keys, error) == (CLIENT_NAME, (allocation["ID"],), "")
    assert [node.name for node in events[Capacity].nodes] == [CLIENT_NAME]

    readable = nomad.make_token(granting("list-jobs", "read-job"))
    elsewhere = granting("list-jobs", "read-job", namespace="default")
    nodes = 'node { policy = "read" }'
    assert Capacity in poll(nomad.make_token(granting("list-jobs", "read-job") + nodes))[0]
    events, error = poll(nomad.make_token(elsewhere + nodes))
    assert (Queue in events, Capacity in events, error) == (True, False, "")
    assert "other namespaces may be using it" in caplog.text

    for token, settings, published, advice in [
        (None, {}, set(), "NOMAD_TOKEN to an ACL token that has the capability `list-jobs`"),
        ("5c4e7d1a-0000-4000-8000-000000000000", {}, set(), "must be valid"),
        (nomad.make_token(elsewhere), {"namespaces": ("ml",)}, set(), "`list-jobs` in `ml`"),
        (nomad.make_token(granting("list-jobs")), {}, {AllocationSummary}, "`read-job`"),
        (readable, {}, {AllocationSummary, Queue}, 'node { policy = "read" }'),
        (readable, {"leader_only": True}, set(), 'agent { policy = "read" }'),
    ]:
        events, error = poll(token, **settings)
        assert events.keys() & {AllocationSummary, Queue, Capacity} == published
        assert "403" in error
        assert advice in error

    token = nomad.make_token(elsewhere + granting("list-jobs", namespace="ml"))
    events, error = poll(token, collect=("jobs",))
    assert [job.state for job in events[Queue].jobs] == ["running"]
    assert "`ml` has running jobs, but no allocations" in error

    beside_a_client = open_plugin(
        NomadCollector, address=Url(nomad.client.url), token=nomad.token, leader_only=True
    )
    assert "needs a server" in beside_a_client.collect_until_failure()[1]


def test_mutual_tls_from_the_usual_variables_with_no_file(start_nomad, open_plugin):
    nomad = start_nomad(client=False, tls=True)
    nomad.submit("waiting")
    variables = {
        "NOMAD_ADDR": nomad.url,
        "NOMAD_TOKEN": nomad.make_token(),
        "NOMAD_CACERT": str(nomad.ca_file),
        "NOMAD_CLIENT_CERT": str(nomad.cert_file),
        "NOMAD_CLIENT_KEY": str(nomad.key_file),
        "NOMAD_TLS_SERVER_NAME": SERVER_NAME,
        "NOMAD_REGION": "global",
    }
    result = run_jobbus("once", env=os.environ | variables)
    assert result.returncode == 0, result.stderr
    assert Samples(result.stdout).value("jobbus_jobs", scheduler="nomad", state="pending") == 1

    identity = {"cert_file": nomad.cert_file, "key_file": nomad.key_file}
    trusting = identity | {"ca_file": nomad.ca_file}
    for settings, cause in [
        ({"tls": ClientTls(ca_file=nomad.ca_file)}, "certificate required|reset|EOF"),
        ({"tls": ClientTls(**identity)}, "certificate verify failed"),
        ({"tls": ClientTls(**trusting, server_name="other.nomad")}, "mismatch"),
        ({"tls": ClientTls(**trusting), "region": "mars"}, "No path to region"),
    ]:
        bench = open_plugin(NomadCollector, address=Url(nomad.url), token=nomad.token, **settings)
        with pytest.raises(PluginError, match=cause):
            bench.collect()
