"""A processor's state as the runtime keeps it, through damage to a value or to the whole file."""

from collections.abc import Callable, Mapping
from typing import Any

import msgspec

from jobbus.plugin import Context, State
from jobbus.plugin.state import SavedMapping, StateChanges

_UNDECODABLE = (ValueError, TypeError, OverflowError, RecursionError)


class SavedState(State):
    """A value that does not decode moves to `undecodable NAME`, and costs no other."""

    def __init__(self, load: Callable[[str], Mapping[str, bytes]], context: Context) -> None:
        super().__init__(load)
        self._context = context
        self._set_aside: StateChanges = {}

    def take_changes(self) -> StateChanges:
        moved, self._set_aside = self._set_aside, {}
        return moved | super().take_changes()

    def whole(self) -> StateChanges:
        """Return all that the processor has opened, for a journal that has none of it."""
        for mapping in self._mappings.values():
            mapping.touched.update(mapping.items())
        return self.take_changes()

    def _opened(
        self, name: str, decode_key: Callable[[str], Any], value_type: type[Any]
    ) -> SavedMapping[Any, Any]:
        try:
            return super()._opened(name, decode_key, value_type)
        except _UNDECODABLE:
            self._mappings[name] = SavedMapping(self._salvage(name, decode_key, value_type))
            return self._mappings[name]

    def _salvage(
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
        message = "%d saved values of `%s` do not decode, and are kept under `%s`. The first is %s"
        self._context.log.error(message, len(problems), name, aside, problems[0])
        self._context.dropped("undecodable_state", len(problems))
        return values
