"""`jobbus report` against `sacct` and `sreport`, and hubs that share a PostgreSQL."""

import json
import re
import time
from collections import Counter, defaultdict

import pytest

from tests.live.nomad import task_group
from tests.live.postgres import Postgres
from tests.live.slurm import SUITES, Slurm, database_sandbox
from tests.live.test_accounting import PREEMPTION, a_day, gpus_of
from tests.support.daemon import run_jobbus
from tests.support.waiting import eventually

HOUR = 3600
IDS = ",".join(map(str, range(1, 40)))
COLUMNS = "JobID,User,State,Start,End,ElapsedRaw,CPUTimeRAW,AllocTRES"
OUTCOMES = {"COMPLETED": "completed", "FAILED": "failed", "CANCELLED": "cancelled"}


def zone_with_an_hour_that_starts_at(moment):
    """`sreport` knows only whole hours, so the zone is chosen to put one where it is wanted."""
    minutes, seconds = divmod(moment % HOUR, 60)
    return f"LAB0:{minutes}:{seconds}"


def in_seconds(text):
    """Read `report --json`."""
    return {
        row["user"]: {it: round(row[f"{it}_hours"] * HOUR) for it in ("cpu", "gpu")}
        for row in json.loads(text)["rows"]
        if row["cpu_hours"]
    }


def endings(text):
    return {
        (row["user"], name.removeprefix("jobs_")): count
        for row in json.loads(text)["rows"]
        for name, count in row.items()
        if name.startswith("jobs_") and count
    }


def sacct(slurm, *options):
    command = ["sacct", "-anPXD", "-o", COLUMNS, *options]
    lines = slurm.run("env", "SLURM_TIME_FORMAT=%s", *command).splitlines()
    return [dict(zip(COLUMNS.split(","), it.split("|"), strict=True)) for it in lines]


def seconds_in_sacct(slurm, since, until):
    held = defaultdict(Counter)
    for row in sacct(slurm, "-T", f"-Suts{since}", f"-Euts{until}"):
        gpu_seconds = gpus_of(row) * int(row["ElapsedRaw"])
        held[row["User"]].update(cpu=int(row["CPUTimeRAW"]), gpu=gpu_seconds)
    return {user: dict(it) for user, it in held.items() if it["cpu"]}


def endings_in_sacct(slurm):
    """By their ids, or it would leave out those that were never eligible."""
    counts = Counter()
    for name, row in {it["JobID"]: it for it in sacct(slurm, "-j", IDS)}.items():
        tasks = re.search(r"_\[(\d+)-(\d+)", name)
        outcome = OUTCOMES[row["State"].split()[0]]
        counts[row["User"], outcome] += int(tasks[2]) - int(tasks[1]) + 1 if tasks else 1
    return counts


def seconds_in_sreport(slurm, since, until):
    command = ["sreport", "-nP", "-tseconds", "--tres=cpu,gres/gpu", "cluster"]
    command += ["UserUtilizationByAccount", f"start=uts{since}", f"end=uts{until}"]
    held = defaultdict(lambda: {"cpu": 0, "gpu": 0})
    text = slurm.run("env", f"TZ={slurm.zone}", *command, "format=Login,TresName,Used")
    for user, resource, seconds in (it.split("|") for it in text.splitlines()):
        held[user][resource.removeprefix("gres/")] += int(seconds)
    # Unlike sacct, it counts the GPUs of a job that is suspended, though not its CPUs.
    for row in filter(gpus_of, sacct(slurm, "-T", f"-Suts{since}", f"-Euts{until}")):
        suspended = int(row["End"]) - int(row["Start"]) - int(row["ElapsedRaw"])
        held[row["User"]]["gpu"] -= gpus_of(row) * suspended
    return held


def unseen_jobs(slurm):
    """They come and go, and the controller forgets them."""

    def submit(*options, script="sleep 3"):
        return slurm.submit("--requeue", *options, script=script, user="bob")

    submit("--array=1-3", "--gres=gpu:1", "-J", "a|b\nc")
    submit("-c2", script="sleep 2; exit 3")
    submit("-n1", ":", "-n2")
    again, paused = submit("--gres=gpu:2", script="sleep 6"), submit(script="sleep 9")
    slurm.wait_for("RUNNING", again, paused)
    slurm.run("scontrol", "suspend", paused)
    time.sleep(2)
    slurm.run("scontrol", "requeue", again)
    slurm.run("scontrol", "resume", paused)
    slurm.run("scancel", "--name=long")
    eventually(lambda: not slurm.queue("%i"), 200)
    return again


def test_a_day_with_a_kill_and_an_outage_adds_up_as_in_sacct_and_sreport(
    make_sandbox, release, tmp_path, cleanup
):
    sandbox = make_sandbox(SUITES[release])
    database = release == "22.05" or database_sandbox(tmp_path, cleanup)
    cut = int(time.time()) + 35
    settings, zone = PREEMPTION + "MinJobAge=5", zone_with_an_hour_that_starts_at(cut)
    slurm = Slurm(sandbox, release, settings, database, zone=zone)
    sources = {9782: {}} | ({9783: {"url": slurm.serve_on_socket()}} if release != "22.05" else {})
    daemons = []

    def start():
        for port, source in sources.items():
            config = {"cluster": "site", "state_dir": f"state{port}"}
            config["collectors"] = {"slurm": {"interval": 1, "ttl": 30} | source}
            config["sinks"] = {"web": {"listen": port}, "prometheus": {"listen": 0}}
            (sandbox.folder / f"{port}.yaml").write_text(json.dumps(config))
            daemons.append(sandbox.start("jobbus", "run", "-c", f"{port}.yaml", user="monitor"))
            daemons[-1].wait_for(lambda page: page.value("jobbus_collector_up"))

    def kill():
        while daemons:
            daemons.pop().kill()

    start()
    slurm.submit("-J", "long", "-p", "cpu", "-c2", user="bob")
    a_day(slurm, 17, lambda: (kill(), start()))
    eventually(lambda: time.time() > cut + 1, 60)
    kill()
    requeued = unseen_jobs(slurm)
    start()

    since, until = cut - HOUR, cut + HOUR
    slurm.run("env", f"TZ={zone}", "sacctmgr", "-i", "rollup", f"uts{since}", f"uts{until}")
    sandbox.run("jobbus", "import", "--since", "1h", "--database", "imported.sqlite")
    saved = slurm.run("sacct", "-aDP", "-j", IDS, "-o", COLUMNS + ",Submit,NodeList")
    sandbox.run("jobbus", "import", "-", "--database", "saved.sqlite", stdin=saved.encode())

    def compare(*source):
        for period in [(since, cut), (cut, until), (since, until)]:
            options = ["--json", f"--since={period[0]}", f"--until={period[1]}", *source]
            text = sandbox.run("jobbus", "report", *options)
            # Accounting does not say when a job was suspended, only for how long.
            if "--url" in source or period == (since, until):
                assert in_seconds(text) == seconds_in_sacct(slurm, *period)
                assert "bob" in in_seconds(text)
            if "--url" in source and period != (since, until):  # which sreport would end at `cut`
                assert in_seconds(text) == seconds_in_sreport(slurm, *period)
        assert endings(text) == endings_in_sacct(slurm)
        detail = json.loads(sandbox.run("jobbus", "job", requeued, "--json", *source))
        assert [it.get("requeued") for it in detail["attempts"]] == [True, None]
        print(source, in_seconds(text), endings(text))

    for port in sources:
        eventually(lambda port=port: compare("--url", f"http://127.0.0.1:{port}"), 20)
    compare("--database", "imported.sqlite")
    compare("--database", "saved.sqlite")
    again = sandbox.run("jobbus", "import", "-c", "9782.yaml", "--since", "1h", user="monitor")
    assert "0 new, 0 changed" in again


def test_two_hubs_on_one_postgresql_give_the_figures_of_one_for_slurm_and_nomad(
    make_sandbox, start_nomad, start_daemon, tmp_path
):
    sandbox, nomad = make_sandbox(), start_nomad()
    slurm, postgres = Slurm(sandbox, "22.05", accounting=True), Postgres(sandbox)
    shared, alone = postgres.new_database("127.0.0.1"), tmp_path / "alone.sqlite"
    hubs = [
        start_daemon(
            f"bus: {{listen: 'tcp://127.0.0.1:{port}'}}\n"
            f"sinks: {{history: {{database: '{database}'}}, prometheus: {{listen: 0}}}}",
            f"hub{port}",
        )
        for port, database in [(7001, shared), (7002, shared), (7003, alone)]
    ]
    poller = {
        "state_dir": "state",
        "bus": {"connect": [f"tcp://127.0.0.1:{port}" for port in (7001, 7002, 7003)]},
        "collectors": {
            "slurm": {"interval": 1},
            "nomad": {"address": nomad.url, "token": nomad.token, "interval": 1, "cluster": "n"},
        },
    }
    sandbox.start_jobbus(json.dumps(poller), user="root")
    for hub in hubs:
        hub.wait_for(lambda page: page.total("jobbus_collector_up") == 2)

    def work(name):
        nomad.submit(name, task_group("sleep 3"))
        jobs = slurm.submit("--gres=gpu:2", script="sleep 3"), slurm.submit(script="sleep 2")
        slurm.wait_for("COMPLETED", *jobs)
        nomad.wait_for(name, "complete")

    work("before")
    postgres.stop()
    work("while-it-is-down")
    for hub in hubs[:2]:
        page = hub.wait_for(lambda page: page.total("jobbus_jobs_ended_total") == 6)
        assert page.by("sink", "jobbus_sink_up") == {"prometheus": 1}
    postgres.start()

    def compare():
        one, two = (
            run_jobbus("report", "--by", "cluster,user", "--json", "--database", it).stdout
            for it in (alone, shared)
        )
        assert one == two
        rows = {row["cluster"]: row for row in json.loads(two)["rows"]}
        assert [rows[it]["jobs_completed"] for it in ("default", "n")] == [4, 2]
        now = int(time.time())
        assert in_seconds(two)["alice"] == seconds_in_sacct(slurm, now - HOUR, now)["alice"]

    eventually(compare, 40)
    ran = json.loads(run_jobbus("history", "--cluster=n", "--json", "--database", shared).stdout)
    for job in ran["jobs"]:
        (allocation,) = nomad.job(job["name"], "/allocations")
        assert allocation["ClientStatus"] == "complete"
        assert job["run_seconds"] == pytest.approx(3, abs=1)
