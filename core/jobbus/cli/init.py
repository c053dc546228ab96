import json
import os
import re
import secrets
import shutil
import socket
import sys
from importlib.resources import files
from pathlib import Path
from string import Template
from typing import cast

import click

from jobbus.config import detect_config
from jobbus.plugin import Collector
from jobbus.plugin.discovery import discover
from jobbus.transport.keys import KeyPair

_TEMPLATES = files("jobbus.cli") / "site"
_FILLED_IN = (
    "hub.yaml",
    "poller.yaml",
    "agent.yaml",
    "client.yaml",
    "prometheus.yaml",
    "next-steps.txt",
)
_UNIT = "jobbus@.service"
_SYSTEMD_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin"


class _Template(Template):
    delimiter = "@"  # the files use $ for their own variables


def _cluster_name(text: str) -> str:
    if not re.fullmatch(r"\w[\w.-]*", text):
        raise ValueError(f"expected letters, digits, dots and dashes, got {text!r}")
    return text


def _host(text: str) -> str:
    if re.fullmatch(r"[0-9a-fA-F]*(:[0-9a-fA-F]*){2,}", bare := text.strip("[]")):
        return f"[{bare}]"
    if not re.fullmatch(r"\w[\w.-]*", text, re.ASCII):
        raise ValueError(f"expected a host's name or address, with no port, got {text!r}")
    return text


@click.command()
@click.argument("folder", metavar="DIR", type=click.Path(file_okay=False, path_type=Path))
@click.option(
    "--cluster",
    type=_cluster_name,
    default="default",
    metavar="NAME",
    help="Its name in every figure.",
)
@click.option(
    "--hub",
    type=_host,
    default=socket.gethostname,
    metavar="HOST",
    help="The hub's host, as the others reach it. Default: this one.",
)
def init(folder: Path, cluster: str, hub: str) -> None:
    """Write a whole site's files and keys, and say what to copy where.

    Run it on a host that can ask the scheduler. It never writes over a file.
    """
    schedulers, has_munge = _schedulers(), bool(shutil.which("unmunge"))
    keys = {name: KeyPair.generate() for name in ("hub", "poller", "node")}
    is_local = hub in ("localhost", "[::1]") or hub.startswith("127.")
    values = {
        "cluster": json.dumps(cluster, ensure_ascii=False),
        "hub": hub,
        "names": "" if hub.startswith("[") else json.dumps(hub),
        "interface": hub if is_local else "[::]" if hub.startswith("[") else "0.0.0.0",
        "hub_key": keys["hub"].public,
        "identify": "# " * (not has_munge) + "identify: munge",
        "schedulers": "\n".join(f"  {it}:" for it in schedulers or ["slurm"]),
    }
    public = {it: _Template((_TEMPLATES / it).read_text()).substitute(values) for it in _FILLED_IN}
    public[_UNIT] = (_TEMPLATES / _UNIT).read_text().replace("=jobbus ", f"={_program()} ")
    public["allowed"] = "".join(f"{it} {keys[it].public}\n" for it in ("poller", "node"))
    private = {f"{name}.key": f"{it.secret_text}\n" for name, it in keys.items()}
    private["scrape-token"] = f"{secrets.token_hex(32)}\n"
    _write(folder, public, private)

    click.echo(f"Wrote the files to {folder}, for {' and '.join(schedulers) or 'slurm'}.")
    if not schedulers:
        click.echo("No scheduler was found here. If yours is another, name it in poller.yaml.")
    if not has_munge:
        click.echo("There is no munge here, so `jobbus top` will work only on the hub's host.")
    click.echo(f"\n{public['next-steps.txt']}", nl=False)


def _schedulers() -> list[str]:
    found = detect_config(discover()).of_role("collector")
    return [it.name for it in found if not cast(type[Collector], it.plugin).measures]


def _program() -> str:
    """Give the command as systemd will find it."""
    beside_python = Path(sys.executable).with_name("jobbus")
    if shutil.which("jobbus", path=_SYSTEMD_PATH) or not beside_python.exists():
        return "jobbus"
    return json.dumps(str(beside_python).replace("%", "%%"), ensure_ascii=False)


def _write(folder: Path, public: dict[str, str], private: dict[str, str]) -> None:
    """Write all or nothing, since new keys would not fit the files that are there."""
    if there := [it for it in [*public, *private] if os.path.lexists(folder / it)]:
        raise click.ClickException(f"{folder} already has {', '.join(there)}. Nothing was written")
    written = []
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for name, text in (public | private).items():
            (path := folder / name).touch(0o600 if name in private else 0o644, exist_ok=False)
            written.append(path)
            path.write_text(text, "utf-8")
    except OSError as error:
        for path in written:
            path.unlink()
        raise click.ClickException(f"cannot write to {folder}: {error.strerror}") from None
