import os
import random
import socket
import time

import pytest
from hypothesis import given
from hypothesis import strategies as st

from jobbus_plugins.collectors.logs.settings import LogsSettings
from jobbus_plugins.common import owned_files as files


def marker(done, total=100):
    return f"#jobbus progress={done}/{total}\n"


def bar(done, clock):
    return f"\rtrain: {done:3}%|###       | {done}/100 [{clock}<09:00,  1.00it/s]"


def test_a_growing_file_is_followed_across_a_torn_line(logs, append):
    append("out", marker(1))
    logs.lists(logs.job(1, "out"))
    assert logs.poll() == {"1": [(1, 100)]}
    append("out", "#jobbus progress=2/1")
    assert logs.poll() == {"1": [(1, 100)]}
    append("out", "00\n")
    assert logs.poll() == logs.poll() == {"1": [(2, 100)]}
    assert not logs.drops


@pytest.mark.parametrize("how", ["renamed", "shorter", "same size", "longer", "with a hole"])
def test_a_file_that_is_written_anew_is_read_anew(logs, append, tmp_path, how):
    path = tmp_path / "out"
    append("out", marker(10) + "old words\n")
    logs.lists(logs.job(1, "out"))
    logs.poll()
    if how == "renamed":
        path.rename(tmp_path / "out.1")
    filler = {"same size": "new words\n", "longer": "new words\n" * 9}.get(how, "")
    path.write_text(("\0" * 40 + "\n") * (how == "with a hole") + marker(20) + filler)
    assert logs.poll() == {"1": [(20, 100)]}
    append("out", marker(30))
    assert logs.poll() == {"1": [(30, 100)]}


@given(st.lists(st.binary(max_size=200), min_size=1, max_size=8))
def test_reads_of_a_growing_file_add_up_to_it(tmp_path_factory, pieces):
    path, position, read = tmp_path_factory.mktemp("log") / "out", None, b""
    for piece in pieces:
        with path.open("ab") as file:
            file.write(piece)
        with files.OwnedFile(str(path), os.getuid()) as file:
            chunk = files.read_on(file, position, 200)
        assert chunk.continues == (position is not None)
        position, read = chunk.cursor, read + chunk.data
    assert read == b"\n" + path.read_bytes()


def test_of_a_line_of_100_megabytes_only_the_end_is_read(logs, append, tmp_path, monkeypatch):
    append("out", marker(1))
    logs.lists(logs.job(1, "out"))
    logs.poll()
    os.truncate(tmp_path / "out", 100 << 20)
    append("out", random.Random(1).randbytes(5000) + b"\n" + marker(2).encode())
    asked, pread = [], os.pread
    monkeypatch.setattr(os, "pread", lambda *args: asked.append(args[1]) or pread(*args))
    assert logs.poll() == {"1": [(2, 100)]}
    assert asked == [65536]
    assert logs.drops == {"output_skipped": 1}


def test_only_regular_files_of_the_jobs_user_are_opened(logs, append, tmp_path, monkeypatch):
    append("real", marker(1))
    append("others", marker(1))
    append("nobodys", marker(1))
    (tmp_path / "link").symlink_to("real")
    (tmp_path / "folder").mkdir()
    os.mkfifo(tmp_path / "fifo")
    monkeypatch.chdir(tmp_path)
    with socket.socket(socket.AF_UNIX) as bound:
        bound.bind("socket")
    odd = ["link", "folder", "fifo", "socket"]
    logs.lists(
        *(logs.job(name, name) for name in [*odd, "missing", "nul\0"]),
        logs.job("others", "others", uid=os.getuid() + 1),
        logs.job("nobodys", "nobodys", uid=None),
    )
    flags, really_open = [], os.open
    monkeypatch.setattr(os, "open", lambda *args: flags.append(args[1]) or really_open(*args))
    expected = dict.fromkeys(odd, "not_regular") | {"missing": "not_found", "nul\0": "failed"}
    expected |= {"others": "wrong_owner", "nobodys": "wrong_owner"}
    assert logs.poll() == logs.poll() == expected
    assert {each & os.O_PATH for each in flags} == {os.O_PATH}
    assert logs.drops == {"not_regular": 4, "wrong_owner": 2, "not_found": 1, "failed": 1}


def test_meters_are_listed_only_while_their_file_can_be_read(logs, append, tmp_path):
    append("out", marker(1))
    logs.lists(logs.job(1, "out", "never-written"))
    assert logs.poll() == {"1": [(1, 100)]}
    assert logs.reports()["1"].problem == "not_found"
    (tmp_path / "out").rename(tmp_path / "away")
    assert logs.poll() == {"1": "not_found"}
    (tmp_path / "away").rename(tmp_path / "out")
    assert logs.poll() == {"1": [(1, 100)]}


@pytest.mark.parametrize("watched", [True, False])
def test_a_requeued_job_does_not_inherit_from_its_appended_file(logs, append, watched):
    append("out", "#jobbus progress=80/100 meter=old\n")
    if watched:
        logs.lists(logs.job(1, "out"))
        assert logs.poll() == {"1": [(80, 100)]}
    append("out", "#jobbus progress=81/100 meter=old\nstarting again\n")
    logs.lists(logs.job(1, "out", attempt=1))
    assert logs.poll() == {}
    append("out", marker(2))
    assert logs.poll() == {"1": [(2, 100)]}


@pytest.mark.parametrize(("mode", "expected"), [("a", {}), ("w", {"2": [(5, 100)]})])
def test_the_next_job_in_a_file_has_it_all_only_if_it_was_emptied(logs, tmp_path, mode, expected):
    (tmp_path / "out").write_text(marker(80))
    logs.lists(logs.job(1, "out"))
    logs.poll()
    with (tmp_path / "out").open(mode) as file:
        file.write(marker(5))
    logs.lists(logs.job(2, "out"))
    assert logs.poll() == expected


def test_what_is_older_than_the_job_is_not_its_own(logs, append, tmp_path):
    append("untouched", marker(80))
    os.utime(tmp_path / "untouched", (0, time.time() - 60))
    append("appended", bar(80, "2:00:00") + "\nstarting\n")
    append("own", bar(20, "00:20"))
    logs.lists(*(logs.job(name, name) for name in ("untouched", "appended", "own")))
    assert logs.poll() == {"own": [(20, 100)]}


def test_a_file_that_two_jobs_write_gives_neither_a_whole_figure(logs, append):
    append("out", marker(1))
    logs.lists(logs.job(1, "out"), logs.job(2, "out"))
    meters = [meter for each in logs.reports().values() for meter in each.meters]
    assert [(it.name.split("/")[0], it.whole) for it in meters] == [("shared", False)] * 2


def test_a_progress_file_may_be_rewritten_in_place_or_appended_to(follow, tmp_path):
    logs, path = follow(progress_file="{user}-{id}.progress"), tmp_path / "alice-1.progress"
    logs.lists(logs.job(1))
    assert logs.poll() == {}
    for text, done in [
        ("1/9\n", 1),
        ("2/9\n", 2),
        ("", 2),
        ("3/9", 3),
        ("3/9\n" * 99 + "4/9\n", 4),
    ]:
        path.write_text(text)
        assert logs.poll() == {"1": [(done, 9)]}
    (meter,) = logs.reports()["1"].meters
    assert (meter.source, meter.whole) == ("report", True)
    assert not logs.drops


@pytest.mark.parametrize("text", ["2026/12/25\n", "1/2\nword\n", "at 1/2\n", "1" * 999 + "/2"])
def test_a_last_line_that_is_not_a_fraction_gives_nothing(follow, tmp_path, text):
    logs = follow(progress_file="progress")
    (tmp_path / "progress").write_text(text)
    logs.lists(logs.job(1))
    assert logs.poll() == {}


def test_an_earlier_runs_progress_file_counts_once_it_is_written_again(follow, tmp_path):
    logs, path = follow(progress_file="progress"), tmp_path / "progress"
    path.write_text("8/9\n")
    os.utime(path, (0, 1000))
    logs.lists(logs.job(1))
    assert logs.poll() == logs.poll() == {}
    path.write_text("1/9\n")
    os.utime(path, (0, 1001))  # by a file server whose clock is behind
    assert logs.poll() == {"1": [(1, 9)]}


@pytest.mark.parametrize("pattern", ["{job}", "{}", "{id:9}", "{name.title}", "{id"])
def test_a_bad_progress_file_pattern_is_refused(pattern):
    with pytest.raises(ValueError, match=r"placeholders of `progress_file`|expected '\}'"):
        LogsSettings(progress_file=pattern)


def test_a_job_that_appends_to_an_older_file_does_not_take_its_progress(logs, append, tmp_path):
    append("out", "#jobbus progress=9/10\n")
    started = time.time() + 60
    os.utime(tmp_path / "out", (started + 1, started + 1))  # it has printed since
    logs.lists(logs.job(1, "out", start_time=started))
    assert not logs.poll().get("1")
    append("out", "#jobbus progress=1/10\n")
    assert logs.poll() == {"1": [(1, 10)]}
