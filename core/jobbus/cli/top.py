from pathlib import Path
from typing import Any, get_args

import click

from jobbus.cli.errors import explained
from jobbus.cli.options import cluster_option, list_option, queues_option, users_option
from jobbus.cli.screens.live import LiveTable
from jobbus.cli.screens.overview import look, print_notes, print_once, stale_notes
from jobbus.cli.screens.terminal import is_a_screen, open_console, print_json, until_interrupted
from jobbus.cli.sources.finding import daemon_options, open_source
from jobbus.jobs import JobQuery, Sort
from jobbus.jobs.query import STATES_AND_OUTCOMES
from jobbus.model.results import Flag
from jobbus.plugin import Url

_REFRESH_SECONDS = 2.0


@click.command()
@users_option
@queues_option
@list_option(
    "-s", "--state", "states", help="Only these states or outcomes", choices=STATES_AND_OUTCOMES
)
@list_option("--reason", "reasons", help="Only jobs that wait for one of these, such as Priority")
@click.option("--array", default="", metavar="ID", help="Only this array's tasks.")
@click.option("--search", "text", default="", metavar="WORDS", help="Only jobs with all of these.")
@list_option(
    "--flag",
    "flags",
    help=f"Only jobs with one of these: {', '.join(get_args(Flag))}, or a plugin's",
)
@cluster_option
@click.option(
    "--sort",
    type=click.Choice(get_args(Sort)),
    default="attention",
    metavar="KEY",
    help=f"One of {', '.join(get_args(Sort))}. By default, flagged jobs come first.",
)
@click.option("-r", "--reverse", "descending", is_flag=True, help="The largest first.")
@click.option("-n", "--limit", type=click.IntRange(min=1), metavar="N", help="At most N jobs.")
@click.option("--once", is_flag=True, help="Print the table once, as it does when piped.")
@click.option("--json", "as_json", is_flag=True, help="Print it once, as JSON.")
@daemon_options
def top(
    once: bool, as_json: bool, url: Url | None, token_file: Path | None, **filters: Any
) -> None:
    """Show a live table of jobs. q quits.

    With no daemon anywhere, it shows your own jobs, from the scheduler and their logs.
    """
    console, query = open_console(), JobQuery(**filters)
    if is_a_screen(console) and not (once or as_json):
        with until_interrupted(), explained(), open_source(url, token_file) as source:
            LiveTable(console, source, query, _REFRESH_SECONDS).run()
        return
    with explained(), open_source(url, token_file) as source:
        overview = look(source, query)
    if as_json:
        print_json(overview.listing)
        print_notes([*stale_notes(overview.listing.stale, overview.listing.now), *overview.notes])
    else:
        print_once(console, overview)
