"""Failures that are foreseen, as one line and an exit status."""

from collections.abc import Iterator
from contextlib import contextmanager

import click

from jobbus.config import ConfigError
from jobbus.plugin import PluginError
from jobbus.wording import printable


class BadConfiguration(click.ClickException):
    exit_code = 2


@contextmanager
def explained() -> Iterator[None]:
    try:
        yield
    except ConfigError as error:
        raise BadConfiguration(printable(str(error))) from None
    except PluginError as error:
        raise click.ClickException(printable(str(error))) from None
