"""A JSON Schema of the file, for editors.

It follows `convert`, which takes more than JSON's types would: variables, empty values, and a
single value for a list. msgspec supplies each value's bounds and choices.
"""

import inspect
from collections.abc import Iterable
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

import msgspec

from jobbus.config.convert import alternatives, bare_type, is_struct
from jobbus.config.daemon import SECTIONS, DaemonSettings
from jobbus.plugin import Address, Duration
from jobbus.plugin.discovery import Installed

Schema = dict[str, Any]

_ANY_SCALAR = ["string", "number", "boolean"]
_SHARED: dict[str, Schema] = {
    "emptyOrVariable": {"type": ["null", "string"], "pattern": r"\$\{[A-Za-z_]"},
    "duration": {
        "type": ["number", "string"],
        "minimum": 0,
        "pattern": r"^(\d+(\.\d+)?|(\d+(\.\d+)? ?(ms|s|m|h|d) ?)+)$",
    },
    "address": {"type": ["integer", "string"], "pattern": r"^((\[.+\]|[^:]+):)?\d{1,5}$"},
    "flag": {
        "type": ["boolean", "string"],
        "pattern": "^([Tt]rue|TRUE|[Ff]alse|FALSE|[Yy]es|YES|[Nn]o|NO|[Oo]n|ON|[Oo]ff|OFF)$",
    },
}


def config_schema(plugins: Iterable[Installed]) -> Schema:
    installed = sorted(plugins, key=lambda each: each.name)
    top, definitions = _struct(DaemonSettings), dict(_SHARED)
    for section, role in SECTIONS.items():
        names = []
        for each in installed:
            if each.plugin.role == role:
                names.append(each.name)
                definitions[f"{role}.{each.name}"] = _plugin(each)
        definitions[role] = _by_type(role, names)
        top["properties"][section] = _section(role, names)
    return {
        "$schema": "http://json-schema.org/draft-07/schema#",
        "title": "jobbus",
        **top,
        "definitions": definitions,
    }


def _section(role: str, names: list[str]) -> Schema:
    has_type = {"type": "object", "required": ["type"]}
    return {
        "description": f"The {role}s, by name. The name is the type, unless `type` is given.",
        "type": ["object", "null"],
        "properties": {
            name: {"if": has_type, "then": _ref(role), "else": _ref(f"{role}.{name}")}
            for name in names
        },
        "additionalProperties": _ref(role),
    }


def _by_type(role: str, names: list[str]) -> Schema:
    return {
        "type": "object",
        "required": ["type"],
        "properties": {"type": {"anyOf": [{"enum": names}, _ref("emptyOrVariable")]}},
        "allOf": [
            {
                "if": {"required": ["type"], "properties": {"type": {"const": name}}},
                "then": _ref(f"{role}.{name}"),
            }
            for name in names
        ],
    }


def _plugin(installed: Installed) -> Schema:
    schema = _struct(installed.plugin.settings_type())
    schema["properties"]["type"] = {"description": "The plugin, if the key is not its name."}
    return {"description": inspect.cleandoc(installed.plugin.__doc__ or ""), **schema}


def _struct(struct: type[msgspec.Struct]) -> Schema:
    fields = msgspec.structs.fields(struct)
    required = [field.encode_name for field in fields if field.required]
    return {
        **({"type": "object", "required": required} if required else {"type": ["object", "null"]}),
        "properties": {field.encode_name: _setting(field) for field in fields},
        "additionalProperties": False,
    }


def _setting(field: msgspec.structs.FieldInfo) -> Schema:
    schema: Schema = {}
    if description := " ".join(filter(None, (it.description for it in _notes(field.type)))):
        schema["description"] = description
    if not is_struct(type(field.default)) and field.default not in (None, (), msgspec.NODEFAULT):
        schema["default"] = _as_written(field.default)
    return schema | _value(field.type)


def _as_written(default: object) -> object:
    if isinstance(default, tuple):
        return list(map(_as_written, default))
    return default if type(default) in (bool, int, float) else str(default)


def _value(annotation: Any) -> Schema:
    return {"anyOf": [*_forms(annotation), _ref("emptyOrVariable")]}


def _forms(annotation: Any) -> list[Schema]:
    bare = bare_type(annotation)
    origin, arguments = get_origin(bare), get_args(bare)
    if origin in (Union, UnionType):
        choices = (each for each in alternatives(annotation) if each is not NoneType)
        return [form for each in choices for form in _forms(each)]
    if is_struct(bare):
        return [_struct(bare)]
    if origin is dict:
        return [{"type": "object", "additionalProperties": _value(arguments[1])}]
    if origin in (tuple, list, set, frozenset):
        single = [form for form in _forms(arguments[0]) if "properties" not in form]
        return [{"type": "array", "items": _value(arguments[0])}, *single]
    return [_scalar(annotation)]


def _scalar(annotation: Any) -> Schema:
    bare = bare_type(annotation)
    if get_origin(bare) is Literal:
        return msgspec.json.schema(bare)
    for kind, name in ((bool, "flag"), (Duration, "duration"), (Address, "address")):
        if inspect.isclass(bare) and issubclass(bare, kind):
            return _ref(name)
    if bare not in (int, float, str):
        return {"type": _ANY_SCALAR}
    schema = msgspec.json.schema(annotation)
    schema.pop("description", None)
    if bare is not str:  # a number may be in quotes
        return schema | {"type": [schema["type"], "string"], "pattern": r"^[-+]?[\d_.eE]+$"}
    if "pattern" in schema:  # editors' expressions lack Python's anchors
        schema["pattern"] = schema["pattern"].replace(r"\A", "^").replace(r"\Z", "$")
    return schema | {"type": _ANY_SCALAR}


def _notes(annotation: Any) -> list[msgspec.Meta]:
    extras = get_args(annotation)[1:] if get_origin(annotation) is Annotated else ()
    return [each for each in extras if isinstance(each, msgspec.Meta)]


def _ref(name: str) -> Schema:
    return {"$ref": f"#/definitions/{name}"}
