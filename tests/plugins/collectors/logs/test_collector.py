import os
import threading
import time

import pytest
from msgspec.structs import replace

from jobbus.model import MAX_METERS
from jobbus.plugin import Duration, LogChunk, LogReader, LogStream, LogUnreadableError
from jobbus.plugin.mounts import Mount
from jobbus_plugins.collectors import logs as package
from jobbus_plugins.collectors.logs.server_pools import THREADS_PER_SERVER
from jobbus_plugins.common.scanner import Pattern
from tests.support.waiting import eventually

HALF = "#jobbus progress=1/2\n"
QUICK = Duration(0.3)


class Api(LogReader):
    def __init__(self, *streams, answer=lambda job, stream: HALF.encode()):
        self.named, self.answer, self.cursors = streams or [LogStream("out")], answer, []

    def streams(self, job):
        return self.named

    def read(self, job, stream, cursor, max_bytes, deadline):
        self.cursors.append(cursor)
        return LogChunk(self.answer(job, stream), (cursor or 0) + 1)


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({}, "123"),
        ({"users": "self"}, "1"),
        ({"users": ("b*", "self")}, "12"),
        ({"accounts": ("phys*",)}, "23"),
        ({"names": ("sim-*",)}, "23"),
        ({"names": ("sim-*",), "users": ("carol",)}, "3"),
    ],
)
def test_only_the_chosen_running_jobs_are_read(follow, settings, expected):
    logs, others = follow(Api(), **settings), {"uid": os.getuid() + 1, "account": "physics"}
    logs.lists(
        logs.job(1),
        logs.job(2, user="bob", name="sim-1", **others),
        logs.job(3, user="carol", template="sim-2", **others),
        logs.job(4, state="pending"),
        logs.job(5, state="completed"),
    )
    assert "".join(logs.poll()) == expected


def test_other_daemons_and_other_clusters_queues_are_left_alone(follow, caplog):
    logs = follow(Api(), timeout=QUICK)
    logs.lists(logs.job(1), cluster="beta")
    assert logs.poll() == {}
    assert "has given a queue of cluster `lab`" in caplog.text
    logs.lists(logs.job(1))
    logs.bench.snapshots[0] = replace(logs.bench.snapshots[0], relayed=True)
    assert logs.poll() == {}


def test_a_cursor_outlasts_a_gap_in_the_queue_but_not_a_requeue(follow):
    logs = follow(api := Api())
    logs.lists(logs.job(1))
    logs.poll()
    logs.bench.snapshots.clear()
    assert logs.poll() == {}
    for attempt in (0, 1):
        logs.lists(logs.job(1, attempt=attempt))
        logs.poll()
    assert api.cursors == [None, 1, None]


def test_a_part_of_a_job_has_meters_of_its_own_up_to_a_limit(follow):
    parts = [LogStream(f"pod-{it}", f"step-{it}", whole=False) for it in range(70)]
    logs = follow(Api(*parts[:40], LogStream("main"), *parts[40:]))
    logs.lists(logs.job(1))
    whole, *rest = logs.reports()["1"].meters
    assert whole.whole
    assert [(it.name, it.whole) for it in rest] == [
        (f"step-{it}/{whole.name}", False) for it in range(MAX_METERS - 1)
    ]
    assert logs.drops == {"too_many_streams": 7, "too_many_meters": 32}


def test_a_pattern_applies_to_the_jobs_that_it_names(follow):
    pattern = Pattern(regex=r"step (?P<done>\d+) of (?P<total>\d+)", jobs=("md-*",))
    logs = follow(Api(answer=lambda *_: b"step 3 of 8\n"), patterns=(pattern,))
    logs.lists(logs.job(1, name="md-1"), logs.job(2), logs.job(3, template="md-2"))
    assert logs.poll() == {"1": [(3, 8)], "3": [(3, 8)]}


def test_a_readers_failure_costs_only_that_job(follow):
    def answer(job, stream):
        if job.id == "1":
            raise LogUnreadableError("permission_denied", "no token")
        return HALF.encode() * (1 // (job.id != "2"))

    logs = follow(Api(answer=answer))
    logs.lists(*map(logs.job, (1, 2, 3)))
    assert logs.poll() == {"1": "permission_denied", "2": "failed", "3": [(1, 2)]}


def test_when_time_runs_out_the_next_poll_goes_on_from_there(follow, append, monkeypatch):
    logs, read, really_read = follow(), [], os.pread

    def spend_the_poll(*arguments):
        read.append(arguments)
        if len(read) % 2 == 0:
            logs.bench.context.deadline._end = 0
        return really_read(*arguments)

    for number in range(6):
        append(str(number), HALF)
    logs.lists(*(logs.job(number, str(number)) for number in range(6)))
    monkeypatch.setattr(os, "pread", spend_the_poll)
    earlier_threads = set(threading.enumerate())
    for expected in ("01", "23", "45", "01"):
        polled = logs.poll()
        assert "".join(it for it in polled if polled[it] != "timeout") in (expected, expected[0])
        eventually(lambda: earlier_threads.issuperset(threading.enumerate()))
    assert len(read) == 8


def test_a_dead_file_server_costs_only_its_own_logs(follow, append, tmp_path, monkeypatch, cleanup):
    mounts = [Mount(str(tmp_path / it), f"{it[0]}:/{it}", "nfs4") for it in ("a1", "a2", "b")]
    for folder in ("a1", "a2", "b", "home"):
        (tmp_path / folder).mkdir()
    (tmp_path / "home" / "scratch").symlink_to("../a1")
    on_dead = [
        f"{it}/{number}{it[0]}" for it in ("home/scratch", "a1", "a2") for number in range(5)
    ]
    healthy = ["b/out", "home/out"]
    for name in on_dead + healthy:
        append(name, HALF)
    revived, stuck, really_open = threading.Event(), [], os.open
    cleanup.callback(revived.set)

    def hang(path, *arguments):
        if os.path.realpath(path).startswith(str(tmp_path / "a")) and not revived.is_set():
            stuck.append(path)
            revived.wait()
        return really_open(path, *arguments)

    monkeypatch.setattr(package, "list_mounts", lambda: mounts)
    monkeypatch.setattr(os, "open", hang)
    logs = follow(timeout=Duration(0.5))
    logs.lists(*(logs.job(name, name) for name in on_dead + healthy))
    for _ in range(4):
        assert logs.poll() == dict.fromkeys(on_dead, "timeout") | {it: [(1, 2)] for it in healthy}
    assert logs.bench.context.deadline.remaining(), "it waited for the stuck threads again"
    assert len(stuck) == THREADS_PER_SERVER
    revived.set()
    eventually(lambda: logs.poll() == {it: [(1, 2)] for it in on_dead + healthy})


def test_one_users_many_logs_do_not_use_up_the_poll(follow):
    read = []

    def answer(job, stream):
        read.append(job.id)
        if len(read) % 5 == 0:
            logs.bench.context.deadline._end = 0
        return HALF.encode()

    logs = follow(Api(answer=answer))
    logs.lists(*(logs.job(it, user="eve") for it in range(400)), logs.job("bob's", user="bob"))
    logs.poll()
    assert "bob's" in read[:5]


def test_a_programs_own_log_is_followed_in_the_working_folder(logs, append):
    append("out", "Command line:\n  gmx mdrun -deffnm npt\n10000 steps,     20.0 ps.\n")
    append("npt.log", "   200   0.40000\n")
    logs.lists(logs.job(1, "out"))
    logs.poll()
    assert logs.poll() == {"1": [(200, 10000)]}
    append("npt.log", "   400   0.80000\n   6")
    logs.lists(logs.job(1, "out"))
    assert logs.poll() == {"1": [(400, 10000)]}


def test_a_total_at_the_head_of_a_long_log_is_found(follow, append):
    logs = follow(tail_bytes=1024)
    append("out", "  nstep = 25\n" + "energy\n" * 1000 + "Entering Dynamics: iteration = 3\n")
    logs.lists(logs.job(1, "out"))
    assert logs.poll() == {"1": [(3, 25)]}


@pytest.mark.parametrize(("age", "whole"), [(310, True), (3000, False)])
def test_a_bar_is_not_the_first_if_another_could_have_come_unseen(follow, append, age, whole):
    logs = follow(tail_bytes=1024)
    append("out", "noise\n" * 1000 + "\r 30%|###   | 300/1000 [05:00<11:40,  1.00it/s]")
    logs.lists(logs.job(1, "out", start_time=time.time() - age))
    assert [it.whole for it in logs.reports()["1"].meters] == [whole]
