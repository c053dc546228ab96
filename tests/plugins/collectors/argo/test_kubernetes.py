"""Kubeconfigs, and the faults that a real API server cannot be made to show."""

import json
import os
import sys
import time

import pytest

from jobbus.model import Queue, Standby
from jobbus.plugin import Deadline, Duration, PluginError
from jobbus_plugins.collectors.argo import ArgoCollector
from jobbus_plugins.collectors.argo.settings import ArgoSettings
from jobbus_plugins.common.kubernetes.kubeconfig import kubernetes_endpoint
from tests.support.waiting import eventually
from tests.support.workflows import workflow

COUNTING_PLUGIN = """
import json, os, pathlib, sys
assert json.loads(os.environ["KUBERNETES_EXEC_INFO"])["spec"] == {"interactive": False}
runs = pathlib.Path(sys.argv[1])
runs.write_text(runs.read_text() + "x" if runs.exists() else "x")
print(json.dumps({"status": {"token": runs.read_text(), "expirationTimestamp": sys.argv[2]}}))
"""


@pytest.fixture
def write_config(tmp_path):
    def write(server="https://127.0.0.1:1", user=None, name="config", **more):
        config = {
            "current-context": "c",
            "contexts": [{"name": "c", "context": {"cluster": "k", "user": "u"}}],
            "clusters": [{"name": "k", "cluster": {"server": server}}],
            "users": [{"name": "u", "user": user}],
        }
        (tmp_path / name).write_text(json.dumps(config | more))
        return tmp_path / name

    return write


@pytest.fixture
def watching(http_stub, write_config, open_plugin):
    def start(answer, **settings):
        path = write_config(http_stub(answer).url)
        return open_plugin(
            ArgoCollector, kubeconfig=path, pods=False, interval=Duration(0.1), **settings
        )

    return start


def listing(*workflows, token="", version="7"):
    return {"metadata": {"resourceVersion": version, "continue": token}, "items": workflows}


def test_the_first_file_to_define_a_name_wins(write_config, monkeypatch, tmp_path):
    first = write_config("https://127.0.0.1:1", name="first", users=None)
    second = write_config("https://127.0.0.1:2", {"token": "t"}, name="second")
    monkeypatch.setenv("KUBECONFIG", os.pathsep.join(map(str, [tmp_path / "no", first, second])))
    endpoint = kubernetes_endpoint(ArgoSettings())
    assert (endpoint.url, endpoint.login.credentials(Deadline(1)).token) == (
        "https://127.0.0.1:1",
        "t",
    )


@pytest.mark.parametrize(
    ("content", "words"),
    [
        ({"current-context": ""}, "set `context`"),
        ({"current-context": "x"}, "no context `x`"),
        ({"user": {"auth-provider": {"name": "oidc"}}}, "uses `auth-provider`"),
        ({"user": {"client-key-data": "%"}}, "the user `u`.*base64"),
        ({"server": "nowhere"}, "expected http"),
        ({"users": 3}, "not a kubeconfig"),
    ],
)
def test_a_bad_kubeconfig(write_config, content, words):
    with pytest.raises(PluginError, match=words):
        kubernetes_endpoint(ArgoSettings(kubeconfig=write_config(**content)))


def test_a_missing_or_broken_kubeconfig_is_named_and_not_quoted(tmp_path):
    with pytest.raises(PluginError, match=r"no kubeconfig at .*\.kube/config"):
        kubernetes_endpoint(ArgoSettings())
    (tmp_path / "bad").write_text("token: hidden: x")
    with pytest.raises(PluginError, match=r"bad:1 is not YAML$"):
        kubernetes_endpoint(ArgoSettings(kubeconfig=tmp_path / "bad"))
    (tmp_path / "deep").write_text("- " * 2000)
    with pytest.raises(PluginError, match=r"deep is not YAML$"):
        kubernetes_endpoint(ArgoSettings(kubeconfig=tmp_path / "deep"))


@pytest.mark.parametrize(("year", "tokens"), [(2999, ["x", "x", "xx"]), (2000, ["x", "xx", "xxx"])])
def test_a_plugins_token_serves_until_expired_or_refused(write_config, tmp_path, year, tokens):
    arguments = ["-c", COUNTING_PLUGIN, str(tmp_path / "runs"), f"{year}-01-01T00:00:00Z"]
    user = {"exec": {"apiVersion": "v1", "command": sys.executable, "args": arguments}}
    login = kubernetes_endpoint(ArgoSettings(kubeconfig=write_config(user=user))).login
    given = [login.credentials(Deadline(20)).token for _ in range(2)]
    login.refused()
    assert [*given, login.credentials(Deadline(20)).token] == tokens


@pytest.mark.parametrize(
    "settings", [{"namespaces": ("*",)}, {"lease": "jobbus"}, {"server": "x", "context": "c"}]
)
def test_bad_settings(settings):
    with pytest.raises(ValueError, match=r"namespace|kubeconfig"):
        ArgoSettings(**settings)


def test_a_list_whose_next_page_has_expired_starts_again(watching):
    pages = [listing(workflow("gone"), token="t"), None, listing(workflow("kept"))]

    def answer(request):
        if "watch" in request.query:
            return request.reply(b"")
        page = pages.pop(0)
        return request.reply(page or {}, 200 if page else 410)

    assert [job.name for job in watching(answer).collect()[Queue].jobs] == ["kept"]


@pytest.mark.parametrize("status", [429, 503])
def test_a_page_is_asked_for_again_when_a_busy_server_says(watching, status):
    pages = [listing(workflow("a"), token="t"), None, listing(workflow("b"))]

    def answer(request):
        if "watch" in request.query:
            return request.reply(b"")
        page = pages.pop(0)
        return request.reply(page) if page else request.reply(b"", status, {"Retry-After": 0})

    assert [job.name for job in watching(answer).collect()[Queue].jobs] == ["a", "b"]


def test_a_wait_that_would_outlast_the_poll_fails_it(watching):
    argo = watching(lambda it: it.reply(b"", 429, {"Retry-After": 3600}))
    assert "gave 429" in argo.collect_until_failure()[1]


@pytest.mark.parametrize(
    "refusal",
    [
        (b"", 429, {"Retry-After": 1}),
        ({"type": "ERROR", "object": {"code": 429, "details": {"retryAfterSeconds": 1}}},),
    ],
)
def test_a_wait_longer_than_the_timeout_fails_polls_and_is_kept_to(watching, refusal):
    times = []

    def answer(request):
        times.append(time.monotonic())
        request.reply(*refusal) if "watch" in request.query else request.reply(listing())

    argo = watching(answer, timeout=Duration(0.9))
    eventually(lambda: "429" in argo.collect_until_failure()[1])
    eventually(lambda: len(times) > 2)
    assert times[2] - times[1] >= 1


@pytest.mark.parametrize("from_the_future", [(b"",), (b"Too large resource version", 504)])
def test_a_server_restored_from_a_backup_is_listed_again(watching, from_the_future):
    state, restored = [listing(workflow("lost"))], listing(workflow("saved"), version="5")

    def answer(request):
        if not state:
            return request.reply(b"", 503)
        if "watch" not in request.query:
            return request.reply(state[0])
        ahead = request.query["resourceVersion"] > state[0]["metadata"]["resourceVersion"]
        return request.reply(*from_the_future) if ahead else request.reply(b"")

    def names():
        queue = argo.collect_until_failure()[0].get(Queue)
        return queue and [job.name for job in queue.jobs]

    argo = watching(answer)
    assert names() == ["lost"]
    state.clear()
    eventually(lambda: names() is None)
    state.append(restored)
    eventually(lambda: names() == ["saved"], timeout=5)


def test_a_watch_that_is_turned_away_keeps_its_place(watching):
    done = workflow(phase="Succeeded", metadata={"resourceVersion": "8"})
    changes = [{"type": "ERROR", "object": {"code": 429}}, {"type": "DELETED", "object": done}]
    lists = [listing(workflow())]

    def answer(request):
        if "watch" not in request.query:
            return request.reply(lists.pop() if lists else listing(version="8"))
        return request.reply(changes.pop(0) if changes else b"")

    argo = watching(answer)

    def outcomes():
        queue = argo.collect_until_failure()[0].get(Queue)
        return queue and [job.outcome for job in queue.jobs]

    eventually(lambda: outcomes() == ["completed"])


def test_a_broken_watch_fails_polls_and_resumes_where_it_was(watching):
    bookmark = {"type": "BOOKMARK", "object": {"metadata": {"resourceVersion": "9"}}}
    done = workflow(phase="Succeeded", metadata={"resourceVersion": "10"})
    changes, lists = {"7": bookmark}, [listing(workflow())]

    def answer(request):
        if "watch" not in request.query:
            return request.reply(lists.pop() if lists else listing(version="10"))
        change = changes.get(request.query["resourceVersion"])
        return request.reply(b"" if change is None else change, 503 if change is None else 200)

    argo = watching(answer)
    eventually(lambda: "503" in argo.collect_until_failure()[1])
    assert Queue not in argo.collect_until_failure()[0]
    changes |= {"9": {"type": "DELETED", "object": done}, "10": b""}
    events = eventually(lambda: argo.collect_until_failure()[0] or False)
    assert [job.outcome for job in events[Queue].jobs] == ["completed"]


@pytest.mark.parametrize(("status", "error"), [(409, ""), (403, "create and update on leases")])
def test_without_the_lease_there_is_only_standby(watching, status, error):
    argo = watching(lambda it: it.reply({}, 404 if it.command == "GET" else status), lease="ml/j")
    events, said = argo.collect_until_failure()
    assert list(events) == [Standby]
    assert error in said
    assert bool(error) == bool(said)
