"""The journal: processors' state, recent facts and readers' places in them, in one SQLite file."""

import sqlite3
import threading
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from itertools import islice

from jobbus.plugin import PluginError
from jobbus.plugin.state import StateChanges

FORMAT_VERSION = 1

_SCHEMA = f"""
BEGIN;
CREATE TABLE state (owner TEXT, name TEXT, key TEXT, value BLOB, UNIQUE (owner, name, key));
CREATE TABLE facts (position INTEGER PRIMARY KEY, id TEXT NOT NULL UNIQUE, frame BLOB NOT NULL);
CREATE TABLE cursors (reader TEXT PRIMARY KEY, position INTEGER NOT NULL);
PRAGMA user_version = {FORMAT_VERSION};
COMMIT;
"""


class JournalError(PluginError):
    """The journal cannot be used."""


class Journal:
    """Safe to share between threads. What could not be committed is kept for the next try."""

    def __init__(
        self, path: str, max_facts: int, on_overflow: Callable[[int], None], durable: bool = True
    ) -> None:
        self._path = path
        self._max_facts = max_facts
        self._on_overflow = on_overflow
        self._lock = threading.Lock()
        self._unsaved_state: dict[str, StateChanges] = {}
        self._unsaved_facts: dict[str, bytes] = {}
        self._db = sqlite3.connect(path, check_same_thread=False)
        try:
            self._prepare(durable)
        except BaseException:
            self._db.close()
            raise

    def _prepare(self, durable: bool) -> None:
        (version,) = self._db.execute("PRAGMA user_version").fetchone()
        if version > FORMAT_VERSION:
            raise JournalError(
                f"{self._path} has format {version}, and this jobbus reads up to "
                f"{FORMAT_VERSION}: upgrade jobbus, or choose another `state_dir`"
            )
        self._db.execute("PRAGMA journal_mode = WAL")
        self._db.execute(f"PRAGMA synchronous = {'FULL' if durable else 'OFF'}")
        self._db.execute(f"PRAGMA journal_size_limit = {8 << 20}")
        if version == 0:
            self._db.executescript(_SCHEMA)
        (verdict,) = self._db.execute("PRAGMA quick_check(1)").fetchone()
        if verdict != "ok":
            raise sqlite3.DatabaseError(verdict)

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
        with self._transaction() as db:
            found = db.execute("SELECT 1 FROM facts WHERE id = ?", (fact_id,)).fetchone()
            return found is not None or fact_id in self._unsaved_facts

    def commit(self, state: Mapping[str, StateChanges], facts: Mapping[str, bytes]) -> None:
        """Store a tick's state changes (by owner) and facts (by id): all of them, or none."""
        with self._transaction() as db:
            for owner, changes in state.items():
                self._unsaved_state.setdefault(owner, {}).update(changes)
            self._unsaved_facts.update(facts)
            if (excess := len(self._unsaved_facts) - self._max_facts) > 0:
                self._unsaved_facts = dict(islice(self._unsaved_facts.items(), excess, None))
                self._on_overflow(excess)
            for owner, changes in self._unsaved_state.items():
                _write_state(db, owner, changes)
            if self._unsaved_facts:
                insert = "INSERT OR IGNORE INTO facts (id, frame) VALUES (?, ?)"
                db.executemany(insert, self._unsaved_facts.items())
                trim = "DELETE FROM facts WHERE position <= (SELECT max(position) FROM facts) - ?"
                db.execute(trim, (self._max_facts,))
            db.commit()
            self._unsaved_state, self._unsaved_facts = {}, {}

    def cursor(self, reader: str) -> int:
        """Return the position of the last fact that `reader` took. A new one starts at the end."""
        with self._transaction() as db:
            start = "INSERT OR IGNORE INTO cursors SELECT ?, coalesce(max(position), 0) FROM facts"
            db.execute(start, (reader,))
            query = "SELECT position FROM cursors WHERE reader = ?"
            return int(db.execute(query, (reader,)).fetchone()[0])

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
            db.execute("UPDATE cursors SET position = ? WHERE reader = ?", (position, reader))

    def facts_after(self, position: int, limit: int) -> list[tuple[int, bytes]]:
        """Return positions and frames. Positions have no gaps, but where facts were trimmed."""
        with self._transaction() as db:
            query = "SELECT position, frame FROM facts WHERE position > ? ORDER BY position LIMIT ?"
            return db.execute(query, (position, limit)).fetchall()

    def close(self) -> None:
        with self._lock:
            self._db.close()

    @contextmanager
    def _transaction(self) -> Iterator[sqlite3.Connection]:
        try:
            with self._lock, self._db:
                yield self._db
        except sqlite3.Error as error:
            raise JournalError(f"cannot use {self._path}: {error}") from error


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
