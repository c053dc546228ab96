"""What Slurm prints, and its small languages."""

import io
import json
import re
from contextlib import suppress
from pathlib import PurePosixPath

from jobbus.model import ArrayTasks, FairShare, GpuGrant, Job, Node, Placement, SchedulerStats
from jobbus.model.ranges import count_indexes, holds_index
from jobbus.plugin import PluginError
from jobbus_plugins.collectors.nvml.gres import read_order
from jobbus_plugins.collectors.slurm.jobs import ArrayQuota, JobReader, job_of
from jobbus_plugins.collectors.slurm.lines import LineFormat, with_forecast
from jobbus_plugins.collectors.slurm.nodes import read_nodes
from jobbus_plugins.collectors.slurm.output import OutputFiles
from jobbus_plugins.collectors.slurm.reply import ReplyReader
from jobbus_plugins.collectors.slurm.schema import NodeRecord
from jobbus_plugins.collectors.slurm.shares import parse_sshare, read_shares
from jobbus_plugins.collectors.slurm.statistics import parse_sdiag, read_diag
from jobbus_plugins.common import slurm_notation as notation
from tests.fuzz.target import as_text, assert_survives_the_bus, pieces, recorded, target

JSON_WORDS = b'{ } [ ] , : null true [] {} "" Infinity \\u0000 \\ud800'


def ignore(*_):
    pass


def plainly_expanded(entry):
    """A model: take the first brackets apart, and do the same to what is left."""
    if not (found := re.search(r"\[(.*?)\]", entry)):
        return [entry]
    hosts, endings = [], plainly_expanded(entry[found.end() :])
    for part in found[1].split(","):
        low, high, step = [*re.split("[-:]", part), None, None][:3]
        for number in range(int(low), int(high or low) + 1, int(step or 1)):
            hosts += [f"{entry[: found.start()]}{number:0{len(low)}}{it}" for it in endings]
    return hosts


@target([b"gpu[08-10],cpu1", b"r[1-2]n[1,3-4]x", b"n[9-10,007]"], b"[ ] , - : [1-3] [0-9]")
def host_lists(data):
    text = as_text(data)
    try:
        hosts = notation.expand_hosts(text)
    except ValueError:
        return
    assert len(hosts) <= notation.MAX_HOSTS
    assert all(0 < len(host) <= notation.MAX_HOST_LENGTH for host in hosts)
    entries = re.split(r",(?![^\[]*\])", text) if text else []
    assert hosts == [host for entry in entries for host in plainly_expanded(entry)]


@target([b"3-99%3", b"1-19:3,40,7-9", b"1,4,9,1..."], b", - : % ... 4000000")
def array_ranges(data):
    text = as_text(data)
    try:
        tasks = notation.parse_array_tasks("6", text)
    except ValueError:
        return
    indexes, truncated = tasks.indexes, tasks.truncated
    assert all(0 <= first <= last <= notation.MAX_ARRAY_INDEX for first, last in indexes)
    assert len(indexes) <= notation.MAX_ARRAY_RUNS
    if count_indexes(indexes) < 2000 and not tasks.omitted:
        parts = text.partition("%")[0].split(",")[: -1 if truncated else None]
        model = {int(it) for part in filter(None, parts) for it in plainly_expanded(f"[{part}]")}
        assert count_indexes(indexes) == len(model)
        assert all(holds_index(indexes, it) for it in model)
        spelt = ",".join(f"{first}-{last}" for first, last in indexes)
        assert notation.parse_array_tasks("6", spelt).indexes == indexes


@target(
    [b"gpu:a100:2(IDX:0,3-4),shard:4", b"gpu:(null):2(S:0-1)", b"cpu=4,mem=62.50G,gres/gpu=2"],
    b"gpu gres/gpu gres: , : = ( ) (IDX:0-200) :no_consume mem= cpu= K M P .",
)
def gres_and_tres(data):
    text = as_text(data)
    with suppress(ValueError):
        grants = notation.parse_gpus(text)
        assert_survives_the_bus(grants, tuple[GpuGrant, ...])
        assert sum(it.count for it in grants) == notation.count_gpus(text) <= 1 << 20
        assert sum(len(it.indexes) for it in grants) <= notation.MAX_GPU_INDEX + 1
        assert all(list(it.indexes) == sorted(set(it.indexes)) for it in grants)
    with suppress(ValueError):
        assert all(it is None or 0 <= it < 1 << 63 for it in notation.parse_tres(text))


def one_record_each(list_name):
    """Short inputs, without the fields that say nothing."""
    replies = (json.loads(as_text(it)) for it in recorded(f"slurm/*/{list_name}.json"))
    return [
        json.dumps({list_name: [{key: value for key, value in record.items() if value}]}).encode()
        for reply in replies
        for record in reply[list_name]
    ]


@target(lambda: one_record_each("jobs") + one_record_each("nodes"), JSON_WORDS + b" [1-9] :2 %j")
def slurm_records(data):
    with suppress(PluginError):
        assert_survives_the_bus(JobReader().read([data], ignore), list[Job])
    with suppress(PluginError):
        assert_survives_the_bus(read_nodes([data], ignore), list[Node])


def node_lists():
    nodes = [
        {"name": name, "state": ["IDLE"], "x": [{"name": 1}]} for name in ("a", '{"name"', "]")
    ]
    replies = {"meta": {}, "nodes": nodes * 2, "errors": []}, {"nodes": nodes}
    return [json.dumps(it, indent=indent).encode() for it in replies for indent in (None, 1)]


@target(node_lists, JSON_WORDS + b' {"name" "nodes":[ {"name":"n","state":"up"},')
def slurm_chunks(data):
    def read(block_bytes):
        reader = ReplyReader("nodes", NodeRecord, ignore, chunk_bytes=block_bytes)
        with suppress(PluginError):
            return [record.name for record in reader.read(pieces(data, block_bytes))]

    whole, *chunked = map(read, (len(data) + 1, 3, 50))
    if is_sound_node_list(as_text(data)):
        assert whole == [node["name"] for node in json.loads(as_text(data))["nodes"]]
        assert chunked == [whole, whole]


def is_sound_node_list(text):
    """Of a damaged one, how much is saved may depend on the chunks."""
    try:
        reply = json.loads(text, parse_constant=int)
        json.dumps(reply, ensure_ascii=False).encode()
        return (
            text.count('"nodes"') == 1
            and reply.keys() <= {"meta", "nodes", "errors"}
            and reply.get("errors", []) == []
            and isinstance(reply["nodes"], list)
            and all(it.keys() <= {"name", "state", "x"} for it in reply["nodes"])
            and all(type(it["name"]) is str and it["state"] == ["IDLE"] for it in reply["nodes"])
        )
    except (ValueError, KeyError, AttributeError, RecursionError):
        return False


WAITING = (
    b"PENDING|7|6|3|N/A|N/A|train|ann|1000|lab|1000|(null)|gpu|normal|Priority|"
    b"afterok:3(failed)|0|1800000000|N/A|1-02:03:00||4|1-2|4|*|"
    b"cpu=4,mem=1G,node=1|N/A|gres/gpu:2|N/A|N/A|90/N/A;"
)


@target([WAITING, WAITING * 2], b"| ; N/A UNLIMITED RUNNING ReqNodeNotAvail, gres/gpu:9")
def squeue_lines(data):
    """`|` and `;` stand for the marks, which are random."""
    form = LineFormat()
    first, *_, last = (it.partition(":")[2] for it in form.env["SQUEUE_FORMAT2"].split(","))
    listing = data.replace(b"|", first.encode()).replace(b";", f"{last}\n".encode())
    with suppress(PluginError):
        lines = list(form.split([listing]))
        assert len(lines) == data.count(b";")
        assert lines == list(form.split(pieces(listing, 11)))
        for line, forecast in lines:
            if (record := form.parse(line).record()) and (
                job := job_of(record, ignore, ArrayQuota())
            ):
                assert_survives_the_bus(with_forecast(job, forecast), Job)


@target(lambda: recorded("slurm/*/sdiag.txt") + recorded("slurm/*/diag.json"), JSON_WORDS)
def sdiag(data):
    with suppress(PluginError):
        assert_survives_the_bus(parse_sdiag(as_text(data)), SchedulerStats)
    with suppress(PluginError):
        assert_survives_the_bus(read_diag(data), SchedulerStats)


def share_lists():
    replies = map(json.loads, recorded("slurm/*/shares-*.json"))
    pairs = ({"shares": {"shares": it["shares"]["shares"][-2:]}} for it in replies)
    return [*recorded("slurm/*/sshare-*"), *(json.dumps(it).encode() for it in pairs)]


@target(share_lists, JSON_WORDS + b" | nan inf NaN USER")
def sshare(data):
    for read in (lambda: parse_sshare(as_text(data), ignore), lambda: read_shares([data], ignore)):
        with suppress(PluginError):
            fair_share = read()
            assert_survives_the_bus(fair_share, FairShare)
            owners = [(it.account, it.user) for it in fair_share.shares]
            assert owners == sorted(set(owners))


GRES_FILES = [
    b"NodeName=n[1-4] Name=gpu Type=a File=/dev/nvidia[0-1] # x\nInclude more\n"
    b'\fName=gpu Type=b \\\n File="/dev/nvidia3"\n'
    b"\fNodeName=DEFAULT Gres=gpu:b:1,gpu:a:2\nNodeName=n1",
    b"AutoDetect=nvml\nNodeName=n1 AutoDetect=off Name=gpu MultipleFiles=/dev/a,/dev/b\n",
]


@target(GRES_FILES, b"Include gres.conf more NodeName= Name=gpu File= Type= [0-9] # \\\n")
def gres_conf(data):
    """Form feeds separate three files. They are in memory, so an `Include` can reach no other."""
    files = dict(zip(("gres.conf", "more", "slurm.conf"), data.split(b"\f"), strict=False))

    class MemoryPath(PurePosixPath):
        def open(self, mode):
            return io.BytesIO(files.get(self.name, b""))

    with suppress(ValueError):
        order = read_order(MemoryPath("gres.conf"), {"n1"})
        assert order == "pci" or len(order) <= notation.MAX_GPU_INDEX + 1


@target([b"logs/%x-%4j_%a.%N.out|train", b"/a/\\%j%%|%u", b"/w/o.txt|x"], b"% %x %9A %b \\ / |")
def output_paths(data):
    pattern, _, name = as_text(data).partition("|")
    job = Job(
        id="6_3",
        state="running",
        name=name,
        native_id="7",
        array=ArrayTasks("6", ((3, 3),)),
        placements=(Placement("n1"),),
        work_dir="/w",
        output_paths=(pattern,),
    )
    paths = [stream.path for stream in OutputFiles().streams(job)]
    assert all(path.startswith("/") and "\0" not in path for path in paths)
    if re.fullmatch(r"(?:[\w.]|%j){1,100}", pattern):
        assert paths == [f"/w/{pattern.replace('%j', '7')}"]
