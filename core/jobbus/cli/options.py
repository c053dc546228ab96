"""Options that several commands take. `exec` imports this, so it must load nothing of ours."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TypeVar

import click

CommandT = TypeVar("CommandT", bound=Callable[..., None])


def config_file_option(help: str) -> Callable[[CommandT], CommandT]:
    file = click.Path(path_type=Path)
    return click.option("-c", "--config", "path", type=file, metavar="FILE", help=help)


def list_option(
    *names: str, help: str, choices: Sequence[str] = ()
) -> Callable[[CommandT], CommandT]:
    """One that may be repeated, or given a list with commas, as squeue's are."""

    def split(context: click.Context, option: click.Parameter, given: Sequence[str]) -> object:
        values = [it.strip() for each in given for it in each.split(",") if it.strip()]
        if given and not values:
            raise click.BadParameter("it is empty")
        if choices:
            choice = click.Choice(choices, case_sensitive=False)
            values = [choice.convert(it, option, context) for it in values]
        return tuple(values)

    described = f"{help}: {', '.join(choices)}." if choices else f"{help}."
    return click.option(*names, multiple=True, callback=split, metavar="LIST", help=described)


users_option = list_option("-u", "--user", "users", help="Only these users' jobs")
queues_option = list_option("-q", "--queue", "queues", help="Only these partitions or namespaces")
cluster_option = click.option("--cluster", default="", metavar="NAME", help="Only this cluster.")
