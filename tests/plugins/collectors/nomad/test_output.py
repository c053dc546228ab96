import base64
import json

import pytest

from jobbus.model import Queue
from jobbus.plugin import Deadline, LogUnreadableError
from tests.plugins.collectors.nomad.fake import allocation, job

ROUTE = "client/fs/logs/alloc-11-0"


def running(slot=0, tasks=("main",), restarts=0, **fields):
    states = {task: {"State": "running", "Restarts": restarts} for task in tasks}
    return allocation("running", slot=slot, TaskStates=states, **fields)


@pytest.fixture
def offered(nomad, collector):
    def poll(*allocations, **counts):
        nomad.lists |= {"jobs": [job("running", counts=counts)], "allocations": list(allocations)}
        bench = collector()
        (its_job,) = bench.collect()[Queue].jobs
        reader = bench.log_readers["test"]
        return reader, its_job, reader.streams(its_job)

    return poll


@pytest.fixture
def files(nomad):
    """By name, oldest first."""
    kept = {}

    def answer(request):
        frames, wanted = [], int(request.query["offset"])
        for name, data in reversed(kept.items()):
            if wanted > 0 and data:
                encoded = base64.b64encode(data[-wanted:]).decode()
                frames.insert(0, {"File": name, "Offset": len(data), "Data": encoded})
            wanted -= len(data)
        request.reply("".join(map(json.dumps, [{}, *frames])).encode())

    nomad.faults[ROUTE] = answer
    return kept


@pytest.fixture
def reading(offered):
    def start(**fields):
        reader, its_job, (stream, _) = offered(running(**fields))
        cursor = None

        def read():
            nonlocal cursor
            chunk = reader.read(its_job, stream, cursor, 10_000, Deadline(5))
            cursor = chunk.cursor
            return chunk.data, chunk.continues

        return read

    return start


def test_only_the_one_main_task_of_a_lone_allocation_covers_the_job(offered):
    def parts(*allocations, **counts):
        return {(it.prefix, it.whole) for it in offered(*allocations, **counts)[2]}

    sidecar = {"TaskLifecycles": {"proxy": {"Hook": "prestart", "Sidecar": True}, "main": None}}
    with_sidecar = running(tasks=["main", "proxy"], AllocatedResources=sidecar)
    assert parts(with_sidecar) == {("", True), ("proxy", False)}
    assert parts(running(tasks="ab")) == {("a", False), ("b", False)}
    assert parts(running(), running(1)) == {("work[0]", False), ("work[1]", False)}
    assert parts(running(), allocation("complete", slot=1)) == {("work[0]", False)}
    assert parts(running(), Queued=1) == {("work[0]", False)}
    assert parts(running(), allocation("failed", created=12)) == {("", True)}


def test_reading_goes_on_across_rotation_and_says_where_it_could_not(reading, files):
    read = reading()
    assert read() == (b"\n", False)
    files["0"] = b"one\n"
    assert read() == (b"one\n", True)
    assert read() == (b"", True)
    files |= {"0": b"one\ntwo\n", "1": b"x" * 6000}
    assert read() == (b"two\n" + b"x" * 6000, True)
    del files["0"]
    files["2"] = b"y"
    assert read() == (b"y", True)
    files["2"] += b"z" * 20_000
    assert read() == (b"z" * 10_000, False)
    assert read() == (b"", True)


def test_a_restarted_task_starts_at_the_end_of_its_log(reading, files):
    files["0"] = b"earlier\n" * 99
    read = reading(restarts=1)
    assert read() == (b"\n", False)
    files["0"] += b"new\n"
    assert read() == (b"new\n", True)


@pytest.mark.parametrize(
    ("status", "body", "problem"),
    [
        (403, b"", "permission_denied"),
        (500, b"rpc error: Permission denied", "permission_denied"),
        (404, b"not started yet", "not_found"),
    ],
)
def test_a_refusal_has_a_name(reading, nomad, status, body, problem):
    nomad.faults[ROUTE] = lambda request: request.reply(body, status)
    with pytest.raises(LogUnreadableError) as raised:
        reading()()
    assert raised.value.problem == problem
