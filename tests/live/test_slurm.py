"""Real Slurm daemons run real jobs; the oracle is what Slurm's text commands say."""

import re
from collections import Counter

from tests.live.prometheus import Prometheus
from tests.support.daemon import read_json_lines
from tests.support.waiting import eventually

MIB = 1 << 20
CONFIG = """
cluster: lab
state_dir: state
collectors:
  slurm: {interval: 1s, ttl: 6s}
  host:
sinks:
  prometheus:
  json: {path: events.jsonl}
"""
ODD_NAMES = {
    'say "hi" \\ it\'s': 'say "hi" \\ it\'s',
    "two\nlines\ttab": "two\nlines\ttab",
    "naïve-训练-🚀|a,b": "naïve-训练-🚀|a,b",
    b"latin1-\xe9": "latin1-\ufffd",
}


def submit_assorted_jobs(slurm):
    running = [
        slurm.submit("-w", "gpu01", "--gres=gpu:a100:2", "-c4", "--mem=8G", "-t60"),
        slurm.submit("-N2", "--gpus-per-node=1", "--ntasks-per-node=2", "--mem-per-cpu=1G"),
        slurm.submit("--gpus=t4:1", "--mem-per-gpu=3G", "--cpus-per-gpu=2", user="bob"),
        slurm.submit("-p", "cpu", "-w", "cpu01", "--mem=0", user="bob"),
        slurm.submit("-p", "secret", user="bob"),
        *(slurm.submit("-J", name) for name in ODD_NAMES),
    ]
    array = slurm.submit("--array=0-49%2", "-c2", "--mem=1G")
    het = slurm.submit("-c2", "--mem=1G", ":", "-c1", "--mem=2G", "--gres=gpu:t4:1")
    suspended = slurm.submit()
    slurm.submit("-H", "--array=" + ",".join(str(n * n) for n in range(1, 61)))
    slurm.submit("--begin=now+1day")
    slurm.submit("-H", "-p", "gpu,short", "--gpus=a100:4")
    slurm.wait_for(
        "RUNNING", *running, f"{array}_0", f"{array}_1", f"{het}+0", f"{het}+1", suspended
    )
    slurm.run("scontrol", "suspend", suspended)
    slurm.run("scontrol", "update", "nodename=cpu01", "state=drain", "reason=repair")


def assert_queue_agrees(slurm, prometheus):
    rows = slurm.queue("%P|%T|%r", "-t", "PD,R,S")
    states = Counter((partition, state.lower()) for partition, state, _ in rows)
    assert prometheus.query("jobbus_jobs > 0", "queue", "state") == states
    reasons = Counter(reason for _, state, reason in rows if state == "PENDING")
    assert prometheus.query("sum by (reason) (jobbus_pending_jobs)", "reason") == reasons


def assert_jobs_agree(slurm, prometheus):
    active = slurm.queue("%i|%A|%u|%C|%T", "-t", "R,S")
    listed = prometheus.query("jobbus_job_info", "job_id", "user")
    assert listed.keys() == {(job_id, user) for job_id, _, user, _, _ in active}
    cpus, memory, gpus, suspended = (
        prometheus.query(f"jobbus_job_{name}", "job_id")
        for name in ("allocated_cpus", "allocated_memory_bytes", "allocated_gpus", "suspended")
    )
    details = slurm.run("scontrol", "--all", "--details", "show", "jobs")
    for job_id, raw_id, _, its_cpus, state in active:
        (record,) = [it for it in re.split(r"(?m)^JobId=", details) if it.startswith(f"{raw_id} ")]
        node_lines = re.findall(r"Nodes=(\S+) CPU_IDs=\S+ Mem=(\d+) GRES=(\S*)", record)
        widths = [
            len(slurm.run("scontrol", "show", "hostnames", it[0]).split()) for it in node_lines
        ]
        shares = list(zip(widths, node_lines, strict=True))
        assert cpus.get(job_id) == int(its_cpus)
        assert memory.get(job_id) == MIB * sum(width * int(line[1]) for width, line in shares)
        assert gpus.get(job_id) == sum(
            width * int(count)
            for width, line in shares
            for count in re.findall(r":(\d+)\(", line[2])
        )
        assert suspended.get(job_id) == (state == "SUSPENDED")


def assert_capacity_agrees(slurm, prometheus):
    columns = "NodeList:|,CPUsState:|,Memory:|,AllocMem:|,GresUsed:200"
    nodes = [line.split("|") for line in set(slurm.run("sinfo", "-ahNO", columns).splitlines())]
    allocated, idle, other, total = (
        sum(int(node[1].split("/")[column]) for node in nodes) for column in range(4)
    )
    expected = {"allocated": allocated, "idle": idle, "reserved": 0, "unavailable": other}
    assert prometheus.query("jobbus_cluster_cpus", "state") == expected
    memory = prometheus.query("jobbus_cluster_memory_bytes", "state")
    assert sum(memory.values()) == MIB * sum(int(node[2]) for node in nodes)
    assert memory["allocated"] == MIB * sum(int(node[3]) for node in nodes)
    used = Counter()
    for gpu_type, count in re.findall(r"gpu:(\w+):(\d+)", " ".join(node[4] for node in nodes)):
        used[gpu_type] += int(count)
    assert prometheus.query("jobbus_cluster_gpus{state='allocated'}", "gpu_type") == used
    ratios = prometheus.query("jobbus_cluster_allocation_ratio", "resource")
    assert (ratios["cpu"], ratios["gpu"]) == (allocated / total, used.total() / 8)


def test_promql_equals_what_slurm_says_through_a_controller_outage(start_slurm, release):
    slurm = start_slurm(release)
    jobbus = slurm.sandbox.start_jobbus(CONFIG)
    prometheus = Prometheus(slurm.sandbox, jobbus.url)
    slurm_up = "jobbus_collector_up{collector='slurm'}"
    eventually(lambda: prometheus.value(slurm_up) == 1)
    submit_assorted_jobs(slurm)

    def assert_all_agrees():
        assert_queue_agrees(slurm, prometheus)
        assert_jobs_agree(slurm, prometheus)
        assert_capacity_agrees(slurm, prometheus)
        states = Counter(state for (state,) in slurm.queue("%T"))
        assert prometheus.value("sum(jobbus_jobs_submitted_total)") == states.total()
        assert (
            prometheus.value("sum(jobbus_jobs_started_total)") == states.total() - states["PENDING"]
        )
        assert prometheus.value("sum(jobbus_jobs_ended_total)") == states["CANCELLED"]

    eventually(assert_all_agrees, 60)
    names = prometheus.query("count by (job_name) (jobbus_job_info)", "job_name")
    assert set(ODD_NAMES.values()) <= names.keys()
    assert set(prometheus.query("jobbus_job_time_limit_seconds", "job_id").values()) == {
        3600,
        86400,
    }
    page = "".join(re.findall(r"(?m)^(?:# \w+ )?jobbus_.*\n", jobbus.scrape().text))
    slurm.run("promtool", "check", "metrics", stdin=page.encode())

    slurm.controller.stop()
    eventually(lambda: prometheus.value(slurm_up) == 0, 60)
    eventually(lambda: prometheus.value("count(jobbus_jobs)") is None)
    assert prometheus.value("sum(jobbus_jobs_ended_total)") == 0
    assert re.search("slurm controller|is slurmctld running", jobbus.log)

    slurm.start_controller()
    slurm.run("scancel", "1")
    slurm.wait_for("CANCELLED", "1")
    eventually(assert_all_agrees, 90)
    assert prometheus.value("sum(resets(jobbus_jobs_ended_total[10m]))") == 0
    assert prometheus.value("min_over_time(up[10m])") == 1
    assert jobbus.stop() == 0
    assert "Traceback" not in jobbus.log


def test_each_ending_counts_once_across_requeues_restarts_and_kill_9(start_slurm, release):
    slurm = start_slurm(release)
    done_before, inherited = slurm.submit(script="true"), slurm.submit()
    slurm.wait_for("COMPLETED", done_before)
    slurm.wait_for("RUNNING", inherited)
    jobbus = slurm.sandbox.start_jobbus(CONFIG)
    jobbus.wait_for(lambda page: page.value("jobbus_collector_up", collector="slurm") == 1)

    requeued = slurm.submit()
    held_array = slurm.submit("-H", "--array=1-6")
    slurm.wait_for("RUNNING", requeued)
    jobbus.wait_for(lambda page: page.total("jobbus_jobs_started_total") == 1)
    slurm.run("scontrol", "requeue", requeued)
    slurm.run("scancel", f"{held_array}_[2-3]")  # Slurm keeps no record of these two
    slurm.wait_for("PENDING", requeued)
    jobbus.wait_for(lambda page: page.total("jobbus_jobs_ended_total", outcome="unknown") == 2)
    jobbus.kill()

    failed, array = slurm.submit(script="exit 3"), slurm.submit("--array=1-10:3", script="true")
    array_tasks = [f"{array}_{index}" for index in (1, 4, 7, 10)]
    slurm.wait_for("FAILED", failed)
    slurm.wait_for("COMPLETED", *array_tasks)
    jobbus = slurm.sandbox.start_jobbus(CONFIG)
    slurm.wait_for("RUNNING", requeued)
    jobbus.wait_for(lambda page: page.total("jobbus_jobs_started_total") == 7)
    assert jobbus.stop() == 0

    slurm.run("scancel", requeued, inherited, held_array)
    slurm.wait_for("CANCELLED", requeued, inherited)
    jobbus = slurm.sandbox.start_jobbus(CONFIG)
    page = jobbus.wait_for(lambda page: page.total("jobbus_jobs_ended_total") == 13)
    assert jobbus.stop() == 0

    outcomes = {"completed": 4, "failed": 1, "cancelled": 6, "unknown": 2}
    assert page.by("outcome", "jobbus_jobs_ended_total") == outcomes
    assert page.total("jobbus_jobs_submitted_total") == 12
    assert page.total("jobbus_jobs_started_total") == 7
    assert page.total("jobbus_queue_wait_seconds_count") == 7
    facts = {line["id"]: line for line in read_json_lines(slurm.sandbox.folder / "events.jsonl")}
    endings = [fact for fact in facts.values() if fact["type"] == "job_ended"]
    held_tasks = [f"{held_array}_{index}" for index in range(1, 7)]
    assert sorted(fact["job_id"] for fact in endings) == sorted(
        [inherited, requeued, failed, *array_tasks, *held_tasks]
    )
    assert [fact["exit_code"] for fact in endings if fact["job_id"] == failed] == [3]


def test_private_data_is_reported_with_the_role_that_lifts_it(start_slurm, release):
    slurm = start_slurm(release, settings="PrivateData=jobs")
    slurm.submit("-H")
    jobbus = slurm.sandbox.start_jobbus(CONFIG)
    page = jobbus.wait_for(lambda page: page.value("jobbus_queue_restricted") == 1)
    assert page.total("jobbus_jobs") == 0
    assert "AdminLevel=Operator" in jobbus.log


def test_the_operator_role_does_lift_private_data(start_slurm):
    slurm = start_slurm("22.05", settings="PrivateData=jobs,users", accounting=True)
    job = slurm.submit("-A", "ml", "--gpus=a100:2")
    slurm.wait_for("RUNNING", job)
    slurm.run("sacctmgr", "-i", "modify", "user", "monitor", "set", "AdminLevel=Operator")
    eventually(lambda: job in slurm.run("squeue", "-ho", "%i", user="monitor"))
    jobbus = slurm.sandbox.start_jobbus(CONFIG)
    page = jobbus.wait_for(lambda page: page.value("jobbus_job_info", account="ml") == 1)
    assert page.value("jobbus_job_allocated_gpus") == 2
    assert page.value("jobbus_queue_restricted") == 0
    assert "PrivateData" not in jobbus.log
