"""Storing runs, and keeping each day's totals equal to their sums."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import product
from operator import add, sub
from typing import Any

from msgspec.structs import replace

from jobbus.model import JobKey, Row
from jobbus.model.history import Run
from jobbus.model.ranges import IndexRanges, count_indexes, merge_indexes, subtract_indexes
from jobbus.storage.history import sums
from jobbus.storage.history.databases import Connection
from jobbus.storage.history.merging import in_sequence, is_same_array, is_same_attempt, merged
from jobbus.storage.history.reading import queue_rows
from jobbus.storage.history.records import columns, decode, marks, tasks_of
from jobbus.storage.history.schema import DAY_KEYS, RUN_COLUMNS, SUMS

RUNS_PER_WRITE = 2000
WAITING_TASKS = "_[]"
"""Ends the id of the row that an array's tasks share if they never started."""

_TASK = re.compile(r"(\d+)_(?:(\d{1,9})|\[.*\])")
_INSERT = f"INSERT INTO runs VALUES ({marks(RUN_COLUMNS)})"
_UPDATE = f"UPDATE runs SET {', '.join(f'{it} = ?' for it in list(RUN_COLUMNS)[1:])} WHERE id = ?"
_ADD_TO_DAY = (
    f"INSERT INTO days VALUES ({marks(DAY_KEYS + SUMS)}) ON CONFLICT ({', '.join(DAY_KEYS)}) "
    f"DO UPDATE SET {', '.join(f'{it} = days.{it} + excluded.{it}' for it in SUMS)}"
)


@dataclass(slots=True, eq=False)
class StoredRun:
    id: int
    before: Run | None
    run: Run | None
    """None once it is to be deleted."""


def write(db: Connection, runs: Sequence[Run]) -> list[StoredRun]:
    """Merge up to `RUNS_PER_WRITE` runs with what is there. Return the row that each went to."""
    changes = _Changes(db, runs)
    rows = [changes.take(run) for run in runs]
    save(db, changes.rows())
    return rows


def write_series(db: Connection, series: Iterable[tuple[int, float, bytes]]) -> None:
    """Take each row's id, the time, and its points."""
    db.execute_many(
        "INSERT INTO series VALUES (?, ?, ?) ON CONFLICT (run) "
        "DO UPDATE SET written_at = excluded.written_at, points = excluded.points",
        series,
    )


def note_queue(
    db: Connection, key: Row, seen_at: float | None = None, native_cluster: str | None = None
) -> None:
    """`key` is a cluster and a scheduler. Its running jobs count up to `seen_at`."""
    db.execute(
        "INSERT INTO queues VALUES (?, ?, ?, ?) ON CONFLICT (cluster, scheduler) DO UPDATE SET "
        "seen_at = coalesce(excluded.seen_at, queues.seen_at), "
        "native_cluster = coalesce(excluded.native_cluster, queues.native_cluster)",
        (*key, seen_at, native_cluster),
    )


def delete_old_series(db: Connection, before: float) -> bool:
    """Delete some of them. Return whether there were any."""
    query = f"SELECT run FROM series WHERE written_at < ? LIMIT {RUNS_PER_WRITE}"
    db.execute_many("DELETE FROM series WHERE run = ?", ids := list(db.execute(query, [before])))
    return bool(ids)


def delete_old_runs(db: Connection, before: float) -> list[StoredRun]:
    """Delete some of them, and return those."""
    query = f"SELECT id, record FROM runs WHERE end_time < ? LIMIT {RUNS_PER_WRITE}"
    save(db, rows := [StoredRun(id, decode(it), None) for id, it in db.execute(query, [before])])
    return rows


def save(db: Connection, rows: Iterable[StoredRun]) -> None:
    inserts, updates, deletions = [], [], []
    days: dict[tuple[Any, ...], sums.Sums] = {}

    def count(run: Run, amounts: tuple[float, ...], combine: Any) -> None:
        for day, its_sums in sums.by_day(run, amounts):
            key = day, run.cluster, run.scheduler, run.user, run.account, run.queue
            days[key] = list(map(combine, days.get(key, _NOTHING), its_sums))

    for row in rows:
        if row.before == row.run:
            continue
        if row.before:
            count(row.before, sums.amounts(row.before), sub)
        if row.run:
            count(row.run, amounts := sums.amounts(row.run), add)
            if row.before:
                updates.append((*columns(row.run, amounts), row.id))
            else:
                inserts.append((row.id, *columns(row.run, amounts)))
        else:
            deletions.append((row.id,))
    db.execute_many(_INSERT, inserts)
    db.execute_many(_UPDATE, updates)
    db.execute_many("DELETE FROM runs WHERE id = ?", deletions)
    db.execute_many("DELETE FROM series WHERE run = ?", deletions)
    db.execute_many(_ADD_TO_DAY, [(*key, *it) for key, it in days.items()])
    db.execute_many(_DELETE_EMPTY_DAY, [key for key, it in days.items() if min(it) < 0])


_NOTHING = [0.0] * len(SUMS)
_DELETE_EMPTY_DAY = (
    f"DELETE FROM days WHERE {' AND '.join(f'{it} = ?' for it in DAY_KEYS)} "
    f"AND {' + '.join(f'abs({it})' for it in SUMS)} < 0.001"
)


class _Changes:
    """The rows that one write concerns, as they were and as they are to be."""

    def __init__(self, db: Connection, runs: Collection[Run]) -> None:
        self._db = db
        self._rows: defaultdict[JobKey, list[StoredRun]] = defaultdict(list)
        self._loaded: set[int] = set()
        ((self._last_id,),) = db.execute("SELECT coalesce(max(id), 0) FROM runs")
        queues = queue_rows(db)
        for queue in {(it.cluster, it.scheduler) for it in runs} - {it[:2] for it in queues}:
            note_queue(db, queue)
        self._aliases = {
            imported.cluster: polled.cluster
            for imported, polled in product(queues, queues)
            if polled.seen_at and not imported.seen_at and imported.native == polled.native != ""
        }
        """An import may have come first, and used another name than the daemon does."""
        ids = {it.job_id for it in runs}
        ids |= {
            task[1] + WAITING_TASKS for it in ids if "_" in it and (task := _TASK.fullmatch(it))
        }
        if ids:
            self._load(f"job_id IN ({marks(ids)})", sorted(ids))

    def take(self, run: Run) -> StoredRun:
        run = self._renamed(run)
        task = _TASK.fullmatch(run.job_id) if "_" in run.job_id else None
        own = self._rows[run.job]
        if task and run.start_time is None and run.outcome and not _has_rows_of(run, own):
            indexes = run.indexes or (((int(task[2]),) * 2,) if task[2] else ())
            if indexes:
                return self._share_a_row(replace(run, job_id=task[1], indexes=indexes))
        same = [it for it in own if it.run and is_same_attempt(it.run, run)]
        # One attempt has two rows if it was stored under each of its cluster's names.
        for row in reversed(same if self._aliases else same[:1]):
            run, row.run = merged(row.run, run) if row.run else run, None
        row = same[0] if same else self._add(run)
        row.run = run
        if task and task[2]:
            # A task that was requeued may have been cancelled later, while it waited.
            self._unshare(run, task[1], ((int(task[2]),) * 2,), only_vanished=run.requeued)
        return row

    def rows(self) -> Iterator[StoredRun]:
        for key, rows in self._rows.items():
            if len(rows) > 1 and not key.id.endswith(WAITING_TASKS):
                runs = in_sequence([it.run for it in rows if it.run])
                for row, run in zip([it for it in rows if it.run], runs, strict=True):
                    row.run = run
            yield from rows

    def _load(self, condition: str, parameters: Sequence[str]) -> None:
        query = f"SELECT id, record FROM runs WHERE {condition}"
        for id, record in self._db.execute(query, parameters):
            if id not in self._loaded:
                self._loaded.add(id)
                run = self._renamed(before := decode(record))
                self._rows[run.job].append(StoredRun(id, before, run))

    def _renamed(self, run: Run) -> Run:
        alias = self._aliases.get(run.cluster)
        return replace(run, cluster=alias) if alias else run

    def _add(self, run: Run) -> StoredRun:
        self._last_id += 1
        self._rows[run.job].append(row := StoredRun(self._last_id, None, run))
        return row

    def _share_a_row(self, tasks: Run) -> StoredRun:
        """`tasks` has its array's id. There is a row for each outcome, and minute of ending."""
        array_id, indexes = tasks.job_id, tasks.indexes
        if count_indexes(indexes) > 1:
            self._load(*tasks_of(array_id))
            prefix = f"{array_id}_"
            ended = [
                (int(index), int(index))
                for key, rows in self._rows.items()
                if key[:2] == tasks.job[:2] and (index := key.id.removeprefix(prefix)) != key.id
                if index.isdecimal() and _has_rows_of(tasks, rows, ended=not tasks.vanished)
            ]
            indexes = subtract_indexes(indexes, merge_indexes(ended))
        if not tasks.vanished:
            self._unshare(tasks, array_id, indexes, only_vanished=True)
        shared = [(it, it.run) for it in self._shared_rows(tasks, array_id) if it.run]
        new = subtract_indexes(indexes, merge_indexes(*(run.indexes for _, run in shared)))
        for row, run in shared:
            if _ending(run) == _ending(tasks) or not new:
                row.run = _with_indexes(run, merge_indexes(run.indexes, new))
                return row
        row = self._add(tasks := replace(tasks, job_id=array_id + WAITING_TASKS, native_id=""))
        row.run = _with_indexes(tasks, new)
        return row

    def _unshare(self, task: Run, array_id: str, indexes: IndexRanges, only_vanished: bool) -> None:
        for row in self._shared_rows(task, array_id):
            if row.run and (row.run.vanished or not only_vanished):
                row.run = _with_indexes(row.run, subtract_indexes(row.run.indexes, indexes))

    def _shared_rows(self, task: Run, array_id: str) -> list[StoredRun]:
        rows = self._rows.get(task.job._replace(id=array_id + WAITING_TASKS), ())
        return [it for it in rows if it.run and is_same_array(it.run, task)]


def _ending(run: Run) -> tuple[str | None, float]:
    return run.outcome, (run.end_time or 0) // 60


def _with_indexes(run: Run, indexes: IndexRanges) -> Run | None:
    return replace(run, indexes=indexes, tasks=count_indexes(indexes)) if indexes else None


def _has_rows_of(task: Run, rows: list[StoredRun], ended: bool = False) -> bool:
    runs = (it.run for it in rows if it.run and is_same_array(it.run, task))
    return any(not (ended and it.requeued) for it in runs)
