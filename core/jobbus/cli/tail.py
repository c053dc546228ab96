from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import closing
from pathlib import Path
from typing import Any

import click

from jobbus.cli.errors import explained
from jobbus.cli.options import cluster_option, list_option, queues_option, users_option
from jobbus.cli.screens.events import event_line
from jobbus.cli.screens.overview import notes_on, print_notes, stale_notes
from jobbus.cli.screens.terminal import (
    open_console,
    print_json,
    reader_left_within,
    until_interrupted,
)
from jobbus.cli.sources.api import Api
from jobbus.cli.sources.finding import daemon_options, find_daemon
from jobbus.jobs import EventFilter, EventView, Stale
from jobbus.jobs.events import in_time_order
from jobbus.plugin import PluginError, Url

_POLL_SECONDS = 1.0


class _Reader:
    def __init__(self, api: Api, stale: tuple[Stale, ...]) -> None:
        self._api = api
        self._after = 0
        self._stale = stale

    def news(self) -> Iterator[EventView]:
        while True:
            page = self._api.events(self._after)
            if {it.since for it in page.stale} != {it.since for it in self._stale}:
                print_notes(stale_notes(page.stale, page.now) or ["Every scheduler answers again."])
            self._stale = page.stale
            if page.missed:
                print_notes([f"{page.missed:,} events went by unseen."])
            self._after = page.last
            if not page.events:
                return
            yield from page.events

    def follow(self) -> Iterator[list[EventView]]:
        """Outlast the daemon, and go on from the same event when it is back."""
        away = False
        while not reader_left_within(_POLL_SECONDS):
            try:
                yield list(self.news())
            except PluginError as error:
                print_notes([] if away else [f"{error}; trying again."])
                away = True
            else:
                print_notes(["The daemon answers again."] if away else [])
                away = False


@click.command()
@users_option
@queues_option
@list_option("-j", "--job", "jobs", help="Only these jobs or arrays")
@list_option("-t", "--type", "types", help="Only these types, such as job_ended or '*fault'")
@cluster_option
@click.option(
    "-n",
    "--lines",
    type=click.IntRange(0, 10**9),
    default=10,
    metavar="N",
    help="Begin with the last N events. Default: 10.",
)
@click.option("--once", is_flag=True, help="Print those, and wait for no more.")
@click.option("--json", "as_json", is_flag=True, help="Print a line of JSON for each.")
@daemon_options
def tail(
    lines: int, once: bool, as_json: bool, url: Url | None, token_file: Path | None, **filters: Any
) -> None:
    """Print a daemon's events as they happen, until Ctrl-C."""
    console, wanted = open_console(), EventFilter(**filters)

    def show(events: Iterable[EventView], most: int | None = None) -> None:
        ordered = in_time_order(filter(wanted, events), fold=not (as_json or wanted.jobs))
        for event in deque(ordered, most):
            if as_json:
                print_json(event)
            else:
                console.print(event_line(event), soft_wrap=True)

    with until_interrupted(), explained():
        api, greeting = find_daemon(url, token_file)
        with closing(api):
            print_notes([*stale_notes(greeting.stale, greeting.now), *notes_on(greeting)])
            reader = _Reader(api, greeting.stale)
            show(reader.news(), lines)
            for events in () if once else reader.follow():
                show(events)
