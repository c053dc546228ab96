import sys
from datetime import datetime
from pathlib import Path

import click

from jobbus.cli.errors import BadConfiguration, explained
from jobbus.cli.options import config_file_option
from jobbus.cli.shared import (
    configure,
    parse_speed,
    print_page,
    stop_on_signals,
    tune_memory,
)
from jobbus.config import Config, ConfigError, Entry, config_from_section
from jobbus.plugin import PluginError, Sink, Span
from jobbus.plugin.discovery import Registry
from jobbus.runtime.replay import RecordingFile, Replay, files_between, find_files

_WHEN = "2026-12-25T09:30 (local time unless it has a zone), or +10m from the recording's start"


def _moment(text: str | None, first: float, option: str) -> float | None:
    try:
        if text and text.startswith("+"):
            return first + Span.parse(text[1:])
        return datetime.fromisoformat(text).timestamp() if text else None
    except ValueError:
        raise click.BadParameter(f"expected {_WHEN}; got {text!r}", param_hint=option) from None


@click.command()
@click.argument("recording", metavar="PATH", type=click.Path(exists=True, path_type=Path))
@config_file_option("Its processors are used in place of the recorded ones.")
@click.option("--speed", type=parse_speed, default="max", metavar="N|max", help="1 is real speed.")
@click.option("--from", "start", metavar="TIME", help=f"{_WHEN}.")
@click.option("--to", "end", metavar="TIME", help="Likewise.")
@click.option("--send", is_flag=True, help="Drive the file's sinks, and print nothing.")
def replay(
    recording: Path, path: Path | None, speed: float, start: str | None, end: str | None, send: bool
) -> None:
    """Feed a recording, a file or a folder, through the processors.

    Prints the final Prometheus text. It never touches `state_dir`.
    """
    if send and not path:
        raise click.UsageError("--send needs -c FILE, for its sinks")
    config, registry = configure(path, detect=False)
    with explained():
        files, damaged = find_files(recording)
        first = files[0].opening
        window = _moment(start, first.time, "--from"), _moment(end, first.time, "--to")
        if window[0] and window[1] and window[0] > window[1]:
            raise click.UsageError("--from is later than --to")
        if not (files := files_between(files, *window)):
            raise PluginError(f"the recording starts at {datetime.fromtimestamp(first.time):%FT%T}")
        if not path:
            config = _as_recorded(files[-1], recording, registry)
        if shown := [it.path for it in files if set(config.daemon.hide) - set(it.opening.hide)]:
            raise BadConfiguration(f"{path} has `hide`, but {shown[0]} holds the real names")
        player = Replay(config, registry, _sinks(config) if send else [])
        stop_on_signals(player.stop)
        tune_memory()
        size = sum(file.path.stat().st_size for file in files)
        hidden = not sys.stderr.isatty()
        with click.progressbar(
            length=size, label="Replaying", file=sys.stderr, hidden=hidden
        ) as bar:
            tables = player.run(files, *window, speed, bar.update)
    if player.stopped:
        raise click.Abort
    if not player.ticks:
        raise click.ClickException("nothing was recorded in that time")
    if not send:
        print_page(tables)
    sys.exit(1 if damaged or player.failed else 0)


def _as_recorded(file: RecordingFile, recording: Path, registry: Registry) -> Config:
    try:
        return config_from_section(file.opening.processors, str(recording), registry)
    except ConfigError as error:
        raise ConfigError(f"{error}; give other processors with -c") from None


def _sinks(config: Config) -> list[Entry]:
    return [it for it in config.entries if issubclass(it.plugin, Sink) and it.plugin.replays]
