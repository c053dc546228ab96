"""From `jobbus init` to a job in `top`, by the steps that it prints; and from the samples."""

import json
import re
import shutil
import subprocess
from contextlib import closing
from pathlib import Path

import pytest
from ruamel.yaml import YAML

from tests.live.hosts import RemoteHost
from tests.live.prometheus import Prometheus
from tests.live.sandbox import Server
from tests.live.slurm import CONFINING, Slurm
from tests.support.daemon import fetch
from tests.support.waiting import eventually

CONFIGS = Path(__file__).parents[2] / "configs"
WORK = """
held = bytearray(b"x") * (100 << 20)
for step in range(1, 100_000):
    sum(range(3_000_000))
    print(f"#jobbus progress={step}/100000", flush=True)
"""


@pytest.fixture
def slurm(make_sandbox):
    sandbox = make_sandbox(controllers=(*CONFINING, "cpuacct", "memory"))
    (sandbox.folder / "work.py").write_text(WORK)
    settings = "JobAcctGatherType=jobacct_gather/cgroup"
    return Slurm(sandbox, "22.05", settings, cgroup_conf="ConstrainRAMSpace=yes")


def test_a_site_from_its_files_as_written(slurm, cleanup):
    sandbox = slurm.sandbox
    hub, node, login = (cleanup.enter_context(closing(RemoteHost(it))) for it in range(3))
    Path("/proc/sys/net/ipv4/ip_forward").write_text("1")  # of this test's own namespace
    for host in (hub, node, login):
        subprocess.run([*host.enter, "ip", "link", "set", "lo", "up"], check=True)
        subprocess.run(
            [*host.enter, "ip", "route", "add", "default", "via", host.gateway], check=True
        )
    sandbox.path("/etc/hosts").write_text("127.0.0.1 localhost ctl gpu01\n192.0.2.2 hub1\n")
    printed = sandbox.run("jobbus", "init", "site", "--cluster", "lab", "--hub", "hub1")
    for command in dict.fromkeys(re.findall(r"(?m)^  ((?:id|install) .*)", printed)):
        sandbox.run("sh", "-c", f"cd site && {command}")
    sandbox.run("rm", "site/hub.key", "site/poller.key", "site/node.key")

    def on(host, name, *arguments, user):
        """The command, with that host's network and name."""
        become = ["setpriv", f"--reuid={user}", f"--regid={user}", "--init-groups"]
        named = ["unshare", "--uts", "sh", "-c", f'hostname {name}; exec "$@"', "-"]
        return [*(host.enter if host else ()), *sandbox.command(*named, *become, *arguments)]

    def as_unit(role, *arguments):
        host, name = {"hub": (hub, "hub1"), "poller": (None, "ctl"), "agent": (node, "gpu01")}[role]
        sandbox.run(
            "install", "-d", "-o", "jobbus", state := f"/var/lib/jobbus/{role}", "/run/jobbus"
        )
        command = ["env", f"STATE_DIRECTORY={state}", "jobbus", *arguments]
        return on(host, name, *command, "-c", f"/etc/jobbus/{role}.yaml", user="jobbus")

    def output(command):
        return subprocess.run(command, capture_output=True, text=True, timeout=90)

    too_soon = output(as_unit("agent", "check", "--connect"))
    assert (too_soon.returncode, "is the hub running" in too_soon.stdout) == (1, True), (
        too_soon.stdout
    )
    for role in ("hub", "poller", "agent"):
        checked = output(as_unit(role, "check", "--connect"))
        assert checked.returncode == 0, checked.stdout
        assert "anyone who can reach it" not in checked.stdout
        cleanup.callback(Server(as_unit(role, "run"), sandbox.folder / f"{role}.log").kill)
    job = slurm.submit("-wgpu01", "--mem=500M", script="python3 work.py")

    def seen_by(user):
        answer = output(on(login, "login1", "jobbus", "top", "--json", user=user))
        assert answer.returncode == 0, answer.stderr
        rows = [it for it in json.loads(answer.stdout)["jobs"] if it["id"] == job]
        assert rows
        return rows[0]

    def is_all_there():
        row = seen_by("alice")
        assert 0 < row.get("progress", 0) < 1, row
        assert 0.05 < row.get("cpu_ratio", 0) < 1.1, row
        assert 0.2 < row.get("memory_ratio", 0) < 0.3, row

    eventually(is_all_there, 120)
    assert "progress" not in seen_by("bob")
    assert (
        fetch("http://192.0.2.2:9782/api/v1/jobs")[0],
        fetch("http://192.0.2.2:9780/metrics")[0],
    ) == (403, 401)
    (scrape,) = YAML(typ="safe").load(sandbox.folder / "site/prometheus.yaml")["scrape_configs"]
    prometheus = Prometheus(sandbox, "http://hub1:9780", **scrape)
    eventually(lambda: prometheus.query("jobbus_job_progress_ratio", "job_id").keys() == {job})


@pytest.mark.parametrize("names", [["slurm"], ["hub", "poller"]])
def test_top_finds_a_daemon_run_from_the_samples(start_slurm, names):
    slurm = start_slurm("24.11")
    job = slurm.submit()
    for name in names:
        shutil.copy(CONFIGS / f"{name}.yaml", slurm.sandbox.folder)
        slurm.sandbox.start("jobbus", "run", "-c", f"{name}.yaml", user="monitor")
    url = "http://127.0.0.1:9782/api/v1/jobs"
    eventually(lambda: [it["id"] for it in json.loads(fetch(url)[2]).get("jobs", ())] == [job], 60)
    listing = json.loads(slurm.run("jobbus", "top", "--json", user="bob"))
    assert ([it["id"] for it in listing["jobs"]], listing.get("note", "")) == ([job], "")
