import os
import socket
import stat
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import click

from jobbus.cli.options import config_file_option
from jobbus.wrapper.identity import (
    Identity,
    Options,
    Wrapped,
    identify,
    is_started_by_the_scheduler,
)
from jobbus.wrapper.supervisor import RefusedError, Supervisor


@click.command(context_settings={"allow_interspersed_args": False})
@config_file_option("Also feed the sinks of this YAML file.")
@click.option(
    "--report",
    metavar="FILE",
    help="Write the summary as JSON. %j is the job's id, and %t the rank.",
)
@click.option(
    "--no-progress",
    is_flag=True,
    help="Hand the command its output streams directly, and read no progress from them.",
)
@click.option(
    "--pattern",
    metavar="REGEX",
    help=r"Also read progress from lines like this: 'step (?P<done>\d+)/(?P<total>\d+)'.",
)
@click.option(
    "--total",
    type=click.FloatRange(0, 1e18, min_open=True),
    metavar="N",
    help="The total, for a pattern whose lines give none.",
)
@click.option(
    "--notify",
    metavar="TARGET",
    envvar="JOBBUS_NOTIFY",
    show_envvar=True,
    help="Tell this mail address or webhook of troubles, and of the ending.",
)
@click.argument("command", nargs=-1, required=True, type=click.UNPROCESSED)
def exec(
    path: Path | None,
    report: str | None,
    no_progress: bool,
    pattern: str | None,
    total: float | None,
    notify: str | None,
    command: tuple[str, ...],
) -> None:
    """Run a command, and say what it used.

    Its input, output, signals and exit status pass through. Options after its name are its own.
    """
    if pattern is None and total is not None:
        raise click.UsageError("--total needs --pattern")
    if pattern is not None and no_progress:
        raise click.UsageError("--pattern cannot be used with --no-progress")
    identity = identify(os.environ)
    options = Options(path, not no_progress, pattern, total, None if identity.rank else notify)
    report_path = None if report is None else _writable(identity, report)
    whole_script = is_started_by_the_scheduler()
    wrapped = Wrapped(identity, command, report_path, whole_script)
    at_limit = partial(_warn_of_limit, wrapped)
    try:
        supervisor = Supervisor(identity, options, at_limit)
    except RefusedError as error:
        from jobbus.cli.errors import BadConfiguration  # it brings much of jobbus with it

        raise BadConfiguration(str(error)) from None
    supervisor.run(command, partial(_conclude, wrapped))


def _writable(identity: Identity, pattern: str) -> Path:
    """Find out now, rather than after a day's run. No file is changed or left behind."""
    try:
        path = identity.fill(pattern)
        if path.is_dir():
            raise ValueError(f"{path} is a folder")
        if path != Path(os.devnull) and _is_a_stream(path):
            raise ValueError(f"{path} is a stream of the command's; name a file of its own")
        if not path.exists():
            path.touch()
            path.resolve().unlink(missing_ok=True)
        elif not os.access(path, os.W_OK):
            raise ValueError(f"{path} is not writable")
    except ValueError as error:
        raise click.BadParameter(str(error), param_hint="--report") from None
    except OSError as error:
        raise click.BadParameter(f"{pattern}: {error.strerror}", param_hint="--report") from None
    return path


def _is_a_stream(path: Path) -> bool:
    """Writing the report there would truncate a log, or come after jobbus has let go of it."""
    with suppress(OSError):
        status = path.stat()
        names_a_descriptor = path.absolute().parent.resolve().name == "fd"
        ours = any(os.path.samestat(status, os.fstat(number)) for number in (2, 1))
        return ours or names_a_descriptor or not stat.S_ISREG(status.st_mode)
    return False


def _conclude(wrapped: Wrapped, ending: dict[str, Any], link: socket.socket) -> None:
    from jobbus.cli.exec_report import conclude  # not in the supervisor, which stays small

    conclude(wrapped, ending, link)


def _warn_of_limit(wrapped: Wrapped, findings: Any) -> None:
    from jobbus.cli.exec_report import warn_of_limit

    warn_of_limit(wrapped, findings)
