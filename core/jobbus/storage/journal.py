"""The journal: processors' state, recent facts and readers' places in them, in one SQLite file."""

import sqlite3
import threading
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager, suppress
from itertools import islice
from pathlib import Path

from jobbus.storage.journal_file import (
    FILE_ERRORS,
    JournalError,
    check,
    connect,
    is_damage,
    log,
    set_aside,
)

__all__ = ["Journal", "JournalError", "StateChanges"]

StateChanges = dict[tuple[str, str], bytes | None]
"""Encoded values by mapping name and key; None is a deletion."""

_NEWEST = "SELECT coalesce(max(position), 0) FROM facts"
_LONGEST_BACKLOG = 5_000_000
"""How far past `max_facts` a healthy reader may fall behind."""


class Journal:
    """Commits each tick's state and facts together, and keeps the facts for their readers.

    Safe to share between threads. What could not be committed is kept for the next try.

    It keeps the newest `max_facts` facts, and older ones that a healthy reader has yet to take.
    A file that turns out to be damaged is set aside, and a new one takes its place.
    """

    def __init__(
        self, path: str, max_facts: int, on_overflow: Callable[[int], None], durable: bool = True
    ) -> None:
        self._path = path
        self._max_facts = max_facts
        self._on_overflow = on_overflow
        self._durable = durable
        self._lock = threading.Lock()
        self._unsaved_state: dict[str, StateChanges] = {}
        self._unsaved_facts: dict[str, bytes] = {}
        self._cursors: dict[str, int] = {}
        self._failing_readers: set[str] = set()
        self._damage = ""
        """What is wrong with the file, until it has been set aside."""
        self._replaced = False
        self._db: sqlite3.Connection | None
        try:
            if Path(path).is_file() and not Path(path).stat().st_size:
                raise sqlite3.DatabaseError("it is empty")
            self._db = connect(path, durable)
        except FILE_ERRORS as error:
            if not is_damage(error):
                raise
            set_aside(path, error, "counters start again")
            self._db, self._replaced = connect(path, durable), True
        self._on_disk = Path(path).is_file()
        with self._transaction() as db:
            self._newest: int = db.execute(_NEWEST).fetchone()[0]

    @classmethod
    def in_memory(cls) -> "Journal":
        """For a trial, which comes nowhere near the limit."""
        return cls(":memory:", 1_000_000, lambda count: None)

    def take_replaced(self) -> bool:
        """Say, once, that the file has been given up, so that all state must be committed anew."""
        with self._lock:
            replaced, self._replaced = self._replaced, False
        return replaced

    def load(self, owner: str, name: str) -> dict[str, bytes]:
        with self._transaction() as db:
            query = "SELECT key, value FROM state WHERE owner = ? AND name = ? ORDER BY rowid"
            values = dict(db.execute(query, (owner, name)))
            for (its_name, key), value in self._unsaved_state.get(owner, {}).items():
                if its_name == name:
                    values[key] = value
        return {key: value for key, value in values.items() if value is not None}

    def all_state(self) -> list[tuple[str, str, str, bytes]]:
        """Return every owner, mapping, key and value, in the order that `load` keeps."""
        with self._transaction() as db:
            query = "SELECT owner, name, key, value FROM state ORDER BY rowid"
            values = {row[:3]: row[3] for row in db.execute(query)}
            for owner, changes in self._unsaved_state.items():
                values |= {(owner, *key): value for key, value in changes.items()}
        return [(*key, value) for key, value in values.items() if value is not None]

    def replace_state(self, state: Collection[tuple[str, str, str, bytes]]) -> None:
        """With none, act as a new journal would, and know no fact's id either."""
        with self._transaction() as db:
            if not state:
                db.execute("UPDATE facts SET id = 'forgotten ' || position")
            db.execute("DELETE FROM state")
            db.executemany("INSERT OR REPLACE INTO state VALUES (?, ?, ?, ?)", state)
            self._unsaved_state = {}

    def knows(self, fact_id: str) -> bool:
        with self._lock:  # asked for every fact, so it is spared a transaction
            if fact_id in self._unsaved_facts or self._damage or not self._db:
                return fact_id in self._unsaved_facts
            try:
                found = self._db.execute("SELECT 1 FROM facts WHERE id = ?", (fact_id,))
                return found.fetchone() is not None
            except FILE_ERRORS as error:
                problem = self._failure(error)
                if self._damage:
                    return False
                raise problem from error

    def stage(self, owner: str, changes: StateChanges) -> None:
        """Leave changes of state for the next commit."""
        with self._lock:
            self._unsaved_state.setdefault(owner, {}).update(changes)

    def commit(self, state: Mapping[str, StateChanges], facts: Mapping[str, bytes]) -> None:
        """Store a tick's state changes (by owner) and facts (by id): all of them, or none."""
        with self._lock:
            for owner, changes in state.items():
                self._unsaved_state.setdefault(owner, {}).update(changes)
            self._unsaved_facts.update(facts)
        try:
            self._save()
        except JournalError:
            with self._lock:
                if (excess := len(self._unsaved_facts) - self._max_facts) > 0:
                    self._unsaved_facts = dict(islice(self._unsaved_facts.items(), excess, None))
                    self._on_overflow(excess)
            with suppress(JournalError):
                self._forget_what_came_and_went()
            raise

    def unsaved(self) -> tuple[list[str], list[bytes]]:
        """Return what waits for a commit to succeed: the owners of state, and facts' frames."""
        with self._lock:
            owners = [owner for owner, changes in self._unsaved_state.items() if changes]
            return owners, list(self._unsaved_facts.values())

    def _save(self) -> None:
        with self._transaction() as db:
            if self._on_disk and not Path(self._path).exists():
                raise sqlite3.DatabaseError("it has been deleted")
            for owner, changes in self._unsaved_state.items():
                _write_state(db, owner, changes)
            if self._unsaved_facts:
                insert = "INSERT OR IGNORE INTO facts (id, frame) VALUES (?, ?)"
                db.executemany(insert, self._unsaved_facts.items())
            (newest,) = db.execute(_NEWEST).fetchone()
            if self._unsaved_facts:
                db.execute("DELETE FROM facts WHERE position <= ?", (self._last_unneeded(newest),))
            db.commit()
            self._unsaved_state, self._unsaved_facts, self._newest = {}, {}, newest

    def _last_unneeded(self, newest: int) -> int:
        over_limit = newest - self._max_facts
        healthy = [at for it, at in self._cursors.items() if it not in self._failing_readers]
        return max(min([over_limit, *healthy]), over_limit - _LONGEST_BACKLOG)

    def _forget_what_came_and_went(self) -> None:
        """Or each job that passed while the disk was full would leave a deletion waiting."""
        stored = "SELECT 1 FROM state WHERE owner = ? AND name = ? AND key = ?"
        with self._transaction() as db:
            for owner, changes in self._unsaved_state.items():
                for key in [key for key, value in changes.items() if value is None]:
                    if not db.execute(stored, (owner, *key)).fetchone():
                        del changes[key]

    def cursor(self, reader: str, from_oldest: bool = False) -> int:
        """Return the position of the last fact that `reader` took, or where a new one starts."""
        with self._transaction() as db:
            place = "min(position) - 1" if from_oldest else "max(position)"
            start = f"INSERT OR IGNORE INTO cursors SELECT ?, coalesce({place}, 0) FROM facts"
            db.execute(start, (reader,))
            query = "SELECT position FROM cursors WHERE reader = ?"
            self._cursors[reader] = db.execute(query, (reader,)).fetchone()[0]
            self._failing_readers.discard(reader)
            return self._cursors[reader]

    def set_healthy(self, reader: str, healthy: bool) -> None:
        """Say whether facts past `max_facts` should wait for it."""
        with self._lock:
            (self._failing_readers.discard if healthy else self._failing_readers.add)(reader)

    def hand_over(self, prefix: str, readers: Collection[str]) -> None:
        """Let new `readers` start where those with that prefix which are no more had stopped."""
        with self._transaction() as db:
            cursors = dict(db.execute("SELECT reader, position FROM cursors"))
            gone = [it for it in cursors if it.startswith(prefix) and it not in readers]
            if gone and readers:
                position = min(cursors[reader] for reader in gone)
                new = [(reader, position) for reader in readers]
                db.executemany("INSERT OR IGNORE INTO cursors VALUES (?, ?)", new)
                db.executemany("DELETE FROM cursors WHERE reader = ?", [(it,) for it in gone])

    def advance(self, reader: str, position: int) -> None:
        with self._transaction() as db:
            self._cursors[reader] = position
            db.execute("UPDATE cursors SET position = ? WHERE reader = ?", (position, reader))

    def facts_after(self, position: int, limit: int) -> list[tuple[int, bytes]]:
        """Return positions and frames. Positions have no gaps, but where facts were trimmed.

        While the file cannot be read there are none, so that readers go on with their other work.
        """
        query = "SELECT position, frame FROM facts WHERE position > ? AND frame != x''"
        try:
            with self._transaction() as db:
                return db.execute(f"{query} ORDER BY 1 LIMIT ?", (position, limit)).fetchall()
        except JournalError as error:
            log.error("%s", error)
            return []

    def look_for_damage(self, everywhere: bool) -> None:
        """SQLite's cache would hide it until the next start, when memory can no longer mend it."""
        with suppress(JournalError), self._transaction() as db:
            db.execute("PRAGMA shrink_memory")
            if everywhere:
                check(db)

    def close(self) -> None:
        with self._lock:
            if self._db:
                self._db.close()

    @contextmanager
    def _transaction(self) -> Iterator[sqlite3.Connection]:
        with self._lock:
            try:
                with self._sound_connection() as db:
                    yield db
            except FILE_ERRORS as error:
                raise self._failure(error) from error

    def _failure(self, error: Exception) -> JournalError:
        if is_damage(error):
            self._damage, self._replaced = str(error), True
        return JournalError(f"cannot use {self._path}: {error}")

    def _sound_connection(self) -> sqlite3.Connection:
        if self._damage:
            set_aside(self._path, self._damage, "counters go on in a new file")
            if self._db:
                self._db.close()
            self._db, self._damage = None, ""
        if not self._db:
            with ExitStack() as on_failure:
                db = on_failure.enter_context(closing(connect(self._path, self._durable)))
                # An empty frame holds the newest position, from which the readers go on.
                db.execute("INSERT OR IGNORE INTO facts VALUES (?, '', x'')", (self._newest,))
                db.executemany(
                    "INSERT OR REPLACE INTO cursors VALUES (?, ?)", self._cursors.items()
                )
                db.commit()
                on_failure.pop_all()
            self._db = db
        return self._db


def _write_state(db: sqlite3.Connection, owner: str, changes: StateChanges) -> None:
    db.executemany(
        "DELETE FROM state WHERE owner = ? AND name = ? AND key = ?",
        ((owner, *key) for key, value in changes.items() if value is None),
    )
    db.executemany(
        "INSERT INTO state VALUES (?, ?, ?, ?) "
        "ON CONFLICT (owner, name, key) DO UPDATE SET value = excluded.value",
        ((owner, *key, value) for key, value in changes.items() if value is not None),
    )
