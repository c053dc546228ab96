from collections.abc import Iterator
from datetime import datetime
from pathlib import Path
from typing import Any

import click
from msgspec.structs import replace

from jobbus.cli.errors import explained
from jobbus.cli.past_options import check_one_format, filters_of, open_past, past_options
from jobbus.cli.screens.overview import print_notes
from jobbus.cli.screens.rows import print_table
from jobbus.cli.screens.terminal import open_console, print_json
from jobbus.cli.screens.words import percent, span
from jobbus.cli.sources.api import Api
from jobbus.jobs import Filters, HistoryPage, LiveJobs, RunView
from jobbus.jobs.csv_text import history_csv
from jobbus.plugin import Url
from jobbus.storage.history import Location
from jobbus.wording import size

_ROWS_OF_A_TABLE = 50
_PAGE = 10_000
_HEADING = (
    *("JOB", "NAME", "USER", "ACCOUNT", "QUEUE", "OUTCOME", "ENDED"),
    *("RAN", "CPUS", "GPUS", "CPU USE", "GPU USE", "PEAK MEM"),
)


@click.command()
@click.option(
    "-n",
    "--limit",
    type=click.IntRange(min=1),
    metavar="N",
    help=f"At most N jobs. Default: {_ROWS_OF_A_TABLE} in a table, and else all.",
)
@past_options
def history(
    limit: int | None,
    as_json: bool,
    as_csv: bool,
    database: Location | None,
    url: Url | None,
    token_file: Path | None,
    **given: Any,
) -> None:
    """List the jobs that have ended, the latest first."""
    check_one_format(as_json, as_csv)
    filters, _ = filters_of(**given), open_console()
    most = limit or (None if as_json or as_csv else _ROWS_OF_A_TABLE)
    with explained(), open_past(database, url, token_file) as source:
        pages = list(_pages(source, filters, most))
    jobs = tuple(it for page in pages for it in page.jobs)
    if as_json:
        print_json(replace(pages[-1], jobs=jobs))
    elif as_csv:
        click.echo(history_csv(jobs), nl=False)
    else:
        several_clusters = len({it.cluster for it in jobs}) > 1
        rows = ([it.cluster] * several_clusters + _table_row(it) for it in jobs)
        heading = ("CLUSTER",) * several_clusters + _HEADING
        print_table(heading, rows, heading.index("RAN"))
    more = "There are more: raise -n." if pages[-1].more and not limit else ""
    print_notes([it for it in (pages[0].withheld, more) if it])


def _pages(source: Api | LiveJobs, filters: Filters, most: int | None) -> Iterator[HistoryPage]:
    taken, page = 0, HistoryPage(more=True)
    while page.more and taken != most:
        page = source.history(filters, _PAGE if most is None else min(_PAGE, most - taken), taken)
        if page.jobs and not taken:  # or a job that ends meanwhile would shift the pages
            filters = replace(
                filters, until=min(filters.until, (page.jobs[0].end_time or 0) + 0.001)
            )
        taken += len(page.jobs)
        yield page


def _table_row(job: RunView) -> list[str]:
    status = f" ({job.exit_code})" if job.exit_code else ""
    return [
        *(job.id, job.name, job.user, job.account, job.queue, f"{job.outcome}{status}"),
        f"{datetime.fromtimestamp(job.end_time or 0):%F %H:%M}",
        span(job.run_seconds),
        *(f"{it:,g}" if it else "" for it in (job.cpus, job.gpus)),
        *map(percent, (job.cpu_efficiency, job.gpu_efficiency)),
        size(job.peak_memory_bytes) if job.peak_memory_bytes else "",
    ]
