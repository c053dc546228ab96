"""Write the reference pages and the JSON Schema from the built-in plugins' declarations.

With --check, fail if the files on disk differ.
"""

import inspect
import json
import sys
from collections.abc import Iterator
from pathlib import Path
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

import msgspec

from jobbus.config import SECTIONS, DaemonSettings
from jobbus.config.schema import config_schema
from jobbus.model import Family
from jobbus.plugin import CollectorSettings, ProcessorSettings, Settings, SinkSettings
from jobbus.plugin.discovery import Installed, discover
from jobbus.runtime.self_metrics import SelfMetrics
from scripts.api_reference import api_page

CHECKOUT = Path(__file__).resolve().parents[1]
NOTICE = "<!-- Generated from the source by `make docs`. -->"
COMMON_SETTINGS: dict[str, type[Settings]] = {
    "collector": CollectorSettings,
    "processor": ProcessorSettings,
    "sink": SinkSettings,
}
TYPE_WORDS = {
    "PublicKey": "public key",
    "Span": "duration, or 0",
    "str": "text",
    "int": "integer",
    "float": "number",
    "bool": "true or false",
}
LIMITS = {"cluster": "`max_series`", "job": "`max_jobs`", "node": ""}


def metrics_page(plugins: list[Installed]) -> Iterator[str]:
    yield f"# Metrics\n\n{NOTICE}\n"
    yield (
        "Values are in base units, and ratios run from 0 to 1. A figure that is unknown is absent, "
        "never 0. *Sum* says whether rows may be added up; *limit* names the "
        "[setting that bounds the family](cardinality.md). [Jobs](jobs.md) explains the labels "
        "and the counting. The `prometheus` sink adds the usual `process_*` families."
    )
    makers = {f"From `{each.name}`": each.plugin.families for each in plugins}
    makers["About the daemon"] = SelfMetrics.families
    makers["From `compat`"] = makers.pop("From `compat`")  # other programs' names come last
    for title, families in makers.items():
        if families:
            yield f"\n## {title}\n"
            yield "| Family | Type | Labels | Sum | Limit | Meaning |\n|---|---|---|---|---|---|"
            yield from map(_family_row, families)


def _family_row(family: Family) -> str:
    buckets = ", ".join(f"{bound:g}" for bound in family.buckets)
    meaning = f"{family.help} Buckets: {buckets}." if buckets else family.help
    summed = "yes" if family.summable else "no"
    cells = [family.type, ", ".join(family.labels), summed, LIMITS[family.scope], meaning]
    return f"| `{family.name}` | {' | '.join(cells)} |"


def settings_page(plugins: list[Installed]) -> Iterator[str]:
    yield f"# Settings\n\n{NOTICE}\n"
    yield "[Configuration](configuration.md) explains the file's layout and syntax.\n"
    yield "## Top level\n"
    yield from _settings_table(list(_setting_rows(DaemonSettings)))
    for section, role in SECTIONS.items():
        common = list(_setting_rows(COMMON_SETTINGS[role]))
        yield f"\n## {section.capitalize()}\n\nEvery {role} takes these.\n"
        yield from _settings_table(common)
        for each in plugins:
            if each.plugin.role == role:
                yield f"\n### `{each.name}`\n\n{inspect.cleandoc(each.plugin.__doc__ or '')}"
                rows = [it for it in _setting_rows(each.plugin.settings_type()) if it not in common]
                yield from ["", *_settings_table(rows)] if rows else []


def _settings_table(rows: list[str]) -> list[str]:
    return ["| Setting | Type | Default | Meaning |\n|---|---|---|---|", *rows]


def _setting_rows(settings: type[Settings], prefix: str = "") -> Iterator[str]:
    for field in msgspec.structs.fields(settings):
        bare, *notes = get_args(field.type)
        meaning = " ".join(note.description for note in notes if note.description)
        name = prefix + field.encode_name
        default = "required" if field.required else _spell(field.default)
        yield f"| `{name}` | {_type_words(bare)} | {default} | {meaning} |"
        for nested in (bare, *get_args(bare)):
            if inspect.isclass(nested) and issubclass(nested, Settings):
                yield from _setting_rows(
                    nested, name + (".*." if get_origin(bare) is dict else ".")
                )


def _type_words(annotation: Any) -> str:
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin is Annotated:
        return _type_words(arguments[0])
    if origin in (Union, UnionType):
        return ", or ".join(_type_words(each) for each in arguments if each is not NoneType)
    if origin is Literal:
        return ", ".join(f"`{choice}`" for choice in arguments)
    if origin is tuple:
        return f"list of {_type_words(arguments[0])}"
    if origin is dict or issubclass(annotation, Settings):
        return "mapping"
    return TYPE_WORDS.get(annotation.__name__, str(annotation.__name__).lower())


def _spell(default: object) -> str:
    if default in (None, (), "", msgspec.NODEFAULT) or isinstance(default, Settings):
        return ""
    if isinstance(default, tuple):
        return f"`[{', '.join(map(str, default))}]`"
    return f"`{str(default).lower() if isinstance(default, bool) else default}`"


def main() -> None:
    registry = discover()
    if registry.broken:
        sys.exit(f"some plugins failed to load: {registry.broken}")
    plugins = [each for each in registry.plugins.values() if each.is_built_in]
    files = {
        "docs/api.md": "\n".join([f"# Plugin API\n\n{NOTICE}\n", *api_page()]),
        "docs/metrics.md": "\n".join(metrics_page(plugins)),
        "docs/settings.md": "\n".join(settings_page(plugins)),
        "configs/jobbus.schema.json": json.dumps(config_schema(plugins), indent=2),
    }
    for name, text in files.items():
        if "--check" not in sys.argv:
            (CHECKOUT / name).write_text(f"{text}\n", encoding="utf-8")
        elif (CHECKOUT / name).read_text(encoding="utf-8") != f"{text}\n":
            sys.exit(f"{name} is out of date: run `make docs`")


if __name__ == "__main__":
    main()
