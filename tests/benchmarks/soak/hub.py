"""The process under test: the daemon's journal, pipeline and sinks, with the time handed in."""

import sys
from contextlib import closing
from multiprocessing.connection import Connection
from pathlib import Path

from jobbus.cli.logs import start_logging
from jobbus.cli.shared import tune_memory
from jobbus.config import load_config
from jobbus.jobs import events, past
from jobbus.jobs.history_sink import HistoryContext
from jobbus.plugin.discovery import discover
from jobbus.runtime.history import history_of
from jobbus.runtime.monitor import Monitor
from jobbus.runtime.pipeline import Pipeline, TickOutput
from jobbus.runtime.runners.sink import SinkPool
from jobbus.runtime.services import Services
from jobbus.storage.state_dir import open_journal
from jobbus.transport.codec import Codec, EnvelopeFactory
from jobbus_plugins.processors.progress import past_durations
from jobbus_plugins.sinks.statsd import series

_BOUNDS = [
    (events, "MAX_EVENTS"),
    (events, "RECALLED_EVENTS"),
    (past, "MAX_RECENT"),
    (past_durations, "MAX_KINDS"),
    (series, "_REMEMBERED_COUNTERS"),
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
    tune_memory(is_hub=True)
    codec, envelopes, monitor = (
        Codec(registry.events),
        EnvelopeFactory("hub"),
        Monitor("lab", "hub"),
    )
    settings = config.daemon
    with (
        open_journal(settings.state_path, round(settings.max_facts * scale), print) as journal,
        closing(
            Pipeline(
                config.of_role("processor"),
                services := Services(journal, codec, envelopes, monitor),
            )
        ) as line,
        closing(SinkPool(services)) as sinks,
    ):
        history = past.PastJobs(history_of(config, ""))

        def lend(context):
            unused = {"publish": lambda *event: None, "state": None, "save_state": None}
            return HistoryContext(**vars(context), past=history, **unused)

        for entry in config.of_role("sink"):
            sinks.add(entry, lend)

        def tick(frames=(), ready=True, last=False):
            for frame in frames:
                line.accept(codec.decode(frame), now)
            line.accept(envelopes.stamp(monitor.health(), "lab", "daemon", ttl=60), now)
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
