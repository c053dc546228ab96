import io
import shutil
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing
from pathlib import Path
from typing import BinaryIO, Literal

import click

from jobbus.cli.errors import explained
from jobbus.cli.options import config_file_option
from jobbus.cli.past_options import database_option, moment
from jobbus.cli.shared import configure, tune_memory
from jobbus.jobs.periods import FORMS
from jobbus.model.history import Run
from jobbus.plugin import PluginError
from jobbus.plugin.accounting import ListingProblem
from jobbus.runtime.importer import Importer
from jobbus.storage.history import Location
from jobbus.wording import counted, printable

_PROBLEMS_SHOWN = 100


@click.command("import")
@click.argument("file", type=click.File("rb"), required=False)
@click.option("--since", type=moment, metavar="TIME", help=f"Ask sacct, from then on: {FORMS}.")
@click.option("--until", type=moment, metavar="TIME", help="And up to then. Default: now.")
@click.option("--cluster", metavar="NAME", help="The `cluster` that the daemon calls it.")
@click.option("--dates", type=click.Choice(["dmy", "mdy"]), help="How to read 01/02/2026.")
@config_file_option("The daemon's, for its database, its `cluster` and its `hide`.")
@database_option
def import_(
    file: BinaryIO | None,
    since: float | None,
    until: float | None,
    cluster: str | None,
    dates: Literal["dmy", "mdy"] | None,
    path: Path | None,
    database: Location | None,
) -> None:
    """Add past jobs to the history, from a saved `sacct -P` listing or from sacct itself.

    Importing twice changes nothing. The status is 1 if any row could not be read.
    """
    if (file is None) == (since is None) or (file and until):
        raise click.UsageError("give FILE, or else --since and perhaps --until")
    config, registry = configure(path, detect=False)
    problems = _Problems(file.name if file else "sacct")
    tune_memory()
    with explained(), ExitStack() as stack:
        importer = Importer(config, registry, database, cluster, is_the_daemons=path is not None)
        stack.enter_context(closing(importer))
        runs: Iterator[Run]
        if file:
            runs = problems.named(
                importer.slurm.read_listing(_as_text(file, stack), dates, problems.add)
            )
        else:
            runs = importer.past_runs(since or 0, until or time.time())
        counts = importer.add(runs)
    problems.skipped += importer.skipped
    read = [f"{counted(rows, 'row')} of the cluster `{it}`" for it, rows in counts.read.items()]
    changes = f"{counts.added:,} new, {counts.changed:,} changed"
    changes += f", {problems.skipped:,} skipped" * bool(problems.skipped)
    click.echo(
        printable(f"Read {' and '.join(read) or 'no rows'} into {importer.location}: {changes}")
    )
    sys.exit(bool(problems.skipped))


def _as_text(file: BinaryIO, stack: ExitStack) -> io.TextIOWrapper:
    """It is read more than once, so a pipe is saved first."""
    if not file.seekable():
        saved = stack.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
        shutil.copyfileobj(file, saved)
        file = saved
    return stack.enter_context(io.TextIOWrapper(file, "utf-8-sig", errors="replace"))


class _Problems:
    """Reports what is wrong with a listing, line by line."""

    def __init__(self, name: str) -> None:
        self._name = name
        self.skipped = self._count = 0

    def add(self, problem: ListingProblem) -> None:
        self.skipped, self._count = self.skipped + problem.is_skipped, self._count + 1
        if self._count <= _PROBLEMS_SHOWN:
            verdict = "skipped" if problem.is_skipped else "note"
            click.echo(
                printable(f"{self._name}, line {problem.line}: {verdict}: {problem.what}"), err=True
            )
        elif self._count == _PROBLEMS_SHOWN + 1:
            click.echo(f"{printable(self._name)}: further problems are only counted", err=True)

    def named(self, runs: Iterator[Run]) -> Iterator[Run]:
        try:
            yield from runs
        except PluginError as error:
            raise PluginError(f"{self._name}: {error}") from None
