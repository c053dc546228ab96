import math
import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

import click

from jobbus.cli.errors import explained
from jobbus.cli.screens.live import LiveTable
from jobbus.cli.screens.overview import look, print_once
from jobbus.cli.screens.terminal import (
    is_a_screen,
    open_console,
    reader_left_within,
    until_interrupted,
)
from jobbus.cli.shared import parse_speed
from jobbus.cli.sources.feed import feeding
from jobbus.config import config_from_section
from jobbus.jobs import JobQuery, LiveJobs
from jobbus.plugin import Address
from jobbus.plugin.discovery import Registry, discover
from jobbus.runtime.monitor import Monitor
from jobbus.runtime.replay import Replay, find_files

RECORDING = Path(__file__).with_name("demo.jbr")

_WHAT = "A recording of a real Slurm run"
_CAVEAT = "Its GPUs were a stand-in."
_REFRESH_SECONDS = 0.25


@click.command()
@click.option("--speed", type=parse_speed, default="5", metavar="N|max", help="Default: 5.")
@click.option(
    "--listen",
    type=Address.parse,
    default="127.0.0.1:0",
    metavar="HOST:PORT",
    help="For the web page. Default: a free port on loopback.",
)
def demo(speed: float, listen: Address) -> None:
    """Play a recording of a real Slurm run, in a live table and on the web page.

    It needs no scheduler, and stays up at the end until q or Ctrl-C.
    """
    console = open_console()
    with until_interrupted(), explained():
        registry = discover(defer=True)
        with (
            closing(open_web_sink(registry, listen)) as web,
            playing(registry, web.live, speed) as player,
        ):
            hints = (
                f"The web page is at {web.url}/",
                f"In another terminal: jobbus job 6 --url {web.url} (or tail, or top)",
            )
            if is_a_screen(console):
                LiveTable(console, web.live, JobQuery(), _REFRESH_SECONDS, hints).run()
                return
            click.echo("\n".join(hints), err=True)
            player.join()
            print_once(console, look(web.live, JobQuery()))
            reader_left_within(None)


def open_web_sink(registry: Registry, listen: Address) -> Any:
    """Opened here and not by the replay, so that it outlasts the recording."""
    registry.load_deferred("web")
    plugin: Any = registry.plugins["sink", "web"].plugin
    context = Monitor("demo", "demo").context("sink", "web")
    web = plugin(plugin.settings_type()(listen=listen), context)
    web.live.public = True
    web.open()
    return web


@contextmanager
def playing(registry: Registry, live: LiveJobs, speed: float) -> Iterator[threading.Thread]:
    files, _ = find_files(RECORDING)
    config = config_from_section(files[0].opening.processors, str(RECORDING), registry)
    replay = Replay(config, registry, [feeding(live)])

    def play() -> None:
        replay.run(files, None, None, speed, lambda size: None)
        live.note = f"{_WHAT}, which has ended. {_CAVEAT}"

    pace = "full" if speed == math.inf else f"{speed:g}x"
    live.note = f"{_WHAT}, at {pace} speed. {_CAVEAT}"
    player = threading.Thread(target=play, daemon=True)
    player.start()
    try:
        yield player
    finally:
        replay.stop()
        player.join()
