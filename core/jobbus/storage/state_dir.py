"""Opening the journal in its folder, which one daemon holds at a time."""

import fcntl
import logging
import sqlite3
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

from jobbus.plugin.mounts import mount_holding
from jobbus.storage.journal import Journal, JournalError

log = logging.getLogger("jobbus.journal")

JOURNAL_FILE = "journal.sqlite"


@contextmanager
def open_journal(
    folder: Path, max_facts: int, on_overflow: Callable[[int], None], hiding: str = ""
) -> Iterator[Journal]:
    """Each way of hiding names has a journal of its own, since the state is full of names."""
    name = f"journal-{hiding}.sqlite" if hiding else JOURNAL_FILE
    with ExitStack() as stack:
        try:
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            lock = stack.enter_context((folder / "lock").open("w"))
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            warn_if_networked(folder, log)
            journal = Journal(str(folder / name), max_facts, on_overflow)
        except BlockingIOError:
            raise JournalError(
                f"another jobbus is using {folder}: stop it, or choose another `state_dir`"
            ) from None
        except (OSError, sqlite3.Error) as error:
            raise JournalError(f"cannot use {folder} as `state_dir`: {error}") from None
        yield stack.enter_context(closing(journal))


def warn_if_networked(folder: Path, log: logging.Logger) -> None:
    mount = mount_holding(folder.resolve())
    if mount and mount.networked:
        log.warning(
            "%s is on a network file system (%s), where SQLite is unsafe: "
            "set `state_dir` to a local folder",
            folder,
            mount.type,
        )
