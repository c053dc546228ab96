"""Every shipped query, in a real Prometheus that scrapes two real hubs.

Slurm is real, and so are the cgroups, though the test makes them. NVML is the stand-in.
"""

import json
import re
import subprocess
import sys
import time
from contextlib import closing
from pathlib import Path
from urllib.parse import urlencode

from ruamel.yaml import YAML

from tests.live.cgroups import Cgroups
from tests.live.prometheus import Prometheus
from tests.support.daemon import fetch, read_json_lines, run_jobbus
from tests.support.nvml import GIB, LOST, StandIn
from tests.support.waiting import eventually

CHECKOUT = Path(__file__).parents[2]
QUESTIONS = (CHECKOUT / "docs" / "questions.md").read_text()
DASHBOARD = json.loads((CHECKOUT / "configs" / "grafana" / "jobbus.json").read_text())
RULES = YAML(typ="safe").load(CHECKOUT / "configs" / "prometheus" / "alerts.yaml")
PANEL_QUERIES = [it["expr"] for panel in DASHBOARD["panels"] for it in panel.get("targets", ())]
VARIABLES = {"$cluster": "lab", "$__rate_interval": "1m", "$__range": "1d"}

HUBS = ("127.0.0.1:9701", "127.0.0.1:9702")
COMMON = """
cluster: lab
bus: {connect: ["tcp://127.0.0.1:9801", "tcp://127.0.0.1:9802"]}
"""
HUB = """
cluster: lab
node: hub
bus: {{listen: "tcp://127.0.0.1:980{number}"}}
processors:
  utilization: {{grace: 1s, by: [user]}}
  progress: {{stall_after: 5s}}
  cardinality: {{overrides: {{jobbus_cluster_cpus: {{max_series: 1}}}}}}
sinks:
  prometheus: {{listen: "127.0.0.1:970{number}"}}
  web: {{listen: "127.0.0.1:960{number}"}}
  json: {{path: "{number}/events.jsonl"}}
"""
POLLER = """
node: poller
state_dir: state
collectors:
  slurm: {interval: 1s, ttl: 30s}
  logs: {interval: 500ms, ttl: 30s}
processors: {lifecycle: {by: [user]}}
"""
AGENT = """
node: gpu01
collectors:
  cgroup: {interval: 1s, ttl: 30s, root: cgroups}
  nvml: {interval: 1s, ttl: 30s, slurm_order: pci}
  broken: {type: cgroup, root: nowhere, cluster: lab}
"""
COUNT_TO = (
    'echo loss=nan; for n in $(seq {}); do echo "#jobbus progress=$n/{}"; sleep 0.3; done; '
    "sleep 900"
)
LIMIT = 200 << 20
WORK = f"""
import time
held = bytearray({int(LIMIT * 0.92)})
while True:
    sum(range(1000000))
    time.sleep(0.02)
"""


def run_a_troubled_cluster(slurm, cgroups, nvml):
    """Job 1 is too slow, near its memory limit and has an idle GPU. Job 2 hangs, on a stray GPU."""

    def measured(job, program):
        path = f"slurm/uid_1000/job_{job}"
        cgroups.make(path)
        cgroups.write(path, "memory.limit_in_bytes", LIMIT)
        cgroups.write(path, "cpu.cfs_quota_us", 20_000)
        return cgroups.start(path, sys.executable, "-c", program).pid

    slow = slurm.submit("-wgpu01", "--gres=gpu:2", "-t2", script=COUNT_TO.format(5000, 5000))
    slurm.wait_for("RUNNING", slow)
    hung = slurm.submit("-wgpu01", "--gres=gpu:1", script=COUNT_TO.format(20, 100), user="bob")
    slurm.wait_for("RUNNING", hung)
    slurm.submit("-wgpu01", "--gres=gpu:4")
    wide = slurm.submit("-N2", "-t5")
    slurm.wait_for("RUNNING", wide)
    slurm.submit("-wgpu02", "-c31")  # which strands its GPUs
    slow_pid = measured(slow, WORK)
    hung_pid, _ = (measured(it, "import time; time.sleep(900)") for it in (hung, wide))
    nvml.set(0, utilization=40, processes={slow_pid: 20 * GIB})
    nvml.set(2, utilization=100, processes={hung_pid: GIB})
    nvml.set(3, processes={hung_pid: GIB})
    return wide


def shipped_queries():
    for query in PANEL_QUERIES:
        yield re.sub(r"\$\w+", lambda match: VARIABLES[match[0]], query)
    yield from re.findall(r"```promql\n(.*?)```", QUESTIONS, re.DOTALL)


def ask(query, at):
    parameters = urlencode({"query": query, "time": at})
    status, _, body = fetch(f"http://127.0.0.1:9090/api/v1/query?{parameters}")
    assert status == 200, (query, body)
    results = json.loads(body)["data"]["result"]
    return {frozenset(it["metric"].items()): float(it["value"][1]) for it in results}


def on_one_hub(query, hub):
    return re.sub(
        r"(jobbus_\w+)(?:\{([^}]*)\})?",
        lambda it: f'{it[1]}{{instance="{hub}", {it[2] or ""}}}',
        query,
    )


def assert_same_as_with_one_hub(query):
    """The hubs are scraped at different moments, so they differ a little. A sum is double."""
    now = time.time()
    both, *each = (ask(it, now) for it in (query, *(on_one_hub(query, hub) for hub in HUBS)))
    assert both, f"no data: {query}"
    assert both.keys() == each[0].keys() == each[1].keys(), query
    for labels, value in both.items():
        low, high = sorted(it[labels] for it in each)
        assert low - 0.2 * abs(low) <= value <= high + 0.2 * abs(high), (query, value, low, high)
    assert any(both.values()) or "oom_kills" in query, f"zeros would hide a sum: {query}"


def test_every_query_has_data_and_counts_two_hubs_once(
    start_slurm, start_daemon, tmp_path, cleanup
):
    slurm = start_slurm("24.11")
    cgroups = cleanup.enter_context(closing(Cgroups(tmp_path / "cgroups")))
    nvml = StandIn(tmp_path / "nvml", 5)
    for number in "12":
        (tmp_path / number).mkdir()
        start_daemon(HUB.format(number=number), f"hub{number}")
    slurm.sandbox.start_jobbus(COMMON + POLLER, user="root")
    start_daemon(COMMON + AGENT, "agent", env=nvml.env)
    prometheus = Prometheus(slurm.sandbox, *(f"http://{hub}" for hub in HUBS))

    def wait_for_both(query):
        eventually(lambda: len(prometheus.query(query, "instance")) == 2, 60)

    wait_for_both('sum by (instance) (jobbus_jobs{queue="gpu"})')
    wide = run_a_troubled_cluster(slurm, cgroups, nvml)
    wait_for_both('jobbus_job_idle_gpus{job_id="1"} == 1')
    nvml.set(4, error=LOST)
    for count in (1, 2):  # increase() takes two values
        nvml.xid(0, 48)
        slurm.submit("-pcpu", script="false")
        wait_for_both(f"jobbus_gpu_xid_errors_total == {count}")
        wait_for_both(f'jobbus_jobs_ended_total{{outcome="failed"}} == {count}')

    for query in shipped_queries():
        eventually(lambda: assert_same_as_with_one_hub(query), 60)  # noqa: B023 - called at once

    for hub in HUBS:  # something to be dropped
        assert fetch(f"http://{hub}/metrics", {"Host": "rebound.example.org"})[0] == 403
    alerts = {it["alert"]: it["expr"] for group in RULES["groups"] for it in group["rules"]}
    for quiet in ("JobbusDown", "JobbusSeriesWithheld", "JobbusQueueRestricted"):
        assert not ask(alerts.pop(quiet), time.time())
    for query in alerts.values():
        all_are_up = re.search(r"(journal|sink|processor|link|config)_up", query)
        sooner = query.replace("> 1800", "> 1").replace("== 0", "" if all_are_up else "== bool 0")
        eventually(lambda: assert_same_as_with_one_hub(sooner))  # noqa: B023 - called at once

    (variable,) = (it for it in DASHBOARD["templating"]["list"] if it["name"] == "cluster")
    family, label = re.fullmatch(r"label_values\((\w+), (\w+)\)", variable["query"]).groups()
    assert prometheus.query(f"group by ({label}) ({family})", label) == {"lab": 1}

    for flag, job in [("idle_gpus", "1"), ("stalled", "2")]:
        assert f"`jobbus top --flag {flag}`" in QUESTIONS
        table = run_jobbus("top", "--flag", flag, "--url", "http://127.0.0.1:9601").stdout
        assert [line.split()[0] for line in table.splitlines()[1:]] == [job]

    slurm.run("scancel", wide)
    events = tmp_path / "1" / "events.jsonl"
    eventually(lambda: "job_summary" in [it["type"] for it in read_json_lines(events)])
    faults, summaries = (
        subprocess.check_output(["sh", "-c", command], cwd=events.parent).splitlines()
        for command in re.findall(r"```sh\n(jq .*?)```", QUESTIONS, re.DOTALL)
    )
    expected = {"job_id": "1", "user": "alice", "node": "gpu01", "uuid": "GPU-0", "code": 48}
    assert json.loads(faults[0]).items() > expected.items()
    assert None not in json.loads(summaries[0]).values()


def test_each_panel_keeps_to_its_cluster_and_its_place():
    for query in PANEL_QUERIES:
        assert not re.search(r'jobbus_\w+\b(?!\{cluster="\$cluster")', query), query
    cells = [
        (x, y)
        for it in (panel["gridPos"] for panel in DASHBOARD["panels"])
        for x in range(it["x"], it["x"] + it["w"])
        for y in range(it["y"], it["y"] + it["h"])
    ]
    height = len(cells) // 24
    assert sorted(cells) == [(x, y) for x in range(24) for y in range(height)]
