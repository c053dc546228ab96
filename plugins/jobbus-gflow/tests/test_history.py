import random

import pytest

from jobbus.plugin import PluginError
from jobbus_gflow.api import Instant, JobRecord
from jobbus_gflow.history import ENDED_LISTED_SECONDS, PAGE_SIZE, History

NOW = 1_800_000_000


def record(number, ended_at=None, submitted_at=0):
    state, end = ("Finished", Instant(ended_at, 0)) if ended_at else ("Queued", None)
    return JobRecord(
        number, state, "bob", 0, submitted_at=Instant(submitted_at, 0), finished_at=end
    )


class Pages:
    def __init__(self, records):
        self.records, self.offsets, self.allowed = records, [], 1000

    def __call__(self, offset, limit):
        if len(self.offsets) >= self.allowed:
            raise PluginError("timed out")
        self.offsets.append(offset)
        return self.records[offset : offset + limit]


def test_it_lists_what_a_reading_of_everything_would():
    chance, pages, now = random.Random(1), Pages([]), NOW
    history = History(pages)
    for _ in range(30):
        now += chance.choice([10, ENDED_LISTED_SECONDS // 2])
        added = chance.choice([0, 1, PAGE_SIZE - 1, PAGE_SIZE, PAGE_SIZE + 1])
        pages.records += [record(len(pages.records) + n + 1) for n in range(added)]
        pages.records = [
            it if it.finished_at or chance.random() < 0.3 else record(it.id, now)
            for it in pages.records
        ]
        since = now - ENDED_LISTED_SECONDS
        expected = [
            it for it in pages.records if not it.finished_at or it.finished_at.seconds > since
        ]
        assert history.listed(now) == History(pages).listed(now) == expected


def test_ended_jobs_are_not_read_again():
    pages = Pages([record(1), *(record(n, ended_at=1) for n in range(2, 2001))])
    history = History(pages)
    history.listed(NOW)
    pages.offsets.clear()
    assert history.listed(NOW) == [record(1)]
    assert pages.offsets == [0, 1999]


def test_a_history_too_long_for_one_poll_gives_nothing_until_it_is_whole():
    pages = Pages([*(record(n, ended_at=NOW) for n in range(1, 3 * PAGE_SIZE)), record(9999)])
    pages.allowed = 3
    history = History(pages)
    with pytest.raises(PluginError, match="timed out"):
        history.listed(NOW)
    pages.offsets.clear()
    assert history.listed(NOW) == pages.records


@pytest.mark.parametrize(
    "left",
    [[], [record(1)], [record(n, submitted_at=NOW) for n in range(1, 6)]],
    ids=["deleted", "its end lost", "begun again"],
)
def test_a_history_that_was_replaced_is_read_anew(left):
    pages = Pages([record(1), record(2), record(3, ended_at=NOW)])
    history = History(pages)
    history.listed(NOW)
    pages.records = left
    with pytest.raises(PluginError, match="has been replaced"):
        history.listed(NOW)
    assert history.listed(NOW) == left
