"""The real process, with real sockets and threads."""

import json
import socket

import psutil

from tests.support import third_party
from tests.support.daemon import fetch, read_json_lines, run_jobbus
from tests.support.fake_slurm import FakeSlurm
from tests.support.waiting import eventually

FAULTY = """
import sys, threading
from jobbus.plugin import Collector, Sink, hookimpl

class Raising(Collector):
    def collect(self):
        return [1 / 0]

class Exiting(Collector):
    def collect(self):
        sys.exit(3)

class Hanging(Collector):
    def collect(self):
        threading.Event().wait()

class Clogged(Sink):
    def write(self, batch):
        threading.Event().wait()

@hookimpl
def register_plugins(register):
    for plugin in Raising, Exiting, Hanging, Clogged:
        register(plugin.__name__.lower(), plugin)
"""
PROMETHEUS = "prometheus: {listen: '127.0.0.1:0'}"


def test_plugins_that_raise_hang_or_fail_to_import_stop_nothing_else(tmp_path, start_daemon):
    env = third_party.install(tmp_path, faulty=FAULTY, broken="import no_such_module")
    daemon = start_daemon(
        "collectors: {host: {interval: 200ms}, raising: , exiting: , broken: ,"
        " hanging: {timeout: 100ms}}\n"
        f"sinks: {{{PROMETHEUS}, clogged: {{timeout: 100ms}}}}",
        env=env,
    )
    page = daemon.wait_for(
        lambda page: (
            len(page.select("jobbus_collector_up")) == 5
            and page.value("jobbus_sink_up", sink="clogged") == 0
        )
    )
    assert page.by("collector", "jobbus_collector_up") == {"host": 1}
    sampled = "jobbus_host_sample_timestamp_seconds"
    daemon.wait_for(lambda later: later.value(sampled) > page.value(sampled))
    assert daemon.stop() == 0
    for cause in ("ZeroDivisionError", "SystemExit(3)", "timed out", "no_such_module"):
        assert cause in daemon.log


def test_a_scrape_neither_waits_for_a_hung_squeue_nor_does_sigterm(tmp_path, start_daemon):
    slurm = FakeSlurm(tmp_path)
    slurm.script("squeue", f"echo $$ >{tmp_path}/pid; exec sleep 600")
    daemon = start_daemon(
        f"collectors: {{slurm: {{bin_dir: bin, timeout: 10m}}}}\nsinks: {{{PROMETHEUS}}}"
    )
    daemon.wait_for(lambda page: page.value("jobbus_build_info") == 1)
    statuses = [fetch(f"{daemon.url}/{path}")[0] for path in ("healthz", "readyz")]
    assert statuses == [200, 503]
    squeue = int(eventually(lambda: (tmp_path / "pid").read_text() or False))
    assert daemon.stop() == 0
    assert not psutil.pid_exists(squeue)


def test_facts_wait_in_the_journal_for_a_sink_even_through_kill_9(tmp_path, start_daemon):
    slurm, log = FakeSlurm(tmp_path), tmp_path / "logs" / "events.jsonl"
    config = (
        "collectors: {slurm: {bin_dir: bin, interval: 200ms, ttl: 1m}}\n"
        f"sinks: {{{PROMETHEUS}, json: {{path: {log}}}}}"
    )
    slurm.script("squeue", """echo '{"jobs": []}'""")
    daemon = start_daemon(config)
    daemon.wait_for(lambda page: page.select("jobbus_jobs_ended_total"))
    record = {"job_id": 1, "job_state": "FAILED", "submit_time": 5, "partition": "gpu"}
    slurm.script("squeue", f"echo '{json.dumps({'jobs': [record]})}'")
    page = daemon.wait_for(lambda page: page.total("jobbus_jobs_ended_total") == 1)
    assert page.value("jobbus_sink_up", sink="json") == 0
    daemon.kill()

    log.parent.mkdir()
    daemon = start_daemon(config)
    page = daemon.wait_for(lambda page: page.select("jobbus_jobs"))
    assert daemon.stop() == 0
    assert page.by("outcome", "jobbus_jobs_ended_total") == {"failed": 1}
    assert [line["type"] for line in read_json_lines(log)] == ["job_submitted", "job_ended"]


def test_a_port_in_use_is_named(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        address = f"127.0.0.1:{taken.getsockname()[1]}"
        config = f"state_dir: state\nsinks: {{prometheus: {{listen: '{address}'}}}}"
        (tmp_path / "c.yaml").write_text(config)
        result = run_jobbus("run", "-c", "c.yaml", cwd=tmp_path)
    assert result.returncode == 1
    assert f"cannot listen on {address}: Address already in use" in result.stderr
    assert "Traceback" not in result.stderr


COMMA_FORGOTTEN = """
from jobbus.model import Capacity
from jobbus.plugin import Processor, hookimpl

class Spare(Processor):
    inputs = (Capacity)
    def process(self, tick):
        return []

@hookimpl
def register_plugins(register):
    register("spare", Spare)
"""


def test_a_plugin_that_declares_nonsense_is_broken_and_the_rest_run(tmp_path, start_daemon):
    env = third_party.install(tmp_path, acme=COMMA_FORGOTTEN)
    daemon = start_daemon(f"processors: {{spare: }}\nsinks: {{{PROMETHEUS}}}", env=env)
    daemon.wait_for(lambda page: page.value("jobbus_processor_up", processor="spare") == 0)
    assert daemon.stop() == 0
    checked = run_jobbus("check", "-c", "jobbus.yaml", cwd=tmp_path, env=env)
    assert checked.returncode == 2
    assert "needs a comma" in checked.stderr


def test_more_facts_than_max_facts_in_one_poll_all_reach_a_healthy_sink(tmp_path, start_daemon):
    slurm = FakeSlurm(tmp_path)
    slurm.script("squeue", """echo '{"jobs": []}'""")
    daemon = start_daemon(
        "max_facts: 100\ncollectors: {slurm: {bin_dir: bin, interval: 200ms, ttl: 1m}}\n"
        f"sinks: {{{PROMETHEUS}, json: {{path: events, include: [job_ended]}}}}"
    )
    daemon.wait_for(lambda page: page.select("jobbus_jobs_ended_total"))
    jobs = [{"job_id": it, "job_state": "FAILED", "submit_time": 5} for it in range(1, 1501)]
    (tmp_path / "jobs.json").write_text(json.dumps({"jobs": jobs}))
    slurm.prints("squeue", tmp_path / "jobs.json")
    daemon.wait_for(lambda page: page.total("jobbus_jobs_ended_total") == 1500)
    assert daemon.stop() == 0
    assert len(read_json_lines(tmp_path / "events")) == 1500
