"""The history, its reports and the nodes as CSV."""

import csv
import io
from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime

from msgspec.structs import asdict

from jobbus.jobs.api_types import NodeRow, Report, RunView
from jobbus.jobs.run_views import REPORT_COLUMNS
from jobbus.wording import printable

_FORMULA_STARTS = ("=", "+", "-", "@")


def history_csv(jobs: Iterable[RunView]) -> str:
    return _text([RunView.__struct_fields__, *map(_cells, jobs)])


def report_csv(by: Sequence[str], report: Report) -> str:
    columns = (*by, *REPORT_COLUMNS)
    return _text([columns, *([row[it] for it in columns] for row in report.rows)])


def nodes_csv(nodes: Iterable[NodeRow]) -> str:
    plain = ("cluster", "scheduler", "name", "state", "native_state", "reason")
    states = ("allocated", "idle", "reserved", "unavailable")
    amounts = [(it, state) for it in ("cpus", "gpus", "memory_bytes") for state in states]
    rows = (
        [
            *(getattr(node, it) for it in plain),
            node.since and _moment(node.since),
            " ".join(node.queues),
            *(getattr(node, it)[state] for it, state in amounts),
            node.stranded_gpus,
        ]
        for node in nodes
    )
    return _text([[*plain, "since", "queues", *map("_".join, amounts), "stranded_gpus"], *rows])


def _moment(time: float) -> str:
    return datetime.fromtimestamp(round(time)).astimezone().isoformat()


def _cells(job: RunView) -> Iterator[object]:
    for name, it in asdict(job).items():
        if name.endswith("_time") and it is not None:
            yield _moment(it)
        else:
            yield " ".join(it) if name == "nodes" else it


def _text(rows: Iterable[Iterable[object]]) -> str:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(map(_as_text, row) for row in rows)
    return text.getvalue()


def _as_text(cell: object) -> object:
    """What a spreadsheet would take for a formula gets an apostrophe before it."""
    if not isinstance(cell, str):
        return int(cell) if isinstance(cell, float) and cell.is_integer() else cell
    return "'" * cell.lstrip().startswith(_FORMULA_STARTS) + printable(cell)
