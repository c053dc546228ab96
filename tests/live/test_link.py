"""A hub and its agents, encrypted and in separate network namespaces, through every outage."""

import os
import signal
import sqlite3
import time
from collections import Counter
from contextlib import closing
from pathlib import Path

import msgspec
import pytest
import zmq

from jobbus.model import Health
from jobbus.transport import wire
from jobbus.transport.codec import EnvelopeFactory
from tests.live.hosts import RemoteHost, with_clock_off
from tests.support import third_party
from tests.support.daemon import JOBBUS, RunningDaemon, read_json_lines, run_jobbus
from tests.support.fake_slurm import FakeSlurm
from tests.support.waiting import eventually

CONFIGS = Path(__file__).parents[2] / "configs"
ENDED = "jobbus_jobs_ended_total"
CHURN = '''
import time
from pathlib import Path

from jobbus.model import Job, Queue
from jobbus.plugin import Collector, hookimpl


class Churn(Collector):
    """Twenty jobs end each second, until there is a file `calm`."""

    newest = 0

    def collect(self):
        if not Path("calm").exists():
            self.newest = int(time.monotonic() * 20)
        ended = range(self.newest - 300, self.newest)
        jobs = [Job(id=str(it), state="ended", outcome="failed", submit_time=it) for it in ended]
        yield Queue(scheduler="test", jobs=(*jobs, Job(id="long", state="running")))


@hookimpl
def register_plugins(register):
    register("churn", Churn)
'''


class Site:
    def __init__(self, folder, cleanup):
        self.folder, self._cleanup = folder, cleanup
        self._env = third_party.install(folder, churn=CHURN)
        self._keys = {it: run_jobbus("keygen", folder / it).stdout.strip() for it in ("hub", "key")}
        (folder / "allowed").write_text(f"poller {self._keys['key']}")
        names = ("east", "west")
        self.hosts = {
            it: cleanup.enter_context(closing(RemoteHost(n))) for n, it in enumerate(names)
        }
        self.start_hub()
        self.agents = {}
        for name in names:
            self.start_agent(name)

    def start_hub(self):
        self.hub = self._start(
            "hub",
            "bus: {listen: 'tcp://0.0.0.0:9781', key_file: hub, allow_file: allowed}\n"
            "sinks: {prometheus: , json: {path: events.jsonl}}",
        )

    def start_agent(self, name):
        host = self.hosts[name]
        self.agents[name] = self._start(
            name,
            f"cluster: {name}\n"
            "collectors: {churn: {interval: 500ms, ttl: 4s}, host: {interval: 1s, ttl: 4s}}\n"
            f"bus: {{connect: 'tcp://{host.gateway}:9781', timeout: 3s, key_file: key,"
            f" hub_key: {self._keys['hub']}}}",
            host.enter,
            with_clock_off("-1h") if name == "west" else {},
        )

    def _start(self, name, config, enter=(), env=None):
        (self.folder / f"{name}.yaml").write_text(f"node: {name}\nstate_dir: {name}.d\n{config}")
        command = [*enter, *JOBBUS, "run", "-c", f"{name}.yaml"]
        log = self.folder / f"{name}.log"
        daemon = RunningDaemon(command, log, cwd=self.folder, env=self._env | (env or {}))
        self._cleanup.callback(daemon.kill)
        return daemon

    def accepted(self, name):
        with closing(sqlite3.connect(self.folder / f"{name}.d" / "journal.sqlite")) as journal:
            return {fact_id for (fact_id,) in journal.execute("SELECT id FROM facts")}

    def let_facts_pile_up(self, name):
        before = len(self.accepted(name))
        eventually(lambda: len(self.accepted(name)) > before + 50)

    def wait_until_flowing(self):
        """Wait until both agents are up, and all that they have accepted so far is counted."""
        self.hub.wait_for(lambda page: page.by("node", "jobbus_agent_up").keys() == {*self.hosts})
        due = {name: endings(self.accepted(name)) or 1 for name in self.hosts}
        return self.hub.wait_for(
            lambda page: (
                all(page.total(ENDED, cluster=name) >= due[name] for name in due)
                and page.by("cluster", "jobbus_jobs") == {"east": 1, "west": 1}
            )
        )


def endings(ids):
    return sum(each.endswith("/job_ended") for each in ids)


@pytest.fixture
def site(tmp_path, cleanup):
    return Site(tmp_path, cleanup)


def test_every_accepted_fact_counts_once_and_no_stale_series_remains(site):
    page = site.wait_until_flowing()
    sampled = page.value("jobbus_host_sample_timestamp_seconds", node="west")
    assert time.time() - sampled == pytest.approx(3600, abs=60)

    site.hub.kill()
    site.let_facts_pile_up("east")
    site.agents["east"].kill()  # with facts that no hub has seen
    site.start_hub()
    site.hub.wait_for(lambda page: page.value("jobbus_agent_up", node="east") == 0)
    site.start_agent("east")
    site.wait_until_flowing()

    for ending in (signal.SIGCONT, signal.SIGKILL):
        unanswered = site.agents["west"].log.count("no answer")
        site.hub.process.send_signal(signal.SIGSTOP)
        eventually(lambda: site.agents["west"].log.count("no answer") > unanswered)  # noqa: B023
        site.hub.process.send_signal(ending)
        if ending == signal.SIGKILL:
            site.hub.process.wait()
            site.start_hub()
        site.wait_until_flowing()

    site.hosts["west"].cut_off()
    page = site.hub.wait_for(lambda page: page.value("jobbus_agent_up", node="west") == 0)
    assert page.value("jobbus_agent_up", node="east") == 1
    lasting = ("jobbus_jobs_", "jobbus_queue_wait", "jobbus_agent_up")
    assert not [
        it
        for it in page.all
        if it.labels.get("cluster") == "west" and not it.name.startswith(lasting)
    ]
    site.hosts["west"].reconnect()
    site.wait_until_flowing()

    (site.folder / "calm").touch()

    def all_is_counted():
        accepted = {name: site.accepted(name) for name in site.hosts}
        lines = read_json_lines(site.folder / "events.jsonl")
        assert {line["id"] for line in lines} == accepted["east"] | accepted["west"]
        page = site.hub.scrape()
        assert page.by("cluster", ENDED) == {name: endings(ids) for name, ids in accepted.items()}
        return Counter(line["id"] for line in lines)

    assert len(eventually(all_is_counted)) > 1000
    for agent in site.agents.values():
        assert agent.stop() == 0
        assert "Traceback" not in agent.log
    site.hub.wait_for(
        lambda page: not page.select("jobbus_jobs") and "jobbus_host" not in page.text
    )
    assert "Traceback" not in site.hub.log


@pytest.mark.parametrize(("address", "listen"), [("::1", "[::1]"), ("127.0.0.1", "127.0.0.1")])
def test_a_hubs_name_may_have_an_address_of_either_family(tmp_path, cleanup, address, listen):
    keys = {it: run_jobbus("keygen", tmp_path / it).stdout.strip() for it in ("hub", "key")}
    (tmp_path / "allowed").write_text(f"node {keys['key']}")
    (tmp_path / "hosts").write_text(f"{address} hub.test\n")
    own_hosts = ["unshare", "--mount", "sh", "-c", 'mount --bind hosts /etc/hosts; exec "$@"', "-"]
    configs = {
        "hub": f"bus: {{listen: 'tcp://{listen}:9781', key_file: hub, allow_file: allowed}}\n"
        "sinks: {prometheus: }",
        "agent": "collectors: {host: {interval: 1s}}\nbus: {connect: 'tcp://hub.test:9781',"
        f" timeout: 2s, key_file: key, hub_key: {keys['hub']}}}",
    }
    daemons = {}
    for name, config in configs.items():
        (tmp_path / f"{name}.yaml").write_text(f"node: {name}\nstate_dir: {name}.d\n{config}")
        command = [*own_hosts, *JOBBUS, "run", "-c", f"{name}.yaml"]
        daemons[name] = RunningDaemon(command, tmp_path / f"{name}.log", cwd=tmp_path)
        cleanup.callback(daemons[name].kill)
    daemons["hub"].wait_for(lambda page: page.value("jobbus_collector_up", node="agent") == 1)


def test_the_sample_files_work_together_as_they_are(tmp_path, cleanup):
    env = {"HOME": str(tmp_path), "PATH": f"{FakeSlurm(tmp_path).folder}:{os.defpath}"}
    daemons = {}
    for role in ("agent", "poller", "hub"):
        command = [*JOBBUS, "run", "-c", CONFIGS / f"{role}.yaml"]
        daemons[role] = RunningDaemon(command, tmp_path / f"{role}.log", env=env)
        cleanup.callback(daemons[role].kill)
    daemons["hub"].wait_for(
        lambda page: (
            page.total("jobbus_jobs")
            and page.total("jobbus_host_cpus")
            and page.total("jobbus_agent_up") == 2
        )
    )


def test_a_hub_with_too_few_descriptors_serves_the_agents_that_fit(tmp_path, cleanup):
    (tmp_path / "hub.yaml").write_text(
        "state_dir: state\nbus: {listen: 'tcp://127.0.0.1:9781'}\nsinks: {prometheus: }"
    )
    command = ["prlimit", "--nofile=100", *JOBBUS, "run", "-c", "hub.yaml"]
    hub = RunningDaemon(command, tmp_path / "hub.log", cwd=tmp_path)
    cleanup.callback(hub.kill)
    assert hub.url
    context = cleanup.enter_context(zmq.Context())
    for number in range(120):
        socket = cleanup.enter_context(context.socket(zmq.DEALER))
        socket.linger = 0
        socket.connect("tcp://127.0.0.1:9781")
        health = EnvelopeFactory(f"n{number}").stamp(Health(version="0"), "lab", "daemon", 600)
        socket.send(wire.pack(1, "lab", f"n{number}", "b", [msgspec.msgpack.encode(health)]))
        socket.poll(30)
    page = hub.wait_for(
        lambda it: it.total("jobbus_events_dropped_total", reason="too_few_descriptors")
    )
    assert 20 < page.total("jobbus_agent_up") < 100
    assert "Raise `ulimit -n`" in hub.log
