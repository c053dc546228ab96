"""Users' own jobs: from a hub elsewhere through munge, with no daemon, and under `exec`."""

import json
import re
import subprocess
from contextlib import closing

from tests.live.hosts import RemoteHost
from tests.live.slurm import SUITES, Slurm, database_sandbox
from tests.live.test_commands import Cluster
from tests.support.daemon import fetch
from tests.support.waiting import eventually

HUB = """
state_dir: state
collectors: {slurm: {interval: 1s, ttl: 30s, private: true}}
sinks:
  web: {listen: "0.0.0.0:9782", identify: munge}
  prometheus: {listen: 0}
"""
BUSY = """python3 -c 'import time
memory = b"x" * (200 << 20)
while True: time.sleep(0.01); sum(range(99999))'"""


def test_munge_shows_people_their_own_private_jobs_from_another_host(start_slurm, cleanup):
    slurm, login = start_slurm("22.05"), cleanup.enter_context(closing(RemoteHost(1)))
    sandbox, host = slurm.sandbox, f"{login.gateway}:9782"
    slurm.wait_for("RUNNING", slurm.submit("-J", "hers"), slurm.submit("-J", "his", user="bob"))
    sandbox.start_jobbus(HUB).wait_for(lambda page: page.total("jobbus_jobs") == 2)

    def seen_by(user):
        command = sandbox.command("jobbus", "top", "--json", "--url", f"http://{host}", user=user)
        done = subprocess.run([*login.enter, *command], capture_output=True, text=True, timeout=60)
        return [it["name"] for it in json.loads(done.stdout)["jobs"]]

    eventually(lambda: seen_by("root") == ["hers", "his"])
    assert [seen_by(it) for it in ("alice", "bob")] == [["hers"], ["his"]]

    def status(payload, credential=None, **headers):
        credential = credential or sandbox.run("munge", "-s", payload, user="alice").strip()
        headers["Authorization"] = f"Munge {credential}"
        return fetch(f"http://{host}/api/v1/jobs", headers)[0], credential

    accepted, used = status(f"jobbus {host}")
    assert (accepted, status("", used)[0]) == (200, 401)
    assert status("for Slurm")[0] == status("", "MUNGE:forged:")[0] == 401
    assert status("jobbus 192.0.2.99:9782", Host="192.0.2.99:9782")[0] == 401


def test_with_no_daemon_use_comes_from_sstat_and_ended_jobs_from_sacct(
    make_sandbox, release, tmp_path, cleanup
):
    database = release == "22.05" or database_sandbox(tmp_path, cleanup)
    settings = "JobAcctGatherType=jobacct_gather/linux\nMinJobAge=2"
    cluster = Cluster(slurm := Slurm(make_sandbox(SUITES[release]), release, settings, database))
    failed, others = (slurm.submit(script="exit 3", user=it) for it in ("alice", "bob"))
    busy = slurm.submit("-c2", "--mem=1G", script=BUSY)
    eventually(lambda: {failed, others}.isdisjoint(it for (it,) in slurm.queue("%i")), 120)

    def ask(*arguments):
        result = cluster.run(*arguments, "--json")
        assert result.returncode == 0, result.stderr
        return json.loads(result.stdout)

    def agrees():
        row = ask("job", busy)["job"]
        ps = slurm.run("ps", "-C", "python3", "-o", "pcpu=,rss=", "--sort=-rss").split()
        assert abs(row.get("cpu_ratio", 9) - float(ps[0]) / 200) < 0.05, (row, ps)
        assert abs(row["memory_ratio"] - int(ps[1]) / (1 << 20)) < 0.03

    eventually(agrees, 60)
    eventually(lambda: [it["id"] for it in ask("top", "-s", "failed")["jobs"]] == [failed], 90)
    assert ask("job", failed)["job"]["exit_code"] == 3
    assert cluster.run("job", others).returncode == 1
    finish = re.compile(r"Finish +[\d:]+, in \dm\d*s?, by its bar's own estimate, which is after")
    eventually(lambda: bool(finish.search(cluster.run("job", cluster.own).stdout)), 60)


def test_a_command_under_exec_shows_in_its_users_own_top_alone(make_sandbox):
    sandbox = make_sandbox()
    config = (
        "collectors: {reports: {socket: /lab/s, interval: 1s}}\nsinks: {web: {}, prometheus: {}}"
    )
    sandbox.start_jobbus(f"state_dir: state\n{config}").scrape()
    command = ["jobbus", "exec", "sh", "-c", "echo '#jobbus progress=1/4'; sleep 600"]
    running = sandbox.start("env", "JOBBUS_SOCKET=/lab/s", *command, user="alice")

    def seen_by(user):
        jobs = json.loads(sandbox.run("jobbus", "top", "--json", user=user))["jobs"]
        return [(it.get("name"), it.get("user"), it.get("progress")) for it in jobs]

    eventually(lambda: seen_by("alice") == [("sh", "alice", 0.25)], 30)
    assert seen_by("bob") == []
    running.stop()
    eventually(lambda: seen_by("alice") == [], 30)
