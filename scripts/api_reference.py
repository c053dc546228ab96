"""The reference page of the plugin API, from its source."""

import ast
import importlib
import inspect
import re
from collections.abc import Iterator
from functools import cache
from itertools import pairwise
from pathlib import Path

MODULES = ("jobbus.plugin", "jobbus.model", "jobbus.testing")
NOT_PUBLIC = "no part of the API"
_EMPTY_BY_DEFAULT = re.compile(
    r"^(\w+): (.*?)(?: \| None)? = (?:None|False|''|\(\)|field\(default_factory=dict\))$"
)


def api_page() -> Iterator[str]:
    yield (
        "Look up a public name here. [Plugins](plugins.md) says how they fit together. A class "
        "also has the members of its base class. Give fields by keyword. `name?: int` is a field "
        "that you may leave out: it is then None, False or empty."
    )
    for module_name in MODULES:
        module = importlib.import_module(module_name)
        yield f"\n## `{module_name}`"
        definitions = {name: _definition(module_name, name) for name in module.__all__}
        for name in sorted(definitions, key=lambda it: _place(*definitions[it])):
            _, node, text = definitions[name]
            if not text:
                raise SystemExit(f"{module_name}.{name} is public, so it needs a docstring")
            if isinstance(node, ast.ClassDef):
                yield from _class(node, text, getattr(module, name))
            else:
                yield f"\n**`{_declaration(node)}`** {text}"


def _place(module: str, node: ast.stmt, _: str) -> tuple[str, int]:
    """Names that are defined together belong together."""
    return module, node.lineno


@cache
def _body(module: str) -> list[ast.stmt]:
    path = inspect.getfile(importlib.import_module(module))
    return ast.parse(Path(path).read_text(encoding="utf-8")).body


def _definition(module: str, name: str) -> tuple[str, ast.stmt, str]:
    """Follow imports to the statement that defines a name. Also give its module and docstring."""
    for node in _body(module):
        if isinstance(node, ast.ImportFrom) and name in (it.name for it in node.names):
            return _definition(node.module or "", name)
    return next((module, node, text) for its, node, text in _named(_body(module)) if its == name)


def _named(body: list[ast.stmt]) -> Iterator[tuple[str, ast.stmt, str]]:
    for node, after in pairwise([*body, None]):
        if isinstance(node, ast.ClassDef | ast.FunctionDef):
            yield node.name, node, ast.get_docstring(node) or ""
        elif isinstance(node, ast.AnnAssign | ast.Assign):
            target = node.target if isinstance(node, ast.AnnAssign) else node.targets[0]
            text = getattr(after.value, "value", "") if isinstance(after, ast.Expr) else ""
            yield ast.unparse(target), node, inspect.cleandoc(str(text))


def _class(node: ast.ClassDef, text: str, cls: type) -> Iterator[str]:
    bases = [it for it in cls.__bases__ if it.__module__.startswith("jobbus")]
    extends = f"({', '.join(it.__name__ for it in bases)})" * bool(bases)
    yield f"\n### `{node.name}{extends}`\n\n{text}"
    explained, plain = [], []
    for name, member, said in _named(node.body):
        declaration = f"`{_declaration(member).replace('__init__', node.name)}`"
        is_private = (name.startswith("_") and name != "__init__") or NOT_PUBLIC in said
        is_override = isinstance(member, ast.FunctionDef) and any(hasattr(it, name) for it in bases)
        if said and not is_private:
            explained.append(f"- {declaration} {' '.join(said.split())}")
        elif not is_private and (name == "__init__" or not is_override):
            plain.append(declaration)
    yield from ["", ", ".join(plain)] if plain else []
    yield from ["", *explained] if explained else []


def _declaration(node: ast.stmt) -> str:
    if not isinstance(node, ast.FunctionDef):
        text = re.sub(r"Annotated\[(.*?), (?:doc|Meta)\(.*\)\]", r"\1", ast.unparse(node))
        text = re.sub(r"^kind: ClassVar\[str\] =", "kind =", text)
        return _EMPTY_BY_DEFAULT.sub(r"\1?: \2", text)
    returns = ast.unparse(node.returns) if node.returns else "None"
    if any(ast.unparse(it).endswith("property") for it in node.decorator_list):
        return f"{node.name}: {returns}"
    arguments = ast.unparse(node.args)
    arguments = re.sub(r"^(self|cls)(, )?", "", arguments)
    prefix = "classmethod " * any(ast.unparse(it) == "classmethod" for it in node.decorator_list)
    return f"{prefix}{node.name}({arguments})" + ("" if returns == "None" else f" -> {returns}")
