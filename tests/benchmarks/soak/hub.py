"""The process under test: the daemon's journal, pipeline and sinks, with the time handed in."""

import sys
from contextlib import closing
from multiprocessing.connection import Connection
from pathlib import Path

from jobbus.bus.codec import Codec, Stamper
from jobbus.bus.local import LocalBus
from jobbus.cli.logs import start_logging
from jobbus.cli.shared import collect_garbage_rarely
from jobbus.config import load_config
from jobbus.plugin.discovery import discover
from jobbus.runtime.fanout import Fanout
from jobbus.runtime.monitor import Monitor
from jobbus.runtime.pipeline import Pipeline, TickOutput
from jobbus.runtime.state_dir import open_journal
from jobbus.views import events, roster, trends
from jobbus_plugins.processors.progress import history
from jobbus_plugins.sinks.statsd import ledger

_BOUNDS = [
    (events, "MAX_EVENTS"),
    (roster, "MAX_ENDED"),
    (roster, "_MAX_NEVER_RAN"),
    (trends, "MAX_ENDED"),
    (history, "MAX_KINDS"),
    (ledger, "_REMEMBERED_COUNTERS"),
]
_IDLE_TICK_SECONDS = 0.2
_BATCHES_IN_FLIGHT = 3


def main(path, driver, scale, now):
    """`driver` sends each poll's time and frames, and None to stop."""
    for module, name in _BOUNDS:  # a short run must fill them as early as the full one does
        setattr(module, name, round(getattr(module, name) * scale))
    start_logging()
    registry = discover()
    config = load_config(path, registry)
    collect_garbage_rarely()
    codec, stamper, monitor = Codec(registry.events), Stamper("hub"), Monitor("lab", "hub")
    settings = config.daemon
    with (
        open_journal(settings.state_path, round(settings.max_facts * scale), print) as journal,
        closing(Pipeline(config.of_role("processor"), journal, codec, stamper, monitor)) as line,
        closing(LocalBus()) as bus,
        closing(Fanout(bus, journal, codec, monitor)) as sinks,
    ):
        for entry in config.of_role("sink"):
            sinks.add(entry)

        def tick(frames=(), ready=True, last=False):
            for frame in frames:
                line.accept(codec.decode(frame), now)
            line.accept(stamper.stamp(monitor.health(), "lab", "daemon", ttl=60), now)
            sinks.offer(line.tick(now, now), ready, last, wait=True)

        tick(ready=False)
        while True:
            if not driver.poll(_IDLE_TICK_SECONDS):
                tick()
            elif poll := driver.recv():
                now, frames = poll
                tick(frames)
                for _ in range(_BATCHES_IN_FLIGHT):  # so that the poll's is not counted as held
                    sinks.offer(TickOutput(), ready=True, wait=True)
                driver.send(sys.getallocatedblocks())
            else:
                break
        tick(last=True)
        sinks.join()


if __name__ == "__main__":
    main(Path(sys.argv[1]), Connection(int(sys.argv[2])), *map(float, sys.argv[3:]))
