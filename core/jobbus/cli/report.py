from pathlib import Path
from typing import Any, get_args

import click
from msgspec.structs import replace

from jobbus.cli.errors import explained
from jobbus.cli.options import list_option
from jobbus.cli.past_options import check_one_format, filters_of, open_past, past_options
from jobbus.cli.screens.overview import print_notes
from jobbus.cli.screens.rows import print_table
from jobbus.cli.screens.terminal import open_console, print_json
from jobbus.cli.screens.words import percent
from jobbus.jobs import ReportKey
from jobbus.jobs.csv_text import report_csv
from jobbus.plugin import Url
from jobbus.storage.history import Location

_HEADING = (
    *("JOBS", "COMPLETED", "CPU HOURS", "CPU USE"),
    *("GPU HOURS", "OBSERVED", "WASTED", "GPU USE", "KWH"),
)


@click.command()
@list_option("--by", help="Group by these; by default, user", choices=get_args(ReportKey))
@click.option("-n", "--limit", type=click.IntRange(min=1), metavar="N", help="The first N rows.")
@past_options
def report(
    by: tuple[ReportKey, ...],
    limit: int | None,
    as_json: bool,
    as_csv: bool,
    database: Location | None,
    url: Url | None,
    token_file: Path | None,
    **given: Any,
) -> None:
    """Add up what jobs held and used in a period. By default, that is all time."""
    check_one_format(as_json, as_csv)
    by, filters, _ = tuple(dict.fromkeys(by)) or ("user",), filters_of(**given), open_console()
    with explained(), open_past(database, url, token_file) as source:
        totals = source.report(by, filters)
    totals = replace(totals, rows=totals.rows[:limit])
    if as_json:
        print_json(totals)
    elif as_csv:
        click.echo(report_csv(by, totals), nl=False)
    else:
        rows = ([*(str(row[it]) for it in by), *_figures(row)] for row in totals.rows)
        print_table([*map(str.upper, by), *_HEADING], rows, len(by))
    print_notes([totals.withheld] if totals.withheld else [])


def _figures(row: dict[str, Any]) -> list[str]:
    def amount(name: str) -> str:
        return "" if row[name] is None else f"{row[name]:,.{3 if 0 < row[name] < 1 else 1}f}"

    def use(used: str, observed: str) -> str:
        return percent(row[used] / row[observed]) if row[observed] else ""

    return [
        *(f"{row[it]:,}" for it in ("jobs", "jobs_completed")),
        amount("cpu_hours"),
        use("cpu_hours_used", "cpu_hours_observed"),
        *map(amount, ("gpu_hours", "gpu_hours_observed", "gpu_hours_wasted")),
        use("gpu_hours_busy", "gpu_hours_observed"),
        amount("gpu_energy_kwh"),
    ]
