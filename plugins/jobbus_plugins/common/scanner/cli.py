"""The command `jobbus scan`."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO

import click
import msgspec
from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError

from jobbus.model import Meter
from jobbus_plugins.common.scanner import Pattern, ProgramFiles, Scanner

_READS = 10
_LARGEST_READ_BYTES = 1 << 16
_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)


@click.command()
@click.option("--pattern", metavar="REGEX", help="Also look for this, as `jobbus exec` would.")
@click.option("--total", type=float, help="The total, for a pattern whose lines give none.")
@click.option("-c", "--config", type=_FILE, help="Also look for the `patterns` in this YAML file.")
@click.argument("log", type=_FILE)
def scan(pattern: str | None, total: float | None, config: Path | None, log: Path) -> None:
    """Show what progress jobbus finds in a saved log, at each tenth of it.

    A program's input and its own log are looked for beside it. The status is 1 if nothing is found.
    """
    if total is not None and pattern is None:
        raise click.UsageError("--total needs --pattern")
    patterns = _patterns_in(config) if config else []
    if pattern is not None:
        patterns += _checked([{"regex": pattern, "total": total}], "--pattern")
    scanner, shown = Scanner(patterns), dict[str, str]()
    files = ProgramFiles(str(log.resolve().parent), log.stat().st_uid, 0.0)
    with log.open("rb") as file:
        for share in _feed(scanner, file, files):
            for meter in scanner.meters():
                if shown.get(meter.name) != (words := _describe(meter)):
                    shown[meter.name] = words
                    click.echo(f"{share:4.0%} into the log  {meter.name}: {words}")
    if scanner.loss_not_finite:
        click.echo("Its last loss is NaN or infinite.")
    if patterns and shown.keys().isdisjoint(it.meter for it in patterns):
        raise click.ClickException(f"no line of {log} fits the pattern")
    if not shown:
        raise click.ClickException(f"no progress was found in {log}")


def _feed(scanner: Scanner, file: BinaryIO, files: ProgramFiles) -> Iterator[float]:
    """Yield how much of the file has been fed, now and then. Each read passes for a later poll."""
    size = os.fstat(file.fileno()).st_size
    read_bytes, polls, reported = min(size // _READS + 1, _LARGEST_READ_BYTES), 0, 0
    while data := file.read(read_bytes):
        scanner.feed("log", data, polls := polls + 1)
        if size and reported < (reported := _READS * file.tell() // size) < _READS:
            yield reported / _READS
    scanner.feed_files(files.read(scanner.wanted_files()), polls + 1)
    scanner.finish(polls + 1)
    yield 1.0


def _describe(meter: Meter) -> str:
    if not meter.total:
        return f"{meter.done:,.10g}, with no total"
    scope = "the whole run, if it is long enough" if meter.assumed else "the whole run"
    count = f"{meter.done:,.10g} of {meter.total:,.10g}"
    return f"{count}, {meter.done / meter.total:.0%} of {scope if meter.whole else 'a part'}"


def _patterns_in(config: Path) -> list[Pattern]:
    try:
        collectors = msgspec.convert(YAML(typ="safe").load(config), _Config).collectors
    except (YAMLError, msgspec.ValidationError) as error:
        raise click.BadParameter(str(error), param_hint="--config") from None
    listed = [
        it for settings in collectors.values() for it in (settings and settings.patterns) or ()
    ]
    return _checked([it for it in listed if "regex" in it], "--config")  # `cgroup` has others


class _Collector(msgspec.Struct):
    patterns: list[dict[str, Any]] | None = None


class _Config(msgspec.Struct):
    collectors: dict[str, _Collector | None] = {}


def _checked(patterns: list[Any], option: str) -> list[Pattern]:
    try:
        return [msgspec.convert(it, Pattern) for it in patterns]
    except msgspec.ValidationError as error:
        raise click.BadParameter(str(error), param_hint=option) from None
