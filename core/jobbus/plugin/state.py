"""A plugin's saved state: typed mappings whose changes commit with the tick."""

from collections.abc import MutableMapping
from typing import Protocol, TypeVar

from jobbus.model import Row

ValueT = TypeVar("ValueT")


class State(Protocol):
    """A plugin's saved state.

    It survives restarts. Keys keep the order in which they were first set.

    Only setting and deleting are noticed, so replace values, and never mutate them.
    """

    def mapping(self, name: str, value_type: type[ValueT]) -> MutableMapping[str, ValueT]:
        """Return the mapping called `name`. Its values may be of any type that msgspec takes."""

    def rows(self, name: str, value_type: type[ValueT]) -> MutableMapping[Row, ValueT]:
        """Like `mapping`, with tuples of text for keys."""
