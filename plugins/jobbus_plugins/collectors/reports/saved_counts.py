"""Counts that are made of increments, which nobody could send again after a restart."""

import time
from collections.abc import Mapping

from msgspec import Struct

from jobbus.plugin import State


class SavedCount(Struct, frozen=True, array_like=True, gc=False):
    """Saved state: add fields only at the end, with defaults."""

    done: float
    total: float | None
    attempt: int | None
    """The job's, if a queue has shown it."""
    time: float


class SavedCounts:
    """Saves counts across a restart.

    Keys are hashes of a job and a meter, so that `hide` leaves no name in the state.
    """

    def __init__(self, state: State, forget_after: float) -> None:
        self._saved = state.mapping("counts", SavedCount)
        self._forget_after = forget_after
        self._unclaimed = dict(self._saved)
        """Those from before the restart, until their jobs report again."""

    def find(self, key: str, attempt: int | None) -> SavedCount | None:
        count = self._unclaimed.get(key)
        same_run = count and (attempt == count.attempt or None in (attempt, count.attempt))
        return count if same_run else None

    def claim(self, key: str) -> None:
        self._unclaimed.pop(key, None)

    def save(self, live: Mapping[str, SavedCount]) -> None:
        oldest = time.time() - self._forget_after
        self._unclaimed = {key: it for key, it in self._unclaimed.items() if it.time > oldest}
        for key in [it for it in self._saved if it not in live and it not in self._unclaimed]:
            del self._saved[key]
        self._saved.update(live)
