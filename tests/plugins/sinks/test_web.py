import http.client
import json
import re
from contextlib import closing

import pytest

from jobbus.config import detect_config
from jobbus.model import Drops, Health, PluginStatus
from jobbus.plugin import Address, Secret
from jobbus.testing import check_sink
from jobbus_plugins.common.http_server import Auth
from jobbus_plugins.sinks.web import WebSettings, WebSink
from tests.support.daemon import fetch
from tests.support.jobs import job, queue
from tests.support.loops import Host
from tests.support.rig import registry_with
from tests.support.waiting import eventually
from tests.support.web import WebRig

ALICE, ROOT = {"X-User": "alice"}, {"X-User": "root"}


@pytest.fixture
def serve(tmp_path, cleanup):
    def start(**settings):
        rig = cleanup.enter_context(closing(WebRig(tmp_path, **settings)))
        rig.tick(queue())
        rig.tick(queue(job(1), job(2, "pending", queue="cpu"), job("ml/a b", user="zoë")))
        return rig

    return start


def ids(answer):
    return [it["id"] for it in answer["jobs"]]


def test_parameters_choose_the_jobs(serve):
    rig = serve()
    for query, expected in {
        "": ["1", "ml/a b", "2"],
        "user=&state=&limit=": ["1", "ml/a b", "2"],
        "user=zo%C3%AB,+nobody": ["ml/a b"],
        "user=zo%C3%AB&user=nobody": ["ml/a b"],
        "state=PENDING,ended&queue=cpu&cluster=lab": ["2"],
        "q=A+B": ["ml/a b"],
        "flag=stalled": [],
        "sort=id&order=desc&offset=1&limit=1": ["2"],
    }.items():
        assert ids(rig.get(f"jobs?{query}")) == expected, query
    assert "progress" not in rig.get("jobs")["jobs"][0]
    assert [it["number"] for it in rig.get("events?after=1&limit=2")["events"]] == [2, 3]


def test_a_bad_parameter_is_named(serve):
    rig = serve()
    for path, cause in {
        "jobs?state=runing": "`state` must be one of pending, running",
        "jobs?flag=idle": "`flag` must be one of idle_gpus",
        "jobs?sort=size": "not 'size'",
        "jobs?order=up": "asc, desc",
        "jobs?limit=-1": "`limit` must be a whole number from 0",
        "jobs?offset=1e3": "`offset`",
        "jobs?users=bob": "unknown parameter 'users'; this path takes user, queue",
        f"jobs?q={'x' * 2001}": "at most 2,000 characters",
        "jobs/1?user=bob": "takes cluster, scheduler",
        "events?after=now": "`after` must be a whole number",
        "health?node=a": "takes none",
    }.items():
        status, said = rig.get(path)
        assert (status, cause in said) == (400, True), said


def test_one_job(serve):
    rig = serve()
    assert rig.get("jobs/ml/a%20b") == rig.get("jobs/ml%2Fa%20b?scheduler=slurm")
    assert rig.get("jobs/ml/a%20b")["job"]["user"] == "zoë"
    assert rig.get("jobs/7") == (404, "no job 7 is known")
    rig.tick(queue(job(1)), cluster="beta")
    assert rig.get("jobs/1")[0] == 409
    assert rig.get("jobs/1?cluster=beta")["job"]["cluster"] == "beta"


def test_pages_answers_and_refusals_carry_the_policy(serve):
    rig = serve()
    for path in ("/", "/app.js", "/api/v1/jobs", "/api/v1/jobs/%3Cb%3E"):
        _, headers, _ = fetch(rig.url + path)
        assert headers["Content-Security-Policy"].startswith("default-src 'none'")
        assert headers["X-Content-Type-Options"] == "nosniff"


def test_a_user_sees_only_their_own_jobs_on_every_route(serve):
    rig = serve(user_header="X-User", admins=("root",))
    failing = PluginStatus(role="collector", name="logs", cluster="lab", error="/home/zoë/out")
    rig.tick(Health(version="1", plugins=(failing,), drops=(Drops("logs", "too_long", 3),)))

    own = rig.get("jobs", ALICE)
    assert (ids(own), own["total"], own["only_user"]) == (["1", "2"], 2, "alice")
    assert own["states"] == {"running": 1, "pending": 1}
    others = rig.get("jobs?user=zo%C3%AB", ALICE)
    assert (ids(others), others["total"], others["states"]) == ([], 0, {})
    assert rig.get("jobs/ml/a%20b", ALICE) == (404, "no job ml/a b is known")
    assert {it["fields"]["user"] for it in rig.get("events", ALICE)["events"]} == {"alice"}
    (node,) = rig.get("health", ALICE)["nodes"]
    assert (node["plugins"][0]["error"], node["drops"]) == ("failing", [])
    assert ids(rig.get("jobs", {"x-user": "zoë".encode()})) == ["ml/a b"]
    for path in ("jobs", "jobs/ml/a%20b", "events", "health"):
        assert "zoë" in str(rig.get(path, ROOT))


def test_a_request_that_names_no_single_user_is_refused(serve):
    rig = serve(user_header="X-User", admins=("root",))
    for path in ("", "app.js", *(f"api/v1/{it}" for it in ("jobs", "jobs/1", "events", "health"))):
        for headers in ({}, {"X-User": " "}):
            assert fetch(f"{rig.url}/{path}", headers)[0] == 403
    with closing(http.client.HTTPConnection(rig.url.removeprefix("http://"))) as connection:
        connection.putrequest("GET", "/api/v1/jobs")
        connection.putheader("X-User", "root")
        connection.putheader("X-User", "alice")
        connection.endheaders()
        with connection.getresponse() as response:
            assert response.status == 403


def test_with_a_token_only_the_proxy_is_believed(serve):
    rig = serve(user_header="X-User", auth=Auth(token=Secret("of-the-proxy")))
    assert rig.get("jobs", ALICE)[0] == 401
    assert ids(rig.get("jobs", ALICE | {"Authorization": "Bearer of-the-proxy"})) == ["1", "2"]


@pytest.mark.parametrize(
    ("settings", "said"),
    [
        ({"user_header": "X-User", "listen": Address("0.0.0.0", 9782)}, "from another host"),
        ({"user_header": "X-User", "listen": Address("login1", 9782)}, "from another host"),
        ({"user_header": ""}, "a header's name"),
    ],
)
def test_settings_that_would_protect_nothing_are_refused(settings, said):
    with pytest.raises(ValueError, match=said):
        WebSettings(**settings)


def test_ended_jobs_and_event_numbers_outlast_a_restart(tmp_path, caplog):
    caplog.set_level("INFO")

    def events_after(*queues):
        caplog.clear()
        with closing(Host(tmp_path, "hub", "sinks: {web: {listen: 0}}")) as host:
            for each in queues:
                host.publish(each)
                host.turn()
            url = eventually(lambda: re.search(r"is at (\S+)", caplog.text) or False)[1]

            def found():
                host.turn()
                return b'"outcome":"failed"' in fetch(f"{url}api/v1/jobs/1")[2]

            eventually(found)
            events = json.loads(fetch(f"{url}api/v1/events")[2])["events"]
            host.loop.tick(last=True)
            host.loop.sinks.join()
            assert not host.drops
            return events

    before = events_after(queue(), queue(job(1, "failed")), queue())
    assert [it["number"] for it in before] == [1, 2, 3]
    assert events_after(queue()) == before


def test_it_keeps_the_contract():
    check_sink(WebSink, [[queue(job(1))], [queue(job(1, "failed"))]], "listen: 0")


def test_with_no_file_it_is_served_on_loopback():
    (entry,) = [it for it in detect_config(registry_with()).entries if it.name == "web"]
    assert str(entry.settings.listen) == "127.0.0.1:9782"
