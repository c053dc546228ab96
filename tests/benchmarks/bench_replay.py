"""How much faster than real time a 100-node cluster replays, and whether its memory stays flat."""

import os
import subprocess
import tempfile
import time
from pathlib import Path

import msgspec
from msgspec import Raw

from jobbus.plugin.recording import RecordingChunk, RecordingEncoder
from jobbus.storage.recording import Checkpoint, Opening, TickRecord, encode_record, read_records
from jobbus.transport.codec import EnvelopeFactory
from tests.benchmarks import cluster
from tests.benchmarks.meters import megabytes
from tests.support.daemon import JOBBUS
from tests.support.samples import Samples

NODES = 100
START = 1_800_000_000
CASES = [
    ("defaults", 900, ""),
    ("defaults", 3600, ""),
    ("max_jobs: 200", 900, "max_jobs: 200"),
    ("a limit on GPUs", 900, "overrides: {jobbus_gpu_up: {max_series: 1000}}"),
]
"""The last limit cuts nothing, but has the GPUs' tables made at every tick."""


def records(seconds):
    yield Opening(time=START, cluster="lab", node="hub", boot_id="b", tick=0, processors={})
    yield Checkpoint(uptime=0, state=[], snapshots=[])
    for second in range(seconds):
        nodes = range(second % cluster.INTERVAL, NODES, cluster.INTERVAL)
        senders = {cluster.node_name(it): cluster.agent_events(it, second) for it in nodes}
        if not second % cluster.POLL_INTERVAL:
            senders["poller"] = cluster.poller_events(NODES, START)
        envelopes = [
            msgspec.structs.replace(
                EnvelopeFactory(name).stamp(event, "lab", source, 90),
                time=START + second,
                relayed=True,
            )
            for name, events in senders.items()
            for source, event in events
        ]
        inputs = [(second, Raw(msgspec.msgpack.encode(each))) for each in envelopes]
        yield TickRecord(START + second, second, inputs)


def write(path, seconds):
    encoder = RecordingEncoder()
    with path.open("wb") as file:
        file.writelines(
            encoder.encode(RecordingChunk(encode_record(it), 0)) for it in records(seconds)
        )
        file.write(encoder.finish())


def main():
    print(f"{'':16} recorded  file MB  reading s  replay s  CPU s   speed  peak MB")
    with tempfile.TemporaryDirectory() as folder:
        for name, seconds, limits in CASES:
            if not (path := Path(folder, f"{seconds}.jbr")).exists():
                write(path, seconds)
            config = Path(folder, "jobbus.yaml")
            config.write_text(f"processors: {{cardinality: {{{limits}}}}}")
            command = [*JOBBUS, "replay", path, "-c", config]
            began = time.monotonic()
            assert sum(1 for _ in read_records(path)) == seconds + 2
            reading, began = time.monotonic() - began, time.monotonic()
            with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
                text = process.stdout.read(1)  # the page is the last thing that it makes
                peak = megabytes(process, "VmHWM")
                text += process.stdout.read()
                _, process.returncode, usage = os.wait4(process.pid, 0)
            took = time.monotonic() - began
            assert process.returncode == 0
            assert Samples(text).total("jobbus_job_allocated_gpus") == NODES * cluster.GPUS
            assert len(Samples(text).select("jobbus_gpu_up")) == NODES * cluster.GPUS
            assert len(Samples(text).select("jobbus_job_idle_gpus")) >= 200
            print(
                f"{name:16}{seconds:8}s{path.stat().st_size / 1e6:9.1f}{reading:11.1f}{took:10.1f}"
                f"{usage.ru_utime + usage.ru_stime:7.1f}{seconds / took:7.0f}x"
                f"{peak:9.0f}"
            )


if __name__ == "__main__":
    main()
