import json
import sys
from pathlib import Path

import click

from jobbus.cli.errors import BadConfiguration
from jobbus.cli.shared import config_option, configure, warn_of_likely_mistakes
from jobbus.config import SECTIONS, Config
from jobbus.config.schema import config_schema
from jobbus.plugin.discovery import Registry, discover
from jobbus.runtime.preflight import Preflight
from jobbus.runtime.preflight.findings import Finding
from jobbus.wording import printable

_SHOWN_WARNINGS = 10


@click.command()
@config_option
@click.option("--connect", is_flag=True, help="Also try each source and sink. It changes nothing.")
@click.option("--schema", is_flag=True, help="Print a JSON Schema of the file, for editors.")
def check(path: Path | None, connect: bool, schema: bool) -> None:
    """Validate the configuration.

    Only with --connect does it contact anything. It then exits with 1 if something failed.
    """
    if schema:
        if path or connect:
            raise click.UsageError("--schema goes with no other option")
        click.echo(json.dumps(config_schema(discover().plugins.values()), indent=2))
        return
    config, registry = configure(path)
    for broken in config.unloadable:
        raise BadConfiguration(f"{path}: {broken.role}s.{broken.name}: {broken.error}")
    warn_of_likely_mistakes(config, registry)
    click.echo(f"{path or 'The default configuration'} is valid.")
    click.echo(f"cluster: {config.daemon.cluster}")
    if config.daemon.hide:
        click.echo(f"hide: {', '.join(config.daemon.hide)}")
    for section, role in SECTIONS.items():
        names = [entry.name for entry in config.of_role(role)]
        click.echo(f"{section}: {', '.join(names) or 'none'}")
    if connect:
        sys.exit(0 if _connect(config, registry) else 1)


def _connect(config: Config, registry: Registry) -> bool:
    report = Preflight(config, registry).run()
    click.echo()
    for finding in report.findings:
        _print(finding)
    click.echo("\n".join(["", *report.series]))
    if config.daemon.bus.listen:
        click.echo("What agents send will add to these.")
    if failed := [_title(each) for each in report.findings if each.error]:
        click.echo(f"\nFailed: {', '.join(failed)}")
    return not failed


def _print(finding: Finding) -> None:
    verdict, colour = (
        ("FAILED", "red")
        if finding.error
        else ("warning", "yellow")
        if finding.warnings
        else ("ok", "green")
    )
    click.echo(f"{click.style(f'{verdict:8}', fg=colour)}{_title(finding)}")
    warnings = finding.warnings[:_SHOWN_WARNINGS]
    if more := len(finding.warnings) - len(warnings):
        warnings.append(f"and {more:,} more")
    problems = [f"! {each}" for each in (finding.error, *warnings) if each]
    for line in [*problems, *finding.found]:
        click.echo(f"{'':10}{printable(line)}")


def _title(finding: Finding) -> str:
    return finding.name if finding.role == "journal" else f"{finding.role} {finding.name}"
