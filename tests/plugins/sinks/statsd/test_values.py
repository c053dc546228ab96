import math

import pytest
from msgspec.structs import replace

from jobbus.model import Distribution, Family, Origin
from jobbus.plugin import Duration
from tests.support.waiting import eventually

JOBS = Family("jobs", "", ("q",), summable=True)
SLACK = Family("slack", "", ("q",))
ENDED = Family("ended", "", ("q",), type="counter", summable=True)
WAIT = Family("wait", "", ("q",), type="histogram", summable=True, buckets=(0.5, 10))
A, B = ("a",), ("b",)
HERE, THERE = Origin("lab", "here"), Origin("lab", "there")


@pytest.fixture
def wired(wire):
    return wire(mode="untagged")


def test_only_changes_are_sent(wired):
    assert wired.send(JOBS.table({A: 1, B: 2.0})) == ["jobs.q.a:1|g", "jobs.q.b:2|g"]
    assert wired.send(JOBS.table({A: 1, B: 2.5})) == ["jobs.q.b:2.5|g"]
    assert wired.send() == []


def test_live_gauges_are_repeated_and_counters_are_not(wire):
    wired = wire(mode="untagged", refresh=Duration(0.05))
    wired.send(JOBS.table({A: 1}), ENDED.table({A: 4}), SLACK.table({B: 2}))
    wired.send(SLACK.table({}))
    assert eventually(lambda: wired.send() or False) == ["jobs.q.a:1|g"]
    assert not wired.drops


def test_a_negative_gauge_shares_a_datagram_with_its_zero(wire):
    wired = wire(max_packet_size=128)
    wired.write(SLACK.table({(f"q{index:02}",): -1.5 for index in range(20)}))
    packets = [packet.decode().splitlines() for packet in wired.receiver.packets()]
    assert all(len(lines) % 2 == 0 for lines in packets)
    assert [line for lines in packets for line in lines] == [
        f"slack:{value}|g|#q:q{index:02}" for index in range(20) for value in (0, -1.5)
    ]


def test_numbers_that_statsd_cannot_hold(wired):
    values = {("zero",): -0.0, ("nan",): math.nan, ("inf",): -math.inf}
    assert wired.send(SLACK.table(values), ENDED.table({A: 5}))[0::2] == ["slack.q.zero:0|g"]
    assert wired.send(ENDED.table({A: math.inf})) == []
    assert wired.send(ENDED.table({A: 6})) == ["ended.q.a:1|c"]
    assert wired.drops == {"not_finite": 3}


def test_only_a_count_gets_a_last_zero(wired):
    tables = [JOBS.table({A: 1, B: 2}), SLACK.table({A: 9}), ENDED.table({A: 9})]
    wired.send(*tables)
    assert wired.send(JOBS.table({B: 2})) == ["jobs.q.a:0|g"]
    assert wired.send(*(table.emptied() for table in tables)) == ["jobs.q.b:0|g"]


@pytest.mark.parametrize(("family", "line"), [(JOBS, "jobs.q.a:7|g"), (ENDED, "ended.q.a:2|c")])
@pytest.mark.parametrize("step", [1, -1])
def test_a_row_that_changes_origin_is_the_same_series(wired, family, line, step):
    wired.send(family.table({A: 5}, HERE))
    assert wired.send(*[family.table({}, HERE), family.table({A: 7}, THERE)][::step]) == [line]
    assert not wired.drops


def test_counters_seen_at_start_up_only_set_the_baseline(wired):
    assert wired.send(ENDED.table({A: 100}), ready=False) == ["ended.q.a:0|c"]
    assert wired.send(ENDED.table({A: 102, B: 50})) == ["ended.q.a:2|c", "ended.q.b:0|c"]
    assert wired.send(ENDED.table({A: 102, B: 50.25})) == ["ended.q.b:0.25|c"]


def test_a_later_counter_keeps_its_first_increment_and_a_reset_starts_again(wired):
    wired.send()
    assert wired.send(ENDED.table({A: 1})) == ["ended.q.a:1|c"]
    assert wired.send(ENDED.table({A: 9})) == ["ended.q.a:8|c"]
    assert wired.send(ENDED.table({A: 3})) == ["ended.q.a:3|c"]


def test_a_counter_that_comes_back_is_not_sent_again(wired):
    wired.send(ENDED.table({A: 100}))
    assert wired.send(ENDED.table({})) == []
    assert wired.send(ENDED.table({A: 101}, THERE)) == ["ended.q.a:1|c"]


def test_a_shared_counter_that_changes_hands_does_not_jump(wired):
    shared = replace(ENDED, statsd_key="ended")
    wired.send(shared.table({A: 1, B: 500}))
    assert wired.send(shared.table({B: 500})) == []
    assert wired.send(shared.table({B: 501})) == ["ended:1|c"]


def test_both_modes_count_a_counter_with_no_labels_once(wire):
    wired = wire(mode="both")
    wired.send()
    assert wired.send(ENDED.table({("",): 4})) == ["ended:4|c"]
    assert not wired.drops


def test_a_histogram_is_a_counter_for_each_bucket(wire):
    wired = wire(mode="both")
    wired.send(WAIT.table({A: Distribution((5, 5, 5), 100)}))
    assert wired.send(WAIT.table({A: Distribution((6, 7, 5), 104.5)})) == [
        "wait_bucket:1|c|#q:a,le:0.5",
        "wait_bucket:3|c|#q:a,le:10",
        "wait_bucket:3|c|#q:a,le:inf",
        "wait_sum:4.5|c|#q:a",
        "wait_count:3|c|#q:a",
        "wait.q.a.le.0_5:1|c",
        "wait.q.a.le.10:3|c",
        "wait.q.a.le.inf:3|c",
        "wait.q.a.sum:4.5|c",
        "wait.q.a.count:3|c",
    ]


def test_one_bucket_that_falls_resets_the_whole_histogram(wired):
    wired.send(WAIT.table({A: Distribution((1, 0, 0), 0.25)}))
    assert wired.send(WAIT.table({A: Distribution((0, 0, 2), 40)})) == [
        "wait.q.a.le.inf:2|c",
        "wait.q.a.sum:40|c",
        "wait.q.a.count:2|c",
    ]


def test_a_handover_sends_no_last_zero_and_no_saved_count(wired):
    resting = {"standing_by": frozenset({"lab"})}
    wired.send(JOBS.table({A: 3}, HERE))
    assert wired.send(JOBS.table({}, HERE), **resting) == []
    assert wired.send(ENDED.table({A: 5}, HERE)) == ["ended.q.a:0|c"]
    assert wired.send(ENDED.table({A: 6, B: 1}, HERE)) == ["ended.q.a:1|c", "ended.q.b:1|c"]
