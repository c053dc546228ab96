"""Every scheduler's HTTP API with every fault, and the sources on a node."""

import json
import os
import socket
import threading

import psutil
import pytest

from jobbus.model import HostUsage, Queue
from jobbus.plugin import Duration, Url
from jobbus.plugin.mounts import Mount
from jobbus_gflow import GflowCollector
from jobbus_plugins.collectors import host
from jobbus_plugins.collectors.argo import ArgoCollector
from jobbus_plugins.collectors.nomad import NomadCollector
from jobbus_plugins.collectors.nvml import NvmlCollector, child
from jobbus_plugins.collectors.slurm import SlurmCollector
from tests.faults.site import ENDED
from tests.plugins.collectors.nomad.fake import FakeNomad
from tests.support.fake_slurm import FakeRest
from tests.support.waiting import eventually
from tests.support.workflows import workflow


def argo(request):
    listing = {"metadata": {"resourceVersion": "7"}, "items": [workflow()]}
    request.reply(b"" if "watch" in request.query else listing)


def gflow(request):
    jobs = [{"id": 1, "state": "Queued", "submitted_by": "alice", "gpus": 0}]
    answers = {"/info": {"gpus": []}, "/debug/state": {"total_memory_mb": 1}}
    request.reply(answers.get(request.route, jobs[int(request.query.get("offset", 0)) :]))


def kubeconfig(url, folder):
    config = {
        "current-context": "it",
        "contexts": [{"name": "it", "context": {"cluster": "it"}}],
        "clusters": [{"name": "it", "cluster": {"server": url}}],
    }
    (folder / "kubeconfig").write_text(json.dumps(config))
    return {"kubeconfig": folder / "kubeconfig", "pods": False}


SERVERS = {
    "slurmrestd": (SlurmCollector, FakeRest("v0.0.42"), lambda url, _: {"url": url}),
    "nomad": (NomadCollector, FakeNomad(), lambda url, _: {"address": url}),
    "argo-server": (ArgoCollector, argo, lambda url, _: {"server": url}),
    "kubernetes": (ArgoCollector, argo, kubeconfig),
    "gflow": (GflowCollector, gflow, lambda url, _: {"address": url}),
}


def drip(request):
    request.reply(b"[", headers={"Content-Length": 10_000})
    while not request.server.stub.closing.wait(0.05):
        request.wfile.write(b" ")


def cut_short(request):
    request.reply(b'{"items": [', headers={"Content-Length": 99, "Connection": "close"})


@pytest.fixture(params=SERVERS)
def outlasts(request, http_stub, open_plugin, tmp_path):
    """Poll a server that answers badly, and then well. Return the failure's message."""
    collector, healthy, settings = SERVERS[request.param]

    def through(fault):
        server = http_stub(fault)
        pace = {"interval": Duration(0.1), "timeout": Duration(0.5)}
        bench = open_plugin(collector, **pace | settings(Url.parse(server.url), tmp_path))
        events, message = bench.collect_until_failure()
        assert message
        assert Queue not in events
        server.answer = healthy
        assert eventually(lambda: bench.collect_until_failure()[0].get(Queue, False), 10).jobs
        return message

    return through


def test_a_server_that_is_down(outlasts):
    assert "127.0.0.1" in outlasts(lambda request: request.connection.shutdown(socket.SHUT_RDWR))
    assert "503" in outlasts(lambda request: request.reply(b"no healthy upstream", 503))


def test_a_server_that_is_slow(outlasts):
    message = outlasts(drip)
    assert "timed out" in message or "still listing" in message, message


def test_a_reply_that_is_truncated(outlasts):
    assert "cut short" in outlasts(cut_short)
    outlasts(lambda request: request.reply(b'{"items": ['))


@pytest.mark.parametrize(
    "body", [b"", b"<h1>Sign in</h1>", b"\xff\0\xfe", b"null", b'{"error": "oops"}', b"[7]"]
)
def test_a_reply_that_is_nonsense(outlasts, body):
    outlasts(lambda request: request.reply(body))


def test_a_queue_stands_for_its_ttl_and_an_outage_ends_no_job(site, start_daemon):
    daemon = start_daemon(site.config(ttl="3s"))
    site.counted_by(daemon)
    site.slurm.script("squeue", "echo '<h1>Sign in</h1>'")
    page = daemon.wait_for(lambda page: page.value("jobbus_collector_up") == 0)
    assert page.total("jobbus_jobs") == 1
    page = daemon.wait_for(lambda page: not page.select("jobbus_jobs"))
    assert page.select(ENDED)
    assert page.total(ENDED) == 0
    site.fail_jobs(1)
    assert site.counted_by(daemon).by("outcome", ENDED) == {"failed": 1}
    assert daemon.log.count("not whole JSON") == 1
    assert "working again" in daemon.log


def test_a_cgroup_file_that_blocks_stops_only_that_collector(site, start_daemon, tmp_path):
    root = tmp_path / "cgroup"
    job = root / "system.slice/slurmstepd.scope/job_1"
    job.mkdir(parents=True)
    (root / "cgroup.controllers").write_text("cpu memory\n")
    os.mkfifo(job / "cpu.stat")
    cgroup = f"cgroup: {{root: {root}, interval: 300ms, timeout: 100ms}}"
    daemon = start_daemon(site.config(collectors=cgroup))
    daemon.wait_for(lambda page: page.value("jobbus_collector_up", collector="cgroup") == 0)
    site.fail_jobs(1)
    site.counted_by(daemon)
    assert "timed out" in daemon.log
    assert daemon.stop() == 0


@pytest.mark.parametrize("output", ['{"type": "reading", "num', "Segmentation fault"])
def test_an_nvml_child_that_talks_nonsense_is_quoted(open_plugin, tmp_path, monkeypatch, output):
    (tmp_path / "sampler.py").write_text(f"print({output!r})")
    monkeypatch.setattr(child, "_SAMPLER", str(tmp_path / "sampler.py"))
    events, message = open_plugin(NvmlCollector, pause_file=tmp_path / "p").collect_until_failure()
    assert not events
    assert message.startswith("the NVML process ended")
    assert message.endswith(output)


def test_a_disk_that_hangs_or_has_gone_costs_the_host_only_its_figures(
    open_plugin, tmp_path, monkeypatch, cleanup, caplog
):
    revived, measure = threading.Event(), psutil.disk_usage
    cleanup.callback(revived.set)
    hung, gone, sound = paths = [str(tmp_path / name) for name in ("hung", "gone", "sound")]

    def disk_usage(path):
        if path == hung:
            revived.wait()
        return measure(path + "/no" * (path == gone))

    for path in paths:
        (tmp_path / path).mkdir()
    monkeypatch.setattr(host, "list_mounts", lambda: [Mount(it, it, "ext4") for it in paths])
    monkeypatch.setattr(psutil, "disk_usage", disk_usage)
    usage = open_plugin(host.HostCollector, cgroup_root=tmp_path).collect()[HostUsage]
    assert [disk.mount for disk in usage.disks] == [sound]
    assert f"cannot measure {hung}: timed out" in caplog.text
    assert f"cannot measure {gone}: " in caplog.text


@pytest.mark.parametrize("content", [b"", b"ma", b"\xff\0nonsense"])
def test_unreadable_limits_give_the_whole_machines_figures(open_plugin, tmp_path, content):
    for name in ("cgroup.controllers", "cpu.max", "cpu.stat", "memory.max", "memory.current"):
        (tmp_path / name).write_bytes(content)
    usage = open_plugin(host.HostCollector, cgroup_root=tmp_path).collect()[HostUsage]
    assert usage.cpus == psutil.cpu_count()
    assert usage.memory_limit_bytes == psutil.virtual_memory().total
