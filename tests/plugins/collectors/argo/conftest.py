import os

import pytest

from jobbus.model import Progress, Queue
from jobbus.plugin import Url
from jobbus_plugins.collectors.argo import ArgoCollector
from tests.support.workflows import ARGO


@pytest.fixture(autouse=True)
def _no_cluster(monkeypatch, tmp_path):
    monkeypatch.setenv("HOME", str(tmp_path))
    for name in [each for each in os.environ if each.startswith("KUBE")]:
        monkeypatch.delenv(name)


class FakeServer:
    """Argo Server, with `workflows` newest first. It keeps only the `fields` asked for."""

    def __init__(self, http_stub):
        self.workflows = []
        self.archived = {}
        self.stub = http_stub(self.answer)

    def answer(self, request):
        if "fields" not in request.query:
            found = self.archived.get(request.route.removeprefix("/api/v1/workflows/"))
            return request.reply(found or {"code": 5}, 200 if found else 404)
        completed = request.query["listOptions.labelSelector"] == f"{ARGO}completed=true"
        ended = ("Succeeded", "Failed", "Error")
        items = [it for it in self.workflows if (it["status"].get("phase") in ended) == completed]
        items = items[: int(request.query.get("listOptions.limit", len(items)))]
        paths = [each.split(".") for each in request.query["fields"].split(",")]
        return request.reply(only({"metadata": {}, "items": items or None}, paths))


def only(value, paths):
    if [] in paths or value is None:
        return value
    if isinstance(value, list):
        return [only(each, paths) for each in value]
    below = {key: [path[1:] for path in paths if path[0] == key] for key in value}
    return {key: only(value[key], rest) for key, rest in below.items() if rest}


@pytest.fixture
def server(http_stub):
    return FakeServer(http_stub)


@pytest.fixture
def open_argo(server, open_plugin):
    return lambda **settings: open_plugin(
        ArgoCollector, server=Url.parse(server.stub.url), **settings
    )


@pytest.fixture
def read(server, open_argo):
    """Give one workflow's job, its meters by name, and what was dropped."""

    def once(workflow, **settings):
        server.workflows = [workflow]
        argo = open_argo(**settings)
        events = argo.collect()
        meters = {it.name: it for job in events[Progress].jobs for it in job.meters}
        return events[Queue].jobs[0], meters, argo.drops

    return once
