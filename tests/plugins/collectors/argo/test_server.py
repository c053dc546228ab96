"""Argo Server, and the logs that it relays."""

import json
import time

import pytest

from jobbus.model import Job, Queue
from jobbus.plugin import Deadline, LogStream, LogUnreadableError, PluginError, Secret, Url
from jobbus_plugins.collectors.argo.server import server_endpoint
from jobbus_plugins.collectors.argo.server_logs import ServerLogs
from jobbus_plugins.collectors.argo.settings import ArgoSettings
from tests.support.workflows import CREATED, step, workflow


def states(argo):
    return {job.name: job.outcome or job.state for job in argo.collect()[Queue].jobs}


def test_each_namespace_is_asked_with_the_token(server, open_argo):
    queue = open_argo(namespaces=("a", "b"), token=Secret("t")).collect()[Queue]
    assert (queue.jobs, queue.queues) == ((), ("a", "b"))
    asked = {(it.route, it.headers["Authorization"]) for it in server.stub.requests}
    assert asked == {(f"/api/v1/workflows/{name}", "Bearer t") for name in "ab"}


def test_one_that_leaves_the_list_is_fetched(server, open_argo):
    server.workflows = [workflow("a"), workflow("b")]
    argo = open_argo()
    assert states(argo) == {"a": "running", "b": "running"}
    server.workflows = []
    server.archived["ml/a"] = workflow("a", "Failed", [step("s", "Failed", message="OOMKilled")])
    assert states(argo) == {"a": "oom"}
    server.workflows = [server.archived["ml/a"]]  # a list has no nodes, and must not undo that
    assert states(argo) == {"a": "oom"}


@pytest.mark.parametrize("answers_by_name", [True, False])
def test_a_deleted_run_is_not_taken_for_an_archived_one_of_its_name(
    server, open_argo, answers_by_name
):
    earlier = workflow(phase="Succeeded", metadata={"uid": "earlier"}, started=CREATED - 900)
    server.workflows = [workflow(), earlier]
    server.archived = {"ml/w": earlier} if answers_by_name else {}
    argo = open_argo()
    assert states(argo) == {"w": "running"}
    server.workflows = [earlier]
    for _ in range(2):
        (job,) = argo.collect()[Queue].jobs
        assert (job.native_id, job.outcome) == ("uid-w", "unknown")


def test_an_old_run_that_comes_back_into_the_list_is_no_news(server, open_argo):
    server.workflows = [workflow("a", "Failed"), workflow("old", "Failed")]
    argo = open_argo(page_size=1)
    assert states(argo) == {"a": "failed"}
    del server.workflows[0]
    assert states(argo) == {"a": "failed"}
    server.workflows.insert(0, workflow("brief", "Succeeded", started=time.time() - 60))
    assert states(argo) == {"a": "failed", "brief": "completed"}


def test_a_retry_is_not_undone_by_its_archived_self(server, open_argo):
    server.workflows = [workflow(), workflow(phase="Failed")]
    argo = open_argo()
    for _ in range(2):
        assert [(it.state, it.attempt) for it in argo.collect()[Queue].jobs] == [("running", 0)]


@pytest.mark.parametrize(
    ("body", "status", "words"),
    [
        ({}, 403, "get and list on workflows"),
        ({}, 401, "wrong or expired"),
        (b"<html>", 200, "expected JSON"),
        ({"error": "no"}, 200, "expected JSON"),
        ({"metadata": {}, "items": [3]}, 200, "no workflow"),
    ],
)
def test_a_bad_answer_is_not_an_empty_queue(server, open_argo, body, status, words):
    server.stub.answer = lambda request: request.reply(body, status)
    events, error = open_argo().collect_until_failure()
    assert Queue not in events
    assert words in error


@pytest.fixture
def read_log(server, cleanup):
    reader = ServerLogs(server_endpoint(ArgoSettings(server=Url.parse(server.stub.url))))
    cleanup.callback(reader.close)

    def read(entries, cursor=None, max_bytes=100, framing="{}\n", status=200):
        messages = (
            {"result": {"content": f"2026-01-01T00:00:{it}"}} if isinstance(it, str) else it
            for it in entries
        )
        body = "".join(framing.format(json.dumps(it)) for it in messages).encode()
        server.stub.answer = lambda request: request.reply(body, status)
        job = Job(id="ml/w", state="running", queue="ml")
        return reader.read(job, LogStream("p/main"), cursor, max_bytes, Deadline(5))

    return read


@pytest.mark.parametrize("framing", ["{}\n", ":\n\ndata: {}\n\n"])
def test_each_line_of_a_log_comes_once(server, read_log, framing):
    first = read_log(["01.1Z a", "01.2Z b"], framing=framing)
    second = read_log(["01.1Z a", "01.2Z b", "01.2Z b", "02Z c"], first.cursor, framing=framing)
    third = read_log(["01.2Z b", "02Z c"], second.cursor, framing=framing)
    assert [it.data for it in (first, second, third)] == [b"a\nb\n", b"b\nc\n", b""]
    assert second.continues
    with pytest.raises(LogUnreadableError, match="stopped giving the log"):
        read_log([], third.cursor)
    request = server.stub.requests[0]
    assert (request.route, request.query["podName"]) == ("/api/v1/workflows/ml/w/log", "p")
    assert request.query["logOptions.container"] == "main"


def test_a_gap_in_a_log_is_told(read_log):
    cursor = read_log(["01Z a"]).cursor
    assert not read_log(["09Z z"], cursor).continues
    long = read_log(["01Z a", "02Z 123456789"], cursor, max_bytes=4)
    assert (long.data, long.continues) == (b"789\n", False)


def test_a_log_that_cannot_be_read(read_log):
    with pytest.raises(LogUnreadableError) as raised:
        read_log([], status=403)
    assert raised.value.problem == "permission_denied"
    with pytest.raises(PluginError, match="no such pod"):
        read_log([{"error": {"message": "no such pod"}}])


def test_what_it_took_a_token_to_read_is_private(server, open_argo):
    assert not open_argo().collect()[Queue].private
    assert open_argo(token=Secret("of-argo")).collect()[Queue].private
