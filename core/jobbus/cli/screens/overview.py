"""All that `top` shows: a count of the jobs, their table, and notes."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import accumulate, chain

import click
from rich.console import Console
from rich.text import Text

from jobbus.cli.screens.table import fitted_table, plain_table
from jobbus.cli.screens.words import flag, moment, span, text
from jobbus.cli.sources.finding import Source
from jobbus.jobs import JobList, JobQuery, Stale
from jobbus.plugin import PluginError
from jobbus.wording import printable

_STATES = {it: it for it in ("running", "suspended", "unknown", "pending", "ended")}
_STATES["unknown"] = "finishing"
_REASONS_SHOWN = 3
_LONGEST_NOTE = 3
"""In lines."""


@dataclass(frozen=True)
class Overview:
    listing: JobList
    notes: tuple[str, ...] = ()
    problem: str = ""
    """Why the listing is not the newest."""


def look(source: Source, query: JobQuery) -> Overview:
    listing = source.jobs(query)
    failing = () if listing.states or listing.stale else _failing_collectors(source)
    return Overview(listing, (*notes_on(listing), *failing))


def stale_notes(stale: Sequence[Stale], now: float) -> list[str]:
    def since(it: Stale) -> str:
        if not it.jobs_known:
            return "jobbus started, so its jobs are not known"
        return f"{moment(it.since, now)}, {span(now - it.since)} ago, so its jobs are as they were"

    return [
        f"{it.scheduler} of {it.cluster} has not answered since {since(it)}"
        + (f": {it.error}" if it.error else ".")
        for it in stale
    ]


def notes_on(listing: JobList) -> Iterator[str]:
    if listing.note:
        yield listing.note
    if listing.withheld:
        yield listing.withheld
    if listing.totals:
        yield f"In all: {_by_state(listing.totals)}."
    if listing.only_user:
        yield f"The daemon shows you only the jobs of {listing.only_user}."
    if not listing.ready:
        yield "The daemon has only just started, so jobs may be missing."


def print_notes(notes: Sequence[str]) -> None:
    for note in notes:
        click.echo(printable(note), err=True)


def print_once(console: Console, overview: Overview) -> None:
    listing = overview.listing
    if console.file.isatty():
        for line in draw(console, overview):
            console.print(line, no_wrap=True)
    else:
        click.echo("\n".join(plain_table(listing.jobs, listing.now)))
        print_notes([*stale_notes(listing.stale, listing.now), *overview.notes])


def draw(console: Console, overview: Overview, height: int | None = None) -> list[Text]:
    """With a `height`, fill a live screen of that many lines."""
    listing, width = overview.listing, console.width
    notes = [text(note, "bold red") for note in stale_notes(listing.stale, listing.now)]
    notes += [text(note, "cyan") for note in overview.notes]
    if overview.problem:
        since = moment(listing.now, listing.now)
        notes.append(text(f"Not updated since {since}: {overview.problem}", "bold red"))
    title = list(_title(listing, width).wrap(console, width))
    footer = [line for note in notes for line in note.wrap(console, width)[:_LONGEST_NOTE]]
    heading, rows = fitted_table(listing.jobs, listing.now, width, console.options.ascii_only)
    if height is not None:
        room = height - len(title) - len(footer) - 2
        rows = rows[: sum(used <= room for used in accumulate(map(len, rows)))]
    lines = [*title, heading if listing.total else Text("No jobs."), *chain.from_iterable(rows)]
    hints = [f"{more:,} more"] if (more := listing.total - len(rows)) else []
    if height is not None:
        lines += [Text()] * (height - len(lines) - len(footer) - 1)
        hints.append("q quits")
    return [*lines, *footer, *([Text("; ".join(hints), "dim")] if hints else [])]


def _by_state(counts: dict[str, int]) -> str:
    return ", ".join(f"{n:,} {word}" for name, word in _STATES.items() if (n := counts.get(name)))


def _title(listing: JobList, width: int) -> Text:
    states = _by_state(listing.job_counts or listing.states)
    flagged = listing.flags | ({"idle_gpus": listing.idle_gpus} if listing.idle_gpus else {})
    flags = Text(", ").join(
        text(f"{flag(name)[0]}: {count:,}", flag(name)[1]) for name, count in flagged.items()
    )
    clock = moment(listing.now, listing.now) if listing.now else ""
    counts = Text.assemble((clock, "bold"), f"  {states}")
    between = "  " if len(counts) + 2 + len(flags) <= width else "\n"
    title = Text(between).join(filter(None, [counts, flags]))
    reasons = [f"{it.jobs:,} {it.text or it.reason}" for it in listing.reasons[:_REASONS_SHOWN]]
    if len(listing.reasons) > 1:
        title += Text("\n") + text(f"pending: {'; '.join(reasons)}", "cyan")
    return title


def _failing_collectors(source: Source) -> Iterator[str]:
    """An empty table may only mean that the scheduler is not answering."""
    with suppress(PluginError):
        failing = [(node, it) for node in source.health().nodes for it in node.plugins if it.error]
        for node, plugin in [it for it in failing if it[1].role == "collector"][:2]:
            yield f"The collector {plugin.name} on {node.node} is failing: {plugin.error}"
