import base64
import http.client
import logging
import socket
import ssl
from collections import Counter
from contextlib import closing

import pytest
from cryptography.hazmat.primitives import serialization

from jobbus.plugin import Address, Context, PluginError
from jobbus_plugins.common.http_server import Auth, HttpServer, Limits, Response, ServerTls
from tests.support.certificates import Authority
from tests.support.reports import post
from tests.support.waiting import eventually

PATHS = ("/page", "/healthz", "/readyz")


class Served:
    def __init__(self, cleanup, seconds=20, **options):
        self.drops = drops = Counter()
        log = logging.getLogger("jobbus.test")
        context = Context(
            name="test", cluster="lab", node="n1", log=log, dropped=lambda it: drops.update([it])
        )
        routes = {f"GET {path}": lambda _: Response([b"ok"]) for path in PATHS}
        limits = Limits(seconds=seconds)
        server = HttpServer(Address("127.0.0.1", 0), routes, context, limits, **options)
        self.address = "127.0.0.1", cleanup.enter_context(closing(server)).address.port

    def get(self, path="/page", authorization=None, tls=None):
        connection = (
            http.client.HTTPSConnection(*self.address, timeout=20, context=tls)
            if tls
            else http.client.HTTPConnection(*self.address, timeout=20)
        )
        headers = {"Authorization": authorization} if authorization else {}
        return post(connection, path, None, headers, "GET")


@pytest.fixture
def ca(tmp_path):
    return Authority(tmp_path)


def basic(pair):
    return f"Basic {base64.b64encode(pair.encode()).decode()}"


def test_only_the_token_or_the_password_gets_past_the_probes(cleanup):
    served = Served(cleanup, auth=Auth(token="t0ken", user="ops", password="p:w"))
    for good in ("Bearer t0ken", "bearer  t0ken", basic("ops:p:w")):
        assert served.get(authorization=good) == (200, "ok")
    bad = [
        "Bearer",
        "Bearer t0ke",
        "Bearer é",
        "Basic t0ken",
        "t0ken",
        basic("ops:"),
        basic(":p:w"),
    ]
    assert {served.get(authorization=each)[0] for each in bad} == {401}
    assert [served.get(path)[0] for path in (*PATHS, "/x")] == [401, 200, 200, 401]
    assert served.drops == {"bad_token": len(bad)}


@pytest.mark.parametrize(
    ("auth", "challenge"), [({"token": "t"}, "Bearer"), ({"user": "u", "password": "p"}, "Basic")]
)
def test_a_browser_is_told_to_ask_for_a_password_if_there_is_one(cleanup, auth, challenge):
    served = Served(cleanup, auth=Auth(**auth))
    with closing(http.client.HTTPConnection(*served.address)) as connection:
        connection.request("GET", "/page")
        with connection.getresponse() as response:
            assert response.headers["WWW-Authenticate"] == f'{challenge} realm="jobbus"'


def test_a_new_token_counts_at_once_and_a_lost_one_lets_nobody_in(cleanup, tmp_path):
    file = tmp_path / "token"
    with pytest.raises(PluginError, match="cannot read the token in"):
        Served(cleanup, auth=Auth(token_file=file))
    file.write_text("\ufeffold\r\n")
    served = Served(cleanup, auth=Auth(token_file=file))
    assert served.get(authorization="Bearer old")[0] == 200
    file.write_text("new")
    assert [served.get(authorization=f"Bearer {it}")[0] for it in ("old", "new")] == [401, 200]
    file.write_text("")
    assert [served.get(authorization=it)[0] for it in ("Bearer new", "Bearer ", None)] == [503] * 3


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"token": " "},
        {"token": "t", "user": "u"},
        {"password": "p"},
        {"user": "a:b", "password": "p"},
    ],
)
def test_half_a_credential_is_refused(settings):
    with pytest.raises(ValueError, match=r"token|user"):
        Auth(**settings)


def test_a_client_that_stalls_its_handshake_is_cut_off_and_holds_up_no_other(cleanup, ca):
    tls = ServerTls(**ca.issue())
    patient, hasty = Served(cleanup, 600, tls=tls), Served(cleanup, 0.1, tls=tls)
    for served in (patient, hasty):
        stalled = cleanup.enter_context(socket.create_connection(served.address, 20))
        stalled.sendall(b"\x16\x03\x01")
    assert patient.get(tls=ca.client()) == (200, "ok")
    assert stalled.recv(1) == b""


def test_plain_http_is_told_to_use_https(cleanup, ca):
    served = Served(cleanup, tls=ServerTls(**ca.issue()))
    assert served.get() == (400, "this port takes https://, not http://\n")


def test_mutual_tls_lets_in_only_the_cas_clients_and_probes(cleanup, ca, tmp_path, caplog):
    served = Served(cleanup, tls=ServerTls(**ca.issue(), client_ca_file=ca.file))
    assert served.get(tls=ca.client(**ca.issue("client"))) == (200, "ok")
    assert [served.get(path, tls=ca.client())[0] for path in PATHS] == [403, 200, 200]
    with pytest.raises((ssl.SSLError, ConnectionError)):
        served.get(tls=ca.client(**Authority(tmp_path, "other").issue("stranger")))
    eventually(lambda: "handshake failed: unable to get local issuer" in caplog.text)
    assert served.drops == {"no_certificate": 1, "tls_failed": 1}


def test_a_renewed_certificate_is_served_once_its_key_is_there(cleanup, ca, tmp_path, caplog):
    files = ca.issue()
    served = Served(cleanup, tls=ServerTls(**files))
    next_ca = Authority(tmp_path, "next-ca")
    renewed = next_ca.issue("renewed")
    renewed["cert_file"].replace(files["cert_file"])
    assert served.get(tls=ca.client())[0] == 200
    assert "keeping the old certificate" in caplog.text
    renewed["key_file"].replace(files["key_file"])
    assert served.get(tls=next_ca.client())[0] == 200


@pytest.mark.parametrize(
    ("changes", "problem"),
    [
        ({"key_file": "gone.key"}, r"cannot read \S+gone.key: No such file"),
        ({"key_file": "other.key"}, r"the key in \S+other.key is not that of \S+server.pem"),
        ({"key_file": "locked.key"}, r"the key in \S+locked.key is encrypted"),
        ({"key_file": "cut.key"}, r"with the key in \S+cut.key: malformed"),
        ({"key_file": None}, "server.pem holds no private key in PEM format; set `key_file`"),
        ({"cert_file": "server.key"}, "server.key holds no certificate"),
        ({"client_ca_file": "other.key"}, "other.key holds no certificate"),
    ],
)
def test_a_bad_file_is_named(cleanup, ca, tmp_path, changes, problem):
    files = ca.issue()
    ca.issue("other")
    pem = files["key_file"].read_bytes()
    (tmp_path / "cut.key").write_bytes(pem[:80])
    (tmp_path / "locked.key").write_bytes(
        serialization.load_pem_private_key(pem, None).private_bytes(
            serialization.Encoding.PEM,
            serialization.PrivateFormat.PKCS8,
            serialization.BestAvailableEncryption(b"phrase"),
        )
    )
    files |= {key: name and tmp_path / name for key, name in changes.items()}
    with pytest.raises(PluginError, match=problem):
        Served(cleanup, tls=ServerTls(**files))


@pytest.mark.parametrize("checking", [False, True])
def test_a_name_that_stands_for_loopback_is_not_said_to_be_open(checking, caplog):
    log = logging.getLogger("jobbus.test")
    context = Context(
        name="test", cluster="lab", node="n1", log=log, dropped=print, checking=checking
    )
    HttpServer(Address("127.1", 0), {}, context).close()  # it needs no name server
    assert not caplog.text
