"""Real jobs print with the real tqdm, and daemons follow their output."""

import json
import shutil
import time
from itertools import product
from pathlib import Path

import tqdm

from tests.live.nomad import MONITOR_POLICY, task_group
from tests.support.daemon import read_json_lines
from tests.support.waiting import eventually

TRAIN = """
import sys, time
from tqdm import trange

steps, hang_at = map(int, sys.argv[1:])
for step in trange(steps, desc="Total"):
    time.sleep(900 if step == hang_at else 0.1)
"""
KINDS = {"late": "3000 -1", "in_time": "200 -1", "hung": "200 100"}
LAUNCHERS = {"plain": "", "srun": "srun -N2", "labelled": "srun -N2 --label"}
LIMIT_SECONDS = 120
MARKER = "#jobbus progress=3/4"


def start_following(slurm, user, **logs):
    config = {
        "state_dir": f"{user}-state",
        "collectors": {
            "slurm": {"interval": "1s", "ttl": "20s", "collect": ["jobs", "nodes"]},
            "logs": {"interval": "500ms", "ttl": "20s", **logs},
        },
        "processors": {"progress": {"stall_after": "8s"}},
        "sinks": {"prometheus": {"listen": "127.0.0.1:0"}, "json": {"path": f"{user}.jsonl"}},
    }
    (slurm.sandbox.folder / f"{user}.yaml").write_text(json.dumps(config))
    daemon = slurm.sandbox.start("jobbus", "run", "-c", f"{user}.yaml", user=user)
    daemon.wait_for(lambda page: page.value("jobbus_collector_up", collector="logs") == 1)
    return daemon


def test_late_and_hung_jobs_are_told_from_one_that_finishes(start_slurm, release):
    slurm = start_slurm(release)
    folder = slurm.sandbox.folder
    shutil.copytree(Path(tqdm.__file__).parent, folder / "tqdm")
    (folder / "train.py").write_text(TRAIN)
    slurm.run("python3", "-c", "import tqdm")  # or every job would compile it, all at once
    daemon = start_following(slurm, "alice", users="self")
    jobs = {}
    for kind, launcher in product(KINDS, LAUNCHERS):
        script = f"{LAUNCHERS[launcher]} python3 train.py {KINDS[kind]}"
        nodes = "-N2" if LAUNCHERS[launcher] else "-N1"
        jobs[slurm.submit("-t2", nodes, script=script)] = kind, launcher
    late, in_time, hung = ({it for it in jobs if jobs[it][0] == kind} for kind in KINDS)
    flagged_after, stalled, estimated = {}, set(), set()

    def all_have_shown():
        time.sleep(0.2)  # scraping any faster would slow the jobs
        page = daemon.scrape()
        for job_id in page.by("job_id", "jobbus_job_will_miss_limit"):
            started = page.value("jobbus_job_start_time_seconds", job_id=job_id)
            flagged_after.setdefault(job_id, time.time() - started)
        stalled.update(page.by("job_id", "jobbus_job_stalled"))
        estimated.update(page.by("job_id", "jobbus_job_time_limit_slack_seconds"))
        assert late <= flagged_after.keys(), (jobs, page.text)
        assert hung <= stalled, (jobs, page.text)
        assert page.total("jobbus_jobs_ended_total", outcome="completed") == len(in_time)

    eventually(all_have_shown, 100)
    print({jobs[it][1]: round(seconds, 1) for it, seconds in flagged_after.items()})
    assert max(flagged_after.values()) < LIMIT_SECONDS / 4, (jobs, flagged_after)
    assert (flagged_after.keys(), stalled) == (late, hung), jobs
    assert in_time <= estimated
    daemon.stop()
    alarms = [
        (line["type"], line["job_id"])
        for line in read_json_lines(folder / "alice.jsonl")
        if "episode" in line
    ]
    expected = [*product(["job_will_miss_limit"], late), *product(["job_stalled"], hung)]
    assert sorted(alarms) == sorted(expected), jobs


def test_output_is_found_by_its_pattern_and_read_only_with_the_right(start_slurm, release):
    slurm = start_slurm(release)
    slurm.run("install", "-d", "-m700", "private", user="alice")
    say = f"echo '{MARKER}'; sleep 900"

    def submit(*options, script=say):
        return slurm.submit("-D", "/lab/private", *options, script=script)

    patterns = ["%x-%u-%6j.out", "/lab/private/%N-%j", "%A_%a", "%n-%t-%s-%j", "%J", "a%%b-%j"]
    # 24.11 reports this one as if the backslash did not switch the symbol off.
    patterns += ["plain\\%j"] if release == "22.05" else []
    readable = [
        submit(),
        *(submit("-J", "my job", "-o", pattern) for pattern in patterns),
        submit("-o", "/dev/null", "-e", "%j.err", script=f"exec >&2; {say}"),
        submit("--array=7") + "_7",
        submit("--array=7", "-o", "%A-%3a-%j") + "_7",
        submit("-c1", ":", "-c1") + "+0",
        submit(script="echo 3/4 >progress-$SLURM_JOB_ID; sleep 900"),
    ]
    swap = "rm slurm-$SLURM_JOB_ID.out; {} slurm-$SLURM_JOB_ID.out; sleep 900"
    odd = [submit(script=swap.format(it)) for it in ("mkfifo", "ln -s slurm-1.out")]
    slurm.wait_for("RUNNING", *readable, *odd)
    privileged = start_following(slurm, "root", progress_file="progress-{id}")
    unprivileged = start_following(slurm, "monitor")

    def all_is_read():
        page = privileged.scrape()
        seen = (slurm.run("ls", "private"), privileged.log)
        assert page.by("job_id", "jobbus_job_progress_ratio") == dict.fromkeys(readable, 0.75), seen
        unreadable = page.select("jobbus_job_log_unreadable")
        problems = {it.labels["job_id"]: it.labels["reason"] for it in unreadable}
        assert problems == dict.fromkeys(odd, "not_regular"), seen

    eventually(all_is_read)
    denied, count = {"reason": "permission_denied"}, len(readable + odd)
    page = unprivileged.wait_for(
        lambda page: (
            page.total("jobbus_job_log_unreadable", **denied) == count
            and page.total("jobbus_events_dropped_total", **denied) >= count
        )
    )
    assert not page.by("job_id", "jobbus_job_progress_ratio")


def test_a_marker_from_a_nomad_task_is_followed_across_rotation(start_nomad, start_daemon):
    nomad = start_nomad()

    def start(name, policy):
        api = {"address": nomad.url, "token": nomad.make_token(policy), "interval": "500ms"}
        collectors = {"nomad": api | {"ttl": "20s"}, "logs": {"interval": "500ms", "ttl": "20s"}}
        sinks = 'sinks: {prometheus: {listen: "127.0.0.1:0"}}'
        return start_daemon(f"collectors: {json.dumps(collectors)}\n{sinks}", name)

    def progress(page):
        return page.by("job_id", "jobbus_job_progress_ratio")

    allowed = start("allowed", MONITOR_POLICY.replace('"read-job"', '"read-job", "read-logs"'))
    refused = start("refused", MONITOR_POLICY)
    counting = 'for n in $(seq 30); do echo "#argo progress=$n/60"; sleep 0.1; done'
    flooding = f"until [ -e {nomad.folder}/go ]; do sleep 0.1; done; yes | head -c 3500000"
    nomad.submit(
        "one", task_group(f"{counting}; {flooding}; echo '#argo progress=45/60'; sleep 900")
    )
    nomad.submit("two", task_group(f"echo '{MARKER}' >&2; sleep 900", count=2))

    page = allowed.wait_for(lambda page: progress(page) == {"default/one": 0.5})
    assert not page.select("jobbus_events_dropped_total", reason="output_skipped")
    (nomad.folder / "go").touch()
    page = allowed.wait_for(lambda page: progress(page) == {"default/one": 0.75})
    parts = page.by("meter", "jobbus_job_meter_done", job_id="default/two")
    assert {name.split("/")[0]: done for name, done in parts.items()} == {
        "work[0]": 3,
        "work[1]": 3,
    }
    refused.wait_for(
        lambda page: page.by("reason", "jobbus_job_log_unreadable") == {"permission_denied": 2}
    )
    assert "`read-logs`" in refused.log
