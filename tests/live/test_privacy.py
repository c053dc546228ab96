"""Real accounts on one host, with real Slurm and a real Prometheus. The daemon is `monitor`."""

import json
import re
from pathlib import Path

from tests.live.prometheus import Prometheus
from tests.support.samples import Samples
from tests.support.waiting import eventually

API, METRICS = "http://127.0.0.1:9782/api/v1", "http://127.0.0.1:9780/metrics"
MANUAL = Path(__file__).parents[2] / "docs" / "sinks.md"
SLURM = "state_dir: state\ncollectors: {slurm: {interval: 1s, ttl: 1m}, %s}\n"
ASK = """
import json, sys, urllib.error, urllib.request
request = urllib.request.Request(sys.argv[1], None, json.loads(sys.argv[2]))
try:
    answer = urllib.request.urlopen(request)
except urllib.error.HTTPError as error:
    answer = error
print(answer.status, answer.read().decode(), end="")
"""
FORGED = {"jobs": [{"job_id": 666, "job_state": "RUNNING", "partition": "gpu"}]}


def ask(sandbox, user, url, **headers):
    status, _, body = sandbox.run(
        "python3", "-c", ASK, url, json.dumps(headers), user=user
    ).partition(" ")
    return int(status), body


def test_a_jobs_output_is_for_its_owner_and_admins(start_slurm):
    slurm = start_slurm("24.11")
    sandbox, log = slurm.sandbox, slurm.sandbox.folder / "out"
    marker = "#jobbus progress=3/9 meter=hush-meter message=hush-message"
    job = slurm.submit("-o", "out", script=f"chmod 600 out; echo '{marker}'; sleep 900")
    sinks = "sinks: {prometheus: , web: {admins: [monitor]}}"
    sandbox.start_jobbus(SLURM % "logs: {interval: 1s}" + sinks, user="root")
    for user in ("alice", "monitor", "root"):
        eventually(lambda user=user: "hush-message" in ask(sandbox, user, f"{API}/jobs/{job}")[1])
    assert log.stat().st_mode & 0o777 == 0o600
    eventually(lambda: "hush-meter" in ask(sandbox, "alice", METRICS)[1])
    for url in (f"{API}/jobs/{job}", f"{API}/jobs", METRICS):
        status, body = ask(sandbox, "bob", url)
        assert (status, "alice" in body, "hush" in body) == (200, True, False)
        assert "add bob to `admins`" in body


def test_under_private_data_each_sees_what_squeue_shows_them(start_slurm):
    slurm = start_slurm("22.05", settings="PrivateData=jobs", accounting=True)
    sandbox = slurm.sandbox
    slurm.run("sacctmgr", "-i", "modify", "user", "monitor", "set", "AdminLevel=Operator")
    jobs = {it: slurm.submit("-J", f"of-{it}", user=it) for it in ("alice", "bob")}
    slurm.wait_for("RUNNING", *jobs.values())
    eventually(lambda: len(slurm.run("squeue", "-ho", "%i", user="monitor").split()) == 2)
    daemon = sandbox.start_jobbus(SLURM % "" + "sinks: {prometheus: , web: }")
    daemon.wait_for(lambda page: len(page.select("jobbus_job_info")) == 2)

    for user in ("alice", "bob", "monitor", "root"):
        shown = set(slurm.run("squeue", "-ho", "%i", user=user).split())
        assert shown == ({jobs[user]} if user in jobs else set(jobs.values()))
        page = Samples(ask(sandbox, user, METRICS)[1])
        assert page.by("job_id", "jobbus_job_info").keys() == shown
        assert page.total("jobbus_jobs") == 2
        assert {
            it["id"] for it in json.loads(ask(sandbox, user, f"{API}/jobs")[1])["jobs"]
        } == shown
    slurm.run("scancel", jobs["alice"])
    eventually(lambda: "of-alice" in ask(sandbox, "alice", f"{API}/events")[1])
    for url in (METRICS, *(f"{API}/{it}" for it in ("jobs", f"jobs/{jobs['alice']}", "events"))):
        assert "alice" not in ask(sandbox, "bob", url)[1]
    top = sandbox.run("sh", "-c", "jobbus top 2>&1", user="bob")
    assert ("of-bob" in top, "alice" in top, "add bob to `admins`" in top) == (True, False, True)


def test_prometheus_under_its_own_account_is_told_why_and_then_scrapes_as_the_manual_says(
    start_slurm,
):
    slurm = start_slurm("24.11", settings="PrivateData=jobs")
    sandbox = slurm.sandbox
    slurm.wait_for("RUNNING", slurm.submit())
    daemon = sandbox.start_jobbus(SLURM % "" + "sinks: {prometheus: }", user="root")
    prometheus = Prometheus(sandbox, daemon.url, user="prometheus")
    eventually(lambda: prometheus.value("sum(jobbus_jobs)") == 1)
    assert prometheus.value("jobbus_job_info") is None
    assert prometheus.value("jobbus_series_withheld") > 0
    eventually(lambda: prometheus.value("count_over_time(jobbus_series_withheld[1m])") > 2)
    assert daemon.log.count("add prometheus to `admins`") == 1

    assert daemon.stop() == 0
    sinks = re.search(r"(?m)^sinks:\n  prometheus: \{admins.*", MANUAL.read_text())[0]
    sandbox.start_jobbus(SLURM % "" + sinks, user="root")
    eventually(lambda: prometheus.query("jobbus_job_info", "user") == {"alice": 1})
    assert prometheus.value("jobbus_series_withheld") is None


def test_only_a_trusted_account_may_name_a_user_and_only_under_a_known_host(make_sandbox):
    sandbox = make_sandbox()
    web = "web: {user_header: X-User, admins: [alice]}"
    daemon = sandbox.start_jobbus(f"state_dir: state\nsinks: {{prometheus: , {web}}}")
    eventually(lambda: ask(sandbox, "monitor", f"{API}/jobs", **{"X-User": "alice"})[0] == 200)
    status, body = ask(sandbox, "bob", f"{API}/jobs", **{"X-User": "alice"})
    assert (status, "`admins`" in body) == (403, True)
    assert "refused bob" in daemon.log


def test_no_listener_answers_to_another_sites_name(make_sandbox):
    sandbox = make_sandbox()
    reports = "reports: {socket: null, listen: 9783, token: sixteen-characters}"
    sandbox.start_jobbus(
        f"state_dir: state\ncollectors: {{{reports}}}\nsinks: {{prometheus: , web: }}"
    )
    for url in (METRICS, f"{API}/jobs", "http://127.0.0.1:9783/"):
        eventually(lambda url=url: ask(sandbox, "bob", url, Host="ctl:80")[0] in (200, 404))
        assert ask(sandbox, "bob", url, Host="rebound.example.org")[0] == 403


def test_no_file_that_the_daemon_makes_is_open_to_other_accounts(make_sandbox):
    sandbox = make_sandbox()
    sandbox.run("install", "-d", "-m", "755", "-o", "monitor", "state", "recordings")
    sandbox.start_jobbus("state_dir: state\nsinks: {json: {path: events}, record: }")
    eventually(lambda: any(sandbox.folder.glob("recordings/*")))
    found = ["find", "events", "state", "recordings", "-type", "f", "!", "-name", "lock"]
    assert len(sandbox.run(*found, user="bob").split()) >= 3
    assert sandbox.run(*found, "-readable", user="bob") == ""


def start_poller(sandbox, user, bus="", private_data="none"):
    folder = sandbox.folder / "bin"
    folder.mkdir(exist_ok=True)
    for name, text in {
        "squeue": json.dumps(FORGED),
        "scontrol": f"PrivateData={private_data}",
    }.items():
        (folder / name).write_text(f"#!/bin/sh\necho '{text}'")
        (folder / name).chmod(0o755)
    (sandbox.folder / f"{user}.yaml").write_text(
        f"node: {user}\nstate_dir: state-{user}\nbus: {{connect: 'tcp://127.0.0.1:9781', {bus}}}\n"
        "collectors: {slurm: {bin_dir: bin, format: json, collect: [jobs], interval: 1s}}"
    )
    return sandbox.start("jobbus", "run", "-c", f"{user}.yaml", user=user)


def test_a_hub_with_no_keys_takes_a_queue_only_from_a_trusted_account(make_sandbox):
    sandbox = make_sandbox()
    config = "state_dir: state\nbus: {listen: 'tcp://127.0.0.1:9781'%s}\nsinks: {prometheus: }"
    hub = sandbox.start_jobbus(config % "")
    forger = start_poller(sandbox, "bob")
    page = hub.wait_for(
        lambda it: it.select("jobbus_events_dropped_total") or it.select("jobbus_jobs")
    )
    assert not page.select("jobbus_jobs")
    assert page.total("jobbus_events_dropped_total", reason="untrusted_account") > 0
    eventually(lambda: "bob may not publish: add it to the hub's `bus.admins`" in forger.log)
    trusted = start_poller(sandbox, "root")
    hub.wait_for(lambda page: page.total("jobbus_jobs") == 1)
    assert trusted.stop() == hub.stop() == 0
    sandbox.start_jobbus(config % ", admins: [bob]").wait_for(
        lambda it: it.total("jobbus_jobs") == 1
    )


def test_a_private_queue_is_not_sent_to_an_account_that_has_taken_the_hubs_port(make_sandbox):
    sandbox = make_sandbox()
    config = "state_dir: state\nbus: {listen: 'tcp://127.0.0.1:9781'}\nsinks: {prometheus: }"
    squatter = sandbox.start_jobbus(config, user="bob")
    poller = start_poller(sandbox, "root", private_data="jobs")
    eventually(lambda: "run by bob" in poller.log or bool(squatter.scrape().select("jobbus_jobs")))
    assert not squatter.scrape().select("jobbus_jobs")
    assert poller.stop() == 0
    start_poller(sandbox, "root", "admins: [bob]", "jobs")
    squatter.wait_for(lambda page: page.total("jobbus_jobs") == 1)
