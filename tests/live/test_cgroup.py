"""The real daemon on real cgroups, under loads that are known."""

import os
import resource
import signal
import subprocess
import sys
import threading
import time
from contextlib import closing

import psutil
import pytest

from jobbus.model import NodeUsage
from jobbus_plugins.collectors.cgroup import CgroupCollector
from tests.live.cgroups import Cgroups
from tests.support.daemon import read_json_lines
from tests.support.samples import Samples
from tests.support.waiting import eventually

MIB = 1 << 20
USER = "slurm/uid_0"
JOB = f"{USER}/job_7"
CONFIG = """
collectors:
  cgroup: {root: cgroup, interval: 1s, ttl: 30s, patterns: {unit: "units/{id}.service"}}
sinks:
  prometheus: {listen: "127.0.0.1:0"}
  json: {path: facts.jsonl}
"""
SPIN = ("sh", "-c", "while :; do :; done")
SLEEP = ("sleep", "600")


def holding(mebibytes, then="import signal; signal.pause()"):
    return sys.executable, "-S", "-c", f"held = b'x' * {mebibytes * MIB}; {then}"


def figure(page, name, job_id="7"):
    return page.value(f"jobbus_job_{name}", job_id=job_id)


@pytest.fixture(params=["hybrid", "v1"])
def cgroups(request, tmp_path, cleanup):
    made = Cgroups(tmp_path / "cgroup", unified=request.param == "hybrid")
    return cleanup.enter_context(closing(made))


def test_cpu_under_a_quota(cgroups, start_daemon):
    cgroups.make(JOB)
    cgroups.write(JOB, "cpu.cfs_quota_us", 20_000)
    spinner = cgroups.start(f"{JOB}/step_0", *SPIN)
    cgroups.start("units/idle.service", *SLEEP)
    began, daemon = time.monotonic(), start_daemon(CONFIG)
    daemon.wait_for(
        lambda page: (
            figure(page, "cpu_utilization_ratio") == pytest.approx(1, abs=0.1)
            and figure(page, "cpu_seconds_total") > 0.7
            and figure(page, "cpu_utilization_ratio", "idle") == 0
        )
    )

    spinner.send_signal(signal.SIGSTOP)
    page = daemon.wait_for(lambda page: figure(page, "cpu_utilization_ratio") == 0)
    by_the_process = sum(psutil.Process(spinner.pid).cpu_times()[:2])
    assert figure(page, "cpu_seconds_total") == pytest.approx(by_the_process, abs=0.05)
    assert 0.5 < figure(page, "throttled_seconds_total") < 2 * (time.monotonic() - began)
    has_pressure = (cgroups.root / "unified/cpu.pressure").exists()
    assert bool(figure(page, "cpu_stall_seconds_total")) == has_pressure
    assert page.by("scheduler", "jobbus_cgroup_matched_folders") == {"slurm": 1, "unit": 1}


def test_memory_under_an_ancestors_limit(cgroups, start_daemon, tmp_path):
    cgroups.make(USER)
    cgroups.write(USER, "memory.limit_in_bytes", 256 * MIB)
    spike = cgroups.start(f"{JOB}/step_0", *holding(150, then="pass"))
    assert spike.wait(30) == 0
    cgroups.start(f"{JOB}/step_1", *holding(64))
    cache = ("dd", "if=/dev/zero", f"of={tmp_path}/cache", "bs=1M", "count=40", "status=none")
    assert cgroups.start(f"{JOB}/step_2", *cache).wait(30) == 0

    page = start_daemon(CONFIG).wait_for(
        lambda page: 64 * MIB < (figure(page, "memory_unreclaimable_bytes") or 0) < 72 * MIB
    )
    working_set = figure(page, "memory_working_set_bytes")
    assert 64 * MIB < working_set < 84 * MIB
    assert 150 * MIB < figure(page, "memory_peak_bytes") < 175 * MIB
    assert figure(page, "memory_limit_bytes") == 256 * MIB
    assert figure(page, "memory_utilization_ratio") == pytest.approx(working_set / (256 * MIB))
    assert figure(page, "oom_kills_total") == 0


def test_oom_kills_outlast_their_steps_and_a_removed_job_ends(cgroups, start_daemon, tmp_path):
    cgroups.start(f"{JOB}/step_batch", *SLEEP)
    cgroups.start(f"{USER}/job_8/step_batch", *SLEEP)
    cgroups.make(f"{USER}/job_9/step_leftover")
    cgroups.write(JOB, "memory.limit_in_bytes", 48 * MIB)
    cgroups.write(JOB, "memory.swappiness", 0)
    cgroups.make(f"{JOB}/step_0")
    daemon = start_daemon(CONFIG)
    daemon.wait_for(lambda page: figure(page, "oom_kills_total") == 0)

    for kills in (1, 2):
        assert cgroups.start(f"{JOB}/step_0", *holding(100)).wait(30) == -signal.SIGKILL
        daemon.wait_for(lambda page: figure(page, "oom_kills_total") == kills)  # noqa: B023
        cgroups.remove(f"{JOB}/step_0")

    cgroups.remove(JOB)
    page = daemon.wait_for(lambda page: figure(page, "oom_kills_total") is None)
    assert page.by("job_id", "jobbus_job_memory_peak_bytes").keys() == {"8"}
    assert page.by("scheduler", "jobbus_cgroup_matched_folders") == {"slurm": 2}
    assert figure(page, "oom_kills_total", "8") == 0

    def check_facts():
        facts = read_json_lines(tmp_path / "facts.jsonl")
        assert [it["kills"] for it in facts if it["type"] == "job_oom_kill"] == [1, 1]
        summaries = [it for it in facts if it["type"] == "job_summary"]
        assert [(it["job_id"], it["oom_kills"]) for it in summaries] == [("7", 2)]

    eventually(check_facts)


def test_a_quota_above_the_job_and_a_cpuset_are_limits(cgroups, open_plugin):
    cgroups.make(JOB)
    bench = open_plugin(CgroupCollector, root=cgroups.root)
    cgroups.write(JOB, "cpuset.cpus", min(os.sched_getaffinity(0)))
    assert bench.collect()[NodeUsage].groups[0].cpu_limit == 1
    cgroups.write(USER, "cpu.cfs_quota_us", 25_000)
    assert bench.collect()[NodeUsage].groups[0].cpu_limit == 0.25


def test_cgroups_that_come_and_go_cost_the_others_nothing(cgroups, open_plugin):
    cgroups.start(f"{JOB}/step_0", *SLEEP)
    bench, done = open_plugin(CgroupCollector, root=cgroups.root), threading.Event()

    def churn():
        while not done.is_set():
            cgroups.make(f"{USER}/job_8/step_0")
            cgroups.remove(f"{USER}/job_8")

    churner, instances = threading.Thread(target=churn), set()

    def has_seen_many():
        for _ in range(50):
            steady, *passing = bench.collect()[NodeUsage].groups
            if steady.path != JOB or None in (steady.cpu_seconds, steady.memory_working_set_bytes):
                pytest.fail(f"the steady job lost figures: {steady}")
            instances.update(group.instance for group in passing)
        return len(instances) >= 10

    churner.start()
    try:
        eventually(has_seen_many)
    finally:
        done.set()
        churner.join()


def test_a_user_in_another_pid_namespace_still_sees_the_job(cgroups):
    holder = cgroups.start(
        f"{JOB}/step_0",
        *holding(32, then="print(flush=True); input()"),
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
    )
    holder.stdout.readline()
    script = (
        "import os, pathlib; from jobbus.model import Owner;"
        "from jobbus_plugins.collectors.cgroup.reader import OwnerReader;"
        "from jobbus_plugins.common.cgroup_layouts import SCHEDULER_LAYOUTS;"
        "reader = OwnerReader(Owner('slurm', '7'), SCHEDULER_LAYOUTS, pathlib.Path('.'));"
        "os.setuid(65534);"
        "(group,) = reader.read().groups;"
        "print(group.populated is not False, group.memory_unreclaimable_bytes >> 25)"
    )
    command = ["unshare", "--pid", "--fork", sys.executable, "-c", script]
    # The kernel adds its statistics up lazily.
    eventually(
        lambda: subprocess.check_output(command, cwd=cgroups.root, timeout=60) == b"True 1\n"
    )


def test_files_kept_open_follow_a_requeued_job_and_close_with_it(cgroups, open_plugin):
    bench, open_files = open_plugin(CgroupCollector, root=cgroups.root), psutil.Process().num_fds
    bench.collect()
    at_rest = open_files()
    for limit in (64 * MIB, 32 * MIB):
        cgroups.remove(USER)
        cgroups.make(JOB)
        cgroups.write(JOB, "memory.limit_in_bytes", limit)
        cgroups.write(USER, "cpu.cfs_quota_us", limit // MIB * 1000)
        for _ in range(2):
            (group,) = bench.collect()[NodeUsage].groups
            assert (group.memory_limit_bytes, group.cpu_limit) == (limit, limit / MIB / 100)
        assert open_files() > at_rest
    cgroups.remove(JOB)
    assert (bench.collect()[NodeUsage].groups, open_files()) == ((), at_rest)


@pytest.mark.parametrize(
    ("limits", "kept"), [((600, 600), range(100)), ((600, 4096), range(800, 1400))]
)
def test_the_limit_on_open_files_costs_no_figure(cgroups, start_daemon, limits, kept):
    for number in range(100):
        cgroups.start(f"{USER}/job_{number}", *SLEEP)
    daemon = start_daemon(
        CONFIG, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_NOFILE, limits)
    )
    page = daemon.wait_for(lambda page: len(page.select("jobbus_job_memory_peak_bytes")) == 100)
    assert page.value("process_open_fds") in kept


def test_a_copied_tree_is_read_on_overlayfs(make_sandbox):
    sandbox = make_sandbox()
    job = sandbox.path("/srv/system.slice/slurmstepd.scope/job_7")
    job.mkdir(parents=True)
    sandbox.path("/srv/cgroup.controllers").write_text("cpu\n")
    (job / "cgroup.events").write_text("populated 1\n")
    (job / "cpu.stat").write_text("usage_usec 3000000\n")
    (sandbox.folder / "once.yaml").write_text("collectors: {cgroup: {root: /srv}}")
    page = Samples(sandbox.run("jobbus", "once", "-c", "once.yaml"))
    assert page.value("jobbus_job_cpu_seconds_total", job_id="7") == 3
