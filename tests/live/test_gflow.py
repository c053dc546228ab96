"""jobbus-gflow, installed as a distribution of its own, against the real gflow daemon.

gflow's published build serves no series at /metrics. So the oracle is its other endpoints, which
give the figures behind those series. Its GPUs are those of the stand-in for NVML.
"""

import json
import shutil

import pytest
import trustme

from tests.live.sandbox import LAB, LAYERS
from tests.support.daemon import fetch, read_json_lines
from tests.support.nvml import GIB, StandIn
from tests.support.waiting import eventually

PROGRAMS = LAB / "gflow-0.4.18" / "bin"
ADDRESS = "http://127.0.0.1:59000"
GFLOW_CONFIG = """
daemon = {host = "127.0.0.1", port = 59000}
executor = {type = "process"}
"""
CONFIG = f"""
state_dir: state
collectors:
  gflow: {{address: "{ADDRESS}", interval: 500ms, ttl: 60s, log_dir: .local/share/gflow/logs}}
  nvml: {{interval: 500ms, ttl: 60s}}
  logs: {{interval: 500ms, ttl: 60s}}
processors:
  lifecycle: {{by: [user]}}
  compat: {{profiles: [gflow]}}
sinks:
  prometheus:
  json: {{path: events.jsonl}}
"""


class Gflow:
    def __init__(self, sandbox):
        self.sandbox, self.folder = sandbox, sandbox.folder
        shutil.copytree(LAYERS / "gflow", self.folder / "site")
        for program in PROGRAMS.glob("g*"):
            shutil.copy(program, sandbox.path("/usr/local/bin"))
        # Its commands abort on a system that trusts no authority, though they use no TLS.
        sandbox.run("mkdir", "-p", "/etc/ssl/certs")
        trustme.CA().cert_pem.write_to_path(sandbox.path("/etc/ssl/certs/ca-certificates.crt"))
        (self.folder / ".config/gflow").mkdir(parents=True)
        (self.folder / ".config/gflow/gflow.toml").write_text(GFLOW_CONFIG)
        (self.folder / "jobbus.yaml").write_text(CONFIG)
        self.nvml = StandIn(self.folder / "nvml", 4, seen_at="/lab/nvml")
        self.nvml.set(3, processes={1: GIB})
        self.env = ["env", "PYTHONPATH=/lab/site", *map("=".join, self.nvml.env.items())]
        self.start()

    def start(self):
        self.server = self.sandbox.start(*self.env, "gflowd", user="alice")
        eventually(lambda: self.get("/health"))

    def start_jobbus(self):
        command = [*self.env, "jobbus", "run", "-c", "jobbus.yaml"]
        daemon = self.sandbox.start(*command, user="monitor")
        daemon.wait_for(lambda page: page.select("gflow_memory_total_mb"))
        return daemon

    def get(self, path):
        return json.loads(fetch(ADDRESS + path)[2])

    def submit(self, user, *arguments):
        self.sandbox.run("env", f"USER={user}", "gbatch", *arguments, user=user)

    def own_figures(self):
        states, status = self.get("/debug/metrics")["jobs_by_state"], self.get("/status")
        state = self.get("/debug/state")
        return {
            "gflow_jobs_queued": states.get("Queued", 0),
            "gflow_jobs_running": states.get("Running", 0),
            "gflow_jobs_submitted_total": sum(states.values()),
            "gflow_jobs_finished_total": states.get("Finished", 0),
            "gflow_jobs_failed_total": states.get("Failed", 0),
            "gflow_jobs_cancelled_total": states.get("Cancelled", 0),
            "gflow_gpus_total": status["gpu_total"],
            "gflow_gpus_available": status["gpu_available"],
            "gflow_memory_total_mb": state["total_memory_mb"],
            "gflow_memory_available_mb": state["available_memory_mb"],
        }

    def agreed_page(self, daemon, **expected):
        """Wait until gflow has the `expected` figures, and jobbus has all that gflow has."""

        def agreed():
            own, page = self.own_figures(), daemon.scrape()
            assert {name: own[f"gflow_{name}"] for name in expected} == expected
            assert {name: page.total(name) for name in own} == own, daemon.log
            return page

        return eventually(agreed, 60)

    def endings(self):
        facts = read_json_lines(self.folder / "events.jsonl")
        ended = {it["id"]: it for it in facts if it["type"] == "job_ended"}
        return sorted((int(it["job_id"]), it["outcome"]) for it in ended.values())


@pytest.fixture
def gflow(make_sandbox):
    return Gflow(make_sandbox())


def test_jobs_that_queue_run_and_end(gflow):
    daemon = gflow.start_jobbus()
    (gflow.folder / "train.sh").write_text(
        r"printf '\rTotal:  25%%|##5       | 10/40 [00:01<00:03, 10.00it/s]'; sleep 600"
    )
    held = ["--gpus", "2", "--memory", "1G", "--time", "10:00"]
    gflow.submit("alice", "--name", "train", "--project", "vision", *held, "train.sh")
    gflow.submit("alice", "true")
    gflow.submit("bob", "false")
    gflow.submit("bob", "--time", "0:01", "sleep", "600")
    gflow.submit("bob", "--array", "1-3", "--gpus", "4", "true")
    gflow.sandbox.run("gjob", "hold", "6")
    gflow.sandbox.run("gcancel", "7")
    gflow.nvml.set(0, utilization=80, processes={1: GIB})

    ended = {"jobs_finished_total": 1, "jobs_failed_total": 1, "jobs_cancelled_total": 1}
    page = gflow.agreed_page(daemon, jobs_running=1, jobs_queued=1, gpus_available=1, **ended)
    assert fetch(f"{ADDRESS}/metrics")[2] == b"# Metrics feature not enabled\n", "compare with it"
    for user, counts in gflow.get("/debug/metrics")["jobs_by_user"].items():
        for what in ("submitted", "finished", "failed"):
            assert page.value(f"gflow_jobs_{what}_total", user=user) == counts[what]
    assert page.value("gflow_gpu_utilization_ratio") == 0.75
    memory_ratio = 1024 / page.value("gflow_memory_total_mb")
    assert page.value("gflow_memory_utilization_ratio") == pytest.approx(memory_ratio)
    assert page.value("gflow_scheduler_latency_seconds_count", operation="jobs") > 1
    assert page.by("state", "gflow_gpu_state") == {"held": 2, "free": 1, "blocked": 1}
    assert page.by("reason", "jobbus_pending_jobs") == {"WaitingForGpu": 1, "Hold": 1}
    assert page.value("jobbus_job_info", job_name="train", user="alice", account="vision") == 1
    assert page.value("jobbus_job_time_limit_seconds", job_id="1") == 600

    page = daemon.wait_for(lambda page: page.value("jobbus_job_progress_ratio") == 0.25)
    uuids = {f"GPU-{index}" for index in gflow.get("/jobs/1")["gpu_ids"]}
    assert page.by("uuid", "jobbus_job_gpu_info", job_id="1").keys() == uuids
    daemon.wait_for(lambda page: page.value("jobbus_job_gpu_utilization_ratio", job_id="1") == 0.4)
    outcomes = [(2, "completed"), (3, "failed"), (4, "timeout"), (7, "cancelled")]
    eventually(lambda: gflow.endings() == outcomes)

    daemon.kill()
    gflow.sandbox.run("gcancel", "1")
    gflow.agreed_page(gflow.start_jobbus(), jobs_running=0, jobs_cancelled_total=2)
    eventually(lambda: gflow.endings() == [(1, "cancelled"), *outcomes])


def test_a_queue_of_several_pages_outlasts_an_outage(gflow):
    daemon = gflow.start_jobbus()
    gflow.submit("bob", "--array", "1-450", "--gpus", "4", "true")
    gflow.sandbox.run("gcancel", "2-449")
    gflow.agreed_page(daemon, jobs_queued=2, jobs_cancelled_total=448)

    gflow.server.stop()
    page = daemon.wait_for(lambda page: page.value("jobbus_collector_up", collector="gflow") == 0)
    assert page.value("gflow_jobs_queued") == 2
    gflow.start()
    gflow.sandbox.run("gcancel", "1")
    page = gflow.agreed_page(daemon, jobs_queued=1, jobs_cancelled_total=449)
    assert page.by("outcome", "jobbus_jobs_ended_total") == {"cancelled": 449}


def test_it_is_found_with_no_configuration(gflow):
    gflow.submit("bob", "--gpus", "4", "true")
    daemon = gflow.sandbox.start(*gflow.env, "jobbus", "run", user="alice")
    daemon.wait_for(lambda page: page.by("state", "jobbus_jobs") == {"pending": 1})
    assert "using the gflow collector" in daemon.log
