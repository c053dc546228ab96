"""How much faster than real time a 100-node cluster replays, and whether its memory stays flat."""

import os
import subprocess
import tempfile
import time
from pathlib import Path

import msgspec
from msgspec import Raw

from jobbus.bus.codec import Stamper
from jobbus.bus.recording import Checkpoint, Opening, TickRecord, encode_record, read_records
from jobbus.plugin.recording import Passage, RecordingEncoder
from tests.benchmarks import cluster
from tests.benchmarks.meters import megabytes
from tests.support.daemon import JOBBUS
from tests.support.samples import Samples

NODES = 100
START = 1_800_000_000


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
                Stamper(name).stamp(event, "lab", source, 90), time=START + second, relayed=True
            )
            for name, events in senders.items()
            for source, event in events
        ]
        inputs = [(second, Raw(msgspec.msgpack.encode(each))) for each in envelopes]
        yield TickRecord(START + second, second, inputs)


def write(path, seconds):
    encoder = RecordingEncoder()
    with path.open("wb") as file:
        file.writelines(encoder.encode(Passage(encode_record(it), 0)) for it in records(seconds))
        file.write(encoder.finish())


def main():
    print(" recorded  file MB  reading s  replay s  CPU s   speed  peak MB")
    with tempfile.TemporaryDirectory() as folder:
        for seconds in (900, 3600):
            write(path := Path(folder, "run.jbr"), seconds)
            began = time.monotonic()
            assert sum(1 for _ in read_records(path)) == seconds + 2
            reading, began = time.monotonic() - began, time.monotonic()
            with subprocess.Popen([*JOBBUS, "replay", path], stdout=subprocess.PIPE) as process:
                text = process.stdout.read(1)  # the page is the last thing that it makes
                peak = megabytes(process, "VmHWM")
                text += process.stdout.read()
                _, process.returncode, usage = os.wait4(process.pid, 0)
            took = time.monotonic() - began
            assert len(Samples(text).select("jobbus_job_idle_gpus")) == NODES * cluster.JOBS
            print(
                f"{seconds:8}s{path.stat().st_size / 1e6:9.1f}{reading:11.1f}{took:10.1f}"
                f"{usage.ru_utime + usage.ru_stime:7.1f}{seconds / took:7.0f}x"
                f"{peak:9.0f}"
            )


if __name__ == "__main__":
    main()
