import socket
from concurrent.futures import ThreadPoolExecutor

import pytest

from jobbus.model import Family
from jobbus.plugin import Batch, Duration, PluginError
from jobbus_plugins.sinks import statsd
from jobbus_plugins.sinks.statsd.settings import Endpoint
from tests.plugins.sinks.statsd.collector import TableCollector
from tests.support.daemon import run_jobbus
from tests.support.waiting import eventually

SCHEMES = ["udp", "tcp", "unix", "unixgram"]
JOBS = Family("jobs", "", ("q",), summable=True)
ENDED = Family("ended", "", type="counter")


def many(count, value=1):
    return JOBS.table({(f"{index:050}",): value for index in range(count)})


def lines_of(table):
    return [f"jobs:{value}|g|#q:{row[0]}" for row, value in table.items()]


@pytest.fixture
def short_writes(monkeypatch):
    monkeypatch.setattr(statsd, "_WRITE_SECONDS", 0.05)


@pytest.mark.parametrize(("scheme", "size"), [("udp", 1432), ("unixgram", 8192)])
def test_datagrams_are_packed_with_whole_lines(wire, scheme, size):
    wired = wire(scheme)
    wired.write(many(300))
    packets = wired.receiver.packets()
    assert all(size - 64 < len(packet) <= size for packet in packets[:-1])
    assert [line for it in packets for line in it.decode().splitlines()] == lines_of(many(300))


def test_a_line_that_fits_no_packet_costs_only_itself(wire):
    wired = wire(max_packet_size=128)
    assert wired.send(JOBS.table({("q" * 150,): 1, ("a",): 2})) == ["jobs:2|g|#q:a"]
    assert wired.drops == {"line_too_long": 1}


@pytest.mark.parametrize("scheme", SCHEMES)
def test_a_receiver_that_was_down_gets_every_gauge_and_increment(wire, scheme):
    wired = wire(scheme)
    wired.send(JOBS.table({("same",): 1, ("changed",): 1, ("gone",): 1}), ENDED.table({(): 0}))
    wired.receiver.close()
    for value in (2, 3):
        tables = JOBS.table({("same",): 1, ("changed",): value}), ENDED.table({(): value})
        with pytest.raises(PluginError, match=f"cannot send to {wired.receiver.address}: "):
            wired.write(*tables)
    assert wired.drops == {"unreachable": 1}
    wired.receiver.start()
    assert sorted(wired.send(*tables)) == [
        "ended:3|c",
        "jobs:0|g|#q:gone",
        "jobs:1|g|#q:same",
        "jobs:3|g|#q:changed",
    ]


@pytest.mark.parametrize("scheme", ["tcp", "unix"])
def test_a_restart_between_writes_loses_nothing(wire, scheme):
    wired = wire(scheme)
    wired.send(JOBS.table({("a",): 1}), ENDED.table({(): 0}))
    wired.receiver.close()
    wired.receiver.start()
    assert wired.send(ENDED.table({(): 1})) == ["ended:1|c", "jobs:1|g|#q:a"]


def test_a_udp_receiver_is_followed_when_its_name_moves(open_plugin, listen, monkeypatch):
    old, new = listen("udp"), listen("udp")
    ports = iter([old.address.place.port, new.address.place.port])
    answer = (socket.AF_INET, socket.SOCK_DGRAM, 0, "")
    monkeypatch.setattr(
        socket, "getaddrinfo", lambda *_, **__: [(*answer, ("127.0.0.1", next(ports)))]
    )
    monkeypatch.setattr(statsd.link, "_RESOLVE_EVERY_SECONDS", 0)
    sink = open_plugin(statsd.StatsdSink, address=old.address).plugin
    for value in (1, 2):
        sink.write(Batch(tables=[JOBS.table({("a",): value})]))
    assert (old.lines(), new.lines()) == (["jobs:1|g|#q:a"], ["jobs:2|g|#q:a"])


@pytest.mark.usefixtures("short_writes")
@pytest.mark.parametrize("scheme", ["unix", "unixgram"])
def test_a_stalled_receiver_is_reported_and_then_gets_the_newest(wire, scheme, monkeypatch):
    monkeypatch.setattr(statsd, "_STALL_SECONDS", 0.1)
    wired = wire(scheme)
    wired.write(many(6000, 1))
    wired.write(many(6000, 2))
    assert 0 < wired.drops["superseded"] < 6000
    with pytest.raises(PluginError, match="stopped reading"):
        eventually(lambda: wired.write() or False)
    monkeypatch.setattr(statsd, "_STALL_SECONDS", 30)
    packets = []
    with ThreadPoolExecutor() as pool:
        last = pool.submit(wired.write, last=True)
        eventually(lambda: packets.extend(wired.receiver.packets()) or last.done())
        last.result()
    lines = b"".join(packets + wired.receiver.packets()).decode().splitlines()
    newest = {line.partition("#")[2]: line for line in lines}
    assert sorted(newest.values()) == lines_of(many(6000, 2))


def test_a_packet_that_a_stream_takes_in_part_is_finished(wire, monkeypatch):
    whole = socket.socket.send
    monkeypatch.setattr(socket.socket, "send", lambda self, data: whole(self, data[:100]))
    assert wire("unix", max_packet_size=256).send(many(10)) == lines_of(many(10))


def test_what_waits_is_bounded(wire, monkeypatch):
    monkeypatch.setattr(statsd, "_SPARE_ENTRIES", 5)
    wired = wire("unix")
    wired.receiver.close()
    for index in range(20):
        with pytest.raises(PluginError):
            wired.write(JOBS.table({(str(index),): 1}))
    wired.receiver.start()
    assert len(wired.send()) == 6
    assert wired.drops["queue_full"] == 14


@pytest.mark.usefixtures("short_writes")
def test_pacing_holds_lines_back_and_the_last_write_sends_them(wire):
    wired = wire(max_rate=1000)
    first = wired.send(many(300))
    assert len(first) < 100
    # Twice, since a server that is flushing drops datagrams.
    assert first + wired.send(last=True) == 2 * lines_of(many(300))


def test_a_last_write_that_runs_out_of_time_counts_the_rest(wire):
    wired = wire(max_rate=100, timeout=Duration(0.1))
    with pytest.raises(PluginError, match="raise `timeout` or `max_rate`"):
        wired.write(many(300), last=True)
    assert wired.drops == {"shutdown": 300 - len(wired.receiver.lines())}


@pytest.mark.parametrize(
    "text",
    [
        *("localhost:8125", "http://localhost:1", "udp://localhost", "udp://localhost:0"),
        *("tcp://a..b:1", "unix://", "unix:///" + "x" * 200),
    ],
)
def test_a_bad_address_is_refused(text):
    with pytest.raises(ValueError, match=r"expected udp://HOST:PORT|at most 107 bytes"):
        Endpoint.parse(text)


@pytest.fixture
def site(tmp_path):
    collector = TableCollector(tmp_path)
    collector.gives(many(600))
    return collector


def config_for(receiver):
    return (
        "collectors: {tables: {interval: 200ms, ttl: 1m}}\n"
        "sinks: {prometheus: {listen: '127.0.0.1:0'},"
        f" statsd: {{address: '{receiver.address}', include: [jobs]}}}}"
    )


def test_once_fails_if_the_receiver_is_down(tmp_path, site, listen):
    receiver = listen("unix")
    receiver.close()
    (tmp_path / "c.yaml").write_text(config_for(receiver))
    result = run_jobbus("once", "--send", "-c", "c.yaml", **site.options)
    assert result.returncode == 1
    assert f"cannot send to {receiver.address}: No such file" in result.stderr


def test_a_table_that_came_and_went_during_an_outage_ends_at_zero(site, listen, start_daemon):
    receiver = listen("unix")
    receiver.close()
    daemon = start_daemon(config_for(receiver), **site.options)
    daemon.wait_for(
        lambda page: page.select("jobs") and page.value("jobbus_sink_up", sink="statsd") == 0
    )
    site.gives()
    daemon.wait_for(lambda page: not page.select("jobs"))
    receiver.start()
    assert daemon.stop() == 0
    assert receiver.lines() == lines_of(many(600, 0))
