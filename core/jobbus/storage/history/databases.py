"""SQLite and PostgreSQL behind one interface. Statements have `?` for their parameters."""

import os
import sqlite3
import time
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, Protocol
from urllib.parse import parse_qs, unquote, urlsplit

from jobbus.plugin import PluginError, Secret
from jobbus.storage.history import schema

IN_MEMORY = ":memory:"
WAIT_SECONDS = 5
"""For a connection, or for another writer."""
QUERY_SECONDS = 120

_WRITERS_LOCK = 0x6A6F6262
_CACHE_KIB = 64_000


class HistoryError(PluginError):
    """The history cannot be read or written now."""


class Connection(Protocol):
    errors: tuple[type[Exception], ...]

    def execute(self, sql: str, parameters: Sequence[Any] = ()) -> Iterable[Any]: ...
    def execute_many(self, sql: str, rows: Iterable[Sequence[Any]]) -> None: ...
    def begin(self, to_write: bool) -> None: ...
    def version(self) -> int:
        """Return that of its schema, or 0 if it has none."""

    def create(self) -> None: ...
    def close(self) -> None: ...


class Location:
    """A SQLite file's path, or a PostgreSQL URL. As text it has no password."""

    def __init__(self, text: str) -> None:
        self._text = self._shown = text
        self.is_postgres = text.startswith(("postgresql://", "postgres://"))
        if self.is_postgres:
            url = urlsplit(text)
            for password in (url.password, *parse_qs(url.query).get("password", ())):
                Secret(password or ""), Secret(unquote(password or ""))
            user, host = f"{url.username}@" if url.username else "", url.netloc.rpartition("@")[2]
            self._shown = f"{url.scheme}://{user}{host}{url.path}"
        elif "://" in text or not text:
            raise ValueError("expected the path of a file, or a URL that starts with postgresql://")
        elif text != IN_MEMORY:
            self._text = self._shown = str(Path(text).expanduser().absolute())

    @classmethod
    def parse(cls, text: str) -> "Location":
        return cls(text)

    def __str__(self) -> str:
        return self._shown

    __repr__ = __str__

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Location) and self._text == other._text

    def __hash__(self) -> int:
        return hash(self._text)

    @property
    def path(self) -> Path | None:
        return None if self.is_postgres or self._text == IN_MEMORY else Path(self._text)

    def connect(self, to_write: bool) -> Connection:
        return _Postgres(self._text) if self.is_postgres else _Sqlite(self.path, to_write)


class _Sqlite:
    errors: tuple[type[Exception], ...] = (sqlite3.Error,)

    def __init__(self, path: Path | None, to_write: bool) -> None:
        self._path = path
        if path and not to_write and not path.is_file():
            raise HistoryError("there is no such file")
        if path and not path.exists():  # closing a descriptor of an open database drops its locks
            path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            os.close(os.open(path, os.O_RDWR | os.O_CREAT, 0o600))
        self._db = sqlite3.connect(
            path or IN_MEMORY, WAIT_SECONDS, isolation_level=None, check_same_thread=False
        )
        self._deadline = 0.0
        self._db.set_progress_handler(lambda: 0 < self._deadline < time.monotonic(), 100_000)
        self._is_tuned = False

    def execute(self, sql: str, parameters: Sequence[Any] = ()) -> Iterable[Any]:
        return self._db.execute(sql, parameters)

    def execute_many(self, sql: str, rows: Iterable[Sequence[Any]]) -> None:
        self._db.executemany(sql, rows)

    def begin(self, to_write: bool) -> None:
        if self._path and not self._path.exists():
            raise HistoryError("it has been deleted")
        self._deadline = time.monotonic() + QUERY_SECONDS
        self._db.execute("PRAGMA case_sensitive_like = ON")
        if to_write and not self._is_tuned and self.version() <= schema.VERSION:
            self._db.execute("PRAGMA journal_mode = WAL")
            self._db.execute(f"PRAGMA cache_size = -{_CACHE_KIB}")
            self._is_tuned = True
        self._db.execute("BEGIN IMMEDIATE" if to_write else "BEGIN")

    def version(self) -> int:
        version: int = self._db.execute("PRAGMA user_version").fetchone()[0]
        tables = {name for (name,) in self._db.execute("SELECT name FROM sqlite_master")}
        if tables and "runs" not in tables and version <= schema.VERSION:
            raise HistoryError("it is a database of something else")
        return version

    def create(self) -> None:
        for statement in schema.STATEMENTS:
            self._db.execute(statement.format(bytewise="", clustered=" WITHOUT ROWID"))
        self._db.execute(f"PRAGMA user_version = {schema.VERSION}")

    def close(self) -> None:
        self._db.close()


class _Postgres:
    def __init__(self, url: str) -> None:
        try:
            import psycopg
        except ImportError:
            raise HistoryError(
                "PostgreSQL needs the extra: pip install 'jobbus[postgres]'"
            ) from None
        self.errors: tuple[type[Exception], ...] = (psycopg.Error,)
        try:
            self._db = psycopg.connect(
                url,
                autocommit=True,
                connect_timeout=WAIT_SECONDS,
                tcp_user_timeout=2000 * WAIT_SECONDS,
                keepalives_idle=WAIT_SECONDS,
                client_encoding="utf8",
                prepare_threshold=None,  # so that it works through a connection pooler
            )
        except psycopg.Error as error:
            raise HistoryError(str(error)) from None

    def execute(self, sql: str, parameters: Sequence[Any] = ()) -> Iterable[Any]:
        return self._db.execute(sql.replace("?", "%s"), parameters or None)

    def execute_many(self, sql: str, rows: Iterable[Sequence[Any]]) -> None:
        self._db.cursor().executemany(sql.replace("?", "%s"), rows)

    def begin(self, to_write: bool) -> None:
        """Writers take turns, since each merges what it knows with what is there."""
        self._db.execute(
            f"BEGIN ISOLATION LEVEL {'READ COMMITTED' if to_write else 'REPEATABLE READ'};"
            f"SET LOCAL lock_timeout = '{WAIT_SECONDS}s';"
            f"SET LOCAL statement_timeout = '{QUERY_SECONDS}s';"
            f"SET LOCAL idle_in_transaction_session_timeout = '{QUERY_SECONDS}s';"
            + f"SELECT pg_advisory_xact_lock({_WRITERS_LOCK})"
            * to_write
        )

    def version(self) -> int:
        if not any(it for (it,) in self.execute("SELECT to_regclass('about')")):
            return 0
        return max((int(it) for (it,) in self.execute("SELECT version FROM about")), default=0)

    def create(self) -> None:
        for statement in schema.STATEMENTS:
            self.execute(statement.format(bytewise=' COLLATE "C"', clustered=""))

    def close(self) -> None:
        self._db.close()
