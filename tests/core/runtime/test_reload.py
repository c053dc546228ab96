import json
import os
import re
import signal
import socket

import pytest

from tests.support.daemon import fetch, read_json_lines
from tests.support.fake_slurm import RECORDINGS, FakeSlurm
from tests.support.waiting import eventually

SUBMITTED = "jobbus_jobs_submitted_total"
SLURM = "slurm: {bin_dir: bin, interval: 200ms, ttl: 1m, collect: jobs}"
PROMETHEUS = "prometheus: {listen: '127.0.0.1:0'}"


@pytest.fixture
def reload(tmp_path):
    def rewrite(daemon, config):
        (tmp_path / "jobbus.yaml").write_text(f"state_dir: jobbus-state\n{config}")
        daemon.process.send_signal(signal.SIGHUP)

    return rewrite


def test_counters_ports_and_unchanged_plugins_carry_on(start_daemon, reload, tmp_path):
    slurm = FakeSlurm(tmp_path)
    slurm.script("squeue", """echo '{"jobs": []}'""")
    daemon = start_daemon(f"collectors: {{host: , {SLURM}}}\nsinks: {{{PROMETHEUS}}}")
    daemon.wait_for(lambda page: page.total("jobbus_collector_up") == 2)
    slurm.prints("squeue", RECORDINGS / "24.11" / "jobs.json")
    before = daemon.wait_for(lambda page: page.total(SUBMITTED))

    reload(
        daemon,
        f"collectors: {{{SLURM}}}\nprocessors: {{cardinality: {{max_jobs: 0}}}}\n"
        f"sinks: {{{PROMETHEUS}, json: {{path: log, snapshots: true, include: queue}}}}",
    )
    page = daemon.wait_for(lambda page: page.select("jobbus_series_dropped"))
    assert page.total(SUBMITTED) == before.total(SUBMITTED)
    assert page.by("collector", "jobbus_collector_up") == {"slurm": 1}
    assert not page.select("jobbus_host_cpus")
    assert "job_id" not in page.text
    calls = "jobbus_scheduler_latency_seconds_count"
    assert page.total(calls) > before.total(calls)
    eventually(lambda: bool(read_json_lines(tmp_path / "log")))
    assert "reloaded; changed: cardinality, host, json" in daemon.log
    assert daemon.stop() == 0


def test_a_wrong_file_keeps_the_old_one_and_a_changed_sink_gets_every_series(start_daemon, reload):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        listen = f"listen: '127.0.0.1:{probe.getsockname()[1]}'"
    good = f"collectors: {{host: {{interval: 1h}}}}\nsinks: {{prometheus: {{{listen}}}}}"
    daemon = start_daemon(good)
    daemon.wait_for(lambda page: page.value("jobbus_host_cpus") and page.value("jobbus_config_up"))
    for config, said in [
        ("sinks: {jsno: }", "did you mean `json`"),
        ("node: x", "takes a restart"),
        ("", "lists no sinks; is it empty"),
    ]:
        reload(daemon, config)
        eventually(lambda: said in daemon.log)  # noqa: B023
    assert daemon.wait_for(lambda page: page.value("jobbus_config_up") == 0).value(
        "jobbus_host_cpus"
    )

    reload(daemon, good.replace(listen, f"{listen}, tls: {{cert_file: typo.crt}}"))
    eventually(lambda: "stays: sink prometheus: cannot read typo.crt" in daemon.log)
    daemon.wait_for(lambda it: it.value("jobbus_config_up") == 0 and it.value("jobbus_host_cpus"))

    reload(daemon, good.replace(listen, f"{listen}, exclude: jobbus_build_info"))
    page = daemon.wait_for(lambda page: page.value("jobbus_config_up") == 1)
    assert (bool(page.value("jobbus_host_cpus")), page.value("jobbus_build_info")) == (True, None)


def test_a_changed_web_sink_lists_the_jobs_before_the_next_poll(start_daemon, reload, tmp_path):
    FakeSlurm(tmp_path).prints("squeue", RECORDINGS / "24.11" / "jobs.json")
    slurm = SLURM.replace("200ms, ttl: 1m", "1h")
    config = f"collectors: {{{slurm}}}\nsinks: {{web: {{listen: '127.0.0.1:0', admins: []}}}}"
    daemon = start_daemon(config)

    def listed(pages):
        urls = re.findall(r"the page is at (\S+)", daemon.log)
        assert len(urls) == pages
        answer = json.loads(fetch(f"{urls[-1]}api/v1/jobs?state=pending,running")[2])
        assert answer["ready"]
        return [it["id"] for it in answer["jobs"]], answer.get("stale", [])

    before = eventually(lambda: listed(1))
    reload(daemon, config.replace("[]", "[alice]"))
    assert before[0]
    assert eventually(lambda: listed(2)) == before


def test_systemd_hears_of_readiness_ticks_and_the_stop(start_daemon, cleanup):
    systemd = cleanup.enter_context(socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM))
    systemd.bind("")
    systemd.settimeout(30)
    name = f"@{systemd.getsockname()[1:].decode()}"
    env = os.environ | {"NOTIFY_SOCKET": name, "WATCHDOG_USEC": "1000"}
    daemon = start_daemon("collectors: {host: }", env=env)
    heard = iter(lambda: systemd.recv(100), None)
    assert b"READY=1" in heard
    assert next(heard) == b"WATCHDOG=1"
    daemon.process.terminate()
    assert b"STOPPING=1" in heard
