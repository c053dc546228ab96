"""A `Run` as a row of the table `runs`, and back."""

from collections.abc import Sized
from functools import lru_cache
from hashlib import blake2b
from typing import Any

import msgspec

from jobbus.model import Row
from jobbus.model.history import Run, kind_of
from jobbus.storage.history.sums import jobs_ended

TELLING_OUTCOMES = ("completed", "timeout", "oom")
"""Runs that end otherwise say nothing of what the next will need."""

decode = msgspec.msgpack.Decoder(Run).decode
_encode = msgspec.msgpack.Encoder().encode


def columns(run: Run, amounts: tuple[float, ...]) -> tuple[Any, ...]:
    """Give those of `schema.RUN_COLUMNS` after the id."""
    jobs = jobs_ended(run)
    has_a_kind = (
        jobs and run.outcome in TELLING_OUTCOMES and run.start_time and (run.name or run.template)
    )
    return (
        run.job_id,
        run.native_id if run.native_id not in ("", run.job_id) else None,
        *(run.cluster, run.scheduler, run.user, run.account, run.queue),
        run.name.replace("\0", ""),  # PostgreSQL's text cannot hold it
        f",{','.join(run.nodes)},",
        *(run.start_time, run.end_time, run.outcome, jobs),
        kind_hash(kind_of(run.cluster, run.scheduler, run)) if has_a_kind else None,
        *amounts,
        _encode(run),
    )


@lru_cache(4096)
def kind_hash(kind: Row) -> int:
    return int.from_bytes(blake2b("\0".join(kind).encode(), digest_size=8).digest(), signed=True)


def marks(items: Sized) -> str:
    return ", ".join("?" * len(items))


def tasks_of(array_id: str) -> tuple[str, tuple[str, str]]:
    """Give the condition that finds an array's rows, and its parameters."""
    return "job_id > ? AND job_id < ?", (f"{array_id}_", f"{array_id}`")
