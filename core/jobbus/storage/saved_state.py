"""A processor's state as the runtime keeps it, through damage to a value or to the whole file."""

from collections.abc import Callable, ItemsView, Iterator, Mapping, MutableMapping
from typing import Any

import msgspec

from jobbus.model import Row
from jobbus.plugin import Context
from jobbus.plugin.state import ValueT
from jobbus.storage.journal import StateChanges

_UNDECODABLE = (ValueError, TypeError, OverflowError, RecursionError)
_DELETED = object()

_encode_row, _decode_row = msgspec.json.Encoder().encode, msgspec.json.Decoder(Row).decode
_encode_value = msgspec.msgpack.encode


class _SavedMapping(MutableMapping[Any, Any]):
    """A dict that notes which keys were set or deleted."""

    def __init__(self, values: dict[Any, Any]) -> None:
        self._values = values
        self.touched: dict[Any, object] = {}

    def __getitem__(self, key: Any) -> Any:
        return self._values[key]

    def __setitem__(self, key: Any, value: Any) -> None:
        if self._values.get(key) != value:
            self._values[key] = self.touched[key] = value

    def __delitem__(self, key: Any) -> None:
        del self._values[key]
        self.touched[key] = _DELETED

    def __iter__(self) -> Iterator[Any]:
        return iter(self._values)

    def __len__(self) -> int:
        return len(self._values)

    # The inherited versions of these are several times slower.
    def clear(self) -> None:
        self.touched |= dict.fromkeys(self._values, _DELETED)
        self._values.clear()

    def __contains__(self, key: object) -> bool:
        return key in self._values

    def get(self, key: Any, default: Any = None) -> Any:
        return self._values.get(key, default)

    def items(self) -> ItemsView[Any, Any]:
        return self._values.items()


class SavedState:
    """Loads one plugin's `State`, and gathers its changes for the journal.

    A value that does not decode moves to `undecodable NAME`, and costs no other.
    """

    def __init__(self, load: Callable[[str], Mapping[str, bytes]], context: Context) -> None:
        self._load = load
        self._context = context
        self._mappings: dict[str, _SavedMapping] = {}
        self._set_aside: StateChanges = {}

    def mapping(self, name: str, value_type: type[ValueT]) -> MutableMapping[str, ValueT]:
        return self._opened(name, str, value_type)

    def rows(self, name: str, value_type: type[ValueT]) -> MutableMapping[Row, ValueT]:
        return self._opened(name, _decode_row, value_type)

    def take_changes(self) -> StateChanges:
        changes, self._set_aside = self._set_aside, {}
        for name, mapping in self._mappings.items():
            for key, value in mapping.touched.items():
                text = key if isinstance(key, str) else _encode_row(key).decode()
                changes[name, text] = None if value is _DELETED else _encode_value(value)
            mapping.touched.clear()
        return changes

    def whole(self) -> StateChanges:
        """Return all that the processor has opened, for a journal that has none of it."""
        for mapping in self._mappings.values():
            mapping.touched.update(mapping.items())
        return self.take_changes()

    def _opened(
        self, name: str, decode_key: Callable[[str], Any], value_type: type[Any]
    ) -> _SavedMapping:
        if name not in self._mappings:
            self._mappings[name] = _SavedMapping(self._decoded(name, decode_key, value_type))
        return self._mappings[name]

    def _decoded(
        self, name: str, decode_key: Callable[[str], Any], value_type: type[Any]
    ) -> dict[Any, Any]:
        decode, aside = msgspec.msgpack.Decoder(value_type).decode, f"undecodable {name}"
        values, problems = {}, []
        for key, value in self._load(name).items():
            try:
                values[decode_key(key)] = decode(value)
            except _UNDECODABLE as error:
                problems.append(f"{key}: {error}")
                self._set_aside |= {(name, key): None, (aside, key): value}
        if problems:
            self._context.log.error(
                "%d saved values of `%s` do not decode, and are kept under `%s`. The first is %s",
                *(len(problems), name, aside, problems[0]),
            )
            self._context.dropped("undecodable_state", len(problems))
        return values
