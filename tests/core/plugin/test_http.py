import gzip
import socket
import ssl
from contextlib import closing

import pytest
import trustme

from jobbus.plugin import ClientTls, Deadline, HttpClient, HttpError, PluginError, Url, read_token
from jobbus.plugin.tls import load_context


def get(url, tls=None, seconds=10, max_bytes=1 << 20, **options):
    with (
        closing(HttpClient(Url.parse(url), tls)) as client,
        client.request("/v1/x", Deadline(seconds), **options) as reply,
    ):
        return reply.read(max_bytes)


def test_a_prefix_a_query_and_gzip(http_stub):
    stub = http_stub(lambda it: it.reply(gzip.compress(b"ok"), 200, {"Content-Encoding": "gzip"}))
    assert get(f"{stub.url}/api/", query={"a": "b c&d"}) == b"ok"
    assert (stub.requests[0].route, stub.requests[0].query) == ("/api/v1/x", {"a": "b c&d"})


def test_one_connection_serves_several_requests(http_stub):
    stub = http_stub(lambda it: it.reply([1]))
    with closing(HttpClient(Url(stub.url))) as client:
        for _ in range(3):
            with client.request("/", Deadline(10)) as reply:
                assert reply.json(list[int]) == [1]
    assert len({request.client_address for request in stub.requests}) == 1


def test_a_unix_socket(http_stub, tmp_path):
    stub = http_stub(lambda it: it.reply(b"ok"), socket_path=tmp_path / "s")
    assert get(stub.url) == b"ok"
    with pytest.raises(PluginError, match=r"unix://\S+/none /v1/x failed: No such file"):
        get(f"unix://{tmp_path}/none")


def test_a_refusal_quotes_the_server_and_a_redirect_is_not_followed(http_stub):
    stub = http_stub(lambda it: it.reply(b"Permission\ndenied", 403))
    with pytest.raises(HttpError, match="/v1/x gave 403: Permission denied"):
        get(stub.url)
    stub.answer = lambda it: it.reply(b"", 307, {"Location": f"{stub.url}/elsewhere"})
    with pytest.raises(HttpError, match="gave 307"):
        get(stub.url)
    assert len(stub.requests) == 2


def test_a_token_that_the_server_quotes_is_not_passed_on(http_stub):
    stub = http_stub(lambda it: it.reply(b"bad token sesame", 401))
    with pytest.raises(HttpError, match="bad token <secret>"):
        get(stub.url, headers={"Authorization": "Bearer sesame"})


def test_a_closed_port():
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        with pytest.raises(PluginError, match=r"/v1/x failed: Connection refused$"):
            get(f"http://127.0.0.1:{unheard.getsockname()[1]}")


def test_a_body_that_is_cut_short_is_no_answer(http_stub):
    stub = http_stub(lambda it: it.reply(b"[1", 200, {"Content-Length": 9, "Connection": "close"}))
    with pytest.raises(PluginError, match="cut short"):
        get(stub.url)


@pytest.mark.parametrize("drips", [False, True])
def test_the_deadline_covers_the_whole_answer(http_stub, drips):
    def stall(request):
        if drips:
            request.reply(b"", 200, {"Content-Length": 1 << 20})
        while not stub.closing.wait(0.02):
            request.wfile.write(b" " * drips)

    stub = http_stub(stall)
    with pytest.raises(PluginError, match=r"timed out after 0\.3s"):
        get(stub.url, seconds=0.3)


def test_the_size_limit_holds_after_inflating(http_stub):
    packed = gzip.compress(bytes(8 << 20), 1)
    stub = http_stub(lambda it: it.reply(packed, 200, {"Content-Encoding": "gzip"}))
    with pytest.raises(PluginError, match="more than 1,048,576 bytes"):
        get(stub.url)


def test_mutual_tls(http_stub, tmp_path):
    authority = trustme.CA()
    authority.cert_pem.write_to_path(ca := tmp_path / "ca.pem")
    authority.issue_cert("client").private_key_and_cert_chain_pem.write_to_path(
        own := tmp_path / "c"
    )
    server = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile=ca)
    server.verify_mode = ssl.CERT_REQUIRED
    authority.issue_cert("server.global").configure_cert(server)
    url = http_stub(lambda it: it.reply(b"ok"), tls=server).url

    assert get(url, ClientTls(ca_file=ca, cert_file=own, server_name="server.global")) == b"ok"
    assert get(url, ClientTls(cert_file=own, skip_verify=True)) == b"ok"
    for tls, cause in [
        (ClientTls(cert_file=own, server_name="server.global"), "certificate verify failed"),
        (ClientTls(ca_file=ca, cert_file=own), "mismatch"),
        (ClientTls(ca_file=ca, server_name="server.global"), "failed"),
        (ClientTls(ca_file=tmp_path / "none"), "cannot load .*none: No such file"),
    ]:
        with pytest.raises(PluginError, match=cause):
            get(url, tls)


@pytest.mark.parametrize("text", ["nomad:4646", "ftp://a", "http://", "http://a:b", "unix://a/b"])
def test_what_is_no_url(text):
    with pytest.raises(ValueError, match=r"expected http|Port"):
        Url.parse(text)


def test_tokens_are_trimmed_and_never_quoted(tmp_path):
    (path := tmp_path / "token").write_bytes(b"\xef\xbb\xbfabc\r\n")
    assert read_token("ignored", path) == "abc"
    assert "abc" not in repr(read_token("abc", None))
    assert read_token(None, None) is None
    path.write_text("abc\ndef")
    with pytest.raises(PluginError, match="not one line") as caught:
        read_token(None, path)
    assert "abc" not in str(caught.value)


def test_a_named_authority_is_not_held_to_strict_x509(monkeypatch, tmp_path):
    def as_in_python_3_13(**trusted):
        context = usual(**trusted)
        context.verify_flags |= ssl.VERIFY_X509_STRICT
        return context

    usual = ssl.create_default_context
    monkeypatch.setattr(ssl, "create_default_context", as_in_python_3_13)
    trustme.CA().cert_pem.write_to_path(ca := tmp_path / "ca.pem")
    named, systems = load_context(ClientTls(ca_file=ca)), load_context(ClientTls())
    assert ssl.VERIFY_X509_STRICT not in named.verify_flags
    assert ssl.VERIFY_X509_STRICT in systems.verify_flags
    assert (named.verify_mode, named.check_hostname) == (ssl.CERT_REQUIRED, True)
