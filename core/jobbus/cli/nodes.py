from contextlib import closing
from pathlib import Path
from typing import Any, get_args

import click

from jobbus.cli.errors import explained
from jobbus.cli.options import cluster_option, list_option, queues_option
from jobbus.cli.past_options import check_one_format
from jobbus.cli.screens.overview import print_notes, stale_notes
from jobbus.cli.screens.rows import print_table
from jobbus.cli.screens.terminal import open_console, print_json
from jobbus.cli.screens.words import listed, moment, percent
from jobbus.cli.sources.finding import daemon_options, find_daemon
from jobbus.jobs import NodeList, NodeQuery, NodeRow
from jobbus.jobs.csv_text import nodes_csv
from jobbus.model import NodeState
from jobbus.plugin import Url
from jobbus.wording import GIB


@click.command()
@click.argument("names", metavar="[NODE]...", nargs=-1)
@list_option("-s", "--state", "states", help="Only these states", choices=get_args(NodeState))
@queues_option
@cluster_option
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
@click.option("--csv", "as_csv", is_flag=True, help="Print CSV.")
@daemon_options
def nodes(
    as_json: bool, as_csv: bool, url: Url | None, token_file: Path | None, **filters: Any
) -> None:
    """List each node's state and reason, and what is held and free on it."""
    check_one_format(as_json, as_csv)
    open_console()
    with explained(), closing(find_daemon(url, token_file)[0]) as api:
        listing = api.nodes(NodeQuery(**filters))
    if unknown := set(filters["names"]) - {it.name for it in listing.nodes}:
        problem = f"no node that fits is called {', '.join(sorted(unknown))}"
        raise click.ClickException(listed(problem, listing.withheld))
    if as_json:
        print_json(listing)
    elif as_csv:
        click.echo(nodes_csv(listing.nodes), nl=False)
    elif listing.nodes:
        _print(listing)
    else:
        hint = " Only Slurm's nodes have queues." if filters["queues"] else ""
        print_notes([f"No nodes.{hint}"])
    print_notes([*stale_notes(listing.stale, listing.now), *filter(None, [listing.withheld])])


def _print(listing: NodeList) -> None:
    several = len({it.cluster for it in listing.nodes}) > 1
    heading = ["CLUSTER"] * several + ["NODE", "STATE", "QUEUES", "WHY"]
    figures = [f"{it} {state}" for it in ("CPUS", "GPUS", "GIB") for state in ("HELD", "FREE")]
    rows = ([it.cluster] * several + _row(it, listing.now) for it in listing.nodes)
    print_table([*heading, *figures, "STRANDED", "GPU USE"], rows, len(heading))
    if listing.jobs:
        click.echo()
        jobs = (
            [it.id, it.name, it.user, percent(it.cpu_ratio), percent(it.gpu_ratio)]
            for it in listing.jobs
        )
        print_table(["JOB", "NAME", "USER", "CPU", "GPU"], jobs, 3)


def _row(node: NodeRow, now: float) -> list[str]:
    """What is free is what an ordinary job could be given."""
    why = listed(
        node.reason, f"since {moment(node.since, now)}" if node.since else "", *node.faults
    )
    return [
        *(node.name, node.state, ",".join(node.queues), why),
        *(
            f"{round(amounts[state] / unit, 1):,g}" if any(amounts.values()) else ""
            for amounts, unit in [(node.cpus, 1), (node.gpus, 1), (node.memory_bytes, GIB)]
            for state in ("allocated", "idle")
        ),
        str(node.stranded_gpus or ""),
        percent(node.gpu_ratio),
    ]
