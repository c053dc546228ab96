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
    "Span": "duration",
    "Retention": "duration",
    "Location": "text",
    "str": "text",
    "int": "integer",
    "float": "number",
    "bool": "boolean",
}
LIMITS = {
    "cluster": "Bounded by `max_series`:",
    "job": "Bounded by `max_jobs`:",
    "node": "No limit:",
}


def metrics_page(plugins: list[Installed]) -> Iterator[str]:
    yield f"# Metrics\n\n{NOTICE}\n"
    yield (
        "Look up a metric family here, under the plugin that makes it and the "
        "[limit](sinks.md#cardinality) that bounds it. [Jobs](jobs.md) explains the labels. "
        "Σ marks those whose rows may be added up, as in `sum by (queue) (jobbus_jobs)`.\n\n"
        "A name that ends in `_total` is a counter, a family with buckets is a histogram, and the "
        "rest are gauges. Values are in base units, and ratios run from 0 to 1. An unknown figure "
        "is absent, never 0. The `prometheus` sink adds the usual `process_*` families."
    )
    makers = {f"From `{each.name}`": each.plugin.families for each in plugins}
    makers["About the daemon"] = SelfMetrics.families
    older = makers.pop("From `compat`")
    for title, families in makers.items():
        yield from [f"\n## {title}"] if families else []
        for scope, limit in LIMITS.items():
            if items := [_family_item(it) for it in families if it.scope == scope]:
                yield from [f"\n{limit}\n", *items]
    yield (
        "\n## From `compat`\n\nThese have the types and meanings of the "
        "[older exporters](migration.md), and `max_series` bounds them.\n"
    )
    yield from (f"`{_selector(it)}`" for it in older)


def _selector(family: Family) -> str:
    return family.name + (f"{{{','.join(family.labels)}}}" if family.labels else "")


def _family_item(family: Family) -> str:
    if family.name.endswith("_total") != (family.type == "counter"):
        sys.exit(f"{family.name}: the page says that `_total` means a counter")
    buckets = f" Buckets: {', '.join(f'{it:g}' for it in family.buckets)}." * bool(family.buckets)
    return f"- `{_selector(family)}`{' Σ' * family.summable} {family.help}{buckets}"


def settings_page(plugins: list[Installed]) -> Iterator[str]:
    yield f"# Settings\n\n{NOTICE}\n"
    yield (
        "Look up a key of the [configuration file](configuration.md) here. Each has its type and "
        "any default in brackets. A dot means nesting: `bus.timeout` is `bus: {timeout: 15s}`.\n"
    )
    shown: dict[type[Settings], str] = {}
    yield from ["## Top level\n", *_setting_items(DaemonSettings, "the top level", shown)]
    for section, role in SECTIONS.items():
        common = COMMON_SETTINGS[role]
        yield f"\n## {section.capitalize()}\n\nEvery {role} takes these.\n"
        yield from _setting_items(common, f"every {role}", shown)
        for each in plugins:
            if each.plugin.role == role:
                yield f"\n### `{each.name}`\n\n{inspect.cleandoc(each.plugin.__doc__ or '')}"
                settings = each.plugin.settings_type()
                items = list(_setting_items(settings, f"`{each.name}`", shown, common))
                yield from ["", *items] if items else []


def _setting_items(
    settings: type[Settings],
    owner: str,
    shown: dict[type[Settings], str],
    inherited: type[Settings] = Settings,
    prefix: str = "",
) -> Iterator[str]:
    """`shown` has the owner under which each nested section was spelt out, so that it is once."""
    skipped = [(it.name, it.type, it.default) for it in msgspec.structs.fields(inherited)]
    for field in msgspec.structs.fields(settings):
        if (field.name, field.type, field.default) in skipped:
            continue
        bare, *notes = get_args(field.type)
        meaning = " ".join(note.description for note in notes if note.description)
        name = prefix + field.encode_name
        default = "required" if field.required else _spell(field.default)
        item = f"- `{name}` ({'; '.join(filter(None, [_type_words(bare), default]))}): {meaning}"
        nested = next((it for it in (bare, *get_args(bare)) if _is_a_section(it)), None)
        yield f"{item} Its keys are as for {shown[nested]}." if nested in shown else item
        if nested and nested not in shown:
            shown[nested] = owner if not owner.startswith("every") else f"`{name}`"
            dot = ".*." if get_origin(bare) is dict else "."
            yield from _setting_items(nested, owner, shown, prefix=name + dot)


def _is_a_section(annotation: Any) -> bool:
    return inspect.isclass(annotation) and issubclass(annotation, Settings)


def _type_words(annotation: Any) -> str:
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin is Annotated:
        return _type_words(arguments[0])
    if origin in (Union, UnionType):
        return " or ".join(_type_words(each) for each in arguments if each is not NoneType)
    if origin is Literal:
        return ", ".join(f"`{choice}`" for choice in arguments)
    if origin is tuple:
        return f"list of {_type_words(arguments[0])}".removesuffix(" of text")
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
