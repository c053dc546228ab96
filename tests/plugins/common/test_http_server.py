import http.client
import json
import logging
import select
import socket
from collections import Counter
from contextlib import closing, suppress

import pytest

from jobbus.plugin import Address, Context
from jobbus_plugins.common.http_server import HttpServer, Limits, Response
from tests.support.reports import post
from tests.support.waiting import eventually


def echo(request):
    return Response([json.dumps([request.params, request.query, request.body.decode()]).encode()])


class Served:
    def __init__(self, cleanup, hosts=(), **limits):
        self._cleanup = cleanup
        self.drops = drops = Counter()
        log = logging.getLogger("jobbus.test")
        context = Context(
            name="test", cluster="lab", node="n1", log=log, dropped=lambda it: drops.update([it])
        )
        routes = {"GET /a.b": echo, "POST /jobs/{kind}/{id...}": echo}
        server = HttpServer(Address("127.0.0.1", 0), routes, context, Limits(**limits), hosts=hosts)
        self._address = "127.0.0.1", cleanup.enter_context(closing(server)).address.port

    def ask(self, method, path, body=None, source="127.0.0.1"):
        connection = http.client.HTTPConnection(*self._address, 20, (source, 0))
        return post(connection, path, body, method=method)

    def connect(self, source="127.0.0.1"):
        return self._cleanup.enter_context(socket.create_connection(self._address, 20, (source, 0)))


def test_routes_have_methods_and_parameters(cleanup):
    served = Served(cleanup, body_bytes=4)
    status, text = served.ask("POST", "/jobs/argo/ml/a%20b?x=1&y=", "body")
    assert status == 200
    assert json.loads(text) == [{"kind": "argo", "id": "ml/a b"}, {"x": "1", "y": ""}, "body"]
    assert served.ask("HEAD", "/a.b") == (200, "")
    assert served.ask("GET", "/jobs/a/b") == (405, "Use POST\n")
    assert served.ask("GET", "/aXb") == (404, "Not found. Try /a.b, POST /jobs/{kind}/{id...}\n")
    assert served.ask("POST", "/jobs/a/b", "body!")[0] == 413


@pytest.mark.parametrize(
    ("header", "status"),
    [("Transfer-Encoding: chunked", 411), ("Content-Length: -1", 411), ("Content-Length: 4", 400)],
)
def test_a_body_that_may_not_be_whole_reaches_no_route(cleanup, header, status):
    client = Served(cleanup, body_bytes=4).connect()
    client.sendall(f"POST /jobs/a/b HTTP/1.1\r\n{header}\r\n\r\nbod".encode())
    client.shutdown(socket.SHUT_WR)
    assert client.recv(12) == b"HTTP/1.0 %d" % status


def test_one_account_cannot_take_every_connection_by_changing_its_address(cleanup):
    served = Served(cleanup, connections_per_client=2)
    for source in ("127.0.0.1", "127.0.0.2"):
        served.connect(source)
    assert served.connect("127.0.0.3").recv(12) == b"HTTP/1.0 503"


def test_one_client_cannot_take_every_connection(cleanup, monkeypatch):
    monkeypatch.setattr(
        "jobbus_plugins.common.http_server.server.peer_uid", lambda connection: None
    )
    served = Served(cleanup, connections=3, connections_per_client=2)
    held = [served.connect() for _ in range(2)]
    assert served.connect().recv(12) == b"HTTP/1.0 503"
    served.connect("127.0.0.2")
    assert served.connect("127.0.0.3").recv(12) == b"HTTP/1.0 503"
    assert served.drops == {"too_many_connections": 2}
    held[0].close()
    eventually(lambda: served.ask("GET", "/a.b")[0] == 200)


@pytest.mark.parametrize(
    ("seconds", "piece"), [(0.2, b"x"), (600, b"X: %b\r\n" % (b"x" * 30_000))], ids=["slow", "long"]
)
def test_headers_that_drip_or_never_end_are_cut_off(cleanup, seconds, piece):
    client = Served(cleanup, seconds=seconds).connect()
    client.sendall(b"GET /a.b HTTP/1.0\r\n")

    def is_cut_off():
        with suppress(ConnectionError):
            client.sendall(piece)
            return bool(select.select([client], [], [], 0)[0]) and not client.recv(1)
        return True

    eventually(is_cut_off, 4)


def test_it_answers_only_to_its_own_names(cleanup, monkeypatch, caplog):
    monkeypatch.setattr(socket, "gethostname", lambda: "Login1.lab.example")
    monkeypatch.setattr(socket, "gethostbyname_ex", lambda name: (name, ["login1-ib"], []))
    served = Served(cleanup, hosts=("jobs.example.org", "*.svc"))

    def status(*hosts):
        client = served.connect()
        lines = ["GET /a.b HTTP/1.1", *(f"Host: {it}" for it in hosts), "", ""]
        client.sendall("\r\n".join(lines).encode())
        return int(client.recv(12)[9:])

    ours = "localhost:80 10.1.2.3 [::1]:9780 login1 LOGIN1.lab.example. login1-ib"
    ours += " JOBS.example.org a.svc"
    assert {name: status(name) for name in ours.split()} == dict.fromkeys(ours.split(), 200)
    others = ["rebound.example.org", "localhost.evil.org", "127.0.0.1.evil.org", "a@localhost", ""]
    assert {name: status(name) for name in others} == dict.fromkeys(others, 403)
    assert (status(), status("localhost", others[0])) == (200, 403)
    assert served.drops == {"unknown_host": 6}
    assert caplog.text.count("'rebound.example.org': add it to `hosts`") == 1
