"""Races and faults of `format: text`, which a real squeue cannot be made to show."""

import json
import sys

import pytest

from jobbus.model import Queue
from jobbus.plugin import PluginError
from jobbus_plugins.collectors.slurm import SlurmCollector, listing
from tests.support.fake_slurm import FakeSlurm

SQUEUE = """
import json, os, sys
scene = json.load(open(sys.argv[1]))
if "--json" not in sys.argv:
    for job in scene["lines"]:
        fields = (it.split(":") for it in os.environ["SQUEUE_FORMAT2"].split(","))
        print("".join(job.get(name, "N/A") + mark for name, mark in fields))
else:
    print(*sys.argv[4:], file=open(sys.argv[1] + ".asked", "a"))
    print(json.dumps({"jobs": scene["records"]}))
"""


def line(raw_id, state, **more):
    common = {"arrayjobid": str(raw_id), "reason": "None", "restartcnt": "0", "timelimit": "5:00"}
    return common | {"jobid": str(raw_id), "state": state, "nodelist": ""} | more


def record(raw_id, state, **more):
    return {"job_id": raw_id, "job_state": [state], "nodes": "n1"} | more


@pytest.fixture
def slurm(tmp_path):
    return FakeSlurm(tmp_path)


@pytest.fixture
def poll(slurm, tmp_path, open_plugin):
    """Return the queue, and the filters of each call for JSON."""
    scene, asked = tmp_path / "scene", tmp_path / "scene.asked"
    (tmp_path / "squeue.py").write_text(SQUEUE)
    slurm.script("squeue", f'exec {sys.executable} -S {tmp_path}/squeue.py {scene} "$@"')
    bench = open_plugin(SlurmCollector, bin_dir=slurm.folder, collect=("jobs",), format="text")

    def once(lines, records=()):
        scene.write_text(json.dumps({"lines": lines, "records": records}))
        asked.write_text("")
        return bench.collect()[Queue], asked.read_text().splitlines()

    return once


def states(queue):
    return {job.id: job.state for job in queue.jobs}


def test_json_is_asked_only_for_a_job_that_has_run_and_only_once(poll):
    lines = [line(1, "RUNNING"), line(2, "PENDING", name="\na|b\n")]
    first, asked = poll(lines, [record(1, "RUNNING")])
    assert states(first) == {"1": "running", "2": "pending"}
    assert asked == ["--states=all --jobs=1,1"]
    assert {(it.name, it.time_limit) for it in first.jobs} == {("\na|b\n", 300), ("", None)}
    again, asked = poll(lines)
    assert (set(again.jobs), asked) == (set(first.jobs), [])


def test_a_group_that_the_host_does_not_know_has_no_name_as_in_json(poll):
    groups = enumerate(["1001", "physics"], 1)
    queue, _ = poll([line(it, "PENDING", groupname=name, groupid="1001") for it, name in groups])
    assert [(job.group, job.gid) for job in queue.jobs] == [("", 1001), ("physics", 1001)]


def test_a_job_that_moves_on_between_the_calls_is_shown_as_it_is_and_asked_for_again(poll):
    queue, _ = poll([line(1, "RUNNING")], [record(1, "SUSPENDED")])
    assert states(queue) == {"1": "suspended"}
    queue, _ = poll([line(1, "RUNNING")], [record(1, "RUNNING")])
    assert states(queue) == {"1": "running"}


def test_a_job_that_is_gone_by_the_second_call_does_not_vanish(poll):
    queue, _ = poll([line(7, "RUNNING", arrayjobid="5", arraytaskid="2")])
    assert queue.unreadable == ("7", "5")


def test_a_task_that_leaves_its_group_between_the_calls_is_kept(poll):
    records = [
        record(5, "PENDING", array_job_id=5, array_task_string="2-9"),
        record(6, "RUNNING", array_job_id=5, array_task_id=1),
    ]
    queue, _ = poll([line(5, "PENDING", arraytaskid="1-9")], records)
    assert states(queue) == {"5_[2-9]": "pending", "5_1": "running"}


def test_many_jobs_are_asked_for_by_state(poll, monkeypatch):
    monkeypatch.setattr(listing, "_MAX_IDS", 2)
    lines = [line(1, "RUNNING"), line(2, "FAILED"), line(3, "RUNNING")]
    _, asked = poll(lines, [record(1, "RUNNING"), record(2, "FAILED")])
    assert asked == ["--states=FAILED,RUNNING", "--states=all --jobs=3,3"]


@pytest.mark.parametrize("script", ["echo nonsense", 'printf "PENDING${SQUEUE_FORMAT2#*:}"'])
def test_a_listing_that_is_not_as_asked_fails_the_poll(slurm, poll, script):
    slurm.script("squeue", script)
    with pytest.raises(PluginError, match="not as asked") as failure:
        poll([])
    assert "|" not in str(failure.value)


@pytest.mark.parametrize(
    ("version", "uses_text"),
    [("slurm 24.05.0", False), ("slurm-wlm 24.05.1", True), ("slurm 26.05.3", True), ("?", False)],
)
def test_auto_goes_by_the_release(slurm, open_plugin, version, uses_text):
    script = f"""case $1 in --version) echo '{version}';; --json) echo '{{"jobs": [{{
        "job_id": 1, "job_state": "PENDING"}}]}}';; esac"""
    (slurm.folder / "squeue").write_text(f"#!/bin/sh\n{script}\n")
    queue = open_plugin(SlurmCollector, bin_dir=slurm.folder, collect=("jobs",)).collect()[Queue]
    assert len(queue.jobs) == (not uses_text)
