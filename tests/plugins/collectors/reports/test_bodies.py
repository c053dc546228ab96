import json
import time
from concurrent.futures import ThreadPoolExecutor

import msgspec
import pytest
from msgspec.structs import replace

from jobbus.model import MAX_MESSAGE_LENGTH, MAX_METERS, Meter
from jobbus_plugins.collectors.reports.bodies import RelayedMeter, RelayedMeters
from jobbus_plugins.collectors.reports.meters import Meters

BAR = Meter(name="train", source="bar", done=3, total=9, whole=True, time=1.0, elapsed=2.5)


def relay(*meters, resumable=False):
    return msgspec.json.encode({"meters": meters, "resumable": resumable})


@pytest.mark.parametrize(
    ("body", "options"),
    [
        ("progress=25/100", {}),
        ("progress=25%2F100\n", {}),
        ("done=25&total=100", {}),
        ("increment=25&total=1e2", {}),
        ('{"done": 25, "total": 100}', {}),
        (' {"progress": "25/100"}', {"headers": {"Content-Type": "application/json"}}),
        ("", {"query": "?progress=25/100"}),
    ],
)
def test_a_report_with_no_meter_is_of_the_whole_job(node, body, options):
    before = time.time()
    assert node.post(body, **options) == (200, "")
    job = node.jobs()["7"]
    assert (job.scheduler, job.key, job.job_id, job.resumable) == ("slurm", "7", "", False)
    (meter,) = job.meters
    assert before <= meter.time <= time.time()
    expected = Meter(name="job", source="report", done=25, total=100, whole=True, time=meter.time)
    assert meter == expected


def test_what_a_report_leaves_out_stays(node):
    node.send("meter=files&progress=1/8&message=50% there&resumable=true", "meter=files&done=2")
    meter = node.meters()["files"]
    assert (meter.done, meter.total, meter.message, meter.whole) == (2, 8, "50% there", False)
    node.send("meter=files&message=", "meter=files&total=9", relay())
    assert node.meters()["files"] == replace(meter, message="", total=9)
    assert node.jobs()["7"].resumable
    node.send("resumable=false")
    assert not node.jobs()["7"].resumable


def test_bad_reports_are_explained_and_change_nothing(node):
    node.send("progress=1/5")
    before = node.jobs()
    problems = {
        "progress=5/0": "above 0",
        "progress=0/0": "above 0",
        "progress=7/5&resumable=true": "7 done would be more than the total of 5",
        "done=7": "more than the total",
        "increment=5": "6 done would be more",
        "progress=nan/5": "not nan",
        "done=NaN": "not nan",
        "total=inf": "not inf",
        "done=-1": "not -1",
        "increment=-1": "not -1",
        "progress=1/-5": "not -5",
        "progress=12/25/2026": "like 25/100",
        "progress=": "like 25/100",
        "done=": "$.done",
        "done=1&increment=1": "only one",
        "progress=1/2&total=3": "leave `total` out",
        "progres=1/2": "unknown field `progres`",
        "resumable=perhaps": "$.resumable",
        "meter=new&message=hello": "needs a count",
        "": "empty",
        '{"done": NaN}': "malformed",
        '{"done": 1e999}': "out of range",
        '{"done": 1' + "0" * 400 + "}": "out of range",
        '{"done": true}': "$.done",
        '{"message": "\\ud800"}': "cannot read",
        "[1]": "Expected `object`",
        '{"done":' + "[" * 30_000: "cannot read",
        b"\xff\x00\xfe": "unknown field",
        relay(replace(BAR, done=-1)): "not -1",
        relay(replace(BAR, done=float("nan"))): "$.meters[0].done",
        relay(replace(BAR, source="steps")): "$.meters[0].source",
        relay(BAR, replace(BAR, source="report", done=10)): "more than the total",
        relay(*[BAR] * (MAX_METERS + 1)): "at most 32 meters",
    }
    for body, problem in problems.items():
        status, text = node.post(body)
        assert (status, problem in text) == (400, True), (body, text)
    assert node.post(b"x" * (8 << 20)) == (413, "the body may have at most 65,536 bytes\n")
    assert node.jobs() == before
    assert node.bench.drops == {"bad_report": len(problems), "body_too_large": 1}


def test_a_refused_first_report_leaves_no_job(node):
    assert node.post("progress=7/5")[0] == 400
    assert node.jobs() == {}


def test_text_is_cut_to_one_short_line(node):
    text = "a\n\x1b[2J" + "é" * 1000
    node.send(json.dumps({"done": 1, "meter": text, "message": text}))
    node.send(relay(replace(BAR, name="b" * 1000, message=text)))
    cut = "a  [2J".ljust(MAX_MESSAGE_LENGTH, "é")
    messages = {name: meter.message for name, meter in node.meters().items()}
    assert messages == {cut: cut, "b" * MAX_MESSAGE_LENGTH: cut}


def test_a_relayed_meter_has_the_time_when_its_count_was_first_seen(node):
    before = time.time()
    node.send(relay(BAR, resumable=True))
    first = node.meters()["train"]
    assert first == replace(BAR, time=first.time)
    assert before <= first.time <= time.time()
    node.send(relay(replace(BAR, time=9e9)))
    assert node.meters()["train"] == first
    node.send(relay(replace(BAR, done=10)))
    assert node.meters()["train"].time > first.time
    assert node.jobs()["7"].resumable


def test_a_relay_replaces_only_its_own_meters(node):
    node.send("progress=1/2", relay(BAR), relay(replace(BAR, name="eval")))
    assert node.counts() == {"job": (1, 2), "eval": (3, 9)}


def test_of_ranks_with_one_bar_the_furthest_that_still_runs_counts():
    meters, running = Meters(), {1, 2}

    def after(pid, done):
        said = RelayedMeters(meters=(RelayedMeter(name="train", source="bar", done=done),))
        meters.take_relay(said, pid, running.__contains__, 0.0)
        return meters.by_name["train"].done

    assert [after(1, 5), after(2, 4), after(2, 6), after(1, 5), after(2, 1)] == [5, 5, 6, 6, 1]
    running.remove(2)
    assert after(1, 0) == 0


def test_only_bars_and_finished_stages_give_way_to_new_meters(node):
    node.send("progress=2/2", "meter=over&progress=2/2", relay(replace(BAR, whole=False)))
    node.send(*(f"meter=m{number}&done=1" for number in range(MAX_METERS - 1)))
    assert node.meters().keys() == {"job", *(f"m{number}" for number in range(MAX_METERS - 1))}
    assert node.post("meter=more&done=1")[0] == 409
    node.send(relay(BAR), "meter=m0&done=2")
    assert (len(node.meters()), node.counts()["m0"]) == (MAX_METERS, (2, None))
    assert node.bench.drops == {"too_many_meters": 2}


def test_each_key_counts_once_however_many_workers_retry(node):
    bodies = [f"increment=1&total=50&key={number // 3}" for number in range(150)]
    with ThreadPoolExecutor(16) as workers:
        list(workers.map(node.send, bodies))
    assert node.counts() == {"job": (50, 50)}


def test_a_key_is_of_one_job_and_meter_and_is_not_spent_by_a_refusal(node):
    node.send("increment=1", "increment=1", "increment=1&key=0", '{"increment": 1, "key": 0}')
    node.send("increment=1", headers={"Idempotency-Key": '"0"'})
    assert node.post("meter=other&increment=3&total=2&key=0")[0] == 400
    node.send("meter=other&increment=1", "meter=other&increment=1", headers={"Idempotency-Key": 0})
    assert node.counts() == {"job": (3, None), "other": (1, None)}
    node.enter_job(8)
    node.send("increment=1&key=0")
    assert node.counts("8") == {"job": (1, None)}


def test_fractions_add_up_to_their_total(node):
    node.send(*["increment=0.1&total=0.3"] * 3)
    assert node.counts() == {"job": (0.3, 0.3)}
