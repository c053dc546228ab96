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


def api_page() -> Iterator[str]:
    yield (
        "Every public name, with its fields and methods. [Plugins](plugins.md) says how they fit "
        "together. A class also has the fields of its base class. Give fields by keyword. "
        "[Settings](settings.md) explains the settings classes' fields."
    )
    for module_name in MODULES:
        module = importlib.import_module(module_name)
        yield f"\n## `{module_name}`"
        definitions = {name: _definition(module_name, name) for name in module.__all__}
        for name in sorted(definitions, key=lambda it: _place(*definitions[it])):
            _, node, text = definitions[name]
            if not text:
                raise SystemExit(f"{module_name}.{name} is public, so it needs a docstring")
            yield f"\n### `{name}`\n"
            if isinstance(node, ast.ClassDef):
                yield from _class(node, text, getattr(module, name))
            else:
                yield f"`{_declaration(node)}`\n\n{text}"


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
    bases = [f"`{it.__name__}`" for it in cls.__bases__ if it.__module__.startswith("jobbus")]
    yield text + (f"\n\nIt extends {' and '.join(bases)}." if bases else "")
    members = [
        (_declaration(member), " ".join(said.split()))
        for name, member, said in _named(node.body)
        if (name == "__init__" or not name.startswith("_")) and NOT_PUBLIC not in said
    ]
    if members:
        yield ""
    for declaration, said in members:
        yield f"- `{declaration.replace('__init__', node.name)}`" + (f" {said}" if said else "")


def _declaration(node: ast.stmt) -> str:
    if not isinstance(node, ast.FunctionDef):
        return re.sub(r"Annotated\[(.*?), (?:doc|Meta)\(.*\)\]", r"\1", ast.unparse(node))
    returns = ast.unparse(node.returns) if node.returns else "None"
    if any(ast.unparse(it).endswith("property") for it in node.decorator_list):
        return f"{node.name}: {returns}"
    arguments = ast.unparse(node.args)
    arguments = re.sub(r"^(self|cls)(, )?", "", arguments)
    prefix = "classmethod " * any(ast.unparse(it) == "classmethod" for it in node.decorator_list)
    return f"{prefix}{node.name}({arguments})" + ("" if returns == "None" else f" -> {returns}")
