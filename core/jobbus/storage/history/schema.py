"""The history's tables. `record` holds a whole `Run`; the columns beside it are made from that."""

from typing import get_args

from jobbus.model import Outcome

VERSION = 1
DAY = 86400
LONG_SECONDS = 6 * 3600
"""Longer runs have an index of their own, so that those under way at some moment are soon found."""

OUTCOMES: tuple[Outcome, ...] = get_args(Outcome)
AMOUNTS = (
    *("cpu_seconds", "gpu_seconds", "cpu_used_seconds", "cpu_observed_seconds"),
    *("gpu_busy_seconds", "gpu_observed_seconds", "gpu_joules"),
)
SUMS = (*AMOUNTS, *(f"jobs_{it}" for it in OUTCOMES))
DAY_KEYS = ("day", "cluster", "scheduler", "user_name", "account", "queue")

_REAL = "DOUBLE PRECISION"
RUN_COLUMNS = {
    "id": "INTEGER PRIMARY KEY",
    "job_id": "TEXT{bytewise} NOT NULL",
    "native_id": "TEXT",  # if it differs
    **dict.fromkeys(
        ["cluster", "scheduler", "user_name", "account", "queue", "name"], "TEXT NOT NULL"
    ),
    "nodes": "TEXT NOT NULL",  # with commas between and around them
    "start_time": _REAL,
    "end_time": _REAL,
    "outcome": "TEXT",
    "jobs": "INTEGER NOT NULL",  # how many it counts as having ended
    "kind": "BIGINT",  # a hash of what it is a run of
    **dict.fromkeys(AMOUNTS, f"{_REAL} NOT NULL"),
    "record": "BYTEA NOT NULL",
}
IS_LONG = f"end_time - start_time > {LONG_SECONDS}"

STATEMENTS = (
    "CREATE TABLE about (version INTEGER NOT NULL, hiding TEXT NOT NULL)",
    f"CREATE TABLE runs ({', '.join(map(' '.join, RUN_COLUMNS.items()))})",
    "CREATE INDEX runs_by_job ON runs (job_id)",
    "CREATE INDEX runs_by_native_id ON runs (native_id) WHERE native_id IS NOT NULL",
    "CREATE INDEX runs_by_end ON runs (end_time)",
    "CREATE INDEX runs_by_user ON runs (user_name, end_time)",
    "CREATE INDEX runs_by_kind ON runs (kind, end_time) WHERE kind IS NOT NULL",
    f"CREATE INDEX long_runs ON runs (end_time, start_time) WHERE {IS_LONG}",
    f"""CREATE TABLE days (
        day INTEGER NOT NULL, {", ".join(f"{it} TEXT NOT NULL" for it in DAY_KEYS[1:])},
        {", ".join(f"{it} {_REAL} NOT NULL" for it in SUMS)},
        PRIMARY KEY ({", ".join(DAY_KEYS)})
    ){{clustered}}""",
    f"""CREATE TABLE series (
        run INTEGER PRIMARY KEY, written_at {_REAL} NOT NULL, points BYTEA NOT NULL
    )""",
    "CREATE INDEX series_by_age ON series (written_at)",
    f"""CREATE TABLE queues (
        cluster TEXT NOT NULL, scheduler TEXT NOT NULL, seen_at {_REAL}, native_cluster TEXT,
        PRIMARY KEY (cluster, scheduler)
    )""",
)
