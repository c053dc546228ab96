from contextlib import nullcontext
from pathlib import Path

import click

from jobbus.cli.errors import explained
from jobbus.cli.options import cluster_option
from jobbus.cli.past_options import database_option, from_database
from jobbus.cli.screens.detail import print_detail
from jobbus.cli.screens.overview import look, print_notes, stale_notes
from jobbus.cli.screens.terminal import open_console, print_json
from jobbus.cli.sources.finding import daemon_options, open_source
from jobbus.jobs import JobQuery
from jobbus.plugin import PluginError, Url
from jobbus.storage.history import Location


@click.command()
@click.argument("job_id", metavar="ID")
@cluster_option
@click.option("--scheduler", default="", metavar="NAME", help="Only this scheduler.")
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
@database_option
@daemon_options
def job(
    job_id: str,
    cluster: str,
    scheduler: str,
    as_json: bool,
    database: Location | None,
    url: Url | None,
    token_file: Path | None,
) -> None:
    """Show one job in full, or what it used and what to request next time.

    With no daemon anywhere, it shows a job of your own, from the scheduler and its log.
    """
    if not (job_id := job_id.strip()):
        raise click.BadParameter("it is empty", param_hint="ID")
    opened = nullcontext(from_database(database)) if database else open_source(url, token_file)
    with explained(), opened as source:
        print_notes(() if database else look(source, JobQuery(limit=0)).notes)
        if not (detail := source.job(job_id, cluster, scheduler)):
            raise PluginError(
                f"no job {job_id} is known; `jobbus top` and `jobbus history` list those that are"
            )
    print_notes(stale_notes(detail.stale, detail.now))
    if as_json:
        print_json(detail)
    else:
        print_detail(open_console(), detail)
