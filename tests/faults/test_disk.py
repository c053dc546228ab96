"""A real file system that is full or read-only: a small tmpfs in the test's own mount namespace."""

import json
import shlex
import subprocess
from contextlib import closing

import pytest

from jobbus.storage.journal import Journal, JournalError
from tests.faults.site import ENDED
from tests.support.daemon import JOBBUS, RunningDaemon


class Disk:
    def __init__(self, folder, cleanup):
        self.path, self._cleanup = folder / "disk", cleanup
        self.path.mkdir()
        script = f"mount -t tmpfs -o size=4m tmpfs {self.path} && echo mounted && exec cat"
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        holder = subprocess.Popen(["unshare", "--mount", "sh", "-c", script], **pipes)
        assert cleanup.enter_context(holder).stdout.readline() == b"mounted\n"
        self._enter = ["nsenter", f"--mount=/proc/{holder.pid}/ns/mnt"]

    def shell(self, script):
        command = [*self._enter, "sh", "-c", f"cd {self.path} && {script}"]
        return subprocess.run(command, check=True, capture_output=True, timeout=30).stdout

    def fill(self):
        self.shell("! head -c 8M /dev/zero >filler")

    def make_read_only(self):
        self.shell(f"mount -o remount,ro {self.path}")

    def start_daemon(self, config, state_dir=None):
        path = self.path.with_name("jobbus.yaml")
        path.write_text(f"state_dir: {state_dir or self.path / 'state'}\n{config}")
        command = [*self._enter, *JOBBUS, "run", "-c", path]
        daemon = RunningDaemon(command, path.with_suffix(".log"))
        self._cleanup.callback(daemon.kill)
        return daemon

    @property
    def sinks(self):
        return f"json: {{path: {self.path}/events}}, record: {{path: {self.path}/recordings}}"

    def endings(self):
        lines = map(json.loads, self.shell("grep 'job_ended.*}$' events").splitlines())
        return len({line["id"] for line in lines})


@pytest.fixture
def disk(tmp_path, cleanup):
    return Disk(tmp_path, cleanup)


def test_counters_wait_on_a_full_disk_and_none_is_lost(site, disk):
    daemon = disk.start_daemon(site.config(disk.sinks))
    site.counted_by(daemon)
    disk.fill()
    site.fail_jobs(50)
    page = daemon.wait_for(lambda page: page.value("jobbus_journal_up") == 0)
    assert page.total(ENDED) == 0
    polled = "jobbus_collector_last_success_timestamp_seconds"
    daemon.wait_for(lambda later: later.value(polled) > page.value(polled))
    assert "disk is full" in daemon.log

    disk.shell("rm filler")
    site.counted_by(daemon)
    daemon.wait_for(lambda page: page.value("jobbus_journal_up") == 1)
    assert daemon.stop() == 0
    assert disk.endings() == 50
    assert b"damaged" not in disk.shell("ls state")
    site.counted_by(disk.start_daemon(site.config()))


@pytest.mark.parametrize(
    ("spoil", "cause", "remedy"),
    [
        (Disk.fill, "No space left", "rm filler"),
        (Disk.make_read_only, "Read-only", "mount -o remount,rw ."),
    ],
    ids=["full", "read-only"],
)
def test_sinks_on_such_a_disk_wait_for_it(site, disk, tmp_path, spoil, cause, remedy):
    spoil(disk)
    daemon = disk.start_daemon(site.config(disk.sinks), state_dir=tmp_path / "state")
    site.counted_by(daemon)
    site.fail_jobs(3)
    site.counted_by(daemon)
    daemon.wait_for(lambda page: page.by("sink", "jobbus_sink_up") == {"prometheus": 1})
    assert daemon.log.count(cause) >= 2
    disk.shell(remedy)
    assert daemon.stop() == 0
    assert disk.endings() == 3


@pytest.mark.parametrize("spoil", [Disk.fill, Disk.make_read_only], ids=["full", "read-only"])
def test_it_does_not_start_on_such_a_disk_and_leaves_its_state_alone(site, disk, tmp_path, spoil):
    with closing(Journal(str(tmp_path / "journal.sqlite"), 10, print)) as journal:
        journal.commit({}, {"id": b"frame"})
    disk.shell("mkdir state && cp ../journal.sqlite state")
    spoil(disk)
    daemon = disk.start_daemon(site.config())
    assert daemon.process.wait(30) == 1
    assert f"cannot use {disk.path}/state" in daemon.log
    assert "Traceback" not in daemon.log
    disk.shell("cmp ../journal.sqlite state/journal.sqlite")


def test_jobs_that_pass_while_nothing_can_be_saved_leave_nothing_waiting(tmp_path):
    with closing(Journal(str(tmp_path / "journal.sqlite"), 10, lambda count: None)) as journal:
        journal.commit({"p": {("jobs", "0"): b"known"}}, {})
        journal._db.execute("PRAGMA query_only = ON")
        for number in range(100):
            changes = {("jobs", str(number)): None, ("jobs", str(number + 1)): b"known"}
            with pytest.raises(JournalError, match="readonly"):
                journal.commit({"p": changes}, {str(number): b"frame"})
        assert (len(journal._unsaved_state["p"]), len(journal._unsaved_facts)) == (2, 10)
        journal._db.execute("PRAGMA query_only = OFF")
        journal.commit({}, {})
        assert journal.load("p", "jobs") == {"100": b"known"}


def test_a_stop_on_a_full_disk_says_what_is_lost_and_fails(site, disk):
    daemon = disk.start_daemon(site.config())
    site.counted_by(daemon)
    disk.fill()
    site.fail_jobs(600)
    daemon.wait_for(lambda page: page.value("jobbus_journal_up") == 0)
    assert daemon.stop() == 1
    assert "not saved: 600 job_ended, from default/slurm/2/" in daemon.log
    assert "not saved: the latest state of lifecycle" in daemon.log


def test_json_lines_stay_whole_while_a_full_disk_is_freed_bit_by_bit(site, disk, tmp_path):
    disk.fill()
    sink = f"json: {{path: {disk.path}/events}}"
    for _ in range(3):  # each stop makes the sink try at once
        daemon = disk.start_daemon(site.config(sink), state_dir=tmp_path / "state")
        site.counted_by(daemon)
        site.fail_jobs(100)
        site.counted_by(daemon)
        disk.shell("truncate -s -20K filler")
        assert daemon.stop() == 0
    disk.shell("rm filler")
    daemon = disk.start_daemon(site.config(sink), state_dir=tmp_path / "state")
    site.counted_by(daemon)
    assert daemon.stop() == 0
    ids = [json.loads(line)["id"] for line in disk.shell("cat events").splitlines()]
    assert len(ids) == len(set(ids)) == 600


def test_a_history_on_a_full_disk_waits_for_it(site, disk, tmp_path):
    def failed():
        rows = disk.shell(f"{shlex.join(JOBBUS)} report --json --database history")
        return sum(it["jobs_failed"] for it in json.loads(rows)["rows"])

    sink = f"history: {{database: {disk.path}/history}}"
    daemon = disk.start_daemon(site.config(sink), state_dir=tmp_path / "state")
    site.counted_by(daemon)
    daemon.wait_for(lambda page: page.value("jobbus_sink_up", sink="history") == 1)
    disk.fill()
    site.fail_jobs(600)
    site.counted_by(daemon)
    daemon.wait_for(lambda page: "disk is full" in daemon.log)
    site.slurm.script("squeue", """echo '{"jobs": []}'""")
    daemon.wait_for(lambda page: not page.total("jobbus_jobs"))
    disk.shell("rm filler")
    assert daemon.stop() == 0
    assert failed() == 600
