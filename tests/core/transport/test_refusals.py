import zlib
from contextlib import closing

import msgspec
import pytest
import zmq
from msgspec.structs import replace

from jobbus.model import HostUsage, make_key
from jobbus.plugin import PluginError
from jobbus.runtime.monitor import Monitor
from jobbus.transport import authenticator, wire
from jobbus.transport.authenticator import Authenticator
from jobbus.transport.codec import EnvelopeFactory, Withdrawal
from jobbus.transport.keys import KeyPair, read_allowed
from jobbus.transport.settings import BusSettings
from tests.support.daemon import run_jobbus
from tests.support.jobs import job, queue


@pytest.fixture
def keys(tmp_path):
    pairs = {name: KeyPair.generate() for name in ("hub", "node", "poller", "stranger")}
    for name, pair in pairs.items():
        (tmp_path / f"{name}.key").write_text(pair.secret_text)
    (tmp_path / "allowed").write_text(
        f"node {pairs['node'].public}\npoller {pairs['poller'].public}"
    )
    return {name: pair.public for name, pair in pairs.items()}


@pytest.fixture
def secured(network, keys, tmp_path):
    hub = network.hub(bus=f"key_file: {tmp_path}/hub.key, allow_file: {tmp_path}/allowed")

    def agent(name, key, hub_key="hub"):
        bus = f"key_file: {tmp_path}/{key}.key, hub_key: {keys[hub_key]}"
        return network.agent(name, hub, bus=bus if key else "")

    return hub, agent


def test_one_key_serves_many_nodes_but_cannot_publish_or_withdraw_a_queue(network, secured, caplog):
    hub, agent = secured
    agent("poller", "poller").publish(queue(job(1)), source="slurm")
    network.until(lambda: hub.page().total("jobbus_jobs") == 1)
    nodes = [agent(name, "node") for name in ("n1", "n2")]
    nodes[0].publish(queue(job(1), job(2)))
    key = make_key("queue", "lab", "slurm")
    nodes[1].loop.accept(EnvelopeFactory("poller").stamp(Withdrawal(), "lab", "slurm", key=key))
    for node in nodes:
        node.publish(HostUsage(cpus=1))
    network.until(lambda: hub.page().total("jobbus_host_cpus") == 2)
    assert (hub.page().total("jobbus_jobs"), hub.drops) == (1, {"not_permitted": 2})
    network.until(lambda: "the hub says: a node's key cannot publish `queue`" in caplog.text)


def test_a_poller_with_a_nodes_key_keeps_its_facts_until_it_has_its_own(network, secured):
    hub, agent = secured
    poller = agent("poller", "node")
    for jobs in (queue(), queue(job(1, "failed"))):
        poller.publish(jobs, source="slurm")
        poller.turn()
    network.until(lambda: "a node's key cannot publish `job_" in poller.problem)
    poller.close()
    agent("poller", "poller")
    network.until(lambda: hub.page().total("jobbus_jobs_ended_total") == 1)


def test_a_refused_agent_gets_in_once_allowed_and_is_out_once_revoked(
    network, secured, keys, tmp_path, caplog
):
    hub, agent = secured
    stranger = agent("n1", "stranger")
    stranger.publish(HostUsage(cpus=1))
    network.until(lambda: f"add {keys['stranger']} to its `allow_file`" in stranger.problem)
    assert f"refused 127.0.0.1: its key {keys['stranger']} is not in" in caplog.text

    (tmp_path / "allowed").write_text(f"node {keys['stranger']}")
    network.until(lambda: hub.page().value("jobbus_host_cpus") == 1 and not stranger.problem)

    (tmp_path / "allowed").write_text("node oops")
    hub.turn()
    stranger.publish(HostUsage(cpus=2))
    network.until(lambda: "no longer in the hub's `allow_file`" in stranger.problem)
    assert hub.page().value("jobbus_host_cpus") == 1
    assert "allowed:1: expected a public key" in caplog.text


@pytest.mark.parametrize(
    ("key", "hub_key", "said"),
    [("node", "stranger", "`hub_key` is not"), (None, "hub", "need keys")],
)
def test_a_failed_handshake_is_explained_on_both_sides(
    network, secured, caplog, key, hub_key, said
):
    hub, agent = secured
    lost = agent("n1", key, hub_key)
    network.until(lambda: said in lost.problem and "handshake_failed" in hub.drops)
    assert "a peer's handshake failed" in caplog.text


def test_a_hub_that_is_short_of_descriptors_says_so_and_keeps_its_agents(network, monkeypatch):
    hub = network.hub()
    first = network.agent("n1", hub)
    network.until(lambda: hub.page().value("jobbus_agent_up", node="n1"))
    monkeypatch.setattr("jobbus.transport.authenticator._SPARE_DESCRIPTORS", 1 << 40)
    second = network.agent("n2", hub)
    first.publish(HostUsage(cpus=1))
    network.until(lambda: "no room" in second.problem and hub.page().value("jobbus_host_cpus"))
    assert hub.drops.keys() == {"too_few_descriptors"}


@pytest.fixture
def ask(network, cleanup):
    """Send raw frames to a new hub, and return its receipt."""
    hub = network.hub(bus="max_poller_message_mib: 1")
    socket = cleanup.enter_context(closing(zmq.Context.instance().socket(zmq.DEALER)))
    socket.linger = 0
    socket.connect(hub.address)

    def send(*frames):
        socket.send_multipart(frames)
        while not socket.poll(0):
            hub.turn()
        return msgspec.msgpack.decode(socket.recv(), type=wire.Receipt)

    send.hub = hub
    return send


def delivery(**fields):
    common = {"version": 1, "number": 7, "cluster": "lab", "node": "n", "boot_id": "b"}
    return msgspec.msgpack.encode(common | {"body": b"\x90"} | fields)


@pytest.mark.parametrize(
    ("frames", "reason"),
    [
        ([b"\xc1 nonsense"], "garbage"),
        ([b""], "garbage"),
        ([b"\x81\xa1x" + b"\x91" * 100_000], "garbage"),
        ([delivery(), b"more"], "garbage"),
        ([delivery(body=b"nonsense", compression="zlib")], "garbage"),
        ([delivery(version=2, body=5)], "newer_version"),
        ([delivery(body=bytes(1 << 20) + b"x")], "oversize"),
        ([delivery(body=zlib.compress(bytes(64 << 20), 1), compression="zlib")], "oversize"),
    ],
    ids=lambda it: it if isinstance(it, str) else "",
)
def test_a_bad_message_is_refused_with_its_reason(ask, frames, reason):
    assert ask(*frames).refused == reason
    assert ask.hub.drops == {reason: 1}


def test_unknown_fields_are_ignored_and_a_bad_event_costs_no_other(ask):
    good = EnvelopeFactory("n").stamp(HostUsage(cpus=3), "lab", "host", 60)
    later = msgspec.to_builtins(good) | {"colour": 1, "event": {"cpus": 3, "cores": [1]}}
    deep = replace(good, kind="other", event={"a": msgspec.Raw(b"\x91" * 40 + b"\x01")})
    bad = [replace(good, event={"cpus": "many"}), replace(good, ttl=float("nan")), 5, deep]
    receipt = ask(delivery(body=msgspec.msgpack.encode([*bad, later]), priority=1))
    assert (receipt.number, receipt.refused, ask.hub.drops) == (7, "", {"malformed": 4})
    ask.hub.turn()
    assert ask.hub.page().value("jobbus_host_cpus") == 3


def test_a_peer_that_sends_too_much_is_slowed_down(ask):
    large = delivery(body=msgspec.msgpack.encode([bytes(900_000)]))
    assert [ask(large).refused for _ in range(3)] == ["", "", "rate_limited"]


def test_a_large_delivery_travels_compressed():
    envelopes = [msgspec.msgpack.encode("same" * 100)] * 1000
    frame = wire.pack(1, "lab", "n", "b", envelopes)
    assert len(frame) < 10_000
    assert list(map(bytes, wire.unpack(frame, 1 << 20)[1])) == envelopes


def test_a_hub_does_not_start_on_a_taken_port_or_a_wrong_key_file(network, keys, tmp_path):
    with pytest.raises(PluginError, match=r"cannot listen on .*already in use"):
        network.hub("b", listen=network.hub("a").address)
    with pytest.raises(PluginError, match="does not hold a secret key"):
        network.hub(bus=f"key_file: {tmp_path}/allowed, allow_file: {tmp_path}/allowed")


def test_the_allow_file_as_people_save_it(keys, tmp_path):
    text = f"\ufeff# image\r\n\r\n node\t{keys['node']}  rack 4\r\npoller {keys['poller']} # x\r\n"
    (tmp_path / "allowed").write_text(text, newline="")
    assert read_allowed(tmp_path / "allowed") == (
        {keys["node"]: "node", keys["poller"]: "poller"},
        [],
    )


def test_keygen_keeps_the_secret_private_and_overwrites_nothing(tmp_path):
    path = tmp_path / "hub.key"
    printed = run_jobbus("keygen", path).stdout
    assert printed == f"{KeyPair.load(path).public}\n" == (tmp_path / "hub.key.pub").read_text()
    assert path.stat().st_mode & 0o777 == 0o600
    again = run_jobbus("keygen", path)
    assert (again.returncode, f"{KeyPair.load(path).public}\n") == (1, printed)


def test_a_message_is_not_judged_by_the_next_connection_to_have_its_descriptor(monkeypatch):
    keyless = Authenticator(BusSettings(), Monitor("lab", "hub").context("link", "hub"))

    def connect(uid):
        monkeypatch.setattr(authenticator, "peer_uid_of_descriptor", lambda descriptor: uid)
        keyless.connected(7)
        return keyless.answer([b"1.0", b"1", b"jobbus", b"127.0.0.1", b"", b"NULL"])[4].decode()

    stranger = connect(70_001)
    with pytest.raises(wire.Refusal, match="70001 may not publish"):
        keyless.role_of(stranger, 7)
    keyless.disconnected()
    assert keyless.role_of(connect(0), 7) == "poller"
    with pytest.raises(wire.Refusal, match="left before"):
        keyless.role_of(stranger, 7)
