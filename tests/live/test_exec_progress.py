"""Real tqdm under `jobbus exec` in real Slurm, watched by a daemon that cannot read its output."""

import shutil
import subprocess
import time
from pathlib import Path

import tqdm

from tests.support.waiting import eventually

LIMIT_SECONDS = 120
DAEMON = """
state_dir: /lab/state
collectors:
  slurm: {interval: 1s, collect: [jobs]}
  reports: {interval: 500ms}
processors:
  progress: {stall_after: 8s}
sinks:
  prometheus: {listen: "127.0.0.1:0"}
"""
TRAINING = """
import sys, time, tqdm
steps, hangs_at = map(int, sys.argv[1:])
for step in tqdm.trange(steps, desc="Total"):
    time.sleep(900 if step == hangs_at else 0.1)
"""


def test_late_punctual_and_hung_jobs_are_told_apart(start_slurm):
    slurm = start_slurm("24.11")
    sandbox = slurm.sandbox
    shutil.copytree(Path(tqdm.__file__).parent, sandbox.folder / "tqdm")
    (sandbox.folder / "train.py").write_text(TRAINING)
    sandbox.run("install", "-d", "-m700", "-o", "alice", "/home/alice")
    sandbox.run("install", "-d", "-o", "monitor", "/run/jobbus")
    daemon = sandbox.start_jobbus(DAEMON)
    daemon.wait_for(lambda page: page.value("jobbus_collector_up", collector="reports") == 1)

    late, punctual, hung = (
        slurm.submit("-t2", "-D/home/alice", script=f"jobbus exec python3 /lab/train.py {work}")
        for work in ["3000 -1", "250 -1", "200 50"]
    )
    first_seen = {}

    def watch():
        page = daemon.scrape()
        for job in (late, punctual, hung):
            started = page.value("jobbus_job_start_time_seconds", job_id=job)
            for alarm in ("will_miss_limit", "stalled"):
                value = page.value(f"jobbus_job_{alarm}", job_id=job)
                if started and value is not None:
                    first_seen.setdefault((job, alarm, value), time.time() - started)
        assert (hung, "stalled", 1) in first_seen, (first_seen, daemon.log)
        assert [punctual, "COMPLETED"] in slurm.queue("%i|%T")

    eventually(watch, LIMIT_SECONDS)
    print(first_seen)
    assert first_seen[late, "will_miss_limit", 1] <= LIMIT_SECONDS / 4
    assert (punctual, "will_miss_limit", 0) in first_seen
    raised = {(job, alarm) for job, alarm, value in first_seen if value}
    assert raised == {(late, "will_miss_limit"), (hung, "stalled")}

    log = f"/home/alice/slurm-{punctual}.out"
    assert "Progress   250 of 250, 100%" in sandbox.run("cat", log, user="alice")
    refused = subprocess.run(sandbox.command("cat", log, user="monitor"), capture_output=True)
    assert b"Permission denied" in refused.stderr


PRINTING = """
import time
for epoch in range(1, 6):
    for step in range(1, 43):
        time.sleep(0.1)
        print(f"Epoch {epoch}/5 step {step}/42 loss={'nan' if epoch > 3 else 0.5}")
"""


def test_a_loop_that_only_prints_is_followed_and_its_finish_is_scored(start_slurm):
    slurm = start_slurm("24.11")
    (slurm.sandbox.folder / "train.py").write_text(PRINTING)
    slurm.sandbox.run("install", "-d", "-o", "monitor", "/run/jobbus")
    daemon = slurm.sandbox.start_jobbus(DAEMON)
    daemon.wait_for(lambda page: page.value("jobbus_collector_up", collector="reports") == 1)
    slurm.submit("-t2", script="jobbus exec python3 /lab/train.py")

    daemon.wait_for(lambda page: 0 < page.total("jobbus_job_progress_ratio") < 0.6)
    daemon.wait_for(lambda page: page.total("jobbus_job_loss_not_finite") == 1)
    scored = "jobbus_finish_prediction_error_ratio_count"
    daemon.wait_for(lambda page: page.value(scored, source="bar", progress="0.5") == 1)
