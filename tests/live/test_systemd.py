"""The shipped unit, under a real systemd."""

import re
import shutil
import signal
from contextlib import closing
from pathlib import Path

import pytest

from tests.live.slurm import Slurm
from tests.live.systemd import Systemd
from tests.support.daemon import fetch, read_json_lines
from tests.support.nvml import GIB, StandIn
from tests.support.samples import Samples
from tests.support.waiting import eventually

CONFIGS = Path(__file__).parents[2] / "configs"
UNITS = "/etc/systemd/system"
NODE = """
node: gpu01
collectors:
  slurm: {interval: 1s, ttl: 20s}
  cgroup: {interval: 500ms, ttl: 20s}
  nvml: {interval: 500ms, ttl: 20s}
  host:
  logs: {interval: 500ms, ttl: 20s}
  reports: {interval: 500ms, ttl: 20s}
sinks:
  prometheus:
  json: {path: events.jsonl}
"""
JOB = """
echo $$ >/lab/pid
echo '#jobbus progress=1/4 meter=logged'
until [ -e /lab/placed ]; do sleep 0.1; done
exec jobbus exec sh -c 'echo "#jobbus progress=3/4 meter=sent"; sleep 900' >/dev/null
"""
# The stand-in for NVML opens no device. With no driver behind it, an open that is allowed gives
# ENXIO, and one that the unit forbids gives something else.
OPEN_A_GPU = """ExecStartPre=sh -c 'cat /dev/nvidia0 2>&1 | grep "No such device or address"'"""


@pytest.fixture
def host(tmp_path, cleanup):
    host = cleanup.enter_context(closing(Systemd(tmp_path))).boot()
    host.run("useradd", "--system", "--shell=/usr/sbin/nologin", "jobbus")
    host.path("/etc/jobbus").mkdir()
    shutil.copy(CONFIGS / "systemd/jobbus@.service", host.path(UNITS))
    return host


def drop_in(host, unit, name, text):
    folder = host.path(f"{UNITS}/{unit}.service.d")
    folder.mkdir(exist_ok=True)
    (folder / name).write_text(text)
    host.run("systemctl", "daemon-reload")


def wait_for(condition):
    def holds():
        page = Samples(fetch("http://127.0.0.1:9780/metrics")[2])
        assert condition(page), page.text
        return page

    return eventually(holds)


def test_systemd_finds_no_mistake_and_little_exposure(host):
    drop_in(host, "jobbus@logs", "logs.conf", (CONFIGS / "systemd/read-logs.conf").read_text())
    verify = "systemd-analyze verify jobbus@agent.service jobbus@logs.service 2>&1"
    assert host.run("sh", "-c", verify) == ""  # an unknown key is only a warning
    security = ["systemd-analyze", "security", "--offline=true", "--threshold=25"]
    host.run(*security, f"{UNITS}/jobbus@.service")


def test_every_collector_of_a_node_works_inside_the_hardening(host):
    slurm = Slurm(host, "24.11")
    nvml = StandIn(host.folder / "nvml", 4, seen_at="/lab/nvml")
    host.path("/etc/jobbus/node.yaml").write_text(NODE)
    host.path("/etc/jobbus/node.env").write_text("".join(f"{k}={v}\n" for k, v in nvml.env.items()))
    drop_in(host, "jobbus@node", "gpu.conf", f"[Service]\n{OPEN_A_GPU}\n")
    host.run("install", "-d", "-m700", "-oalice", "/home/alice")
    job = slurm.submit("-wgpu01", "--gres=gpu:1", "-o/home/alice/log", script=JOB)
    (pid,) = eventually(lambda: read_json_lines(host.folder / "pid") or False)
    # Where Slurm's own v2 plugin would put it, had this system the D-Bus that the plugin needs.
    cgroup = f"/sys/fs/cgroup/lab.slice/slurmstepd.scope/job_{job}"
    host.run("sh", "-ec", f"mkdir -p {cgroup}; echo {pid} >{cgroup}/cgroup.procs; touch placed")
    nvml.set(3, utilization=50, processes={pid: GIB})

    host.run("systemctl", "start", "jobbus@node")

    page = wait_for(
        lambda page: (
            page.by("meter", "jobbus_job_meter_done") == {"sent": 3}
            and page.by("job_id", "jobbus_job_stray_gpu_processes") == {job: 1}
            and page.value("jobbus_job_cpu_seconds_total", job_id=job)
            and page.select("jobbus_events_dropped_total", reason="permission_denied")
        )
    )
    assert not page.select("jobbus_job_log_unreadable"), "it reports, so it needs no readable log"
    assert len(page.by("collector", "jobbus_collector_up")) == 6
    assert page.select("jobbus_host_disk_size_bytes", mount="/")

    drop_in(host, "jobbus@node", "logs.conf", (CONFIGS / "systemd/read-logs.conf").read_text())
    host.run("systemctl", "restart", "jobbus@node")
    wait_for(lambda page: page.by("meter", "jobbus_job_meter_done") == {"sent": 3, "logged": 1})

    slurm.run("scancel", job)
    events = host.path("/var/lib/jobbus/node/events.jsonl")
    eventually(lambda: "job_ended" in [it["type"] for it in read_json_lines(events)])


def test_a_hub_and_an_agent_share_a_host_and_reload(host):
    for name in ("hub", "agent"):
        shutil.copy(CONFIGS / f"{name}.yaml", host.path("/etc/jobbus"))
    host.run("systemctl", "start", "jobbus@hub", "jobbus@agent")
    wait_for(lambda page: page.by("node", "jobbus_agent_up") == {"ctl": 1})
    pid, config = host.show("jobbus@agent", "MainPID"), host.path("/etc/jobbus/agent.yaml")

    config.write_text(config.read_text().replace("  host:", "  hots:"))
    with pytest.raises(AssertionError, match="failed"):
        host.run("systemctl", "reload", "jobbus@agent")
    eventually(lambda: "did you mean `host`" in host.journal("jobbus@agent"))

    config.write_text(config.read_text().replace("  hots:", "  reports:"))
    host.run("systemctl", "reload", "jobbus@agent")
    wanted = {"cgroup", "nvml", "amdgpu", "reports"}
    wait_for(lambda page: page.by("collector", "jobbus_collector_up").keys() == wanted)
    assert host.show("jobbus@agent", "MainPID") == pid

    host.run("systemctl", "stop", "jobbus@agent")
    assert host.show("jobbus@agent", "Result") == "success"


def test_a_hung_daemon_is_restarted_and_a_wrong_file_is_not(host):
    config = host.path("/etc/jobbus/node.yaml")
    config.write_text("collectors: {host: }\nsinks: {prometheus: }\n")
    quicker = "[Service]\nWatchdogSec=5s\nRestartSec=0\nTimeoutAbortSec=1s\n"
    drop_in(host, "jobbus@node", "quick.conf", quicker)
    host.run("systemctl", "start", "jobbus@node")
    pings = set()
    eventually(lambda: pings.add(host.show("jobbus@node", "WatchdogTimestamp")) or len(pings) > 2)
    assert host.show("jobbus@node", "NRestarts") == "0"

    config.write_text("colectors:\n")
    host.run("kill", f"-{signal.SIGSTOP}", host.show("jobbus@node", "MainPID"))
    eventually(lambda: host.show("jobbus@node", "ActiveState") == "failed")
    assert re.search(r"(?s)Watchdog timeout.*unknown setting", host.journal("jobbus@node"))
    assert host.show("jobbus@node", "NRestarts") == "1"
