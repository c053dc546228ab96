"""The journal's SQLite file: opening it, and putting a damaged one out of the way."""

import logging
import os
import sqlite3
import time
from pathlib import Path

from jobbus.plugin import PluginError

log = logging.getLogger("jobbus.journal")

FORMAT_VERSION = 1

FILE_ERRORS = (sqlite3.Error, OSError, UnicodeDecodeError)
"""The last is raised in place of an error whose message quotes damaged text."""

_SCHEMA = f"""
BEGIN;
CREATE TABLE state (owner TEXT, name TEXT, key TEXT, value BLOB, UNIQUE (owner, name, key));
CREATE TABLE facts (position INTEGER PRIMARY KEY, id TEXT NOT NULL UNIQUE, frame BLOB NOT NULL);
CREATE TABLE cursors (reader TEXT PRIMARY KEY, position INTEGER NOT NULL);
PRAGMA user_version = {FORMAT_VERSION};
COMMIT;
"""
_SUFFIXES = ("", "-wal", "-shm")
_OTHER_SIGNS_OF_DAMAGE = ("Could not decode", "no such ", "unsupported file format")


class JournalError(PluginError):
    """The journal cannot be used."""


def connect(path: str, durable: bool) -> sqlite3.Connection:
    db = sqlite3.connect(path, check_same_thread=False)
    try:
        _close_to_others(path)
        (version,) = db.execute("PRAGMA user_version").fetchone()
        if version > FORMAT_VERSION:
            raise JournalError(
                f"{path} has format {version}, and this jobbus reads up to "
                f"{FORMAT_VERSION}: upgrade jobbus, or choose another `state_dir`"
            )
        db.execute("PRAGMA journal_mode = WAL")
        db.execute(f"PRAGMA synchronous = {'FULL' if durable else 'OFF'}")
        db.execute(f"PRAGMA journal_size_limit = {8 << 20}")
        if version == 0:
            db.executescript(_SCHEMA)
        check(db)
    except BaseException:
        db.close()
        raise
    return db


def _close_to_others(path: str) -> None:
    """It holds names, and its folder may be open. SQLite gives new parts the first one's mode."""
    for part in (Path(path + suffix) for suffix in _SUFFIXES):
        if part.is_file() and part.stat().st_mode & 0o077 and part.stat().st_uid == os.geteuid():
            part.chmod(0o600)


def check(db: sqlite3.Connection) -> None:
    (verdict,) = db.execute("PRAGMA quick_check(1)").fetchone()
    if verdict != "ok":
        raise sqlite3.DatabaseError(verdict)


def is_damage(error: Exception) -> bool:
    """A full disk or a lack of rights says nothing about the file."""
    corrupt = type(error) in (sqlite3.DatabaseError, UnicodeDecodeError)
    return corrupt or str(error).startswith(_OTHER_SIGNS_OF_DAMAGE)


def set_aside(path: str, cause: object, consequence: str) -> None:
    if not any(Path(path + suffix).exists() for suffix in ("", "-wal")):
        log.error("%s is lost (%s); %s", path, cause, consequence)
        return
    aside = f"{path}.damaged-{time.strftime('%Y%m%dT%H%M%S')}"
    while any(Path(aside + suffix).exists() for suffix in ("", "-wal")):
        aside += "+"
    for suffix in _SUFFIXES:
        if (part := Path(path + suffix)).exists():
            part.rename(aside + suffix)
    log.error("%s is damaged (%s): what is left is kept as %s; %s", path, cause, aside, consequence)
