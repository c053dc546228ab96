import base64
import json
import re
import ssl

import pytest
import trustme
from msgspec.structs import replace

from jobbus.model import Capacity, FairShare, Queue, SchedulerLatency, SchedulerStats
from jobbus.plugin import ClientTls, Deadline, Duration, PluginError, Secret, Url
from jobbus_plugins.collectors.slurm import SlurmCollector
from jobbus_plugins.collectors.slurm.settings import SlurmSettings
from tests.support.fake_slurm import FakeRest, FakeSlurm

EVERYTHING = ("jobs", "nodes", "scheduler", "fairshare")


def jwt(**claims):
    payload = base64.urlsafe_b64encode(json.dumps(claims).encode()).decode().rstrip("=")
    return Secret(f"header.{payload}.signature")


def problem(error):
    return {"jobs": [], "errors": [{"error": error, "source": "slurm_load_jobs"}]}


@pytest.fixture(autouse=True)
def _no_inherited_token(monkeypatch):
    monkeypatch.delenv("SLURM_JWT", raising=False)


@pytest.fixture
def server(http_stub):
    return http_stub(FakeRest("v0.0.41", "v0.0.42"))


@pytest.fixture
def collector(server, open_plugin):
    return lambda **settings: open_plugin(SlurmCollector, url=Url(server.url), **settings)


def credentials(server):
    headers = server.requests[-1].headers
    return headers["X-SLURM-USER-NAME"], headers["X-SLURM-USER-TOKEN"]


def test_it_gives_what_the_commands_give(collector, open_plugin, tmp_path):
    events = collector(collect=EVERYTHING).collect()
    slurm = FakeSlurm(tmp_path)
    expected = open_plugin(SlurmCollector, bin_dir=slurm.folder, collect=EVERYTHING).collect()
    for kind in (Queue, Capacity, FairShare, SchedulerStats):
        assert replace(events[kind], private=False) == expected[kind]
    assert events[SchedulerLatency].operations.keys() == set(EVERYTHING)


@pytest.mark.parametrize(
    ("served", "chosen"),
    [((37, 38), 38), ((9, 40), 40), ((44, 45, 46), 45), ((46, 47, 100), 46)],
)
def test_it_finds_the_newest_version_that_it_knows_once(server, collector, served, chosen):
    server.answer.versions = [f"v0.0.{number}" for number in served]
    bench = collector(collect=("jobs",))
    bench.collect()
    bench.collect()
    assert server.answer.asked == ["/openapi/v3", *[f"/slurm/v0.0.{chosen}/jobs"] * 2]


def test_an_upgrade_costs_no_poll(server, collector):
    bench = collector()
    before = bench.collect()[Queue]
    server.answer.versions = ["v0.0.44"]
    assert bench.collect()[Queue] == before
    assert server.requests[-1].route == "/slurm/v0.0.44/diag"


def test_a_set_version_is_kept_to(server, collector):
    bench = collector(api_version="v0.0.41", collect=("jobs",))
    bench.collect()
    assert server.answer.asked == ["/slurm/v0.0.41/jobs"]
    server.answer.versions = ["v0.0.44"]
    with pytest.raises(PluginError, match=r"remove `api_version`, or set v0\.0\.44"):
        bench.collect()


def test_a_server_with_no_usable_version_is_named(server, collector):
    server.answer.versions = ["v0.0.36"]
    with pytest.raises(PluginError, match=r"serves no jobs in API v0\.0\.37 or later"):
        collector().collect()


def test_a_token_file_is_read_afresh_in_either_form(server, collector, tmp_path, monkeypatch):
    monkeypatch.setenv("SLURM_JWT", jwt(sun="ambient"))
    bench = collector(token_file=tmp_path / "jwt")
    for user, start in [("alice", "SLURM_JWT="), ("bob", "")]:
        (tmp_path / "jwt").write_text(f"{start}{jwt(sun=user)}\n")
        bench.collect()
        assert credentials(server) == (user, jwt(sun=user))


def test_settings_come_before_the_variable_and_the_claims(server, collector, monkeypatch):
    collector().collect()
    assert credentials(server) == (None, None)
    monkeypatch.setenv("SLURM_JWT", jwt(username="ambient"))
    collector().collect()
    assert credentials(server) == ("ambient", jwt(username="ambient"))
    collector(token=jwt(sun="slurm"), user="alice").collect()
    assert credentials(server) == ("alice", jwt(sun="slurm"))


@pytest.mark.parametrize("token", ["opaque", "a.b.c", jwt(sun=5), jwt(exp=1e300)])
def test_a_token_with_no_readable_claims_is_passed_on(server, collector, token):
    collector(token=token).collect()
    assert credentials(server) == (None, token)


def test_a_user_name_cannot_add_a_header(server, collector):
    with pytest.raises(PluginError, match="not one line of ASCII"):
        collector(token=jwt(sun="a\r\nX-Other: b")).collect()
    assert not server.requests


@pytest.mark.parametrize(
    ("token", "reply", "message"),
    [
        (None, (b"Authentication failure", 401), "give a token in `token_file`"),
        (jwt(), (b"Authentication failure", 401), "`-a rest_auth/jwt`"),
        (jwt(exp=86400), (problem("Unspecified error"), 500), "expired at 1970-01-02 00:00:00"),
        (jwt(exp=9e9), (problem("Unspecified error"), 500), "running? If so, check that the token"),
        (jwt(), (problem("Protocol authentication error"), 511), "AuthAltTypes=auth/jwt"),
        (jwt(), (problem("Unable to contact"), 502), "Unable to contact); is slurmctld running?"),
        (None, (problem("Unable to contact"), 200), "is slurmctld running?"),
        (None, (b"<h1>Bad gateway</h1>", 502), "or of the proxy"),
        (None, (b"<h1>Sign in</h1>", 200), "/jobs: the reply is not whole JSON"),
        (None, (b'{"jobs": [', 200, {"Content-Length": 99, "Connection": "close"}), "cut short"),
    ],
)
def test_a_failure_gives_no_queue_and_says_what_to_do(server, collector, token, reply, message):
    server.answer.replies["jobs"] = reply
    bench, events = collector(token=token), []
    bench.context.deadline = Deadline(20)
    with pytest.raises(PluginError, match=re.escape(message)) as raised:
        events.extend(bench.plugin.collect())
    assert [type(event) for event in events] == [SchedulerLatency]
    assert "signature" not in str(raised.value)


def test_a_server_that_is_not_slurmrestd_is_named(server, collector):
    server.answer = lambda request: request.reply(b"", 404)
    with pytest.raises(PluginError, match="check that `url` is slurmrestd's"):
        collector().collect()


def test_https_trusts_the_authority_in_tls(http_stub, open_plugin, tmp_path):
    authority, context = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    url = Url(http_stub(FakeRest("v0.0.42"), tls=context).url)
    with pytest.raises(PluginError, match=r"certificate verify failed.*check `url` and `tls`"):
        open_plugin(SlurmCollector, url=url).collect()
    trusting = open_plugin(SlurmCollector, url=url, tls=ClientTls(ca_file=tmp_path / "ca.pem"))
    assert trusting.collect()[Queue].jobs


def test_a_second_collector_can_add_shares_from_the_commands(server, start_daemon, tmp_path):
    FakeSlurm(tmp_path)
    daemon = start_daemon(
        f"collectors:\n  slurm: {{url: '{server.url}'}}\n"
        "  shares: {type: slurm, collect: [fairshare], bin_dir: bin}\n"
        "sinks: {prometheus: {listen: '127.0.0.1:0'}}"
    )
    page = daemon.wait_for(
        lambda page: page.total("jobbus_jobs") and page.total("jobbus_fair_share_factor_ratio")
    )
    timed = page.by("operation", "jobbus_scheduler_latency_seconds_count")
    assert timed.keys() == set(EVERYTHING)


def test_a_hung_server_times_out(server, collector):
    server.answer = lambda request: server.closing.wait()
    with pytest.raises(PluginError, match=r"timed out after 0\.2s"):
        collector(timeout=Duration(0.2)).collect()


def test_an_api_without_shares_costs_only_them(server, collector, caplog):
    del server.answer.replies["shares"]
    bench = collector(collect=EVERYTHING)
    assert bench.collect().keys() == {Queue, Capacity, SchedulerStats, SchedulerLatency}
    assert bench.drops == {"fairshare_failed": 1}
    assert "a second `slurm` collector that has no `url`" in caplog.text


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"token": "t"}, "`token` is for slurmrestd, so it needs `url`"),
        ({"url": "http://127.0.0.1", "env": {"A": "b"}}, "`env` is for Slurm's commands"),
        ({"url": "http://127.0.0.1", "token": "t", "token_file": "f"}, "not both"),
        ({"url": "http://127.0.0.1", "tls": ClientTls(skip_verify=True)}, "starts with https"),
        ({"url": "http://127.0.0.1", "api_version": "42"}, "is written like"),
    ],
)
def test_settings_that_would_do_nothing_are_refused(settings, message):
    with pytest.raises(ValueError, match=message):
        SlurmSettings(**settings)


def test_busy_nodes_with_no_jobs_show_that_jobs_are_hidden(server, collector, caplog):
    bench = collector()
    assert [bench.collect()[Queue].restricted for _ in range(3)] == [False] * 3
    server.answer.replies["jobs"] = {"jobs": []}, 200
    assert [bench.collect()[Queue].restricted for _ in range(3)] == [False, False, True]
    assert "busy with jobs that slurmrestd does not list" in caplog.text
