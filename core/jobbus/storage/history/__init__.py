"""The history: a row for each attempt of each job, in SQLite or PostgreSQL."""

import sqlite3
import threading
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager

from jobbus.plugin.secrets import redact
from jobbus.storage.history import schema
from jobbus.storage.history.databases import IN_MEMORY, Connection, HistoryError, Location

__all__ = ["IN_MEMORY", "Connection", "History", "HistoryError", "Location"]


class History:
    """Gives transactions on one database. Any thread may call it, and readers wait for no writer.

    `hiding` is the fingerprint of the way in which the writer hides names, if it does.
    """

    def __init__(self, location: Location, hiding: str = "") -> None:
        self.location = location
        self._hiding = hiding
        self._writer: Connection | None = None
        self._lock = threading.Lock()

    @contextmanager
    def writing(self) -> Iterator[Connection]:
        """All of the block's changes are stored, or none. The first makes the tables."""
        with self._lock, self._explained():
            db = self._writer = self._writer or self.location.connect(to_write=True)
            try:
                with self._transaction(db, to_write=True):
                    yield db
            except BaseException:
                if str(self.location) == IN_MEMORY:
                    db.execute("ROLLBACK")
                else:
                    self._writer = None
                    db.close()
                raise

    @contextmanager
    def reading(self) -> Iterator[Connection]:
        with ExitStack() as stack:
            if str(self.location) == IN_MEMORY:
                db = stack.enter_context(self.writing())
            else:
                stack.enter_context(self._explained())
                db = stack.enter_context(closing(self.location.connect(to_write=False)))
                stack.enter_context(self._transaction(db, to_write=False))
            yield db

    def check(self) -> None:
        """Raise unless this could write to what is there, if anything is. It changes nothing."""
        with self._explained(), closing(self.location.connect(to_write=False)) as db:
            try:
                if db.version():
                    self._check(db, to_write=True)
            except db.errors as error:
                raise HistoryError(str(error)) from None

    def close(self) -> None:
        """A write that is stuck keeps its connection."""
        if self._lock.acquire(timeout=1):
            if self._writer:
                self._writer.close()
            self._writer = None
            self._lock.release()

    @contextmanager
    def _transaction(self, db: Connection, to_write: bool) -> Iterator[None]:
        try:
            db.begin(to_write)
            if to_write and not db.version():
                db.create()
                db.execute("INSERT INTO about VALUES (?, ?)", (schema.VERSION, self._hiding))
            self._check(db, to_write)
            yield
            db.execute("COMMIT")
        except db.errors as error:
            raise HistoryError(str(error)) from None

    def _check(self, db: Connection, to_write: bool) -> None:
        if not (version := db.version()):
            raise HistoryError("nothing has been written to it yet")
        if version > schema.VERSION:
            raise HistoryError(
                f"its schema, {version}, is newer than ours, {schema.VERSION}: upgrade jobbus"
            )
        ((hiding,),) = db.execute("SELECT hiding FROM about")
        # Or hidden names would leak, or a job be stored once under each of its names.
        if (to_write or self._hiding) and hiding != self._hiding:
            raise HistoryError(
                "it was made with another `hide` or `hide_key_file`: use the configuration that "
                "made it, or another `database`"
            )

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except (HistoryError, OSError, sqlite3.Error) as error:
            why = redact(" ".join(str(error).split()))
            raise HistoryError(f"cannot use the history in {self.location}: {why}") from None
