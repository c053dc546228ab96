"""One hub under 2,000 encrypted agents, and a bare receiver of the same messages beside it.

An argument gives another number of agents.
"""

import gc
import logging
import resource
import shutil
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from multiprocessing import Process
from pathlib import Path

import msgspec
import zmq

from jobbus.plugin.discovery import Registry
from jobbus.runtime.monitor import Monitor
from jobbus.runtime.snapshots import SnapshotStore
from jobbus.transport import wire
from jobbus.transport.codec import Codec, EnvelopeFactory
from jobbus.transport.hub import Hub
from jobbus.transport.keys import KeyPair
from jobbus.transport.reactor import Reactor
from jobbus.transport.settings import GATHER_SECONDS, BusSettings, Endpoint
from tests.benchmarks import cluster
from tests.benchmarks.meters import cpu_seconds, megabytes
from tests.benchmarks.release import released_jobbus
from tests.support.daemon import JOBBUS, RunningDaemon, fetch
from tests.support.waiting import eventually

AGENTS = 2000
"""A hub must keep up with this many, and show every job. Past that, the figures only say so."""
AGENTS_PER_PROCESS = 5000
"""Each takes two descriptors."""
SCRAPE_SECONDS = 15
WARM_UP_SECONDS, MEASURED_SECONDS = 30, 60
CONFIG = """
cluster: lab
state_dir: state
bus: {listen: "tcp://127.0.0.1:0", key_file: hub.key, allow_file: allowed}
sinks: {prometheus: {listen: "127.0.0.1:0"}}
"""


def only_receive():
    """The hub's link alone: it decrypts, checks, decodes, keeps and acknowledges."""
    logging.basicConfig(level=logging.INFO)
    gc.set_threshold(20_000)  # as the daemon does
    listen = Endpoint.parse("tcp://127.0.0.1:0")
    settings = BusSettings(listen=listen, key_file=Path("hub.key"), allow_file=Path("allowed"))
    reactor, store, context = (
        Reactor(),
        SnapshotStore(),
        Monitor("lab", "hub").context("link", "hub"),
    )
    Hub(settings, reactor, Codec(Registry().events), context, lambda it: store.put(it, 0))
    while True:
        reactor.run(1)
        time.sleep(GATHER_SECONDS)


class Agents:
    """They speak the real wire format, over a real connection each. Number -1 is the poller."""

    def __init__(self, address, hub_key, keys, numbers, count):
        context = zmq.Context()
        context.max_sockets = len(numbers)
        self._sockets = {it: context.socket(zmq.DEALER) for it in numbers}
        for number, socket in self._sockets.items():
            own = keys["poller" if number < 0 else "node"]
            socket.linger, socket.curve_serverkey = 0, hub_key.raw
            socket.curve_publickey, socket.curve_secretkey = own.public.raw, own.secret
            socket.connect(address)
        self._queue = cluster.poller_events(count, time.time()) if -1 in numbers else ()
        self.unanswered = 0

    def run(self, seconds):
        """Exit with 1 if they or the hub fell behind."""
        began, nodes = time.monotonic(), [it for it in self._sockets if it >= 0]
        for turn in range(seconds * len(nodes) // cluster.INTERVAL):
            clock = turn * cluster.INTERVAL / len(nodes)
            time.sleep(max(0, began + clock - time.monotonic()))
            if self._queue and not clock % cluster.POLL_INTERVAL:
                self._send(-1, "poller", self._queue)
            node = nodes[turn % len(nodes)]
            self._send(node, cluster.node_name(node), cluster.agent_events(node, clock))
        sys.exit(self.unanswered > len(self._sockets) or time.monotonic() > began + seconds + 5)

    def _send(self, number, name, events):
        socket, envelopes = self._sockets[number], EnvelopeFactory(name)
        while socket.poll(0):
            self.unanswered -= not msgspec.msgpack.decode(socket.recv(), type=wire.Receipt).refused
        frames = [msgspec.msgpack.encode(envelopes.stamp(it, "lab", by, 90)) for by, it in events]
        socket.send(wire.pack(1, "lab", name, "boot", frames))
        self.unanswered += 1


def measure(folder, command, hub_keys, keys, count):
    shutil.rmtree(folder / "state", ignore_errors=True)
    with ExitStack() as stack:
        checkout = {"PYTHONPATH": str(Path(__file__).parents[2])}
        hub = RunningDaemon(
            command, folder / "log", cwd=folder, env=checkout, stdout=subprocess.DEVNULL
        )
        stack.callback(hub.kill)
        eventually(lambda: "listening on " in hub.log)
        address = hub.log.partition("listening on ")[2].split()[0]

        def send(numbers):
            Agents(address, hub_keys.public, keys, numbers, count).run(
                WARM_UP_SECONDS + MEASURED_SECONDS
            )

        shares = [
            range(it, min(count, it + AGENTS_PER_PROCESS))
            for it in range(0, count, AGENTS_PER_PROCESS)
        ]
        senders = [Process(target=send, args=[[-1] * (not it[0]) + list(it)]) for it in shares]
        for sender in senders:
            sender.start()
            stack.callback(sender.kill)

        def scrape_for(seconds):
            began, before = time.monotonic(), cpu_seconds(hub.process)
            for number in range(1, seconds // SCRAPE_SECONDS + 1):
                time.sleep(max(0, began + number * SCRAPE_SECONDS - time.monotonic()))
                if "run" in command:
                    fetch(f"{hub.url}/metrics", {"Accept-Encoding": "gzip"}, timeout=120)
            return (cpu_seconds(hub.process) - before) / (time.monotonic() - began)

        scrape_for(WARM_UP_SECONDS)
        figures = f"{scrape_for(MEASURED_SECONDS):10.1%}{megabytes(hub.process, 'VmHWM'):9.0f}"
        for sender in senders:
            sender.join()
        fell_behind = any(it.exitcode for it in senders)
        assert count > AGENTS or not fell_behind
        if "run" in command:
            page = fetch(f"{hub.url}/metrics", timeout=120)[2]
            series, jobs = page.count(b"\njobbus_"), page.count(b"\njobbus_job_idle_gpus{")
            if count <= AGENTS:
                assert jobs == count * cluster.JOBS
                assert b'overflow="true"' not in page
            figures += f"{series:12,}{jobs:8,}"
        return f"{figures}   fell behind" if fell_behind else figures


def main(count):
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    hub_keys, keys = KeyPair.generate(), {it: KeyPair.generate() for it in ("node", "poller")}
    print(f"{f'{count:,} agents':16}{'of a core':>10}{'peak MB':>9}{'series':>12}{'jobs':>8}")
    commands = {
        "receiving alone": [sys.executable, "-m", "tests.benchmarks.bench_hub", "receive"],
        "the release": [*released_jobbus(), "run", "-c", "hub.yaml"],
        "the whole hub": [*JOBBUS, "run", "-c", "hub.yaml"],
        "with history": [*JOBBUS, "run", "-c", "history.yaml"],
    }
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "hub.key").write_text(hub_keys.secret_text)
        (folder / "allowed").write_text(
            "".join(f"{role} {it.public}\n" for role, it in keys.items())
        )
        (folder / "hub.yaml").write_text(CONFIG)
        (folder / "history.yaml").write_text(CONFIG.replace("sinks: {", "sinks: {history: {}, "))
        for label, command in commands.items():
            print(f"{label:16}{measure(folder, command, hub_keys, keys, count)}", flush=True)


if __name__ == "__main__":
    only_receive() if sys.argv[1:] == ["receive"] else main(int((sys.argv[1:] or [AGENTS])[0]))
