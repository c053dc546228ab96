import http.client
import json
import logging
import os
import re
import socket
from types import SimpleNamespace

import pytest

from jobbus.model import Placement, Progress
from jobbus.plugin import Address, PluginError
from jobbus.transport.codec import EnvelopeFactory
from jobbus_plugins.collectors.reports import ReportsCollector, quotas
from jobbus_plugins.collectors.reports.settings import ReportsSettings
from jobbus_plugins.collectors.reports.tokens import job_token
from tests.support.fake_slurm import FakeSlurm
from tests.support.jobs import job, queue, task
from tests.support.reports import post

SITE_TOKEN = "0123456789abcdef"
REPORT = "progress=1/4"


@pytest.fixture
def make_hub(make_node, caplog, tmp_path):
    def make(**settings):
        caplog.set_level(logging.INFO)
        token_file = tmp_path / "token"
        token_file.write_text(f"{SITE_TOKEN}\n")
        hub = make_node(listen=Address("127.0.0.1", 0), token_file=token_file, **settings)
        port = int(re.search(r"on 127.0.0.1:(\d+)", caplog.text)[1])

        def report(path, body=REPORT, token=SITE_TOKEN):
            connection = http.client.HTTPConnection("127.0.0.1", port, timeout=20)
            headers = {"Authorization": f"Bearer {token}"} if token else {}
            return post(connection, f"/v1/progress/{path}", body, headers)[0]

        hub.report = report
        return hub

    return make


def after_queue(node, *jobs, cluster="lab", **fields):
    node.bench.snapshots = [
        EnvelopeFactory("n1").stamp(queue(*jobs, **fields), cluster, "slurm", 90)
    ]
    return node.jobs().keys()


def test_a_jobs_token_is_good_for_that_job_alone(make_hub):
    hub = make_hub()
    token = job_token(SITE_TOKEN, "argo", "ml/train")
    assert hub.report("argo/ml/train", token=token) == 200
    assert hub.report("argo/ml%2Ftrain", "increment=1", token=token) == 200
    for path in ("argo/ml/train2", "argo/ml", "nomad/ml/train", "argo/ml/train/"):
        assert hub.report(path, token=token) == 401
    for wrong in (None, SITE_TOKEN[:-1], "é"):
        assert hub.report("argo/ml/train", token=wrong) == 401
    for path in ("argo%2Fml/train", "argo/a%0Ab", f"argo/{'x' * 513}"):
        assert hub.report(path, token=token) == 400
    assert hub.report("") == 404
    (only,) = hub.jobs().values()
    assert (only.scheduler, only.job_id, only.key) == ("argo", "ml/train", "")
    assert hub.counts("ml/train") == {"job": (2, 4)}
    assert hub.bench.drops == {"bad_token": 7, "bad_report": 3}


def test_the_site_token_can_be_changed_and_its_loss_lets_nobody_in(make_hub, tmp_path):
    hub = make_hub()
    (tmp_path / "token").write_text(SITE_TOKEN[::-1])
    assert [hub.report("slurm/1", token=it) for it in (SITE_TOKEN, SITE_TOKEN[::-1])] == [401, 200]
    (tmp_path / "token").write_text("")
    assert hub.report("slurm/1", token=job_token("", "slurm", "1")) == 503


def test_settings_that_cannot_work_are_refused(make_node):
    listen = Address("127.0.0.1", 0)
    with pytest.raises(ValueError, match="`listen` needs `token_file`"):
        ReportsSettings(listen=listen)
    with pytest.raises(ValueError, match="no report can arrive"):
        ReportsSettings(socket=None)
    with pytest.raises(PluginError, match="at least 16 characters"):
        make_node(listen=listen, token="short")


def test_a_dead_daemons_socket_is_replaced_and_nothing_else_is(node, open_plugin):
    with pytest.raises(PluginError, match="Address already in use"):
        open_plugin(ReportsCollector, **node.settings)
    node.send(REPORT)
    precious = node.socket.with_name("file")
    precious.write_text("kept")
    with pytest.raises(PluginError, match="cannot listen on"):
        open_plugin(ReportsCollector, socket=precious)
    assert precious.read_text() == "kept"

    node.socket = node.socket.with_name("stale")
    with socket.socket(socket.AF_UNIX) as dead:
        dead.bind(str(node.socket))
    node.bench = open_plugin(ReportsCollector, **node.settings | {"socket": node.socket})
    node.send(REPORT)
    assert node.socket.stat().st_mode & 0o777 == 0o666
    node.bench.close()
    assert not node.socket.exists()


@pytest.mark.parametrize(
    "theirs",
    [
        task(5, 0, uid=os.geteuid() + 1, placements=(Placement("n1", ("7",)),)),
        job(7, "pending", uid=os.geteuid() + 1),
    ],
)
def test_a_uid_that_is_not_the_jobs_is_refused_once_the_queue_is_known(node, theirs):
    node.send(REPORT)
    assert after_queue(node, theirs, cluster="other") == {"7"}
    assert not after_queue(node, theirs)
    assert node.post(REPORT)[0] == 403
    assert node.bench.drops == {"anothers_job": 1}
    after_queue(node, job(7, uid=os.geteuid()))
    node.send(REPORT)


def test_a_job_keeps_its_counts_through_replies_that_leave_it_out(node):
    node.send(REPORT)
    kept = [bool(after_queue(node, *[job(7)] * listed)) for listed in (1, 0, 0, 1, 0, 0, 0)]
    assert kept == [True] * 6 + [False]


@pytest.mark.parametrize("later", [job(7, "completed"), job(7, "pending"), job(7, attempt=1)])
def test_a_job_is_forgotten_when_its_queue_says_that_it_is_over(node, later):
    node.send(REPORT)
    for not_yet_known_to_run in ([], [job(7, "pending")]):
        assert after_queue(node, *not_yet_known_to_run) == {"7"}
    for state in ("running", "suspended", "unknown"):
        assert after_queue(node, job(7, state)) == {"7"}
    assert after_queue(node, unreadable=("7",)) == after_queue(node, cluster="other") == {"7"}
    assert not after_queue(node, later)


def test_only_a_job_that_nothing_shows_to_be_running_expires(make_hub):
    hub = make_hub(forget_after=1e-9)
    assert hub.report("slurm/1") == hub.report("slurm/2") == 200
    assert after_queue(hub, job(1)) == {"1"}


def test_one_users_jobs_leave_room_for_anothers(make_hub):
    hub = make_hub(max_jobs=3, max_jobs_per_user=2)
    others = [job(2), job(3), job(4, user="bob"), job(5, user="bob")]
    after_queue(hub, job(1), *others)
    assert [hub.report(f"slurm/{it}") for it in (1, 2, 3, 1, 4, 5)] == [
        200,
        200,
        429,
        200,
        200,
        429,
    ]
    after_queue(hub, job(1, "failed"), *others)
    assert hub.report("slurm/3") == 200
    assert hub.bench.drops == {"too_many_jobs": 2}


def test_one_users_requests_do_not_use_up_anothers(make_hub, monkeypatch):
    clock = SimpleNamespace(monotonic=lambda: 0.0)
    monkeypatch.setattr(quotas, "time", clock)
    hub = make_hub(max_requests_per_second=1)
    after_queue(hub, job(1), job(2), job(3, user="bob"))
    assert {hub.report("slurm/3", token="wrong") for _ in range(11)} == {401}
    assert [hub.report("slurm/1") for _ in range(11)] == [200] * 10 + [429]
    assert [hub.post(REPORT)[0] for _ in range(11)] == [200] * 10 + [429]
    assert (hub.report("slurm/2"), hub.report("slurm/3")) == (429, 200)
    clock.monotonic = lambda: 1.0
    assert [hub.report("slurm/1") for _ in range(2)] == [200, 429]


def test_one_users_keys_do_not_push_out_anothers(make_hub, monkeypatch):
    monkeypatch.setattr(quotas, "MAX_KEYS", 4)
    hub = make_hub()
    for number, keys in [(1, "a"), (2, "abcdef"), (1, "a"), (2, "fa")]:
        for key in keys:
            assert hub.report(f"slurm/{number}", f"increment=1&key={key}") == 200
    assert (hub.counts("1"), hub.counts("2")) == ({"job": (1, None)}, {"job": (7, None)})
    assert hub.bench.drops == {"old_idempotency_key": 4}


def test_both_routes_reach_the_metrics_under_the_queues_spelling(make_hub, rig):
    hub = make_hub()
    tasks = [task(5, it, placements=(Placement("n1", (str(7 + it),)),)) for it in range(3)]
    hub.send(REPORT)
    assert hub.report("slurm/8", "progress=2/4") == hub.report("slurm/5_2", "progress=3/4") == 200
    page = rig.tick(queue(*tasks), hub.bench.collect()[Progress])
    shown = page.by("job_id", "jobbus_job_progress_ratio")
    assert shown.items() >= {"5_0": 0.25, "5_1": 0.5, "5_2": 0.75}.items()


def test_increments_go_on_after_a_restart_but_not_into_the_next_attempt(start_daemon, tmp_path):
    def count_after(*reports, attempt=0):
        record = {"job_id": 7, "job_state": "RUNNING", "restart_cnt": attempt}
        slurm.script("squeue", f"echo '{json.dumps({'jobs': [record]})}'")
        daemon = start_daemon(
            f"collectors: {{slurm: {{bin_dir: bin}}, reports: {{socket: null, listen: 0, "
            f"token: {SITE_TOKEN}, interval: 100ms, ttl: 1m}}}}\n"
            "sinks: {prometheus: {listen: 0}}"
        )
        daemon.wait_for(lambda page: page.select("jobbus_job_info"))
        port = int(re.search(r"reports on 127.0.0.1:(\d+)", daemon.log)[1])
        for body in reports:
            connection = http.client.HTTPConnection("127.0.0.1", port, timeout=20)
            bearer = {"Authorization": f"Bearer {SITE_TOKEN}"}
            assert post(connection, "/v1/progress/slurm/7", body, bearer)[0] == 200
        page = daemon.wait_for(lambda page: page.select("jobbus_job_meter_done"))
        assert daemon.stop() == 0
        return page.value("jobbus_job_meter_done"), page.value("jobbus_job_meter_expected")

    slurm = FakeSlurm(tmp_path)
    assert count_after("increment=250&total=500") == (250, 500)
    assert count_after("increment=3") == (253, 500)
    assert count_after("increment=1", attempt=1) == (1, None)
