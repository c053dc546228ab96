"""Real main loops, a real SMTP server, and a webhook's stub."""

import json
import ssl
import time
from contextlib import closing
from datetime import datetime
from types import SimpleNamespace

import pytest
import trustme
from aiosmtpd.smtp import AuthResult

from jobbus.model import JobMovingAgain, JobStalled, JobSummary, NodeTotals, job_fact_fields
from jobbus.storage.history import History, Location
from jobbus_plugins.common.slurm_notation import REQUEST_FLAGS
from jobbus_plugins.sinks import notify
from tests.core.test_released_formats import SAMPLES
from tests.support.daemon import run_jobbus
from tests.support.history import HOUR, accounted, store
from tests.support.jobs import job, queue, task
from tests.support.loops import Host
from tests.support.mail import MailServer
from tests.support.usage import GIB
from tests.support.waiting import eventually

OWNERS = "{mail: '{user}@example.org'}"
ALICE, BOB = "alice@example.org", "bob@example.org"


@pytest.fixture
def mail(cleanup):
    return cleanup.enter_context(closing(MailServer()))


@pytest.fixture
def hook(http_stub):
    stub = http_stub(lambda request: request.reply(b"ok"))
    stub.posts = lambda: [json.loads(it.body) for it in stub.requests]
    stub.rule = f"{{webhook: '{stub.url}/hooks/s3cr3t-t0ken?x=1'}}"
    return stub


@pytest.fixture
def start(tmp_path, cleanup, mail):
    def start(*rules, waits="group_wait: 0s, min_interval: 0s", smtp=""):
        smtp = f"{{address: '127.0.0.1:{mail.port}', from: jobbus@example.org, {smtp}}}"
        sink = f"notify: {{smtp: {smtp}, rules: [{', '.join(rules)}], {waits}}}"
        host = Host(tmp_path, "hub", f"state_dir: {tmp_path}\nsinks: {{{sink}}}")
        cleanup.callback(host.close)
        host.until = lambda check: eventually(lambda: host.turn() or bool(check()))
        host.list = lambda *jobs, **fields: (host.publish(queue(*jobs, **fields)), host.turn())
        host.list()
        return host

    return start


def stop(host):
    host.loop.tick(last=True)
    host.loop.sinks.join()
    host.close()


def fact(kind, subject, **fields):
    common = job_fact_fields("lab", "slurm", subject, kind.kind)
    return kind(**common, time=time.time(), **fields)


def test_an_ending_goes_to_its_owner_with_its_summary_and_advice(start, mail, tmp_path):
    mail.start()
    # There is no advice until the history can be read, and another thread makes it.
    with closing(History(Location(str(tmp_path / "history.sqlite")))) as it, it.writing():
        pass
    host, ended = start(OWNERS, waits="group_wait: 1h"), job(1, "completed")
    host.list(ended, job(2, "failed", user="bob", exit_code=3), request_flags=REQUEST_FLAGS)
    figures = {"nodes": 1, "sampled_nodes": 1, "sampled_ratio": 1, "run_seconds": 4000, "cpus": 8}
    figures |= {"ranks": 1, "cpu_seconds": 3200, "cpu_efficiency": 0.1, "peak_memory_bytes": GIB}
    host.publish(fact(JobSummary, ended, outcome="completed", **figures))
    stop(host)
    start(OWNERS).until(lambda: len(mail.mails) == 2)
    (hers,), (his,) = mail.to(ALICE), mail.to(BOB)
    assert hers["Subject"] == "[jobbus] Job 1 (train) on lab has completed"
    for line in ("10% of 8 CPUs", "Next time: ask for 1 CPU (not 8)", "--time=3:00:00"):
        assert line in hers.get_content()
    assert "Its exit code was 3" in his.get_content()
    assert "Job 1" not in his.get_content()


def test_an_array_is_one_message_but_a_warning_does_not_wait_for_it(start, mail):
    mail.start()
    host, last = start(OWNERS), task(7, 1200)
    host.list(*(task(7, it, "completed" if it else "oom") for it in range(1200)), last)
    host.publish(fact(JobStalled, last, episode=1, silent_seconds=600))
    host.until(lambda: mail.mails)
    host.list(task(7, 1200, "completed"))
    host.until(lambda: len(mail.mails) == 2)
    stop(host)
    warning, endings = mail.mails
    assert warning["Subject"].endswith("Job 7_1200 (train) on lab has stalled")
    assert endings["Subject"].endswith("Job 7_0 (train) on lab ran out of memory, and 1 more")
    assert "Array 7 (train) on lab: each of 1,200 tasks has completed" in endings.get_content()


def test_only_the_warnings_that_still_hold_are_sent(start, mail):
    mail.start()
    host, tasks = start(OWNERS, waits="group_wait: 1h"), [task(7, it) for it in range(600)]
    for kind, its in [(JobStalled, [*tasks, job(8)]), (JobMovingAgain, tasks[:550])]:
        for it in its:
            host.publish(fact(kind, it, episode=1))
    host.list(job(8, "completed"))
    stop(host)
    start(OWNERS).until(lambda: mail.mails)
    assert mail.mails[0]["Subject"].endswith("each of 50 tasks has stalled, and 1 more")


def test_a_webhook_that_takes_little_gets_the_text(start, hook):
    hook.answer = lambda it: it.reply(b"", 413 if len(it.body) > 16384 else 200)
    host = start(hook.rule)
    host.list(*(task(7, it, "failed") for it in range(600)))
    host.until(lambda: len(hook.requests) == 2)
    assert ("600 tasks has failed" in hook.posts()[1]["text"], host.drops) == (True, {})


def test_mail_waits_for_a_server_that_wants_a_login_but_not_for_a_removed_rule(start, mail):
    mail.start().refusals = dict.fromkeys([ALICE, BOB], "530 Authentication required")
    host = start(OWNERS, f"{{mail: {BOB}}}")
    host.list(job(1, "failed"))
    host.until(lambda: "530" in host.problem)
    stop(host)
    mail.refusals = {}
    host = start(OWNERS)
    host.until(lambda: mail.mails)
    stop(host)
    assert [it["X-Envelope"] for it in mail.mails] == [ALICE]


def test_each_person_is_told_only_so_often_and_a_restart_loses_and_repeats_nothing(start, mail):
    mail.start()
    host, stalled = start(OWNERS, waits="group_wait: 0s, min_interval: 1h"), job(4)
    host.list(job(1, "failed"))
    host.until(lambda: mail.mails)
    host.publish(fact(JobStalled, stalled, episode=1))
    host.publish(fact(JobMovingAgain, stalled, episode=1))
    host.list(job(2, "timeout"), job(3, "failed", user="bob"))
    host.until(lambda: mail.to(BOB))
    stop(host)
    assert len(mail.to(ALICE)) == 1
    host = start(OWNERS)
    host.until(lambda: len(mail.mails) == 3)
    stop(host)
    assert [it["Subject"][9:] for it in mail.to(ALICE)] == [
        "Job 1 (train) on lab has failed",
        "Job 2 (train) on lab was cut off by its time limit",
    ]


def test_a_target_that_is_down_delays_no_other_and_misses_nothing(start, mail, hook):
    host = start(OWNERS, hook.rule)
    host.list(job(1, "failed"))
    host.until(lambda: hook.requests and "cannot use the mail server" in host.problem)
    stop(host)
    mail.start()
    host = start(OWNERS, hook.rule)
    host.until(lambda: mail.mails)
    stop(host)
    assert (len(mail.mails), len(hook.requests)) == (1, 1)


def test_a_recipient_that_is_refused_holds_up_no_other(start, mail, monkeypatch):
    monkeypatch.setattr(notify, "_RETRY_SECONDS", 0)
    mail.start().refusals = {ALICE: "550 no such user", BOB: "452 mailbox full"}
    host = start(OWNERS)
    users = ["alice", "bob", "carol", "x@evil.example, y", ""]
    host.list(*(job(at, "failed", user=it) for at, it in enumerate(users)))
    host.until(lambda: mail.mails and host.drops == {"refused": 1, "no_address": 1})
    mail.refusals = {}
    host.until(lambda: len(mail.mails) == 2)
    assert [it["X-Envelope"] for it in mail.mails] == ["carol@example.org", BOB]


def test_a_name_stays_text_in_headers_and_in_chat(start, mail, hook):
    mail.start()
    name = "`<!channel> @all =?utf-8?q?a=0Ab?=\r\nBcc: e@x.org"
    host = start(OWNERS, hook.rule)
    host.list(job(1, "failed", name=name))
    host.until(lambda: mail.mails and hook.requests)
    assert (mail.mails[0]["Bcc"], mail.mails[0]["X-Envelope"]) == (None, ALICE)
    assert "utf-8?q?a=0Ab?=\\r\\nBcc" in mail.mails[0]["Subject"]
    ((text, events),) = (it.values() for it in hook.posts())
    assert text.split("`")[3].startswith("1 ('&lt;!channel&gt; @all")
    assert [(it["type"], it["job_name"]) for it in events] == [("job_ended", name)]
    assert hook.requests[0].path == "/hooks/s3cr3t-t0ken?x=1"


def test_rules_choose_events_outcomes_and_users(start, hook):
    host = start(
        hook.rule.replace("{", "{events: [job_ended], outcomes: [oom], except_users: b*, ")
    )
    host.publish(fact(JobStalled, job(9), episode=1))
    host.list(job(1, "failed"), job(2, "oom"), job(3, "oom", user="bob"))
    host.until(lambda: hook.requests)
    stop(host)
    assert [it["job_id"] for post in hook.posts() for it in post["events"]] == ["2"]


@pytest.mark.parametrize("fault", ["quotes it", "hangs up"])
def test_a_webhooks_url_is_a_secret(start, hook, caplog, fault):
    hook.answer = lambda it: it.reply(it.path.encode(), 404) if fault == "quotes it" else 1 / 0
    host = start(hook.rule)
    host.list(job(1, "failed"))
    host.until(lambda: host.problem)
    assert "s3cr3t" not in host.problem + caplog.text + repr(host.loop.config)


def test_starttls_and_a_login(start, mail, tmp_path):
    authority, tls = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(tls)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")

    def check(server, session, envelope, mechanism, login):
        return AuthResult(success=login.password == b"hunter22")

    mail._options = {"tls_context": tls, "require_starttls": True, "authenticator": check}
    mail.start()
    login = "security: starttls, user: jobbus, password: hunter22"
    host = start(OWNERS, smtp=login)
    host.list(job(1, "failed"))
    host.until(lambda: "certificate verify failed" in host.problem)
    stop(host)
    start(OWNERS, smtp=f"{login}, ca_file: {tmp_path}/ca.pem").until(lambda: mail.mails)


def test_a_weekly_digest_goes_once_to_each_user_who_wasted_and_to_staff(
    start, mail, tmp_path, monkeypatch
):
    def ran(number, user, busy):
        began = datetime(2026, 12, 22).timestamp()
        used = NodeTotals(node="n1", gpu_observed_seconds=10 * HOUR, gpu_busy_seconds=busy * HOUR)
        return accounted(number, began, began + 10 * HOUR, user=user, gpus=1, usage=(used,))

    with closing(History(Location(f"{tmp_path}/history.sqlite"))) as history:
        store(history, ran(1, "alice", 7), ran(2, "bob", 1), ran(3, "carol", 10))
    clock, last_week = SimpleNamespace(now=datetime(2026, 12, 28, 7, 59)), notify.last_week
    monkeypatch.setattr(notify, "last_week", lambda now: last_week(clock.now.timestamp()))
    mail.start()
    rules = [f"{{events: weekly_digest, mail: '{it}@example.org'}}" for it in ("{user}", "staff")]
    stop(start(*rules))
    assert not mail.mails
    clock.now = datetime(2026, 12, 28, 8, 1)
    host = start(*rules)
    host.until(lambda: len(mail.mails) == 3)
    stop(host)
    stop(start(*rules))
    (hers,), (staffs,) = mail.to(ALICE), mail.to("staff@example.org")
    assert "train: 3.0 of 10.0 GPU-hours" in hers.get_content()
    assert "bob" not in hers.get_content()
    assert [it.split(":")[0].strip() for it in staffs.get_content().splitlines()[1:]] == [
        "bob",
        "alice",
    ]


def test_a_replay_and_a_check_send_nothing(mail, hook, tmp_path):
    mail.start()
    (config := tmp_path / "notify.yaml").write_text(
        f"state_dir: {tmp_path}\nsinks: {{notify: {{smtp: {{address: {mail.port}}}, "
        f"group_wait: 0s, rules: [{OWNERS}, {hook.rule}]}}}}"
    )
    assert run_jobbus("replay", SAMPLES / "1" / "recording", "-c", config, "--send").returncode == 0
    checked = run_jobbus("check", "--connect", "-c", config)
    assert checked.returncode == 0, checked.stdout
    assert "job_ended: to {user}@example.org" in checked.stdout
    assert "for example: Job `42 (train)` has failed" in checked.stdout
    assert "s3cr3t" not in checked.stdout + checked.stderr
    assert (mail.mails, hook.requests) == ([], [])


def test_exec_tells_of_its_ending_with_no_daemon(mail, hook, tmp_path):
    result = run_jobbus("exec", "--notify", f"{hook.url}/x", "sh", "-c", "exit 3")
    assert result.returncode == 3
    (post,) = hook.posts()
    assert "(sh)` has failed" in post["text"]
    assert "Memory: " in post["text"] or "CPU: " in post["text"]
    mail.start()
    (config := tmp_path / "smtp.yaml").write_text(
        f"sinks: {{notify: {{smtp: {{address: {mail.port}}}}}}}"
    )
    assert run_jobbus("exec", "-c", config, "--notify", BOB, "true").returncode == 0
    assert [it["X-Envelope"] for it in mail.mails] == [BOB]
    refused = run_jobbus("exec", "--notify", "not an address", "touch", tmp_path / "ran")
    assert ("must be one address" in refused.stderr, (tmp_path / "ran").exists()) == (True, False)
