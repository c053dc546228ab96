"""A released name must stay, so none joins or leaves the API unless its list is edited too."""

import importlib
import inspect
import re
from pathlib import Path

from jobbus.model import Event

LISTED = Path(__file__).parents[1] / "data" / "public_api.txt"
MODULES = ("jobbus.model", "jobbus.plugin", "jobbus.testing")
MADE_BY_JOBBUS = (
    "Batch",
    "Checked",
    "CollectorContext",
    "Context",
    "HttpError",
    "Reply",
    "State",
    "Tick",
)


def arguments(function):
    return f"({', '.join(it for it in inspect.signature(function).parameters if it != 'self')})"


def members(cls, exported):
    """Its own, and those of any private class of ours that it extends."""
    found = {}
    for base in cls.__mro__:
        if base is cls or (base.__module__.startswith("jobbus") and base not in exported):
            found = dict.fromkeys(vars(base).get("__annotations__", ())) | vars(base) | found
    for name, member in found.items():
        if not name.startswith("_"):
            is_method = inspect.isfunction(member) or isinstance(member, classmethod)
            yield name + (arguments(getattr(cls, name)) if is_method else "")
    yield from set(re.findall(r"self\.([a-z]\w*)(?:: \w+)? = ", inspect.getsource(cls))) - set(
        found
    )
    if inspect.isfunction(made := vars(cls).get("__init__")) and cls.__name__ not in MADE_BY_JOBBUS:
        yield f"__init__{arguments(made)}"
    if issubclass(cls, Event) and found.get("kind"):
        yield f"kind = {cls.kind}"


def public_api():
    modules = map(importlib.import_module, MODULES)
    exported = {f"{it.__name__}.{name}": getattr(it, name) for it in modules for name in it.__all__}
    for name, value in exported.items():
        yield name + (arguments(value) if inspect.isfunction(value) else "")
        if isinstance(value, type):
            yield from (f"{name}.{member}" for member in members(value, list(exported.values())))


def test_the_public_api_is_what_its_list_says():
    assert sorted(public_api()) == LISTED.read_text().splitlines()
