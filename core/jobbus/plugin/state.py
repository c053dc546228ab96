"""A processor's saved state: typed mappings whose changes commit with the tick."""

from collections.abc import Callable, ItemsView, Iterator, Mapping, MutableMapping
from typing import Any, TypeVar

import msgspec

from jobbus.model import Row

KeyT = TypeVar("KeyT", str, Row)
ValueT = TypeVar("ValueT")

StateChanges = dict[tuple[str, str], bytes | None]
"""Encoded values by mapping name and key; None is a deletion."""

_DELETED = object()


class SavedMapping(MutableMapping[KeyT, ValueT]):
    """A dict that notes which keys were set or deleted. Replace values; never mutate them."""

    def __init__(self, values: dict[KeyT, ValueT]) -> None:
        self._values: dict[KeyT, ValueT] = values
        self.touched: dict[KeyT, object] = {}

    def __getitem__(self, key: KeyT) -> ValueT:
        return self._values[key]

    def __setitem__(self, key: KeyT, value: ValueT) -> None:
        if self._values.get(key) != value:
            self._values[key] = self.touched[key] = value

    def __delitem__(self, key: KeyT) -> None:
        del self._values[key]
        self.touched[key] = _DELETED

    def __iter__(self) -> Iterator[KeyT]:
        return iter(self._values)

    def __len__(self) -> int:
        return len(self._values)

    # The inherited versions of these are several times slower.
    def clear(self) -> None:
        self.touched |= dict.fromkeys(self._values, _DELETED)
        self._values.clear()

    def __contains__(self, key: object) -> bool:
        return key in self._values

    def get(self, key: KeyT, default: Any = None) -> Any:
        return self._values.get(key, default)

    def items(self) -> ItemsView[KeyT, ValueT]:
        return self._values.items()


class State:
    """Survives restarts. Keys keep the order in which they were first set."""

    def __init__(self, load: Callable[[str], Mapping[str, bytes]]) -> None:
        self._load = load
        self._mappings: dict[str, SavedMapping[Any, Any]] = {}

    def mapping(self, name: str, value_type: type[ValueT]) -> MutableMapping[str, ValueT]:
        """Return the mapping called `name`. Its values may be of any type that msgspec takes."""
        return self._opened(name, str, value_type)

    def rows(self, name: str, value_type: type[ValueT]) -> MutableMapping[Row, ValueT]:
        """Like `mapping`, with tuples of text for keys."""
        return self._opened(name, msgspec.json.Decoder(Row).decode, value_type)

    def _opened(
        self, name: str, decode_key: Callable[[str], Any], value_type: type[Any]
    ) -> SavedMapping[Any, Any]:
        if name not in self._mappings:
            decode = msgspec.msgpack.Decoder(value_type).decode
            saved = {decode_key(key): decode(value) for key, value in self._load(name).items()}
            self._mappings[name] = SavedMapping(saved)
        return self._mappings[name]

    def take_changes(self) -> StateChanges:
        changes: StateChanges = {}
        for name, mapping in self._mappings.items():
            for key, value in mapping.touched.items():
                text = key if isinstance(key, str) else msgspec.json.encode(key).decode()
                changes[name, text] = None if value is _DELETED else msgspec.msgpack.encode(value)
            mapping.touched.clear()
        return changes
