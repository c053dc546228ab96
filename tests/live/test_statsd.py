"""Real StatsD servers end up holding what the same daemon's Prometheus page shows."""

import re
from contextlib import closing

import pytest

from jobbus.model import Distribution, Family
from tests.live.statsd import Collectd, Etsy
from tests.plugins.sinks.statsd.collector import TableCollector
from tests.support.daemon import run_jobbus
from tests.support.fake_slurm import RECORDINGS, FakeSlurm
from tests.support.waiting import eventually

SEATS = Family("site_seats", "", ("name",), summable=True)
SLACK = Family("site_slack_seconds", "", ("name",))
LOGINS = Family("site_logins_total", "", ("name",), type="counter")
WAIT = Family("site_wait_seconds", "", ("name",), type="histogram", buckets=(0.5, 60))
NAMES = ["a.b", "a_b", "a b", "ab", "a__2eb", "x:1|c\ny", "p,q#r;s=t", "/scratch", "né", ""]
NEVER = 3_600_000
# These change at every poll, so the page and the server would never be seen to agree.
RESTLESS = (
    "[jobbus_collector_*_seconds, jobbus_scheduler_latency_*, jobbus_oldest_*, jobbus_account_*,"
    " process_*]"
)


def tables(step):
    """Counters start at 0, since a first sight only sets the baseline. Names come and go."""
    names = {(name,): index for index, name in enumerate([*NAMES, f"only{step}"], start=1)}
    return [
        SEATS.table({row: index * 2**33 + step for row, index in names.items()}),
        SLACK.table({(name,): -1.25 * step - index for index, name in enumerate(NAMES)}),
        LOGINS.table({(name,): step for name in [*NAMES, *["late"] * bool(step)]}),
        WAIT.table({("a.b",): Distribution((step, 2 * step, 3 * step), 400.0 * step)}),
    ]


def series_of(key):
    """Read a key as the manual describes it. Return whether it is tagged, its name and labels."""
    tagged = ";" in key
    name, *pieces = re.split("[;=]" if tagged else r"\.", key)
    if len(pieces) % 2:
        name += f"_{pieces.pop()}"
    values = [re.sub(rb"__(..)", lambda it: bytes([int(it[1], 16)]), it.encode()) for it in pieces]
    labels = dict(zip(pieces[0::2], map(bytes.decode, values[1::2]), strict=True))
    if "_name" in labels:
        labels["name"] = labels.pop("_name")
    if "le" in labels:
        name = name if tagged else f"{name}_bucket"
        labels["le"] = float(labels["le"].replace("_", "."))
    return tagged, name, frozenset(labels.items())


def expected_from(page, spellings):
    expected = {}
    for sample in page.all:
        for tagged in spellings:
            labels = {
                # Etsy's server makes a dash of each slash.
                label: float(it) if label == "le" else it.replace("/", "-") if tagged else it
                for label, it in sample.labels.items()
            }
            expected[tagged and bool(labels), sample.name, frozenset(labels.items())] = sample.value
    return expected


@pytest.fixture
def site(tmp_path):
    return TableCollector(tmp_path)


@pytest.mark.parametrize(
    ("kind", "scheme", "mode", "tags"),
    [
        ("etsy", "udp", "untagged", "dogstatsd"),
        ("etsy", "udp", "tagged", "dogstatsd"),
        ("etsy", "tcp", "both", "graphite"),
        ("etsy", "unix", "both", "dogstatsd"),
        ("collectd", "udp", "untagged", "dogstatsd"),
    ],
)
def test_the_server_holds_what_the_page_shows(
    tmp_path, cleanup, start_daemon, site, kind, scheme, mode, tags
):
    server = Etsy(tmp_path, scheme, flushInterval=NEVER) if kind == "etsy" else Collectd(tmp_path)
    cleanup.enter_context(closing(server))
    slurm = FakeSlurm(tmp_path)
    slurm.script("squeue", """echo '{"jobs": []}'""")
    site.gives(*tables(0))
    daemon = start_daemon(
        "collectors: {tables: {interval: 200ms, ttl: 1m},"
        " slurm: {bin_dir: bin, interval: 500ms, ttl: 1m, collect: [jobs, nodes]}}\n"
        f"sinks:\n  prometheus: {{listen: '127.0.0.1:0', exclude: {RESTLESS}}}\n"
        f"  statsd: {{address: '{server.address}', mode: {mode}, tags: {tags},"
        f" include: ['*', jobbus_job_*], exclude: {RESTLESS}}}",
        **site.options,
    )
    spellings = {"untagged": [False], "tagged": [True], "both": [False, True]}[mode]

    def agrees(step):
        page = daemon.scrape()
        assert page.value("site_logins_total", name="ab") == step
        assert page.value("jobbus_collector_up", collector="slurm") == 1
        assert bool(page.total("jobbus_queue_wait_seconds_count")) == bool(step)
        held = {series_of(key): value for key, value in server.values().items()}
        withdrawn = {
            (tagged, SEATS.name, frozenset({("name", f"only{earlier}")})): 0
            for earlier in range(step)
            for tagged in spellings
        }
        margin = 1e-6 if kind == "collectd" else 0  # it prints six decimals
        assert held == pytest.approx(expected_from(page, spellings) | withdrawn, abs=margin, rel=0)

    eventually(lambda: agrees(0))
    slurm.prints("squeue", RECORDINGS / "24.11" / "jobs.json")
    for step in (1, 2):
        site.gives(*tables(step))
        eventually(lambda: agrees(step))  # noqa: B023 - called at once
    assert not daemon.scrape().select("jobbus_events_dropped_total", component="statsd")


@pytest.mark.parametrize("scheme", ["udp", "tcp"])
def test_a_server_that_was_down_is_brought_up_to_date(
    tmp_path, cleanup, start_daemon, site, scheme
):
    def give(logins):
        site.gives(SEATS.table({("a",): 5}), LOGINS.table({("a",): logins}))

    give(100)
    with closing(Etsy(tmp_path, scheme, flushInterval=NEVER)) as server:
        daemon = start_daemon(
            "collectors: {tables: {interval: 200ms, ttl: 1m}}\n"
            "sinks: {prometheus: {listen: '127.0.0.1:0'},"
            f" statsd: {{address: '{server.address}', refresh: 1s, include: [site_*]}}}}",
            **site.options,
        )
        eventually(lambda: len(server.values()) == 2)
    give(103)
    page = daemon.wait_for(
        lambda page: page.total("jobbus_events_dropped_total", reason="unreachable") > 0
    )
    assert page.value("jobbus_sink_up", sink="statsd") == 0
    server = cleanup.enter_context(closing(Etsy(tmp_path, scheme, flushInterval=NEVER)))
    eventually(lambda: server.values() == {"site_seats;name=a": 5, "site_logins_total;name=a": 3})
    daemon.wait_for(lambda page: page.value("jobbus_sink_up", sink="statsd") == 1)


@pytest.mark.parametrize("command", ["once", "run"])
def test_all_is_delivered_before_the_process_ends(tmp_path, cleanup, start_daemon, site, command):
    server = cleanup.enter_context(closing(Etsy(tmp_path, flushInterval=NEVER)))
    # Nine seconds' worth, which is longer than shutdown allows other sinks.
    site.gives(SEATS.table({(str(index),): index for index in range(9000)}))
    config = (
        "collectors: {tables: }\n"
        f"sinks: {{statsd: {{address: '{server.address}', max_rate: 1000, include: [site_*]}}}}"
    )
    if command == "once":
        (tmp_path / "once.yaml").write_text(config)
        assert run_jobbus("once", "--send", "-c", "once.yaml", **site.options).returncode == 0
    else:
        daemon = start_daemon(config, **site.options)
        eventually(lambda: bool(server.values()))
        assert daemon.stop() == 0
    expected = {f"site_seats;name={index}": index for index in range(9000)}
    eventually(lambda: server.values() == expected, timeout=5)


def test_keys_that_collectd_would_cut_stay_apart(tmp_path, cleanup, site):
    server = cleanup.enter_context(closing(Collectd(tmp_path)))
    site.gives(SEATS.table({("n" * 140 + end,): int(end) for end in "123"}))
    (tmp_path / "once.yaml").write_text(
        f"collectors: {{tables: }}\nsinks: {{statsd: {{address: '{server.address}',"
        " mode: untagged, max_key_length: 127, include: [site_*]}}"
    )
    assert run_jobbus("once", "--send", "-c", "once.yaml", **site.options).returncode == 0
    eventually(lambda: sorted(server.values().values()) == [1, 2, 3])
