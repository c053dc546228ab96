"""Finding the daemon, and doing without one."""

import os
from collections.abc import Iterator
from contextlib import closing, contextmanager
from http import HTTPStatus
from pathlib import Path
from typing import Protocol

import click
from msgspec.structs import replace

from jobbus.cli.options import CommandT
from jobbus.cli.sources.api import Api, ClientSettings
from jobbus.config import ConfigError
from jobbus.config.convert import convert_struct
from jobbus.config.document import read_document
from jobbus.jobs import HealthView, JobDetail, JobList, JobQuery
from jobbus.plugin import HttpError, PluginError, Url

CLIENT_FILE = Path("/etc/jobbus/client.yaml")
LOOPBACK = Url("http://127.0.0.1:9782")


class Source(Protocol):
    """What a command asks for jobs: a daemon's API, or the scheduler directly."""

    def jobs(self, query: JobQuery) -> JobList: ...
    def job(self, job_id: str, cluster: str, scheduler: str) -> JobDetail | None: ...
    def health(self) -> HealthView: ...


class NoDaemonError(PluginError):
    """None was named, and there is none on loopback."""


def daemon_options(command: CommandT) -> CommandT:
    url = click.option(
        "--url",
        type=Url.parse,
        envvar="JOBBUS_URL",
        show_envvar=True,
        metavar="URL",
        help=f"The daemon's `web` sink. Default: that in {CLIENT_FILE}, or {LOOPBACK}.",
    )
    token_file = click.option(
        "--token-file",
        type=click.Path(path_type=Path),
        envvar="JOBBUS_TOKEN_FILE",
        show_envvar=True,
        metavar="FILE",
        help="Holds the token that the daemon asks for.",
    )
    return url(token_file(command))


def find_daemon(url: Url | None, token_file: Path | None) -> tuple[Api, JobList]:
    """Also return its first answer, which lists no jobs but has its note."""
    named = _named(url)
    settings = named or ClientSettings(url=LOOPBACK)
    api = Api(replace(settings, token=None, token_file=token_file) if token_file else settings)
    try:
        # Anyone may listen on the default port, and there the kernel says who we are.
        return api, api.greet(may_use_munge=bool(named))
    except PluginError as error:
        api.close()
        if isinstance(error, HttpError) and error.status == HTTPStatus.UNAUTHORIZED:
            raise PluginError(f"{error}; give its token with --token-file") from None
        if named or token_file or isinstance(error, HttpError):
            raise
        raise NoDaemonError(
            f"no daemon answers at {LOOPBACK}, and --url, JOBBUS_URL and {CLIENT_FILE} name none"
        ) from None


@contextmanager
def open_source(url: Url | None, token_file: Path | None) -> Iterator[Source]:
    try:
        api, _ = find_daemon(url, token_file)
    except NoDaemonError as error:
        from jobbus.cli.sources.direct import read_directly  # the whole runtime, so only if need be

        with read_directly(str(error)) as direct:
            yield direct
    else:
        with closing(api):
            yield api


def _named(url: Url | None) -> ClientSettings | None:
    """The file's token goes to the file's URL, and to no other."""
    try:
        site = _read_client_file()
    except ConfigError:
        if not url:
            raise
        site = None  # or a mistake in the site's file would leave users no way round it
    return ClientSettings(url=url) if url and not (site and site.url == url) else site


def _read_client_file() -> ClientSettings | None:
    if not os.path.lexists(CLIENT_FILE):
        return None
    return convert_struct(read_document(CLIENT_FILE), ClientSettings)
