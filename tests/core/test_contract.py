"""`jobbus.testing`: the built-ins pass it, and broken plugins do not."""

import os
import time
from contextlib import closing

import pytest

from jobbus.model import Family, HostUsage, JobMeters, Meter, Metrics, Progress, Queue
from jobbus.model.commands import WrappedCommand
from jobbus.plugin import Collector, Processor, Sink
from jobbus.testing import check_collector, check_processor, check_sink
from tests.plugins.collectors.argo.conftest import FakeServer
from tests.plugins.collectors.nomad.fake import FakeNomad
from tests.plugins.sinks.statsd.receiver import Receiver
from tests.support.amdgpu import FakeSysfs
from tests.support.fake_slurm import FakeSlurm
from tests.support.jobs import job, queue
from tests.support.rig import START, registry_with
from tests.support.usage import placed

COUNT = Family("count", "Help.")


def built_in(role):
    return {name: each.plugin for name, each in registry_with().of_role(role).items()}


def a_short_day():
    def progress(step):
        meter = Meter(
            name="job", source="report", done=step, total=9, whole=True, time=START + 10 * step
        )
        return Progress((JobMeters(scheduler="slurm", job_id="7", meters=(meter,)),))

    running = placed(7, "n1", indexes=(0,), name='odd "name"\n')
    queues = [queue(running, job(8, state)) for state in ("pending", "running", "failed", "failed")]
    return [[jobs, progress(step), HostUsage(cpus=2)] for step, jobs in enumerate(queues, 1)]


def this_process():
    return WrappedCommand(
        stage="running",
        scheduler="exec",
        job_id="1",
        rank=0,
        name="tests",
        start_time=time.time(),
        start_clock=time.monotonic(),
        root_pid=os.getpid(),
        own_pids=(),
        earlier_cpu_seconds=0.0,
    )


def a_card(folder):
    FakeSysfs(folder).add_card(0, 3)
    return folder


def an_empty_cluster(folder, http_stub):
    listing = {"metadata": {"resourceVersion": "1"}, "items": []}
    stub = http_stub(lambda it: it.reply(b"" if "watch" in it.query else listing))
    (path := folder / "kubeconfig").write_text(
        "current-context: c\ncontexts: [{name: c, context: {cluster: c, user: u}}]\n"
        f"clusters: [{{name: c, cluster: {{server: '{stub.url}'}}}}]\n"
        f"users: [{{name: u, user: {{}}}}]"
    )
    return path


@pytest.mark.parametrize("name", built_in("collector"))
def test_built_in_collectors(name, request, tmp_path, tmp_path_factory, http_stub):
    settings = {
        "amdgpu": lambda: f"sys_root: {a_card(tmp_path)}",
        "kubernetes_jobs": lambda: f"kubeconfig: {an_empty_cluster(tmp_path, http_stub)}",
        "argo": lambda: f"server: {FakeServer(http_stub).stub.url}",
        "cgroup": lambda: f"root: {tmp_path}",
        "nomad": lambda: f"address: {http_stub(FakeNomad()).url}",
        "reports": lambda: f"socket: {tmp_path_factory.mktemp('n')}/s",  # its path must be short
        "slurm": lambda: f"{{bin_dir: {FakeSlurm(tmp_path).folder}, collect: [jobs, nodes]}}",
    }
    if name == "nvml":
        request.getfixturevalue("nvml")
    given = {"command": [this_process()], "logs": [queue(placed(7, "n1"))]}.get(name, [])
    checked = check_collector(built_in("collector")[name], settings.get(name, str)(), given=given)
    assert len(checked.snapshots) > len(given)


@pytest.mark.parametrize("name", built_in("processor"))
def test_built_in_processors(name):
    settings = "profiles: [gflow, slurm_exporter, overbrainer]" if name == "compat" else ""
    checked = check_processor(built_in("processor")[name], a_short_day(), settings)
    assert [fact.kind for fact in checked.facts] == ["job_started", "job_ended"]


@pytest.mark.parametrize("name", built_in("sink"))
def test_built_in_sinks(name, tmp_path, cleanup):
    receiver = cleanup.enter_context(closing(Receiver("udp", tmp_path)))
    settings = {
        "history": f"database: {tmp_path}/history.sqlite",
        "json": f"path: {tmp_path}/log",
        "notify": "rules: [{events: [job_stalled], mail: staff@example.org}]",
        "prometheus": "listen: 0",
        "record": f"path: {tmp_path}",
        "statsd": f"address: {receiver.address}",
        "web": "listen: 0",
    }
    check_sink(built_in("sink")[name], a_short_day(), settings[name])
    if name == "json":
        assert "job_ended" in (tmp_path / "log").read_text()


class Forgetful(Processor):
    """Counts in an attribute."""

    inputs, count = (HostUsage,), 0

    def process(self, tick):
        self.count += 1
        yield COUNT.table({(): self.count})


def yielding(*events):
    class Yielding(Collector):
        """Yields the same at each poll."""

        def collect(self):
            return events

    return Yielding


def listing(*jobs):
    return yielding(queue(*jobs))


def test_jobs_that_are_given_as_a_generator_are_not_lost():
    lazy = Queue(scheduler="slurm", jobs=(it for it in [job(1)]))
    assert check_collector(yielding(lazy), polls=1).snapshots[0].jobs == (job(1),)


class Repeating(Collector):
    """Gives one series twice."""

    def collect(self):
        yield Metrics((COUNT.table([((), 1), ((), 2)]),))


class Undescribed(Collector):
    def collect(self):
        return []


class Picky(Sink):
    """Cannot take a withdrawal."""

    def write(self, batch):
        for table in batch.tables:
            table.values[0]


@pytest.mark.parametrize(
    ("check", "said"),
    [
        (lambda: check_processor(Forgetful, a_short_day()), "after a restart its tables differ"),
        (lambda: check_collector(listing(job(1), job(1, "pending"))), "2 jobs .* the id '1'"),
        (lambda: check_collector(listing(job(1, start_time=1.8e12))), "not milliseconds"),
        (lambda: check_collector(listing(job(1, start_time=None))), "needs a `start_time`"),
        (lambda: check_collector(listing(job(7, "pending", reason=None))), "job '7' does not fit"),
        (lambda: check_collector(yielding(queue(job(1)), queue(job(2)))), "two of queue/lab/slurm"),
        (lambda: check_collector(Repeating), "appear twice, in count"),
        (lambda: check_collector(Undescribed), "no docstring"),
        (lambda: check_sink(Picky, a_short_day()), "a call failed"),
    ],
)
def test_a_plugin_that_breaks_the_contract_fails(check, said):
    with pytest.raises(AssertionError, match=said):
        check()
