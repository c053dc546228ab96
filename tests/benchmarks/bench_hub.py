"""One hub under 2,000 encrypted agents, and a bare receiver of the same messages beside it."""

import gc
import itertools
import logging
import resource
import shutil
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import ExitStack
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
from tests.support.daemon import JOBBUS, RunningDaemon, fetch
from tests.support.waiting import eventually

AGENTS = 2000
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
    """They speak the real wire format, over a real connection each. The last is the poller."""

    def __init__(self, stack, address, hub_key, keys):
        context = stack.enter_context(zmq.Context())
        context.max_sockets = AGENTS + 1
        self._sockets = [stack.enter_context(context.socket(zmq.DEALER)) for _ in range(AGENTS + 1)]
        for socket, role in zip(self._sockets, ["node"] * AGENTS + ["poller"], strict=True):
            socket.linger, socket.curve_serverkey = 0, hub_key.raw
            socket.curve_publickey, socket.curve_secretkey = (
                keys[role].public.raw,
                keys[role].secret,
            )
            socket.connect(address)
        self._queue = cluster.poller_events(AGENTS, time.time())
        self._turns = itertools.count()
        self._began = time.monotonic()
        self.sent = self.acknowledged = 0

    def run(self, seconds):
        for turn in itertools.islice(self._turns, seconds * AGENTS // cluster.INTERVAL):
            clock = turn * cluster.INTERVAL / AGENTS
            time.sleep(max(0, self._began + clock - time.monotonic()))
            if not clock % cluster.POLL_INTERVAL:
                self._send(AGENTS, "poller", self._queue)
            node = turn % AGENTS
            self._send(node, cluster.node_name(node), cluster.agent_events(node, clock))

    def _send(self, number, name, events):
        socket, envelopes = self._sockets[number], EnvelopeFactory(name)
        while socket.poll(0):
            self.acknowledged += not msgspec.msgpack.decode(
                socket.recv(), type=wire.Receipt
            ).refused
        frames = [msgspec.msgpack.encode(envelopes.stamp(it, "lab", by, 90)) for by, it in events]
        socket.send(wire.pack(1, "lab", name, "boot", frames))
        self.sent += 1


def measure(folder, command, hub_keys, keys, scraped):
    with ExitStack() as stack:
        checkout = {"PYTHONPATH": str(Path(__file__).parents[2])}
        hub = RunningDaemon(
            command, folder / "log", cwd=folder, env=checkout, stdout=subprocess.DEVNULL
        )
        stack.callback(hub.kill)
        eventually(lambda: "listening on " in hub.log)
        address = hub.log.partition("listening on ")[2].split()[0]
        agents, done = Agents(stack, address, hub_keys.public, keys), threading.Event()
        stack.callback(done.set)

        def scrape():
            while not done.wait(SCRAPE_SECONDS):
                fetch(f"{hub.url}/metrics", {"Accept-Encoding": "gzip"})

        if scraped:
            threading.Thread(target=scrape).start()
        agents.run(WARM_UP_SECONDS)
        began, before = time.monotonic(), cpu_seconds(hub.process)
        agents.run(MEASURED_SECONDS)
        share = (cpu_seconds(hub.process) - before) / (time.monotonic() - began)
        done.set()
        figures = f"{share:10.1%}{megabytes(hub.process, 'VmHWM'):9.0f}"
        assert agents.acknowledged >= agents.sent - AGENTS - 1
        if scraped:
            page = fetch(f"{hub.url}/metrics")[2]
            assert page.count(b"\njobbus_job_idle_gpus{") == AGENTS * cluster.JOBS
            assert b'overflow="true"' not in page
            series = page.count(b"\njobbus_")
            figures += f"   {series:,} series"
        return figures


def main():
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    hub_keys, keys = KeyPair.generate(), {it: KeyPair.generate() for it in ("node", "poller")}
    print(f"{'':16}{'of a core':>10}{'peak MB':>9}")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "hub.key").write_text(hub_keys.secret_text)
        (folder / "allowed").write_text(
            "".join(f"{role} {it.public}\n" for role, it in keys.items())
        )
        (folder / "hub.yaml").write_text(CONFIG)
        receiver = [sys.executable, "-m", "tests.benchmarks.bench_hub", "receive"]
        print(f"{'receiving alone':16}{measure(folder, receiver, hub_keys, keys, False)}")
        whole = [*JOBBUS, "run", "-c", "hub.yaml"]
        print(f"{'the whole hub':16}{measure(folder, whole, hub_keys, keys, True)}")
        (folder / "hub.yaml").write_text(CONFIG.replace("sinks: {", "sinks: {history: {}, "))
        shutil.rmtree(folder / "state")
        print(f"{'with history':16}{measure(folder, whole, hub_keys, keys, True)}")


if __name__ == "__main__":
    only_receive() if sys.argv[1:] else main()
