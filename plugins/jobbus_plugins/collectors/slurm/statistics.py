"""Scheduler statistics, from sdiag's text or slurmrestd's JSON."""

import re

from jobbus.model import SchedulerStats
from jobbus.plugin import PluginError
from jobbus_plugins.collectors.slurm.reply import decode_reply
from jobbus_plugins.collectors.slurm.schema import SCHEDULER, StatisticsRecord, number

_MAIN, _BACKFILL = "Main schedule statistics", "Backfilling stats"
_BACKFILLED = "Total backfilled"
_LINES = {
    ("", "Server thread count"): "server_thread_count",
    ("", "Agent queue size"): "agent_queue_size",
    ("", "DBD Agent queue size"): "dbd_agent_queue_size",
    (_MAIN, "Last cycle"): "schedule_cycle_last",
    (_MAIN, "Mean cycle"): "schedule_cycle_mean",
    (_MAIN, "Cycles per minute"): "schedule_cycle_per_minute",
    (_BACKFILL, "Last cycle"): "bf_cycle_last",
    (_BACKFILL, "Mean cycle"): "bf_cycle_mean",
    (_BACKFILL, "Depth Mean"): "bf_depth_mean",
    (_BACKFILL, f"{_BACKFILLED} jobs (since last slurm start)"): "bf_backfilled_jobs",
    (_BACKFILL, f"{_BACKFILLED} jobs (since last stats cycle start)"): "bf_last_backfilled_jobs",
    (_BACKFILL, f"{_BACKFILLED} heterogeneous job components"): "bf_backfilled_het_jobs",
}
"""The JSON's field for each heading and label of the text."""
_FIGURE = re.compile(r"([^:]+):\s*(\d{1,18})")


def parse_sdiag(text: str) -> SchedulerStats:
    figures, heading = {}, ""
    for line in text.splitlines():
        indented = line[:1].isspace()
        if not indented:
            heading = line.partition("(")[0].strip()
        match = _FIGURE.fullmatch(line.strip())
        if match and (field := _LINES.get((heading if indented else "", match[1]))):
            figures[field] = int(match[2])
    return _statistics(StatisticsRecord(**figures))


def read_diag(document: bytes) -> SchedulerStats:
    record = decode_reply(document).statistics or StatisticsRecord()
    # Where there is nothing to divide by, sdiag leaves the line out and the JSON says 0.
    if not number(record.schedule_cycle_total):
        record.schedule_cycle_mean = None
    if not number(record.bf_cycle_counter):
        record.bf_cycle_mean = record.bf_depth_mean = None
    if (number(record.req_time) or 0) - (number(record.req_time_start) or 0) <= 60:
        record.schedule_cycle_per_minute = None
    return _statistics(record)


def _statistics(record: StatisticsRecord) -> SchedulerStats:
    if record.server_thread_count is None:
        raise PluginError("the reply has no scheduler statistics")
    return SchedulerStats(
        scheduler=SCHEDULER,
        threads=number(record.server_thread_count),
        agent_queue_size=number(record.agent_queue_size),
        accounting_queue_size=number(record.dbd_agent_queue_size),
        last_cycle=_seconds(number(record.schedule_cycle_last)),
        mean_cycle=_seconds(number(record.schedule_cycle_mean)),
        cycles_per_minute=number(record.schedule_cycle_per_minute),
        backfill_last_cycle=_seconds(number(record.bf_cycle_last)),
        backfill_mean_cycle=_seconds(number(record.bf_cycle_mean)),
        backfill_mean_depth=number(record.bf_depth_mean),
        backfilled_since_start=number(record.bf_backfilled_jobs),
        backfilled_since_reset=number(record.bf_last_backfilled_jobs),
        backfilled_heterogeneous=number(record.bf_backfilled_het_jobs),
    )


def _seconds(microseconds: int | None) -> float | None:
    return None if microseconds is None else microseconds / 1e6
