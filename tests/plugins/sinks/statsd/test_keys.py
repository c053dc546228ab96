import re
from contextlib import closing

import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from msgspec.structs import replace

from jobbus.model import JOB_LABELS, Family
from jobbus_plugins.sinks.statsd import StatsdSink
from jobbus_plugins.sinks.statsd.keys import tagged_keys, untagged_keys
from jobbus_plugins.sinks.statsd.settings import StatsdSettings
from tests.plugins.sinks.statsd.receiver import Receiver, Wired
from tests.support.rig import PluginBench

JOBS = Family("jobs", "", ("queue", "user"), summable=True)
SUMMARY = Family(
    "nomad_nomad_job_summary_running",
    "",
    ("job", "task_group", "namespace", "host"),
    summable=True,
    statsd_name="nomad.nomad.job_summary.running",
    statsd_key="nomad.{host}.nomad.job_summary.{job}.{task_group}.running",
)
OLD = replace(JOBS, statsd_name="old.jobs", statsd_key="old.{queue}.{user}.jobs")


@pytest.mark.parametrize(
    ("settings", "lines"),
    [
        ({}, ["jobs:3|g|#queue:gpu,user:a.b"]),
        ({"tags": "influx"}, ["jobs,queue=gpu,user=a.b:3|g"]),
        ({"tags": "graphite"}, ["jobs;queue=gpu;user=a.b:3|g"]),
        ({"mode": "untagged"}, ["jobs.queue.gpu.user.a__2eb:3|g"]),
        (
            {"mode": "both", "prefix": "hpc.x"},
            ["hpc.x.jobs:3|g|#queue:gpu,user:a.b", "hpc.x.jobs.queue.gpu.user.a__2eb:3|g"],
        ),
    ],
)
def test_dialects(wire, settings, lines):
    assert wire(**settings).send(JOBS.table({("gpu", "a.b"): 3})) == lines


@pytest.mark.parametrize(("tags", "key"), [("graphite", "gpu;_name=t4"), ("influx", "gpu,name=t4")])
def test_graphite_keeps_the_tag_name_for_itself(tags, key):
    family = Family("gpu", "", ("name",))
    assert tagged_keys(family, [("t4",)], StatsdSettings(tags=tags)) == [(key,)]


def path(family, *row, **settings):
    return untagged_keys(family, [row], StatsdSettings(**settings))[0][0]


@pytest.mark.parametrize(
    ("value", "spelt"),
    [
        ("node_failed", "node_failed"),
        ("GPU-1a", "GPU-1a"),
        ("gpu,short", "gpu__2cshort"),
        ("/", "__2f"),
        ("é", "__c3__a9"),
        ("a__2e", "a__5f_2e"),
    ],
)
def test_a_value_is_one_level_of_the_path(value, spelt):
    assert path(JOBS, value, "") == f"jobs.queue.{spelt}"


def test_a_new_label_moves_no_path_that_lacks_it():
    wider = replace(JOBS, labels=("queue", "account", "user"))
    assert path(wider, "gpu", "", "alice") == path(JOBS, "gpu", "alice")


def test_long_values_and_keys_are_cut_and_stay_apart():
    first, second = (path(JOBS, "q" * 5000 + end, "") for end in "12")
    assert first != second
    assert len(first) == len("jobs.queue.") + 160
    first, second = (path(JOBS, "q" * 150, user, max_key_length=127) for user in "ab")
    assert first != second
    assert len(first) == 127


def test_old_names_are_kept_byte_for_byte(wire):
    row = ("etl.v2/periodic-17", "a:b c|d\n+é", "default", "h1.example")
    assert wire(mode="both", prefix="unused").send(SUMMARY.table({row: 2})) == [
        "nomad.nomad.job_summary.running:2|g"
        "|#job:etl.v2/periodic-17,task_group:a_b_c__7cd__0a+__c3__a9,namespace:default,host:h1.example",
        "nomad.h1.example.nomad.job_summary.etl.v2/periodic-17.a_b_c__7cd__0a+__c3__a9.running:2|g",
    ]


def test_an_old_key_is_cut_to_the_limit_too(wire):
    wired = wire(mode="untagged", max_key_length=127)
    lines = wired.send(SUMMARY.table({("j" * 200 + end, "g", "ns", "h"): 1 for end in "ab"}))
    assert [len(key) for key in {line.partition(":")[0] for line in lines}] == [127, 127]


def test_a_template_that_cannot_be_filled_gives_way_to_the_ordinary_key():
    overflow = replace(SUMMARY, labels=("overflow",))
    assert path(overflow, "true") == "nomad_nomad_job_summary_running.overflow.true"
    assert path(OLD, "gpu", "") == "jobs.queue.gpu"


def test_a_shared_key_has_one_stable_winner_and_is_reported(wire, caplog):
    wired = wire(mode="untagged")
    dev, prod, test = (("web", "g", namespace, "h") for namespace in ("dev", "prod", "test"))
    key = "nomad.h.nomad.job_summary.web.g.running"
    assert wired.send(SUMMARY.table({test: 1, prod: 2})) == [f"{key}:2|g"]
    assert wired.drops == {"key_collision": 1}
    assert key in caplog.text
    assert "'namespace': 'prod'" in caplog.text
    assert wired.send(SUMMARY.table({dev: 7, test: 8, prod: 2})) == []
    assert wired.send(SUMMARY.table({test: 8, dev: 7})) == [f"{key}:7|g"]


PROGRESS = Family("job_progress", "", JOB_LABELS, scope="job")
RECORDS = Family("records", "", ("id",), transient=True)


@pytest.mark.parametrize(
    ("include", "untagged"),
    [
        ((), {"jobs"}),
        (("*",), {"jobs"}),
        (("*", "job_progress"), {"jobs", "job_progress"}),
        (("*", "rec*"), {"jobs", "records"}),
    ],
)
def test_per_job_families_go_untagged_only_when_named(wire, include, untagged):
    lines = wire(mode="both", include=include).send(
        JOBS.table({("gpu", ""): 1}),
        PROGRESS.table({("c", "s", "7"): 1}),
        RECORDS.table({("7",): 1}),
    )
    assert {line.split(".")[0] for line in lines if "#" not in line} == untagged
    assert sum("#" in line for line in lines) == 3


AWKWARD = st.sampled_from(
    [*"|:#,.;=@~ /_-\n\r\0é\u2028", "2e", "5f", "a", "user", ":1|c\n", "{user}"]
)
VALUES = st.lists(AWKWARD, max_size=5).map("".join) | st.text(max_size=8)
ROWS = st.lists(st.tuples(VALUES, VALUES), min_size=1, max_size=12, unique=True)

WORD = r"[^\x00-\x20\x7f:|@#,;=~]+"
GRAMMARS = {
    "untagged": rf"{WORD}:(?P<number>\d+)\|g",
    "dogstatsd": rf"[\w.]+:(?P<number>\d+)\|g(\|#(queue|user):{WORD}(,user:{WORD})?)?",
    "influx": rf"[\w.]+(,queue={WORD})?(,user={WORD})?:(?P<number>\d+)\|g",
    "graphite": rf"[\w.]+(;queue={WORD})?(;user={WORD})?:(?P<number>\d+)\|g",
}


@pytest.mark.parametrize("family", [JOBS, OLD], ids=["ordinary", "old"])
@pytest.mark.parametrize("dialect", GRAMMARS)
@given(rows=ROWS)
@example(rows=[("x:9|g\nforged", ""), ("x,user:root", ""), ("x;user=root", ""), ("x|@0.1", "#")])
def test_no_name_can_forge_or_break_a_line(dialect, family, rows):
    settings = {"mode": dialect} if dialect == "untagged" else {"tags": dialect}
    with (
        closing(Receiver("udp", None)) as receiver,
        closing(PluginBench(StatsdSink, address=receiver.address, **settings)) as bench,
    ):
        table = family.table({row: number for number, row in enumerate(rows)})
        lines = Wired(bench, receiver).send(table)
    assert len(lines) == len(rows) - (bench.drops["key_collision"] if family is OLD else 0)
    for line in lines:
        match = re.fullmatch(GRAMMARS[dialect], line)
        assert match, line
        if dialect != "untagged":
            assert bool(re.search("[#,;]user[:=]", line)) == bool(rows[int(match["number"])][1])


def read_back(spelt):
    return re.sub(rb"__(..)", lambda it: bytes([int(it[1], 16)]), spelt.encode()).decode()


@given(row=st.tuples(VALUES, VALUES))
def test_a_row_can_be_read_back_from_its_key_so_no_two_share_one(row):
    key = path(JOBS, *row)
    (tagged,) = tagged_keys(JOBS, [row], StatsdSettings(tags="graphite"))[0]
    assert re.fullmatch(r"[A-Za-z0-9_.-]+", key), "a server would change it"
    if "__h" not in key:  # which marks a value that was cut
        for pieces in (key.split(".")[1:], re.split("[;=]", tagged)[1:]):
            labels = dict(zip(pieces[0::2], map(read_back, pieces[1::2]), strict=True))
            assert (labels.get("queue", ""), labels.get("user", "")) == row
