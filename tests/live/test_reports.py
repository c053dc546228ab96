"""Real curl reports from real Slurm jobs and real cgroups, with the manual's own lines."""

import os
import re
import shutil
import subprocess
import tempfile
from pathlib import Path

from tests.live.cgroups import Cgroups
from tests.support.waiting import eventually

MANUAL = (Path(__file__).parents[2] / "docs" / "reporting.md").read_text()
SET, INCREMENT, MAKE_TOKEN, OVER_TCP = re.findall(r"```sh\n(.*?)\n```", MANUAL, re.DOTALL)
RATIO, DONE = "jobbus_job_progress_ratio", "jobbus_job_meter_done"
SINK = "sinks: {prometheus: {listen: '127.0.0.1:0'}}\n"
NOBODY = 65534


def lend_curl(sandbox):
    """The sandbox has none, so it gets this system's, with its loader and libraries."""
    curl = shutil.which("curl")
    files = re.findall(r"(/\S+) \(", subprocess.check_output(["ldd", curl], text=True))
    sandbox.path("/opt/curl").mkdir()
    for file in (curl, *files):
        shutil.copy(file, sandbox.path("/opt/curl"))
    loader = next(Path(file).name for file in files if "/ld-" in file)
    script = sandbox.path("/usr/local/bin/curl")
    script.write_text(
        f'#!/bin/sh\nexec /opt/curl/{loader} --library-path /opt/curl /opt/curl/curl -sS "$@"\n'
    )
    script.chmod(0o755)


def test_slurm_jobs_of_two_users_report_to_an_unprivileged_daemon(start_slurm, release):
    slurm = start_slurm(release)
    sandbox = slurm.sandbox
    lend_curl(sandbox)
    sandbox.run("install", "-d", "-o", "monitor", "/run/jobbus")
    daemon = sandbox.start_jobbus(
        "state_dir: state\n"
        "collectors: {reports: {interval: 300ms}, slurm: {interval: 1s, collect: [jobs]}}\n" + SINK
    )
    eventually(lambda: "taking reports" in daemon.log)

    (sandbox.folder / "worker").write_text(f"SHARD=$SLURM_PROCID\n{INCREMENT}\n")
    array = slurm.submit("--array=3,4", script=f"{SET}; sleep 900")
    workers = "srun -n8 sh worker; srun sh worker; touch counted; sleep 900"
    counting = slurm.submit("-n12", script=workers, user="bob")
    eventually((sandbox.folder / "counted").exists, 60)
    ratios = {f"{array}_3": 0.25, f"{array}_4": 0.25, counting: 12 / 500}
    page = daemon.wait_for(lambda page: page.by("job_id", RATIO).items() >= ratios.items())
    assert page.value(DONE, job_id=counting, meter="shards") == 12
    assert page.value("jobbus_job_progress_info", job_id=f"{array}_3", source="report") == 1

    outside = sandbox.run("env", f"SLURM_JOB_ID={counting}", "sh", "-c", SET, user="alice")
    assert "in no job's cgroup, and below no Slurm step" in outside

    slurm.run("scancel", f"{array}_3")
    page = daemon.wait_for(lambda page: not page.select(DONE, job_id=f"{array}_3"))
    assert page.value(DONE, job_id=f"{array}_4") == 25


def test_with_no_queue_a_job_is_kept_for_as_long_as_a_step_of_it_runs(start_slurm):
    slurm = start_slurm("24.11")
    lend_curl(slurm.sandbox)
    config = "state_dir: state\ncollectors: {reports: {interval: 200ms, forget_after: 1ms}}\n"
    slurm.sandbox.run("install", "-d", "-o", "monitor", "/run/jobbus")
    daemon = slurm.sandbox.start_jobbus(config + SINK)
    eventually(lambda: "taking reports" in daemon.log)

    first = slurm.submit(script=f"srun {SET} && touch reported; sleep 900")
    eventually((slurm.sandbox.folder / "reported").exists)
    second = slurm.submit(script=f"{SET}; sleep 900", user="bob")
    daemon.wait_for(lambda page: page.by("job_id", DONE) == {first: 25, second: 25})
    slurm.run("scancel", first)
    daemon.wait_for(lambda page: page.by("job_id", DONE) == {second: 25})


def test_a_real_cgroup_names_its_job_unless_a_user_made_it(start_daemon, tmp_path, cleanup):
    socket = Path(cleanup.enter_context(tempfile.TemporaryDirectory()), "reports.sock")
    socket.parent.chmod(0o755)
    cgroups = Cgroups(tmp_path / "cgroup")
    cleanup.callback(cgroups.close)
    daemon = start_daemon(f"collectors: {{reports: {{interval: 200ms, socket: {socket}}}}}\n{SINK}")
    eventually(socket.exists)

    def report_from(path):
        line = SET.replace("/run/jobbus/reports.sock", str(socket)).split()
        become = ["setpriv", f"--reuid={NOBODY}", f"--regid={NOBODY}", "--clear-groups"]
        command = [*become, *line, "-s", "--noproxy", "*", "-w", "%{http_code}"]
        return cgroups.start(path, *command, stdout=subprocess.PIPE).communicate(timeout=30)[0]

    cgroups.make("delegated")
    for hierarchy in cgroups.root.iterdir():
        os.chown(hierarchy / "delegated", NOBODY, NOBODY)
    assert report_from(f"delegated/slurm/uid_{NOBODY}/job_8").endswith(b"403")
    assert report_from(f"slurm/uid_{NOBODY}/job_7/step_0") == b"200"
    daemon.wait_for(lambda page: page.by("job_id", RATIO) == {"7": 0.25})
    cgroups.remove(f"slurm/uid_{NOBODY}/job_7")
    daemon.wait_for(lambda page: not page.select(RATIO))


def test_openssl_makes_a_token_for_one_job(start_daemon, tmp_path):
    (tmp_path / "token").write_bytes(subprocess.check_output(["openssl", "rand", "-hex", "32"]))
    settings = "{interval: 200ms, socket: null, listen: '127.0.0.1:9783', token_file: token}"
    daemon = start_daemon(f"collectors: {{reports: {settings}}}\n{SINK}")
    eventually(lambda: "taking reports" in daemon.log)
    make = MAKE_TOKEN.replace("/etc/jobbus/reports.token", "token")
    send = OVER_TCP.replace("hub:", "127.0.0.1:") + " -s --noproxy '*' -w '%{http_code}'"

    def answer(token_of, job):
        script = f"JOB={token_of}; {make}; JOB={job}; {send}"
        return subprocess.check_output(["sh", "-c", script], cwd=tmp_path)

    assert answer("6_0", "6_1").endswith(b"401")
    assert answer("6_0", "6_0") == b"200"
    daemon.wait_for(lambda page: page.by("job_id", RATIO) == {"6_0": 0.25})
