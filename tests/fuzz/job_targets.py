"""What jobs print and send, their cgroups, and their workflows."""

import base64
import gzip
import json
import os
import re
from email.message import Message

import msgspec

from jobbus.model import MAX_MESSAGE_LENGTH, MAX_METERS, Meter, Owner
from jobbus.plugin.cgroups import owner_of_path
from jobbus_plugins.collectors.argo import steps
from jobbus_plugins.collectors.argo.schema import WorkflowStatus
from jobbus_plugins.collectors.argo.streams import step_pods
from jobbus_plugins.collectors.cgroup.figures import GroupFigures
from jobbus_plugins.collectors.cgroup.files import Hierarchies
from jobbus_plugins.collectors.reports import bodies
from jobbus_plugins.common.cgroup_layouts import SCHEDULER_LAYOUTS as LAYOUTS
from jobbus_plugins.common.http_server import Request, RequestError
from jobbus_plugins.common.kubernetes.schema import Metadata
from jobbus_plugins.common.scanner import Pattern, Scanner
from jobbus_plugins.common.scanner.text import MAX_LINE, plain
from tests.fuzz.target import assert_survives_the_bus, pieces, recorded, target
from tests.support.workflows import step

MARKERS = [
    b"#argo progress=1/4\n#jobbus progress=1/2 message=x meter=a\n#argo progress=2/2 meter=a\n",
    b"#argo progress=1/4\nnoise\n#argo progress=3/4 resumable\n",
    b'#jobbus progress=2.5/10 meter=a message="x \\" y"\n#jobbus meter=b progress=1/2 message=z\n',
]
MARKER_WORDS = b"#argo #jobbus progress= progress=1/2 meter= meter=a message= resumable = \x1b[0m"


def scan(blocks, patterns=()):
    scanner = Scanner(patterns)
    for block in blocks:
        scanner.feed("out", block, 0.0)
    scanner.finish(0.0)
    return scanner


def assert_sound(meters):
    assert_survives_the_bus(meters, tuple[Meter, ...])
    assert len({it.name for it in meters}) == len(meters) <= MAX_METERS
    for meter in meters:
        assert meter.total is None or meter.total > 0
        assert 0 <= meter.done <= (meter.total or 1e40)
        assert meter.message.isprintable()
        assert len(meter.message) <= MAX_MESSAGE_LENGTH


def bars():
    lightning = "Epoch 1/2 ━━━━━━━━╸━━━ 4/6 0:00:01 • 0:00:01 3.9it/s\n".encode()
    return [*recorded("progress/*"), *MARKERS, lightning, b" iteration 3/10 |\n"]


@target(bars, MARKER_WORDS + b" \r \x1b[A %| /step Epoch ? k E it/s s/it")
def progress_bars(data):
    patterns = [Pattern(regex=r"iteration (?P<done>\S+)/(?P<total>\S+)")]
    for blocks in ([data], pieces(data, 1 + len(data) // 5)):
        assert_sound(scan(blocks, patterns).meters())


@target(MARKERS, MARKER_WORDS)
def progress_markers(data):
    """Reading a line at a time is the model for reading backwards, and stopping early."""

    def said(blocks):
        scanner = Scanner()
        for block in blocks:
            scanner.feed("out", block, 0.0)
        scanner.feed("out", b"", 60.0)  # a small fall is believed only once it has lasted
        meters = [it for it in scanner.meters() if it.source == "report"]
        return [(it.name, it.done, it.total, it.message) for it in meters], scanner.resumable

    if any(plain(data).count(it) != data.count(it) for it in (b"meter=", b"progress=")):
        return  # a key with an escape code inside it may be missed
    lines = data.splitlines(keepends=True)
    if len(lines) < MAX_METERS and all(len(line) < MAX_LINE - 10 for line in lines):
        assert said([data]) == said(lines) == said(pieces(data, 7))


REPORTS = [
    b"progress=25/100&meter=a&message=x+y&key=1",
    b'{"increment": 2, "total": 9, "resumable": true, "key": 7}',
    b'{"meters": [{"name": "bar", "source": "bar", "done": 1, "total": 2, "elapsed": 3}]}',
]


@target(REPORTS, b"& = done= total= meters nan inf null [ ] { } %00 %ff %ed%a0%80 \\ud800")
def report_bodies(data):
    try:
        parsed = bodies.parse(Request({}, {}, Message(), data, None, None, None))
    except RequestError as error:
        refusal = error
    else:
        assert_survives_the_bus(parsed, type(parsed))
        readings = parsed.meters if isinstance(parsed, bodies.RelayedMeters) else [parsed]
        assert len(readings) <= MAX_METERS
        for reading in readings:
            assert all(it is None or 0 <= it <= 1e18 for it in (reading.done, reading.total))
            for text in reading.message or "", getattr(reading, "name", None) or reading.meter:
                assert text.isprintable()
                assert len(text) <= MAX_MESSAGE_LENGTH
        return
    assert refusal.response.status == 400
    assert len(str(refusal)) <= MAX_MESSAGE_LENGTH


UUID = b"0a1b2c3d-0a1b-0a1b-0a1b-0a1b2c3d4e5f"
CGROUPS = [
    b"slurm_n1/uid_1000/job_7/step_0",
    b"system.slice/slurmstepd.scope/s5K1KKYAYG5D00/step_batch",
    b"../../job_7/step_0/user",
    b"nomad.slice/share.slice/%s.task.scope" % UUID,
    b"kubepods/burstable/pod%s/x" % UUID,
]


@target(CGROUPS, b"/ .. user@1.service/ kubelet/ job_1 .slice .scope _")
def cgroup_paths(data):
    path = os.fsdecode(data)
    if owner := owner_of_path(LAYOUTS, path):
        assert_survives_the_bus(owner, Owner)
        assert re.fullmatch("[0-9A-Za-z-]+", owner.key)
        assert owner.key.replace("-", "_") in path.replace("-", "_")
        assert owner_of_path(LAYOUTS, f"{path.rstrip('/')}/child") == owner
    assert owner_of_path(LAYOUTS, f"user@1000.service/{path}") is None


CGROUP_FILES = [
    b"123456\n",
    b"50000 100000\n",
    b"0-3,8\n",
    b"anon 4096\nshmem 1\ninactive_file 2\nusage_usec 5\nthrottled_usec 1\noom_kill 1\n",
    b"total_rss 9\ntotal_shmem 1\ntotal_inactive_file 2\nhierarchical_memory_limit 4096\n",
    b"8:0 rbytes=1 wbytes=2\n8:16 rbytes=3 wbytes=4\n",
    b"8:0 Read 1\n8:0 Write 2\n8:16 Read 3\nTotal 6\n",
    b"some avg10=0.00 total=12\n",
]


@target(CGROUP_FILES, b"max -1 anon shmem populated total= rbytes= , -")
def cgroup_files(data):
    """Every file of a cgroup, on v2 and on v1, has this content."""
    for hierarchies in Hierarchies("v2"), Hierarchies(None, *["v1"] * 5):
        read = GroupFigures(hierarchies, lambda path: data)
        figures = [*read.cpu_time("a/b"), *read.memory("a/b"), *read.io_bytes("a/b")]
        figures += [read.cpu_limit("a/b"), read.stall_seconds("a", "io"), read.v2_oom_kills("a")]
        assert_survives_the_bus(figures, list[int | float | None])
        assert all(it is None or it >= 0 for it in figures)


def graphs():
    first = step("a(0:x)", progress="1/4", parameters={"weight": "2"})
    second = step("b", startedAt="2026-01-02T03:04:05Z", progress="2/3")
    retry = step("r", type="Retry", children=["w-c", "w-b"])
    lists = [first, second], [retry, step("c", "Failed"), second]
    return [json.dumps({it["id"]: it for it in nodes}).encode() for nodes in lists]


@target(graphs, b"null [] {} Pod Retry Running Succeeded nan 0001 \\u0000 +23:59")
def argo_nodes(data):
    for packed in data, gzip.compress(data, 1):
        status = WorkflowStatus(compressed_nodes=base64.b64encode(packed).decode())
        try:
            nodes = steps.read_nodes(status)
        except steps.NodesUnavailableError:
            continue
        if packed is not data:
            plain = msgspec.json.decode(b'{"nodes":%s}' % data, type=WorkflowStatus)
            assert steps.read_nodes(plain) == nodes
        running = steps.running_steps(nodes)
        step_pods(Metadata(name="w"), nodes, running)
        meters = list(steps.step_meters(running, 0.0).values())
        assert len(meters) < MAX_METERS
        meters += filter(None, (steps.whole_meter("", nodes, it, 0.0) for it in ("", "weight")))
        for meter in meters:
            assert_sound((meter,))
