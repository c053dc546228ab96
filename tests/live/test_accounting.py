"""A seeded day on a real Slurm, against what its accounting says of it."""

import json
import random
import re
import time
from collections import Counter

import pytest

from tests.live.slurm import SUITES, Slurm, database_sandbox
from tests.support.daemon import read_json_lines
from tests.support.waiting import eventually

PREEMPTION = """
PreemptType=preempt/partition_prio
PreemptMode=REQUEUE
PartitionName=urgent Nodes=gpu01 PriorityTier=10 PreemptMode=OFF
"""
COLUMNS = "JobID,State,Submit,Eligible,Start,End,ElapsedRaw,AllocTRES,NodeList"
OUTCOMES = {"COMPLETED": "completed", "FAILED": "failed", "CANCELLED": "cancelled"}
POLL_SECONDS = 1


def a_day(slurm, seed, *more_steps):
    """Return the job that was preempted. Slurm keeps a requeued job waiting for a few seconds."""
    dice = random.Random(seed)

    def submit(*options, seconds=None, status=0, node="gpu02"):
        script = f"sleep {seconds or dice.randint(2, 6)}; exit {status}"
        return slurm.submit("-w", node, "--requeue", *options, script=script)

    def one_gpu(**how):
        return submit("--gres=gpu:1", **how)

    victim = submit("--gres=gpu:4", seconds=12, node="gpu01")
    slurm.wait_for("RUNNING", victim)

    def hold():
        held = submit("--hold")
        time.sleep(dice.randint(1, 3))
        slurm.run("scontrol", "release", held)

    def interrupt(*verbs):
        slurm.wait_for("RUNNING", job := one_gpu(seconds=9))
        for verb in verbs:
            time.sleep(dice.randint(2, 3))
            slurm.run(*verb.split(), job)

    steps = [
        hold,
        lambda: one_gpu(status=3),
        lambda: submit(f"--dependency=afterany:{one_gpu()}"),
        lambda: submit("--array=0-3%2", "--gres=gpu:1", seconds=2),
        lambda: interrupt("scontrol requeue"),
        lambda: interrupt("scontrol suspend", "scontrol resume"),
        lambda: interrupt("scancel"),
        *more_steps,
    ]
    dice.shuffle(steps)
    time.sleep(3)
    submit("-p", "urgent", "--gres=gpu:4", seconds=3, node="gpu01")
    waiting = submit("--hold", "--array=1-20")
    for step in steps:
        step()
    slurm.run("scancel", waiting)
    eventually(lambda: not slurm.run("squeue", "-hu", "alice").strip(), 150)
    return victim


def attempts(slurm):
    text = slurm.run(
        "env",
        "SLURM_TIME_FORMAT=%s",
        "sacct",
        "-anPXD",
        "-j",
        ",".join(map(str, range(1, 40))),
        "-o",
        COLUMNS,
    )
    return [dict(zip(COLUMNS.split(","), it.split("|"), strict=True)) for it in text.splitlines()]


def gpus_of(row):
    return int(found[1]) if (found := re.search(r"gres/gpu=(\d+)", row["AllocTRES"])) else 0


def test_a_random_day_adds_up_as_in_sacct(make_sandbox, release, tmp_path, cleanup):
    sandbox = make_sandbox(SUITES[release])
    database = release == "22.05" or database_sandbox(tmp_path, cleanup)
    slurm = Slurm(sandbox, release, settings=PREEMPTION, accounting=database)
    config = {
        "collectors": {"slurm": {"interval": POLL_SECONDS, "ttl": 30, "collect": "jobs"}},
        "sinks": {"prometheus": {}, "json": {"path": "facts.jsonl"}},
        "state_dir": "state",
    }
    (sandbox.folder / "day.yaml").write_text(json.dumps(config))
    daemon = sandbox.start("jobbus", "run", "-c", "day.yaml", user="monitor")
    daemon.wait_for(
        lambda page: page.select("jobbus_jobs_ended_total") or page.value("jobbus_collector_up")
    )
    victim = a_day(slurm, seed=15)

    def compare():
        rows, page = attempts(slurm), daemon.scrape()
        facts = read_json_lines(sandbox.folder / "facts.jsonl")
        ran = [it for it in rows if it["NodeList"] != "None assigned"]
        last = {it["JobID"]: it for it in rows}
        endings = Counter()
        for name, row in last.items():
            tasks = re.search(r"_\[(\d+)-(\d+)", name)
            endings[OUTCOMES.get(row["State"].split()[0])] += (
                int(tasks[2]) - int(tasks[1]) + 1 if tasks else 1
            )
        assert page.by("outcome", "jobbus_jobs_ended_total") == endings
        assert page.total("jobbus_jobs_started_total") == len(ran)
        assert page.total("jobbus_jobs_requeued_total") == len(rows) - len(last) == 2
        causes = {it["job_id"]: it["cause"] for it in facts if it["type"] == "job_requeued"}
        assert (causes.pop(victim), *causes.values()) == ("preempted", "requested")

        def by_attempt(kinds, field):
            chosen = sorted(
                (it for it in facts if it["type"] in kinds and field in it),
                key=lambda it: (it["job_id"], it["attempt"]),
            )
            return [it[field] for it in chosen]

        ran.sort(key=lambda it: (it["JobID"], int(it["Start"])))
        waits = [int(it["Start"]) - int(it["Submit"]) for it in ran]
        eligible = [int(it["Start"]) - int(it["Eligible"]) for it in ran]
        elapsed = [int(it["ElapsedRaw"]) for it in ran]
        within_a_poll = {"abs": POLL_SECONDS}
        assert by_attempt(["job_started"], "wait_seconds") == pytest.approx(waits, **within_a_poll)
        assert by_attempt(["job_started"], "eligible_wait_seconds") == pytest.approx(
            eligible, **within_a_poll
        )
        assert by_attempt(["job_ended", "job_requeued"], "run_seconds") == pytest.approx(
            elapsed, **within_a_poll
        )
        held = sum(gpus_of(row) * seconds for row, seconds in zip(ran, elapsed, strict=True))
        counted = page.total("jobbus_account_gpu_allocated_seconds_total")
        print(
            f"{len(ran)} attempts, {dict(endings)}; GPU-seconds {counted:.1f}, and {held} in sacct"
        )
        # The preempted job's 4 GPUs count until the next poll, and sacct rounds its end down.
        assert counted == pytest.approx(held, abs=4 * (POLL_SECONDS + 1))

    eventually(compare, 20)
