"""The history in a real main loop."""

import json
import re
import shutil
import sqlite3
import time
from contextlib import closing
from pathlib import Path

import pytest

from jobbus.model import JobEnded, JobSummary
from jobbus.storage.history import History, Location
from tests.support.daemon import fetch, run_jobbus
from tests.support.history import accounted, all_runs, as_fact, store
from tests.support.jobs import job, queue
from tests.support.loops import Host
from tests.support.waiting import eventually

FORMATS = Path(__file__).parents[2] / "data" / "formats"


@pytest.fixture
def start(tmp_path, location, cleanup, caplog):
    caplog.set_level("INFO")

    def start(sinks="web: {listen: 0}"):
        caplog.clear()
        config = f"state_dir: {tmp_path}\nsinks: {{{sinks}}}"
        host = cleanup.enter_context(closing(Host(tmp_path, "hub", config)))
        host.url = eventually(lambda: re.findall(r"is at (\S+)", caplog.text) or False)[-1]
        return host

    return start


def answer(host, path, holds=lambda it: True):
    def fetched():
        host.turn()
        status, _, body = fetch(f"{host.url}api/v1/{path}")
        assert status == 200, body
        assert holds(json.loads(body))
        return json.loads(body)

    return eventually(fetched)


def test_where_the_page_is_served_a_history_is_kept_and_the_commands_find_it(start, location):
    host = start()
    host.publish(queue(job(1, "failed", gpus=2)))
    host.publish(as_fact(accounted(2, name="a,b")))
    answer(host, "history", lambda it: len(it["jobs"]) == 2)
    assert location.path.stat().st_mode & 0o077 == 0
    for command in ["history --name a,b", "report --by name,day --since 2026-01 --outcome failed"]:
        served = run_jobbus(*command.split(), "--csv", "--url", host.url)
        direct = run_jobbus(*command.split(), "--csv", "--database", location)
        assert served.stdout == direct.stdout
        assert served.stdout.count("\n") == 2, served.stderr
    assert answer(host, "events")["events"] == []


@pytest.mark.parametrize(
    ("query", "problem"),
    [
        ("report?by=colour", "must be one of user, account"),
        ("report?since=01/02/2026", "`since`: expected 2026-12-01"),
        ("history?outcome=fine", "must be one of completed"),
        ("history?user=%00", "has a NUL"),
    ],
)
def test_a_bad_query_is_explained(start, query, problem):
    status, _, body = fetch(f"{start().url}api/v1/{query}")
    assert (status, problem in body.decode()) == (400, True)


def test_imported_runs_give_a_running_job_its_finish_time(start, location):
    with closing(History(location)) as history:
        store(history, *(accounted(it, 1000 * it, 1000 * it + 400) for it in (1, 2, 3)))
    host, began = start(), time.time() - 100
    host.publish(queue(job(9, cpus=1, start_time=began), job(10, cpus=2, start_time=began)))
    known, other, *_ = answer(host, "jobs", lambda it: "'progress'" in str(it))["jobs"]
    assert (known["id"], known["progress_source"]) == ("9", "history")
    assert known["progress"] == pytest.approx(1 - known["remaining_seconds"] / 400, abs=0.01)
    assert "progress" not in other


def test_a_locked_database_holds_up_nothing_else_and_loses_nothing(start, location, monkeypatch):
    monkeypatch.setattr("jobbus.storage.history.databases.WAIT_SECONDS", 0.05)
    host = start()
    host.publish(queue(job(1)))
    answer(host, "report", lambda it: it["rows"] or host.problem == "")
    eventually(lambda: fetch(f"{host.url}api/v1/history")[0] == 200)
    with closing(sqlite3.connect(location.path, timeout=20)) as other:
        other.execute("BEGIN IMMEDIATE")
        host.publish(queue(job(1, "failed"), job(2)))
        host.turn()
        host.publish(queue(job(2)))
        answer(host, "jobs/2", lambda it: "database is locked" in host.problem)
    assert answer(host, "history", lambda it: it["jobs"])["jobs"][0]["outcome"] == "failed"
    assert not host.drops


def test_a_history_that_is_moved_is_filled_again_and_one_that_is_deleted_goes_on(start, tmp_path):
    host = start()
    host.publish(as_fact(accounted(1)))
    answer(host, "history", lambda it: it["jobs"])
    host.loop.tick(last=True)
    host.loop.sinks.join()
    host.close()
    host = start(f"history: {{database: {tmp_path}/moved}}, web: {{listen: 0}}")
    answer(host, "history", lambda it: it["jobs"])
    for path in tmp_path.glob("moved*"):
        path.unlink()
    host.publish(queue(job(2, "failed")))
    answer(host, "history", lambda it: [job["id"] for job in it["jobs"]] == ["2"])


def test_on_upgrade_it_is_filled_from_the_released_journal(start, location, tmp_path):
    shutil.copy(FORMATS / "1" / "state" / "journal.sqlite", tmp_path / "hub.sqlite")
    host = start()
    facts = host.facts()
    endings = {it.job_id: it for it in facts if isinstance(it, JobEnded)}
    summaries = {it.job_id: it for it in facts if isinstance(it, JobSummary)}
    total = sum(it.tasks for it in endings.values())
    answer(host, "report?by=cluster", lambda it: sum(row["jobs"] for row in it["rows"]) == total)
    assert summaries
    for job_id, summary in summaries.items():
        detail = answer(host, f"jobs/{job_id}")
        assert detail["job"]["outcome"] == endings[job_id].outcome
        assert detail["summary"].get("cpu_seconds") == summary.cpu_seconds
    with closing(History(Location(str(location)))) as history:
        ran = {it.job_id: it.run_seconds() for it in all_runs(history) if it.outcome}
    assert all(
        ran[id] == pytest.approx(it.run_seconds) for id, it in endings.items() if it.run_seconds
    )
