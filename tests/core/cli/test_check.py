"""`jobbus check --connect`."""

import re
import socket
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from jobbus.config import load_config
from jobbus.model import Family, Metrics
from jobbus.plugin import CallTimer, Collector, PluginError, Sink, check_writable
from jobbus.runtime import preflight
from jobbus.transport.keys import KeyPair
from tests.plugins.collectors.nomad.fake import FakeNomad
from tests.support.daemon import run_jobbus
from tests.support.fake_slurm import FakeSlurm
from tests.support.jobs import job, queue
from tests.support.loops import Network
from tests.support.rig import registry_with


@pytest.fixture
def check(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(preflight, "_BETWEEN_POLLS_SECONDS", 0)

    def check(text, **plugins):
        Path("c.yaml").write_text(f"state_dir: state\n{text}")
        registry = registry_with(plugins)
        report = preflight.Preflight(load_config(Path("c.yaml"), registry), registry).run()
        check.series = "\n".join(report.series)
        return {each.name: each for each in report.findings}

    return check


def test_nothing_is_written_or_sent(check, tmp_path, cleanup):
    FakeSlurm(tmp_path)
    statsd = cleanup.enter_context(socket.socket(type=socket.SOCK_DGRAM))
    statsd.bind(("127.0.0.1", 0))
    findings = check(
        "hide: users\ncollectors: {slurm: {bin_dir: bin}, reports: {socket: run/s}}\n"
        "sinks: {prometheus: {listen: '127.0.0.1:0'}, json: {path: out}, record: ,"
        " web: {listen: 0},"
        f" statsd: {{address: 'udp://127.0.0.1:{statsd.getsockname()[1]}'}}}}"
    )
    assert not [(it.error, it.warnings) for it in findings.values() if it.error or it.warnings]
    assert any(re.match(r"\d+ jobs: ", line) for line in findings["slurm"].found)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["bin", "c.yaml"]
    with pytest.raises(BlockingIOError):
        statsd.recv(1, socket.MSG_DONTWAIT)


def test_calls_are_those_that_the_server_gets_in_a_poll(check, http_stub):
    nomad = FakeNomad()
    settings = f"address: '{http_stub(nomad).url}', page_size: 5, interval: 20s"
    found = check(f"collectors: {{nomad: {{{settings}}}}}")["nomad"].found
    per_poll = len(nomad.asked) // 2
    assert f"{3 * per_poll} calls a minute: {per_poll} a poll, every 20s" in found
    assert Counter(what for what, _ in nomad.asked)["jobs"] == 2 * 3
    assert "  3 x GET /v1/jobs" in found


def test_plugins_that_know_nothing_of_it_are_tried_too(check):
    class Own(Collector):
        def open(self):
            self.timer = CallTimer("own")

        def collect(self):
            with self.timer.timing("all"):
                self.context.log.warning("no rights to %s", "shares")
            seats = Family("seats", "", ("n",)).table({(str(n),): 1 for n in range(400)})
            return [queue(*map(job, range(9))), Metrics((seats,)), self.timer.snapshot()]

    class Good(Sink):
        def write(self, batch):
            written.append(batch)

    class Bad(Good):
        def open(self):
            raise PluginError("no such room")

    written = []
    findings = check(
        "collectors: {own: }\nprocessors: {cardinality: {max_jobs: 2}}\n"
        "sinks: {good: {include: seats}, bad: }",
        own=Own,
        good=Good,
        bad=Bad,
    )
    assert findings["own"].found == [
        "9 jobs: 9 running",
        "400 series of its own",
        "6 calls a minute: 1 a poll, every 10s",
    ]
    assert findings["own"].warnings == ["no rights to shares"]
    assert (findings["good"].found, findings["bad"].error) == (["takes 400 series"], "no such room")
    assert not written
    assert re.search(r"largest:\n +400  seats\n(.*\n)+ +7  jobbus_job_info", check.series)


def test_an_address_in_use_is_a_warning_and_is_left_alone(check, tmp_path, cleanup):
    port = cleanup.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1]
    cleanup.enter_context(socket.create_server("s", family=socket.AF_UNIX))
    findings = check(
        f"collectors: {{reports: {{socket: s}}}}\nsinks: {{prometheus: {{listen: {port}}}}}\n"
        f"bus: {{listen: 'tcp://127.0.0.1:{port}'}}"
    )
    for name in ("reports", "prometheus", "hub"):
        assert (findings[name].error, "is in use" in findings[name].warnings[0]) == ("", True)
    assert (tmp_path / "s").is_socket()


def test_a_hub_says_whether_it_takes_the_key_and_takes_no_event(check, tmp_path, cleanup, caplog):
    keys = {name: KeyPair.generate() for name in ("hub", "known", "stranger")}
    for name, key in keys.items():
        (tmp_path / name).write_text(key.secret_text)
    (tmp_path / "allowed").write_text(f"node {keys['known'].public}")
    network = Network(tmp_path, cleanup, caplog)
    hub = network.hub(bus="key_file: hub, allow_file: allowed")

    def greet(key):
        bus = f"connect: '{hub.address}', hub_key: {keys['hub'].public}, key_file: {key}"
        with ThreadPoolExecutor() as pool:
            findings = pool.submit(check, f"cluster: lab\nnode: hub\nbus: {{{bus}}}")
            network.until(findings.done)
        return findings.result()[hub.address]

    assert greet("known").found == ["the hub answers, and accepts this key"]
    assert not hub.drops
    assert {it.labels["node"] for it in hub.page().select("jobbus_build_info")} == {"hub"}
    assert "the hub refused our key" in greet("stranger").error


@pytest.mark.parametrize(
    ("path", "folders", "problem"),
    [("file/x", True, "is no folder"), ("a/b", False, "there is no folder"), (".", False, "is a")],
)
def test_a_place_that_cannot_be_written_is_explained(tmp_path, path, folders, problem):
    (tmp_path / "file").touch()
    with pytest.raises(PluginError, match=problem):
        check_writable(tmp_path / path, folders)


def test_the_command_exits_with_1_and_says_why(tmp_path):
    (tmp_path / "c.yaml").write_text(
        "state_dir: state\ncollectors: {slurm: {bin_dir: bin, env: {SLURM_JWT: hush-hush}}}\n"
        "sinks: {statsd: {address: 'unix://nobody'}, json: }"
    )
    FakeSlurm(tmp_path).script("squeue", r'printf "\033[2J$SLURM_JWT" >&2; exit 1')
    result = run_jobbus("check", "-c", "c.yaml", "--connect", cwd=tmp_path)
    assert (result.returncode, result.stderr) == (1, "")
    assert "exited with status 1: \\x1b[2J<secret>\n" in result.stdout
    assert "! cannot connect to unix://nobody: No such file" in result.stdout
    assert result.stdout.endswith("Failed: collector slurm, sink statsd\n")
