import json
import tracemalloc

import pytest
from hypothesis import given
from hypothesis import strategies as st

from jobbus.plugin import PluginError
from jobbus_plugins.collectors.slurm.reply import ReplyReader
from jobbus_plugins.collectors.slurm.schema import JobRecord

TRICKY = ['{"account"', '"},{"account":"', "]", '"jobs":[', "\\", "\n", "é🚀", "plain"]


def record(job_id, name="x"):
    return {"account": "a", "job_id": job_id, "job_state": ["PENDING"], "name": name}


def read(document, block=50, chunk=100):
    malformed = []
    reader = ReplyReader("jobs", JobRecord, lambda text, _: malformed.append(text), chunk)
    blocks = [document[start : start + block] for start in range(0, len(document), block)]
    return list(reader.read(blocks)), malformed


@given(
    st.lists(st.lists(st.sampled_from(TRICKY), max_size=3).map("".join), max_size=12),
    st.integers(1, 200),
    st.integers(1, 400),
    st.sampled_from([None, 2]),
    st.booleans(),
)
def test_where_the_chunks_fall_makes_no_difference(names, block, chunk, indent, meta_first):
    jobs = {"jobs": [record(number, name) for number, name in enumerate(names)]}
    meta = {"meta": {"account": {"account": 1}}, "errors": []}
    whole = meta | jobs if meta_first else jobs | meta
    document = json.dumps(whole, indent=indent, ensure_ascii=False).encode()
    records, malformed = read(document, block, chunk)
    assert ([each.name for each in records], malformed) == (names, [])


@pytest.mark.parametrize("chunk", [1, 300, 1 << 20])
@pytest.mark.parametrize("position", [0, 4, 9])
@pytest.mark.parametrize(
    "bad",
    [
        b'{"account": "a", "job_id": "text", "job_state": []}',
        b'{"account": "a", "job_id": 99, "job_state": [], "name": "\\ud800"}',
        b'{"account": "a", "job_id": 99, "job_state": [], "name": "raw\x01control"}',
        b'{"account": "a", "job_id": 99, "job_state": [], "billing": Infinity}',
        b"null",
    ],
)
def test_a_malformed_record_costs_only_itself(bad, position, chunk):
    records = [json.dumps(record(number)).encode() for number in range(9)]
    records.insert(position, bad)
    good, malformed = read(b'{"jobs": [%s], "errors": []}' % b", ".join(records), chunk=chunk)
    assert [each.job_id for each in good] == list(range(9))
    assert malformed == [bad.decode()]


@pytest.mark.parametrize("chunk", [1, 300, 1 << 20])
@pytest.mark.parametrize("name", [b'a"b', b"ends in \\"])
def test_a_stray_quote_does_not_cost_the_records_after_it(name, chunk):
    document = json.dumps({"jobs": [record(n, f"name{n}") for n in range(9)]}).encode()
    good, malformed = read(document.replace(b"name1", name), chunk=chunk)
    assert [each.job_id for each in good] == [0, *range(2, 9)]
    assert len(malformed) == 1


def test_a_reply_that_is_cut_off_anywhere_is_an_error():
    document = json.dumps({"jobs": [record(number) for number in range(4)], "errors": []}).encode()
    for length in range(len(document)):
        with pytest.raises(PluginError):
            read(document[:length])


@pytest.mark.parametrize("document", [b"{}", b"[]", b"usage: squeue", b'{"jobs": null}'])
def test_a_reply_with_no_list_is_no_empty_queue(document):
    with pytest.raises(PluginError):
        read(document)


def test_only_a_chunk_of_the_reply_is_held_at_a_time():
    padded = json.dumps(record(1) | {"comment": "x" * 10_000}).encode()
    blocks = (b'{"jobs": [', *[padded + b","] * 3000, padded + b"]}")
    tracemalloc.start()
    try:
        count = sum(1 for _ in ReplyReader("jobs", JobRecord, print).read(blocks))
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert count == 3001
    assert peak < sum(map(len, blocks)) / 4
