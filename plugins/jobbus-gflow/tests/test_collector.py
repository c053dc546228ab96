"""The collector in the real runtime, against a stand-in for what a real gflow cannot show."""

import json
import threading
import time
from http.server import BaseHTTPRequestHandler, HTTPServer
from urllib.parse import parse_qsl, urlsplit

import pytest

from jobbus.model import Capacity, GpuGrant, Queue, Supply
from jobbus.testing import check_collector
from jobbus_gflow import GflowCollector
from jobbus_gflow.history import PAGE_SIZE

NOW = int(time.time())


def record(number, state, **fields):
    submitted = {"secs_since_epoch": NOW - 9, "nanos_since_epoch": 500_000_000}
    ended = submitted if state in ("Finished", "Failed", "Cancelled", "Timeout") else None
    return {
        "id": number,
        "state": state,
        "submitted_by": "alice",
        "gpus": 0,
        "run_name": f"gjob-{number}",
        "submitted_at": submitted,
        "started_at": submitted if state == "Running" else None,
        "finished_at": ended,
    } | fields


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        url = urlsplit(self.path)
        query = {name: int(value) for name, value in parse_qsl(url.query)}
        answer = self.server.answers[url.path]
        if url.path == "/jobs":
            answer = answer[query["offset"] :][: query["limit"]]
        self.send_response(200)
        self.end_headers()
        self.wfile.write(json.dumps(answer).encode())

    def log_message(self, *arguments):
        pass


@pytest.fixture
def poll():
    def poll(jobs, settings=""):
        server.answers = {
            "/jobs": jobs,
            "/info": {
                "gpus": [{"uuid": f"GPU-{n}", "index": n, "available": n > 1} for n in range(4)],
                "allowed_gpu_indices": [0, 1, 2],
            },
            "/debug/state": {"total_memory_mb": 4096},
        }
        address = f"address: http://127.0.0.1:{server.server_port}"
        return check_collector(GflowCollector, f"{address}\n{settings}")

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield poll
        server.shutdown()


def only(kind, checked):
    (found,) = (each for each in checked.snapshots if isinstance(each, kind))
    return found


def test_a_running_job_and_what_it_holds(poll):
    held = {"gpus": 1, "gpu_ids": [1], "memory_limit_mb": 1024, "time_limit": {"secs": 600}}
    running = record(1, "Running", run_name="gjob-1-train", project="vision", **held)
    checked = poll([running, record(2, "Queued", memory_limit_mb=2048)], "node: gpu01")

    job = only(Queue, checked).jobs[0]
    assert (job.id, job.name, job.user, job.account) == ("1", "train", "alice", "vision")
    assert (job.start_time, job.time_limit, job.cpus) == (NOW - 8.5, 600, None)
    assert job.placements[0].node == "gpu01"
    assert job.placements[0].gpus == (GpuGrant(1, indexes=(1,), uuids=("GPU-1",)),)
    (node,) = only(Capacity, checked).nodes
    assert (node.gpus, node.memory_bytes) == ({"": Supply(4, 2)}, Supply(4 << 30, 1 << 30))
    rows = [line for line in checked.page.splitlines() if line.startswith("gflow_gpu_state{")]
    for row, state in zip(sorted(rows), ["blocked", "held", "free", "disallowed"], strict=True):
        assert f'state="{state}"' in row


def test_states_outcomes_and_reasons(poll):
    cases = [
        ("Queued", "WaitingForGpu", ("pending", None, "WaitingForGpu")),
        ("Queued", {"SystemError": "any text"}, ("pending", None, "SystemError")),
        ("Hold", None, ("pending", None, "Hold")),
        ("Finished", None, ("ended", "completed", "")),
        ("Failed", None, ("ended", "failed", "")),
        ("Cancelled", {"DependencyFailed": 5}, ("ended", "cancelled", "")),
        ("Timeout", None, ("ended", "timeout", "")),
        ("FromALaterRelease", None, ("unknown", None, "")),
    ]
    checked = poll([record(n, state, reason=why) for n, (state, why, _) in enumerate(cases, 1)])
    found = [(job.state, job.outcome, job.reason) for job in only(Queue, checked).jobs]
    assert found == [expected for _, _, expected in cases]


def test_a_page_that_cannot_be_read_fails_the_poll(poll):
    jobs = [*(record(n, "Queued") for n in range(PAGE_SIZE)), {"id": "odd"}]
    with pytest.raises(AssertionError, match="/jobs did not give the expected JSON"):
        poll(jobs)
