from collections import deque
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import click

from jobbus.cli.errors import explained
from jobbus.cli.options import cluster_option, list_option, queues_option, users_option
from jobbus.cli.screens.events import event_line
from jobbus.cli.screens.overview import notes_on, print_notes
from jobbus.cli.screens.terminal import (
    open_console,
    print_json,
    reader_left_within,
    until_interrupted,
)
from jobbus.cli.sources.api import Api
from jobbus.cli.sources.finding import daemon_options, find_daemon
from jobbus.jobs import EventView
from jobbus.plugin import PluginError, Url, matches_any

_POLL_SECONDS = 1.0


@dataclass(frozen=True)
class _Filter:
    users: tuple[str, ...]
    queues: tuple[str, ...]
    jobs: tuple[str, ...]
    types: tuple[str, ...]
    cluster: str

    def __call__(self, event: EventView) -> bool:
        user, queue, job_id, cluster = (
            str(event.fields.get(name, "")) for name in ("user", "queue", "job_id", "cluster")
        )
        array, _, task = job_id.rpartition("_")
        in_an_array = array in self.jobs and task[:1] in "[0123456789"
        return (
            (not self.users or user in self.users)
            and (not self.queues or any(it in self.queues for it in queue.split(",")))
            and (not self.jobs or job_id in self.jobs or in_an_array)
            and (not self.types or matches_any(event.type, self.types))
            and self.cluster in ("", cluster)
        )


class _Reader:
    def __init__(self, api: Api) -> None:
        self._api = api
        self._after = 0

    def news(self) -> Iterator[EventView]:
        while True:
            page = self._api.events(self._after)
            if page.missed:
                print_notes([f"{page.missed:,} events went by unseen."])
            self._after = page.last
            if not page.events:
                return
            yield from page.events

    def follow(self) -> Iterator[EventView]:
        """Outlast the daemon, and go on from the same event when it is back."""
        away = False
        while not reader_left_within(_POLL_SECONDS):
            try:
                yield from self.news()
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
    console, wanted = open_console(), _Filter(**filters)

    def show(event: EventView) -> None:
        if as_json:
            print_json(event)
        else:
            console.print(event_line(event), soft_wrap=True)

    with until_interrupted(), explained():
        api, greeting = find_daemon(url, token_file)
        with closing(api):
            print_notes(list(notes_on(greeting)))
            reader = _Reader(api)
            for event in deque(filter(wanted, reader.news()), maxlen=lines):
                show(event)
            for event in () if once else filter(wanted, reader.follow()):
                show(event)
