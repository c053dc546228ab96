"""A YAML file as a tree of text that remembers its lines.

Scalars stay text until a setting's type says what they are, so `007` and `no` keep their spelling.
"""

import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML, nodes
from ruamel.yaml.composer import MaxDepthExceededError
from ruamel.yaml.error import MarkedYAMLError
from ruamel.yaml.reader import ReaderError

from jobbus.plugin.secrets import Secret, redact

MAX_FILE_BYTES = 256 << 10
MAX_ITEMS = 20_000
MAX_DEPTH = 30
MAX_CHARACTERS = 4_000_000

_VARIABLE = re.compile(r"\$\$\{|\$\{[^}\n]*\}?")
_REFERENCE = re.compile(r"\$\{([A-Za-z_]\w*)(?::-(.*))?\}")
_NAME_OF_A_SECRET = re.compile(r"(?i).*(TOKEN|PASSW|SECRET|JWT|API_?KEY)(?!.*(FILE|DIR|PATH)$)")
_NOT_TEXT = re.compile("[\0\ud800-\udfff]")
_PLACEHOLDER = re.compile("\ue000([0-9]{1,9})\ue001")


class ConfigError(Exception):
    """The configuration is wrong. The message names the place and the cause."""


@dataclass(frozen=True)
class Item:
    """One value in the file. For a setting, `line` is that of its key."""

    value: "str | list[Item] | dict[str, Item] | None"
    file: str
    line: int
    path: str = ""
    says_null: bool = False
    """It is spelt out, rather than left empty."""

    def plain(self) -> Any:
        """Return the value as text, lists and dicts."""
        if isinstance(self.value, dict):
            return {key: child.plain() for key, child in self.value.items()}
        return [each.plain() for each in self.value] if isinstance(self.value, list) else self.value

    @classmethod
    def of(cls, plain: Any, file: str, path: str, depth: int = 0) -> "Item":
        """Undo `plain`, but for the lines."""
        if depth > MAX_DEPTH:
            raise cls(None, file, 1).error(f"over the limit of {MAX_DEPTH} levels")
        if isinstance(plain, dict):
            children = {str(k): cls.of(v, file, f"{path}.{k}", depth + 1) for k, v in plain.items()}
            return cls(children, file, 1, path)
        if isinstance(plain, list):
            return cls([cls.of(each, file, path, depth + 1) for each in plain], file, 1, path)
        return cls(plain if plain is None else str(plain), file, 1, path)

    def error(self, problem: str) -> ConfigError:
        setting = f"{self.path}: " if self.path else ""
        return ConfigError(redact(f"{self.file}:{self.line}: {setting}{problem}"))


def read_document(path: Path) -> Item:
    try:
        with path.open("rb") as file:
            content = file.read(MAX_FILE_BYTES + 1)
        if len(content) > MAX_FILE_BYTES:
            raise ConfigError(f"{path}: larger than the limit of {MAX_FILE_BYTES >> 10} KiB")
        text = content.decode("utf-8-sig")
    except OSError as error:
        raise ConfigError(f"{path}: {error.strerror}") from None
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise ConfigError(f"{path}:{line}: not UTF-8 text; save the file as UTF-8") from None
    return _Reader(str(path)).read(text)


class _Reader:
    def __init__(self, file: str) -> None:
        self._file = file
        self._variables: list[str] = []
        self._item_count = self._character_count = 0

    def read(self, text: str) -> Item:
        # Variables are masked while YAML parses, since their braces would end a `{...}` mapping,
        # and are filled in afterwards, so that their values cannot change the structure.
        masked = _VARIABLE.sub(self._mask, text)
        parser = YAML(typ="safe", pure=True)
        parser.max_depth = MAX_DEPTH + 1
        try:
            root = parser.compose(masked)
        except MaxDepthExceededError as error:
            place = Item(None, self._file, error.problem_mark.line + 1)
            raise place.error(f"over the limit of {MAX_DEPTH} levels") from None
        except MarkedYAMLError as error:
            raise self._syntax_error(error, masked) from None
        except ReaderError as error:
            place = Item(None, self._file, masked.count("\n", 0, error.position) + 1)
            raise place.error("a control character; save the file as plain UTF-8 text") from None
        except Exception as error:  # for odd directives and escapes, ruamel raises built-in ones
            raise ConfigError(f"{self._file}: not valid YAML: {error}") from None
        top = Item(None, self._file, 1)
        return top if root is None else self._item(root, top, depth=0)

    def _syntax_error(self, error: MarkedYAMLError, text: str) -> ConfigError:
        line = error.problem_mark.line + 1
        problem = f"not valid YAML: {error.problem}"
        if error.context and error.context_mark:
            problem += f" ({error.context} from line {error.context_mark.line + 1})"
        found = text[error.problem_mark.index : error.problem_mark.index + 1]
        if found == "\t":
            problem += "; indent with spaces, not tabs"
        elif found == "`":
            problem += "; take out the lines of ``` that came with the example"
        elif "alias" in problem:
            problem = "not valid YAML: an unknown alias; a value that starts with * needs quotes"
        if (space := text.rfind("\xa0", 0, error.problem_mark.index + 1)) >= 0:
            its_line = text.count("\n", 0, space) + 1
            problem += f"; line {its_line} has a no-break space, which YAML takes for a letter"
        return Item(None, self._file, line).error(problem)

    def _item(self, node: nodes.Node, place: Item, depth: int) -> Item:
        self._item_count += 1
        if self._item_count > MAX_ITEMS or depth > MAX_DEPTH:
            raise Item(None, self._file, place.line).error(
                f"over the limit of {MAX_ITEMS} values or {MAX_DEPTH} levels, aliases included"
            )
        if not str(node.tag).startswith("tag:yaml.org,2002:"):
            raise place.error("tags mean nothing here; a value that starts with ! needs quotes")
        value: str | list[Item] | dict[str, Item] | None
        if isinstance(node, nodes.MappingNode):
            value = self._mapping(node, place, depth + 1)
        elif isinstance(node, nodes.SequenceNode):
            value = [
                self._item(each, self._place(each, f"{place.path}[{index}]"), depth + 1)
                for index, each in enumerate(node.value)
            ]
        elif str(node.tag).endswith(":null"):
            return Item(None, place.file, place.line, place.path, says_null=bool(node.value))
        else:
            # An unquoted variable that comes to nothing leaves its setting at the default.
            value = self._fill(node.value, place) or ("" if getattr(node, "style", None) else None)
        return Item(value, place.file, place.line, place.path)

    def _mapping(self, node: nodes.Node, place: Item, depth: int) -> dict[str, Item]:
        own: dict[str, Item] = {}
        merged: dict[str, Item] = {}
        for key_node, value_node in node.value:
            if not isinstance(key_node, nodes.ScalarNode):
                raise self._place(key_node, place.path).error("a key must be plain text")
            key = self._fill(key_node.value, place)
            if key == "<<":
                source = self._item(value_node, place, depth)
                for each in source.value if isinstance(source.value, list) else [source]:
                    if not isinstance(each.value, dict):
                        raise self._place(key_node, place.path).error("`<<` takes a mapping")
                    merged = each.value | merged
                continue
            if ":" in key and value_node.value == "":  # the rest is not quoted: it may be a token
                start = key.partition(":")[0]
                raise self._place(key_node, place.path).error(f"put a space after `{start}:`")
            child = self._place(key_node, f"{place.path}.{key}".removeprefix("."))
            if key in own:
                raise child.error(f"already set on line {own[key].line}")
            own[key] = self._item(value_node, child, depth)
        return merged | own

    def _place(self, node: nodes.Node, path: str) -> Item:
        place = Item(None, self._file, node.start_mark.line + 1, path)
        self._count(path, place)
        return place

    def _count(self, text: str, place: Item) -> str:
        self._character_count += len(text)
        if self._character_count > MAX_CHARACTERS:
            raise Item(None, self._file, place.line).error(
                f"over the limit of {MAX_CHARACTERS} characters, aliases and variables included"
            )
        return text

    def _mask(self, match: re.Match[str]) -> str:
        if match[0] != "$${" and not match[0].endswith("}"):
            return match[0]
        self._variables.append(match[0])
        return f"\ue000{len(self._variables) - 1}\ue001"

    def _fill(self, text: str, place: Item) -> str:
        if "${" in text:
            raise place.error(
                "`${` has no closing brace; write `$${` for the characters themselves"
            )
        text = _PLACEHOLDER.sub(lambda it: self._unmask(it, place), self._count(text, place))
        if _NOT_TEXT.search(text):
            raise place.error("an escape or a variable here gives something that is not UTF-8 text")
        return text

    def _unmask(self, placeholder: re.Match[str], place: Item) -> str:
        if (number := int(placeholder[1])) >= len(self._variables):  # it only looks like one
            return placeholder[0]
        return self._count(_expand(self._variables[number], place), place)


def _expand(variable: str, place: Item) -> str:
    if variable == "$${":
        return "${"
    match = _REFERENCE.fullmatch(variable)
    if not match or "${" in variable[2:]:
        shown = re.sub(r"([-=]).*", r"\1...}", variable)  # a default may be a token
        raise place.error(f"expected ${{VAR}} or ${{VAR:-default}}, got {shown}")
    name, default = match.groups()
    if name == "JOBBUS_CONFIG_DIR":
        return str(Path(place.file).absolute().parent)
    if default is None and name not in os.environ:
        raise place.error(f"the environment has no {name}; set it, or write ${{{name}:-default}}")
    value = os.environ.get(name) or default or ""
    # Known as one from now on, it is not shown even if it was put in the wrong setting.
    return str(Secret(value)) if _NAME_OF_A_SECRET.match(name) else value
