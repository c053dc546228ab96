"""From the file's text to typed settings, guided by their annotations."""

import difflib
import re
from collections.abc import Collection
from pathlib import Path
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, TypeVar, Union, get_args, get_origin

import msgspec

from jobbus.config.document import Item
from jobbus.plugin.secrets import REDACTED, Secret

StructT = TypeVar("StructT", bound=msgspec.Struct)

_LARGEST_NUMBER = 10**15
_LOGIN = re.compile(r"(?<=')[^'@]*:.*@")
_KEY_ITSELF = re.compile(r"-----BEGIN|jobbus-secret-")
_BOOLEANS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}


def suggest(wrong: str, valid: Collection[str]) -> str:
    """Name the nearest valid word, and list them all unless it is a near miss."""
    if not valid:
        return "there are none to choose from"
    (nearest,) = difflib.get_close_matches(wrong.lower(), valid, n=1, cutoff=0)
    hint = f"did you mean `{nearest}`?"
    near_miss = difflib.get_close_matches(wrong.lower(), [nearest], cutoff=0.75)
    return hint if near_miss else f"{hint} Valid here: {', '.join(sorted(valid))}"


def entries(item: Item) -> dict[str, Item]:
    if item.value is None:
        return {}
    if not isinstance(item.value, dict):
        # The text is not quoted, since `auth: TOKEN` is a likely mistake.
        found = "a list" if isinstance(item.value, list) else "a single value"
        raise item.error(f"expected `key: value` pairs, got {found}")
    return item.value


def convert_struct(item: Item, struct: type[StructT], others: Collection[str] = ()) -> StructT:
    """Build `struct` from a mapping. Keys in `others` are valid, but are the caller's to read."""
    fields = {field.encode_name: field for field in msgspec.structs.fields(struct)}
    values = {}
    for key, child in entries(item).items():
        if key in others:
            continue
        if key not in fields:
            raise child.error(f"unknown setting; {suggest(key, [*fields, *others])}")
        turned_off = child.says_null and NoneType in get_args(bare_type(fields[key].type))
        if child.value is not None or turned_off:
            values[fields[key].name] = _convert(child, fields[key].type)
    for key, field in fields.items():
        if field.required and field.name not in values:
            raise item.error(f"`{key}` is required")
    try:
        return struct(**values)
    except ValueError as error:
        raise item.error(str(error)) from None


def without_secrets(plain: Any, typed: Any) -> Any:
    """Return a section as it was written, but for what became a `Secret` in its settings."""
    if isinstance(typed, Secret):
        return REDACTED
    if isinstance(typed, msgspec.Struct):
        fields = msgspec.structs.fields(typed)
        typed = {field.encode_name: getattr(typed, field.name) for field in fields}
    if isinstance(plain, dict) and isinstance(typed, dict):
        return {key: without_secrets(value, typed.get(key)) for key, value in plain.items()}
    if plain and isinstance(typed, tuple | list | set | frozenset):
        if isinstance(plain, list) and not isinstance(typed, set | frozenset):
            return list(map(without_secrets, plain, typed))
        return REDACTED if any(isinstance(each, Secret) for each in typed) else plain
    return plain


def _convert(item: Item, annotation: Any) -> Any:
    bare = bare_type(annotation)
    origin, arguments = get_origin(bare), get_args(bare)
    if origin in (Union, UnionType):
        if item.value is None and NoneType in arguments:
            return None
        choices = [each for each in alternatives(annotation) if each is not NoneType]
        fitting = [each for each in choices if _fits(item, each)]
        return _convert(item, (fitting or choices)[0])
    if is_struct(bare):
        return convert_struct(item, bare)
    if origin is dict:
        return {key: _convert(child, arguments[1]) for key, child in entries(item).items()}
    if _shape(bare) is list:
        return origin(_convert(child, arguments[0]) for child in _elements(item))
    if not isinstance(item.value, str):
        found = {list: "a list", dict: "a mapping", NoneType: "nothing"}[type(item.value)]
        raise item.error(f"expected a single value, got {found}")
    try:
        return _scalar(item.value, annotation)
    except (ValueError, RuntimeError) as error:  # RuntimeError: `~user` names nobody
        raise item.error(_LOGIN.sub(f"{REDACTED}@", str(error))) from None


def _fits(item: Item, annotation: Any) -> bool:
    if get_origin(bare_type(annotation)) is Literal:
        return any(item.value == str(choice) for choice in get_args(bare_type(annotation)))
    return isinstance(item.value, _shape(annotation))


def _elements(item: Item) -> list[Item]:
    if isinstance(item.value, list):
        return item.value
    if isinstance(item.value, str) and "," not in item.value:
        return [item]
    raise item.error("expected a list, such as [first, second]")


def _scalar(text: str, annotation: Any) -> Any:
    bare = bare_type(annotation)
    if get_origin(bare) is Literal:
        choices = {str(choice): choice for choice in get_args(bare)}
        if text not in choices:
            raise ValueError(f"{text!r} is not a choice; {suggest(text, choices)}")
        return choices[text]
    if bare is bool:
        if text.lower() not in _BOOLEANS:
            raise ValueError(f"expected true or false, got {text!r}")
        return _BOOLEANS[text.lower()]
    if bare is Path:
        if _KEY_ITSELF.search(text):
            raise ValueError("expected the path of a file, got what it should hold")
        return Path(text).expanduser()
    if hasattr(bare, "parse"):
        return bare.parse(text)
    if bare in (int, float):
        return msgspec.convert(_number(text, bare), annotation)
    return msgspec.convert(text, annotation, strict=False)


def _number(text: str, kind: type[float]) -> float:
    try:
        number = kind(text)
    except ValueError:
        raise ValueError(f"expected a {'whole ' * (kind is int)}number, got {text!r}") from None
    if not abs(number) <= _LARGEST_NUMBER:
        raise ValueError(f"expected a number of at most {_LARGEST_NUMBER:g}, got {text!r}")
    return number


def alternatives(union: Any) -> list[Any]:
    """List its members, each with the bounds that were put on the whole."""
    notes = get_args(union)[1:] if get_origin(union) is Annotated else ()
    members = get_args(bare_type(union))
    return [Annotated[it, *notes] if notes and it is not NoneType else it for it in members]


def bare_type(annotation: Any) -> Any:
    return get_args(annotation)[0] if get_origin(annotation) is Annotated else annotation


def is_struct(annotation: Any) -> bool:
    return isinstance(annotation, type) and issubclass(annotation, msgspec.Struct)


def _shape(annotation: Any) -> type:
    """Say how a value of this type is written: as a mapping, a list or plain text."""
    bare = bare_type(annotation)
    if is_struct(bare) or get_origin(bare) is dict:
        return dict
    return list if get_origin(bare) in (tuple, list, set, frozenset) else str
