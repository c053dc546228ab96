import sqlite3
from contextlib import closing

import pytest

from jobbus.storage.journal_file import FORMAT_VERSION, JournalError
from jobbus.storage.state_dir import JOURNAL_FILE, open_journal
from tests.support.jobs import job, queue


def opened(folder, max_facts=100):
    return open_journal(folder, max_facts, lambda count: None)


def test_state_facts_and_cursors_outlive_the_process(tmp_path):
    with opened(tmp_path) as journal:
        assert journal.cursor("log") == 0
        journal.commit({"p": {("m", "b"): b"1", ("m", "a"): b"2", ("m", "c"): b"3"}}, {"x": b"X"})
        journal.commit({"p": {("m", "b"): b"4", ("m", "c"): None}}, {"x": b"again", "y": b"Y"})
        journal.advance("log", 1)
    with opened(tmp_path) as journal:
        assert list(journal.load("p", "m").items()) == [("b", b"4"), ("a", b"2")]
        assert journal.facts_after(journal.cursor("log"), 9) == [(2, b"Y")]
        assert journal.cursor("newcomer") == 2


def test_it_keeps_only_the_newest_facts(tmp_path):
    with opened(tmp_path, max_facts=2) as journal:
        for name in "abc":
            journal.commit({}, {name: name.encode()})
        assert journal.facts_after(0, 9) == [(2, b"b"), (3, b"c")]


def test_one_daemon_holds_the_folder(tmp_path):
    with opened(tmp_path), pytest.raises(JournalError, match="another jobbus"), opened(tmp_path):
        pass


def test_a_newer_format_is_refused_and_left_alone(tmp_path):
    with closing(sqlite3.connect(tmp_path / JOURNAL_FILE)) as db:
        db.execute(f"PRAGMA user_version = {FORMAT_VERSION + 1}")
    before = (tmp_path / JOURNAL_FILE).read_bytes()
    with pytest.raises(JournalError, match="upgrade jobbus"), opened(tmp_path):
        pass
    assert (tmp_path / JOURNAL_FILE).read_bytes() == before


def test_a_damaged_file_is_set_aside_and_reported(tmp_path, caplog):
    (tmp_path / JOURNAL_FILE).write_bytes(b"rubbish" * 100)
    with opened(tmp_path) as journal:
        journal.commit({}, {"x": b"X"})
    (aside,) = tmp_path.glob("*.damaged-*")
    assert aside.read_bytes() == b"rubbish" * 100
    assert aside.name in caplog.text


def test_counters_wait_while_the_journal_cannot_be_written(make_rig):
    rig = make_rig(on_disk=True)
    rig.tick(queue())
    rig.journal._db.execute("PRAGMA query_only = ON")
    page = rig.tick(queue(job(1)), failing=["journal"])
    assert (page.total("jobbus_jobs"), page.total("jobbus_jobs_started_total")) == (1, 0)
    rig.journal._db.execute("PRAGMA query_only = OFF")
    assert rig.tick().total("jobbus_jobs_started_total") == 1
    assert len(rig.facts()) == 2


def test_facts_past_the_limit_wait_for_a_healthy_reader_and_for_no_other(tmp_path):
    with opened(tmp_path, max_facts=2) as journal:
        journal.cursor("log")
        journal.commit({}, dict.fromkeys("abcde", b"frame"))
        journal.advance("log", 1)
        journal.commit({}, {"f": b"frame"})
        assert list(dict(journal.facts_after(0, 9))) == [2, 3, 4, 5, 6]
        journal.set_healthy("log", False)
        journal.commit({}, {"g": b"frame"})
        assert list(dict(journal.facts_after(0, 9))) == [6, 7]


def test_it_is_closed_to_other_accounts_even_if_it_was_not(tmp_path):
    tmp_path.chmod(0o755)
    for _ in range(2):
        with opened(tmp_path) as journal:
            journal.commit({}, {"x": b"X"})
            assert {it.stat().st_mode & 0o777 for it in tmp_path.glob("journal*")} == {0o600}
        (tmp_path / JOURNAL_FILE).chmod(0o644)
