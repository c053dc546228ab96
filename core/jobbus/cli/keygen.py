import os
from pathlib import Path

import click

from jobbus.transport.keys import KeyPair


@click.command()
@click.argument("path", metavar="[FILE]", type=click.Path(path_type=Path), default="jobbus.key")
def keygen(path: Path) -> None:
    """Write a new secret key to FILE, and its public key to FILE.pub and standard output.

    FILE is jobbus.key unless it is given. One that exists is not written over.
    """
    keys = KeyPair.generate()
    try:
        with open(path, "x", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
            file.write(f"{keys.secret_text}\n")
        Path(f"{path}.pub").write_text(f"{keys.public}\n")
    except OSError as error:
        raise click.ClickException(f"cannot write {error.filename}: {error.strerror}") from None
    click.echo(keys.public)
