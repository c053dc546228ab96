"""Finding runs."""

from collections.abc import Iterator, Sequence
from math import inf
from typing import Any, NamedTuple

from msgspec import Struct

from jobbus.model import Outcome, Row
from jobbus.model.history import KEPT_RUNS, Run
from jobbus.storage.history.databases import Connection
from jobbus.storage.history.records import decode, kind_hash, marks, tasks_of

Condition = tuple[str, Sequence[Any]]
"""Some SQL, and its parameters."""


class Filters(Struct, frozen=True, kw_only=True):
    """A run must fit every filter that is set, and any one value of each."""

    users: tuple[str, ...] = ()
    accounts: tuple[str, ...] = ()
    queues: tuple[str, ...] = ()
    names: tuple[str, ...] = ()
    """With `*` for any text."""
    nodes: tuple[str, ...] = ()
    outcomes: tuple[Outcome, ...] = ()
    cluster: str = ""
    since: float = -inf
    until: float = inf


class Visible(Struct, frozen=True):
    """What someone who is no admin may see: these users' runs, and all those of these queues."""

    users: Sequence[str]
    queues: Sequence[Row]


def condition_of(filters: Filters, visible: Visible | None) -> Condition:
    """Cover all but the period."""
    exact = {
        "user_name": filters.users,
        "account": filters.accounts,
        "queue": filters.queues,
        "outcome": filters.outcomes,
        "cluster": (filters.cluster,) if filters.cluster else (),
    }
    parts: list[Condition] = [(f"{name} IN ({marks(it)})", it) for name, it in exact.items() if it]
    if filters.names:
        parts.append(_like_any("name", [_literal(it).replace("*", "%") for it in filters.names]))
    if filters.nodes:
        parts.append(_like_any("nodes", [f"%,{_literal(it)},%" for it in filters.nodes]))
    if visible:
        public = [("cluster = ? AND scheduler = ?", it) for it in visible.queues]
        parts.append(_joined("OR", [*(("user_name = ?", [it]) for it in visible.users), *public]))
    return all_of(*parts)


def all_of(*parts: Condition) -> Condition:
    return _joined("AND", parts)


def ended_between(since: float, until: float) -> Condition:
    bounds = {"end_time >= ?": since, "end_time < ?": until}
    return all_of(*((sql, [it]) for sql, it in bounds.items() if abs(it) < inf))


def runs_where(db: Connection, condition: Condition, rest: str = "") -> Iterator[Run]:
    for (record,) in db.execute(
        f"SELECT record FROM runs WHERE {condition[0]} {rest}", condition[1]
    ):
        yield decode(record)


def ended_jobs(
    db: Connection, filters: Filters, visible: Visible | None, limit: int, offset: int = 0
) -> list[Run]:
    """Give each one's last attempt, the latest to end first."""
    period = ended_between(filters.since, filters.until)
    condition = all_of(
        condition_of(filters, visible), period, ("end_time IS NOT NULL AND jobs > 0", ())
    )
    order = f"ORDER BY end_time DESC, id DESC LIMIT {limit:d} OFFSET {offset:d}"
    return list(runs_where(db, condition, order))


def latest_rows(db: Connection, limit: int) -> list[tuple[int, Run]]:
    where = "end_time IS NOT NULL AND jobs > 0"
    query = f"SELECT id, record FROM runs WHERE {where} ORDER BY end_time DESC LIMIT {limit:d}"
    return [(id, decode(it)) for id, it in db.execute(query)]


def runs_of_job(db: Connection, job_id: str) -> list[tuple[int, Run]]:
    """Find all that have that id, or that raw id, each with the id of its row."""
    query = "SELECT id, record FROM runs WHERE job_id = ? OR native_id = ?"
    return [(id, decode(it)) for id, it in db.execute(query, (job_id, job_id))]


def runs_of_array(db: Connection, array_id: str) -> list[Run]:
    return list(runs_where(db, tasks_of(array_id)))


def latest_of_kind(db: Connection, kind: Row, outcome: Outcome | None = None) -> list[Run]:
    """Give the last few runs, the latest first."""
    filters = Filters(outcomes=(outcome,) if outcome else ())
    condition = all_of(("kind = ?", [kind_hash(kind)]), condition_of(filters, None))
    return list(runs_where(db, condition, f"ORDER BY end_time DESC LIMIT {KEPT_RUNS}"))


def listed_runs(db: Connection, queue: Row) -> list[tuple[int, str, float]]:
    """Give the row, job id and start of each run that a queue is taken to be listing still."""
    where = "end_time IS NULL AND cluster = ? AND scheduler = ?"
    return list(db.execute(f"SELECT id, job_id, start_time FROM runs WHERE {where}", queue))


def series_of(db: Connection, row: int) -> bytes:
    return next((it for (it,) in db.execute("SELECT points FROM series WHERE run = ?", [row])), b"")


class QueueRow(NamedTuple):
    cluster: str
    scheduler: str
    seen_at: float | None
    native: str
    """The scheduler's own name for the cluster, if that is known."""


def queue_rows(db: Connection) -> list[QueueRow]:
    """Give each cluster and scheduler that has runs, first those whose queue has been seen."""
    columns = "cluster, scheduler, seen_at, coalesce(native_cluster, '')"
    query = f"SELECT {columns} FROM queues ORDER BY seen_at IS NULL, cluster"
    return [QueueRow(*it) for it in db.execute(query)]


def queues(db: Connection) -> dict[Row, float | None]:
    """Say when each was last seen."""
    return {it[:2]: it.seen_at for it in queue_rows(db)}


def _joined(word: str, parts: Sequence[Condition]) -> Condition:
    sql = f" {word} ".join(f"({it})" for it, _ in parts) or f"1 = {int(word == 'AND')}"
    return sql, [it for _, parameters in parts for it in parameters]


def _like_any(column: str, patterns: list[str]) -> Condition:
    return _joined("OR", [(f"{column} LIKE ? ESCAPE '!'", [it]) for it in patterns])


def _literal(text: str) -> str:
    return text.replace("!", "!!").replace("%", "!%").replace("_", "!_")
