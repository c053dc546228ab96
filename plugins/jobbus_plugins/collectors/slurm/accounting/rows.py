"""From the columns of one row of `sacct` to a run. Errors are ValueError."""

import re
from collections.abc import Callable, Sequence
from functools import lru_cache
from itertools import product
from operator import itemgetter

from jobbus.model import IndexRanges, Outcome
from jobbus.model.history import Run
from jobbus.model.ranges import count_indexes
from jobbus_plugins.collectors.slurm.accounting import times
from jobbus_plugins.collectors.slurm.accounting.times import DateOrder
from jobbus_plugins.collectors.slurm.jobs import OUTCOMES
from jobbus_plugins.collectors.slurm.schema import SCHEDULER
from jobbus_plugins.common.slurm_notation import expand_hosts, parse_array_tasks, parse_tres

COLUMNS = (
    *("JobID", "JobIDRaw", "Cluster", "User", "UID", "Account", "Partition", "QOS", "State"),
    *("ExitCode", "Submit", "Start", "End", "ElapsedRaw", "TimelimitRaw", "AllocTRES", "ReqTRES"),
    *("NodeList", "JobName"),
)
"""What we ask for. The name is last, since it may hold anything."""
ENDED_STATES = (*OUTCOMES, "REQUEUED", "RESIZING")

_READ = (*COLUMNS, "Elapsed", "Suspended", "Timelimit", "NCPUS", "MaxRSS")
_SYNONYMS = {"alloccpus": "ncpus", "name": "jobname"}
_NEEDED = ("JobID", "User", "State", "Start", "End")
_CONTINUED: dict[str, Outcome] = {"REQUEUED": "cancelled", "RESIZING": "unknown"}
"""Another row follows these."""
_UNDER_WAY = ("RUNNING", "SUSPENDED", "COMPLETING")
_NOT_RUN_HERE = ("PENDING", "REVOKED")
_JOB_ID = re.compile(r"\d{1,10}(?:\+\d{1,5}|_\d{1,9}|_\[(.+)\])?")
_EXIT_CODE = re.compile(r"(\d{1,3}):(\d{1,3})(?::00)?\s*(AM|PM)?")
_HIGHEST_SIGNAL = 64


class RowReader:
    """Reads the rows under one header."""

    def __init__(self, header: Sequence[str], on_doubt: Callable[[str], None]) -> None:
        """Raise ValueError for a header that lacks a column."""
        names = [_SYNONYMS.get(it, it) for it in (name.strip().lower() for name in header)]
        places = {name: names.index(name.lower()) for name in _READ if name.lower() in names}
        missing = [it for it in _NEEDED if it not in places]
        if "AllocTRES" not in places and "NCPUS" not in places:
            missing.append("AllocTRES")
        if missing:
            raise ValueError(f"its header has no column {', '.join(missing)}")
        self.places = places
        self.date_order: DateOrder | None = None
        self._pick = itemgetter(*(places.get(name, -1) for name in _READ))
        self._on_doubt = on_doubt

    def read(self, fields: list[str]) -> Run | None:
        """Return None for a step, or a job that has yet to run. The cluster is Slurm's name."""
        fields.append("")  # for the columns that are absent
        (
            job_id, raw_id, cluster, user, uid, account, queue, qos, state,
            exit_code, submit, start, end, elapsed_raw, minutes, held, requested,
            nodes, name, elapsed, suspended, limit, cpu_count, _,
        ) = self._pick(fields)  # fmt: skip
        if "." in job_id and _JOB_ID.fullmatch(job_id.partition(".")[0]):
            return None
        if not (user or uid):
            if queue:
                raise ValueError("it has no user")
            return None  # a spreadsheet makes the step `7.0` into `7`
        if "=" in nodes or (held and "cpu=" not in held):
            raise ValueError("its fields are out of place, as when one holds the separator")
        state = state.strip().partition(" ")[0].upper()
        if state in _NOT_RUN_HERE:
            return None
        outcome = OUTCOMES.get(state) or _CONTINUED.get(state)
        if not (outcome or state in _UNDER_WAY):
            raise ValueError(f"{state[:40]!r} is not a state")
        indexes = () if job_id.isdecimal() else _indexes(job_id)
        seconds = float(int(elapsed_raw)) if elapsed_raw else times.duration(elapsed)
        submit_time, start_time, end_time = self._times(submit, start, end, seconds)
        if nodes == "None assigned" or indexes or not (nodes or held or start_time != end_time):
            nodes, start_time = "", None
        if not outcome and start_time:
            if seconds is None:
                self._on_doubt("it is still running, and without Elapsed has no hours yet")
            end_time = start_time + (seconds or 0) + (times.duration(suspended) or 0)
        if end_time is None or (start_time and end_time < start_time):
            raise ValueError(f"it is {state}, but its end is missing, or before its start")
        if start_time and (seconds or 0) > end_time - start_time + 1:
            raise ValueError("it ran for longer than from its start to its end: check TZ")
        cpus, memory_bytes, gpus = parse_tres(held if start_time else requested)
        if cpus is None and cpu_count:
            cpus = parse_tres(f"cpu={cpu_count}")[0]
        code, signal = _exit(exit_code) if start_time and outcome else (None, None)
        return Run(
            cluster,
            SCHEDULER,
            job_id,
            name,
            user or uid,
            account,
            queue,
            submit_time,
            start_time,
            end_time,
            outcome,
            requeued=state in _CONTINUED,
            accounted=True,
            cpus=None if cpus is None else float(cpus),
            gpus=gpus,
            memory_bytes=memory_bytes,
            time_limit=times.limit_in_minutes(minutes) if minutes else times.duration(limit),
            suspended_seconds=max(0.0, end_time - start_time - seconds)
            if start_time and seconds is not None
            else None,
            exit_code=code,
            signal=signal,
            nodes=_hosts(nodes),
            native_id=raw_id,
            uid=int(uid) if uid.isdecimal() else None,
            attributes=(("qos", qos),) if qos else (),
            tasks=count_indexes(indexes) if indexes else 1,
            indexes=indexes,
        )

    def largest_rss(self, fields: list[str]) -> int | None:
        """Read it from a step's row."""
        text = fields[self.places["MaxRSS"]] if "MaxRSS" in self.places else ""
        if text.isdecimal():
            return int(text)
        return parse_tres(f"mem={text}")[1] if text else None

    def _times(
        self, submit: str, start: str, end: str, seconds: float | None
    ) -> tuple[float | None, float | None, float | None]:
        order = self.date_order
        submits = times.readings(submit, order) or (None,)
        starts, ends = (
            times.readings(start, order) or (None,),
            times.readings(end, order) or (None,),
        )
        if len(starts) == len(ends) == 1:
            return submits[0], starts[0], ends[0]
        pairs = [it for it in product(starts, ends) if None in it or (it[0] or 0) <= (it[1] or 0)]
        pairs = [it for it in pairs if (it[1] or 0) - (it[0] or 0) == seconds] or pairs
        if len(pairs) > 1:
            self._on_doubt(f"{start} to {end} could be read two ways, as the clocks went back")
        return submits[0], *(pairs[0] if pairs else (starts[0], ends[0]))


def _indexes(job_id: str) -> IndexRanges:
    if not (match := _JOB_ID.fullmatch(job_id)):
        raise ValueError(f"{job_id[:40]!r} is not a job's id")
    if not match[1]:
        return ()
    tasks = parse_array_tasks(job_id, match[1])
    if tasks.truncated:
        raise ValueError("its list of tasks is cut short: run sacct with SLURM_BITSTR_LEN=0")
    return tasks.indexes


@lru_cache(256)
def _exit(text: str) -> tuple[int | None, int | None]:
    """A spreadsheet takes `1:0` for a time of day."""
    if not (match := _EXIT_CODE.fullmatch(text.strip())):
        return None, None
    code, signal = int(match[1]), int(match[2])
    if match[3]:
        code = code % 12 + 12 * (match[3] == "PM")
    if signal > _HIGHEST_SIGNAL:  # Slurm's own marks, such as the one for running out of memory
        return None, None
    return (None, signal) if signal else (code, None)


@lru_cache(4096)
def _hosts(nodes: str) -> tuple[str, ...]:
    return tuple(expand_hosts(nodes))
