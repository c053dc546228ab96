"""Which windows are asked for. What Slurm answers is tested live."""

import logging
from types import SimpleNamespace

import pytest

from jobbus.plugin import Deadline, PluginError
from jobbus.storage.saved_state import SavedState
from jobbus_plugins.collectors.slurm import accounting
from jobbus_plugins.collectors.slurm.accounting.rows import COLUMNS
from tests.support.history import DAY, HOUR
from tests.support.rig import START


class Site:
    """A slurmdbd, and the clock. `ends` has the time at which each job ended, by its id."""

    def __init__(self, monkeypatch):
        self.now, self.ends, self.windows, self.longest = START, {}, [], DAY + 1
        monkeypatch.setattr(accounting, "time", SimpleNamespace(time=lambda: self.now))
        self._state, self.seen = SavedState(lambda name: {}, None), set()
        self.restart()

    def restart(self):
        context = {"cluster": "lab", "log": logging.getLogger(), "deadline": Deadline(60)}
        self.reader = accounting.Accounting(self, SimpleNamespace(state=self._state, **context))

    def ended_runs(self, since, until, deadline):
        self.windows.append(until - since)
        if until - since > self.longest:
            raise PluginError("Too wide of a date range in query")
        for job, end in self.ends.items():
            if since <= end <= until:
                row = {"JobID": job, "User": "alice", "State": "COMPLETED", "NodeList": "n1"}
                row |= {"Start": int(end) - 5, "End": int(end)}
                if self.now < end + 5:
                    row["JobID"] = 9000 + job  # as up to 22.05
                else:
                    row["Partition"] = "gpu"
                yield [str(row.get(it, "")) for it in COLUMNS]

    def poll(self, times=1, after=30):
        for _ in range(times):
            self.now += after
            try:
                self.seen.update(int(it.run.job_id) for it in self.reader.poll(at_once=False))
            except PluginError:
                continue


@pytest.fixture
def site(monkeypatch):
    site = Site(monkeypatch)
    site.poll(2)
    return site


def test_after_an_outage_it_goes_on_where_it_left_off_in_bounded_windows(site):
    site.ends = {it: site.now + it * HOUR for it in range(1, 30 * 24)}
    site.now += 30 * DAY
    site.restart()
    site.poll()
    assert 0 < len(site.seen) < len(site.ends)
    site.poll(5)
    assert site.seen == site.ends.keys()
    assert max(site.windows) <= DAY + 1


def test_a_restart_before_the_facts_were_saved_reads_them_again(site):
    site.ends = {1: site.now + HOUR}
    site.poll(after=2 * HOUR)
    site.seen.clear()
    site.restart()
    site.poll()
    assert site.seen == {1}


def test_a_site_that_caps_a_querys_range_is_still_read(site):
    site.longest, site.ends = HOUR, {it: site.now + it * HOUR for it in range(1, 24)}
    site.now += DAY
    site.poll(120)
    assert site.seen == site.ends.keys()
    assert {int(it.job_id) for it in site.reader.past(START, site.now)} == site.ends.keys()


def test_records_that_reach_slurmdbd_late_are_found(site):
    site.poll(20)
    site.ends = {1: site.now - 500}
    site.poll()
    assert not site.seen
    site.poll(60)
    assert site.seen == {1}


def test_a_row_that_slurmdbd_has_yet_to_fill_in_is_left_for_the_next_poll(site):
    site.ends = {1: site.now + 599}
    site.poll(2, after=600)
    assert site.seen == {1}
