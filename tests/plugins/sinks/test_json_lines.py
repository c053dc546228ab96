import json

import pytest

from jobbus.model import JobEnded, JobOomKill
from jobbus.plugin import Batch
from jobbus.transport.codec import EnvelopeFactory
from jobbus_plugins.sinks.json_lines import JsonSink
from tests.support.daemon import read_json_lines


def ending(job_id, job_name="train"):
    who = {"scheduler": "slurm", "user": "alice", "account": "ml", "queue": "gpu", "attempt": 0}
    fact = JobEnded(
        id=job_id, cluster="lab", time=60, job_id=job_id, job_name=job_name, outcome="oom", **who
    )
    return Batch(facts=[EnvelopeFactory("n1").stamp(fact, "lab", "lifecycle")])


@pytest.fixture
def path(tmp_path):
    return tmp_path / "events.jsonl"


@pytest.fixture
def sink(open_plugin, path):
    return open_plugin(JsonSink, path=path).plugin


def test_a_fact_is_one_line_whatever_its_text(sink, path):
    name = 'a"\n{"type": "forged"}\u2028\x85é'
    sink.write(ending("1", name))
    (line,) = map(json.loads, path.read_text().splitlines())
    expected = {"type": "job_ended", "id": "1", "job_name": name, "time": "1970-01-01T00:01:00Z"}
    assert expected.items() <= line.items()


@pytest.mark.parametrize("rotation", ["rename", "copytruncate"])
def test_rotation_needs_no_signal(sink, path, rotation):
    sink.write(ending("1"))
    if rotation == "rename":
        path.rename(path.with_suffix(".1"))
    else:
        path.write_bytes(b"")
    sink.write(ending("2"))
    assert [line["id"] for line in read_json_lines(path)] == ["2"]


def test_a_torn_line_does_not_spoil_the_next(sink, path):
    path.write_text('{"id": "cut o')
    sink.write(ending("2"))
    assert json.loads(path.read_text().splitlines()[1])["id"] == "2"


def test_standard_output_is_the_default(open_plugin, capfd):
    open_plugin(JsonSink).plugin.write(ending("1"))
    assert json.loads(capfd.readouterr().out)["outcome"] == "oom"


def test_a_fact_about_a_node_names_that_node_and_not_the_hub(sink, path):
    who = {"scheduler": "slurm", "user": "alice", "account": "ml", "queue": "gpu", "attempt": 0}
    kill = JobOomKill(
        id="2", cluster="lab", time=60, job_id="2", job_name="", node="gpu01", kills=1, **who
    )
    sink.write(ending("1"))
    sink.write(Batch(facts=[EnvelopeFactory("hub").stamp(kill, "lab", "utilization")]))
    assert [line["node"] for line in read_json_lines(path)] == ["n1", "gpu01"]


def test_a_new_file_is_closed_to_others_and_one_that_exists_keeps_its_mode(sink, path):
    assert path.stat().st_mode & 0o777 == 0o600
    path.chmod(0o640)
    sink.write(ending("1"))
    assert path.stat().st_mode & 0o777 == 0o640


def test_a_write_that_was_only_overdue_is_not_repeated(sink, path):
    sink.write(ending("1"))
    sink.write(Batch(facts=[*ending("1").facts, *ending("2").facts]))
    assert [line["id"] for line in read_json_lines(path)] == ["1", "2"]
