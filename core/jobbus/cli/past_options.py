"""What the commands that read the history have in common."""

import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from math import inf
from pathlib import Path
from typing import Any, get_args

import click

from jobbus.cli.options import CommandT, cluster_option, list_option, queues_option, users_option
from jobbus.cli.sources.api import Api
from jobbus.cli.sources.finding import NoDaemonError, daemon_options, find_daemon
from jobbus.jobs import Filters, LiveJobs, parse_moment
from jobbus.jobs.past import PastJobs
from jobbus.jobs.periods import FORMS
from jobbus.model import Outcome
from jobbus.plugin import PluginError, Url
from jobbus.storage.history import History, Location


def moment(text: str) -> float:
    return parse_moment(text, time.time())


database_option = click.option(
    "--database",
    type=Location.parse,
    metavar="PATH|URL",
    help="This SQLite file or PostgreSQL database, with no daemon.",
)
_OPTIONS = (
    users_option,
    list_option("-A", "--account", "accounts", help="Only these accounts"),
    queues_option,
    click.option("--name", metavar="NAME", help="Only jobs of this name, with * for any text."),
    list_option("--node", "nodes", help="Only jobs that ran on one of these"),
    list_option("--outcome", "outcomes", help="Only these", choices=get_args(Outcome)),
    cluster_option,
    click.option("--since", type=moment, metavar="TIME", help=f"{FORMS}."),
    click.option("--until", type=moment, metavar="TIME", help="Likewise. It is not included."),
    click.option("--json", "as_json", is_flag=True, help="Print JSON."),
    click.option("--csv", "as_csv", is_flag=True, help="Print CSV."),
    database_option,
    daemon_options,
)


def past_options(command: CommandT) -> CommandT:
    for option in reversed(_OPTIONS):
        command = option(command)
    return command


def filters_of(name: str | None, since: float | None, until: float | None, **lists: Any) -> Filters:
    since, until = -inf if since is None else since, inf if until is None else until
    if since >= until:
        raise click.UsageError("--since must be earlier than --until")
    return Filters(names=(name,) if name else (), since=since, until=until, **lists)


def check_one_format(as_json: bool, as_csv: bool) -> None:
    if as_json and as_csv:
        raise click.UsageError("give --json or --csv, not both")


def from_database(location: Location) -> LiveJobs:
    return LiveJobs.of_history(PastJobs(History(location)))


@contextmanager
def open_past(
    database: Location | None, url: Url | None, token_file: Path | None
) -> Iterator[Api | LiveJobs]:
    if database:
        yield from_database(database)
        return
    try:
        api, _ = find_daemon(url, token_file)
    except NoDaemonError as error:
        raise PluginError(f"{error}. To read a history with no daemon, give --database") from None
    with closing(api):
        yield api
