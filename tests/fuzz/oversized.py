"""Input past each limit of docs/faults.md. As a program, it tries them all under a memory cap."""

import base64
import json
import resource
import sys
import zlib
from contextlib import closing
from email.message import Message
from functools import cache
from itertools import chain, repeat

import msgspec

from jobbus.config import ConfigError
from jobbus.config.document import read_document
from jobbus.plugin import Deadline, HttpClient, PluginError, Reply, Url, run_command
from jobbus.plugin.recording import FIRST_LINE
from jobbus.storage.recording import RecordingError, read_records
from jobbus.transport import wire
from jobbus.transport.codec import Codec
from jobbus_plugins.collectors.argo import steps
from jobbus_plugins.collectors.argo.schema import WorkflowStatus
from jobbus_plugins.collectors.nvml.gres import read_order
from jobbus_plugins.collectors.reports import bodies
from jobbus_plugins.collectors.slurm.jobs import JobReader
from jobbus_plugins.collectors.slurm.lines import LineFormat
from jobbus_plugins.common.http_server import Request, RequestError
from jobbus_plugins.common.kubernetes import api
from jobbus_plugins.common.scanner import Scanner
from jobbus_plugins.common.slurm_notation import expand_hosts, parse_array_tasks, parse_gpus
from tests.fuzz.target import as_file

MIB = 1 << 20
MEMORY_CAP = 512 * MIB
CPU_SECONDS_EACH = 20
GZIP_HEADER, ZLIB_HEADER = b"\x1f\x8b\x08\0\0\0\0\0\0\xff", b"\x78\x9c"
DEEP = 100_000


@cache
def bomb(header, start=b"", filling=b" ", mebibytes=2048):
    """One mebibyte is compressed, and the result repeated. The stream has no end."""

    def deflated(data):
        stream = zlib.compressobj(wbits=-zlib.MAX_WBITS)
        return stream.compress(data) + stream.flush(zlib.Z_FULL_FLUSH)

    return header + deflated(start) + deflated(filling * (MIB // len(filling))) * mebibytes


def endless(filling, start=b""):
    return chain([start], repeat(filling * ((1 << 16) // len(filling))))


def jobs(blocks):
    def refuse(ids, error):
        raise PluginError(f"malformed: {error}")

    JobReader().read(blocks, refuse)


def many_jobs(**fields):
    records = [{"job_id": number, "job_state": "RUNNING"} | fields for number in range(1, 10_000)]
    jobs([json.dumps({"jobs": records}).encode()])


def gres_conf(content):
    with as_file(b"") as path:
        path.write_bytes(content.replace(b"ITSELF", bytes(path)))
        read_order(path, {"here"})


def delivery(body):
    fields = wire.Delivery(1, cluster="", node="", boot_id="", body=body, compression="zlib")
    wire.unpack(msgspec.msgpack.encode(fields), 16 * MIB)


def event(encoded):
    texts = dict.fromkeys(["kind", "key", "cluster", "node", "source", "boot_id"], "x")
    numbers = dict.fromkeys(["version", "sequence", "time", "ttl"], 1)
    Codec({}).decode(msgspec.msgpack.encode(texts | numbers | {"event": msgspec.Raw(encoded)}))


def recording(start):
    with as_file(FIRST_LINE + bomb(GZIP_HEADER, start)) as path:
        list(read_records(path))


def nodes(packed):
    steps.read_nodes(WorkflowStatus(compressed_nodes=base64.b64encode(packed).decode()))


def configuration(text):
    with as_file(text.encode()) as path:
        read_document(path)


def http_reply():
    """The test's server answers with a bomb."""
    client = HttpClient(Url(sys.argv[1]))
    with closing(client), client.request("/", Deadline(600)) as reply:
        reply.read()


def long_log_line(filling):
    scanner = Scanner()
    for block in [*[filling * (MIB // len(filling))] * 100, b"\n#argo progress=1/2\n"]:
        scanner.feed("out", block, 0.0)
    return f"went on to {scanner.meters()[0].done}"


def reply(blocks):
    return Reply("GET", 200, {}, blocks)


ALIASES = "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(99))
MERGES = "a0: &a0 {x: y}\n" + "".join(
    f"a{n + 1}: &a{n + 1} {{<<: [*a{n}, *a{n}]}}\n" for n in range(99)
)
LONG = "x" * 150_000
NESTED_MAP = b"\x81\xa1x" + b"\x91" * DEEP + b"\0"
DEEP_JSON = b'{"x":' + b"[" * DEEP + b"]" * DEEP + b"}"
MANY_LISTS = b'{"a":{"inputs":{"parameters":[{"value":['

CASES = {
    # By the type of the error: what is tried, and what the error must say.
    ValueError: {
        "a huge range": (lambda: expand_hosts("n[1-999999999]"), "100000 nodes"),
        "ranges of ranges": (lambda: expand_hosts("n[0-9]" * 100), "100000 nodes"),
        "brackets in brackets": (lambda: expand_hosts("[" * DEEP + "]" * DEEP), "not a host list"),
        "many ranges": (lambda: expand_hosts("n[1-99999]," * 9999 + "n"), "100000 nodes"),
        "many names": (lambda: expand_hosts("ab," * 30 * MIB + "n"), "100000 nodes"),
        "long names": (lambda: expand_hosts(f"{LONG}[1-99999]"), "255 characters"),
        "a huge array": (lambda: parse_array_tasks("6", "0-999999999999:7"), "highest index"),
        "many tasks": (lambda: parse_array_tasks("6", "10," * 30 * MIB + "1"), "250000 ranges"),
        "a huge GPU index": (lambda: parse_gpus("gpu(IDX:0-999999999)"), "0 to 255"),
        "many GPU indexes": (lambda: parse_gpus("gpu(IDX:0-255)," * MIB), "256 indexes"),
        "gres.conf's nodes": (lambda: gres_conf(b"NodeName=n[1-99999]\n" * DEEP), "nodes in all"),
        "gres.conf's includes": (lambda: gres_conf(b"Include ITSELF\n" + b"ab\n" * MIB), "4 MiB"),
        "a deep event": (lambda: event(NESTED_MAP), "recursion"),
        "a list that is not there": (lambda: event(b"\x81\xa1x\xdd\xff\xff\xff\xff"), "truncated"),
    },
    PluginError: {
        "many wide jobs": (lambda: many_jobs(nodes="n[1-99999]"), "expand to over"),
        "an endless record": (lambda: jobs(endless(b"x", b'{"jobs":[{"name":"')), "256 MiB"),
        "endless spaces": (lambda: jobs(endless(b" ", b'{"jobs":[')), "256 MiB"),
        "an endless preamble": (lambda: jobs(endless(b"x", b'{"meta":"')), "not whole JSON"),
        "an open string of quotes": (lambda: jobs([b'{"jobs":[{"a":"' + b'\\"' * MIB]), "whole"),
        "a deep record": (lambda: jobs([b'{"jobs":[%s]}' % DEEP_JSON]), "malformed"),
        "an endless squeue line": (lambda: list(LineFormat().split(endless(b"x"))), "32 MiB"),
        "a command's endless text": (lambda: run_command(["yes"], Deadline(600)), "16 MiB"),
        "an endless Argo line": (lambda: list(api.lines(reply(endless(b"x")))), "16,777,216"),
        "a gzip reply": (http_reply, "268,435,456 bytes"),
        "a deep reply": (lambda: reply(iter([DEEP_JSON])).json(dict), "recursion"),
    },
    wire.Refusal: {
        "a compressed delivery": (lambda: delivery(bomb(ZLIB_HEADER)), "16 MiB"),
        "tiny envelopes": (
            lambda: delivery(bomb(ZLIB_HEADER, b"\xdd" + (15 * MIB).to_bytes(4), b"\0", 15)),
            "length <= 262144",
        ),
        "a deep frame": (lambda: wire.unpack(NESTED_MAP, MIB), "recursion"),
    },
    RecordingError: {
        "a compressed record": (lambda: recording((2047 * MIB).to_bytes(4)), "1024 MiB"),
        "a deep recording": (lambda: recording(len(NESTED_MAP).to_bytes(4) + NESTED_MAP), "recur"),
    },
    steps.NodesUnavailableError: {
        "compressed nodes": (lambda: nodes(bomb(GZIP_HEADER)), "64 MiB"),
        "tiny values": (lambda: nodes(bomb(GZIP_HEADER, MANY_LISTS, b"[],", 63)), "values"),
        "deep nodes": (lambda: nodes(zlib.compress(b'{"a":%s}' % DEEP_JSON, wbits=31)), "not gzip"),
    },
    RequestError: {
        "a deep report": (
            lambda: bodies.parse(Request({}, {}, Message(), DEEP_JSON, None, None, None)),
            "recursion",
        ),
    },
    ConfigError: {
        "a large file": (lambda: configuration("x" * 100 * MIB), "256 KiB"),
        "aliases of aliases": (lambda: configuration(ALIASES), "20000 values"),
        "merges of merges": (lambda: configuration(MERGES), "20000 values"),
        "an alias in itself": (lambda: configuration("&a [*a]"), "30 levels"),
        "deep YAML": (lambda: configuration("[" * DEEP), "over the limit"),
        "aliases of a long text": (
            lambda: configuration(f"[&a '$${{{LONG}'" + ", *a" * 19_000 + "]"),
            "characters",
        ),
        "a long key": (lambda: configuration(f"? {LONG}\n: [{'a,' * 19_000}]"), "characters"),
        "open variables": (lambda: configuration("a: " + "${" * DEEP), "no closing brace"),
    },
    (): {  # these are skipped, with no error
        "a long log line": (lambda: long_log_line(b"7"), "went on to 1"),
        "a line of markers": (lambda: long_log_line(b"#argo progress="), "went on to 1"),
    },
}


def main():
    resource.setrlimit(resource.RLIMIT_AS, (MEMORY_CAP, MEMORY_CAP))
    for error_type, cases in CASES.items():
        for name, (attempt, _) in cases.items():
            used = int(sum(resource.getrusage(resource.RUSAGE_SELF)[:2]))
            resource.setrlimit(resource.RLIMIT_CPU, (used + CPU_SECONDS_EACH, -1))
            print(f"{name}: ", end="", flush=True)
            try:
                print(attempt())
            except error_type as error:
                print(repr(str(error)[:300]))
            except Exception as error:
                print(f"raised {type(error).__name__}")


if __name__ == "__main__":
    main()
