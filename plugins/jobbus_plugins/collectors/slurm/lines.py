"""squeue's text: what to ask for, and what a line tells."""

import re
import secrets
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from msgspec.structs import replace

from jobbus.model import Job
from jobbus.plugin import PluginError
from jobbus_plugins.collectors.slurm.schema import JobRecord

_MAX_LINE_BYTES = 32 << 20
_MOST_DIGITS = 18
_TIME_LIMIT = re.compile(r"(?:(\d{1,3})-)?(?:(\d{1,2}):)?(\d{1,2}):00|UNLIMITED")
_COUNT = re.compile(r"\d{1,10}")
_REASON = re.compile(r"(\w+)|(ReqNodeNotAvail), .*|Nodes required for job are DOWN, .*")
"""Slurm prints a sentence in place of some reasons. The last of these is `Resources`."""


class Line(NamedTuple):
    """Named as `squeue --Format` names them."""

    state: str
    jobid: str
    arrayjobid: str
    arraytaskid: str
    hetjobid: str
    hetjoboffset: str
    name: str
    username: str
    userid: str
    groupname: str
    groupid: str
    account: str
    partition: str
    qos: str
    reason: str
    dependency: str
    restartcnt: str
    submittime: str
    eligibletime: str
    timelimit: str
    nodelist: str
    numcpus: str
    numnodes: str
    numtasks: str
    sockets: str
    tres_alloc: str
    """While the job waits, what it has asked for."""
    tres_per_job: str
    tres_per_node: str
    tres_per_task: str
    tres_per_socket: str

    @property
    def may_be_group(self) -> bool:
        """squeue merges waiting tasks that have records of their own into their group's line."""
        waiting_tasks = self.state == "PENDING" and self.arraytaskid != "N/A"
        return waiting_tasks and self.jobid == self.arrayjobid

    def record(self) -> JobRecord | None:
        """Return what the JSON would hold, if the line tells all of it."""
        reason, limit = _REASON.fullmatch(self.reason), _TIME_LIMIT.fullmatch(self.timelimit)
        if self.state != "PENDING" or self.may_be_group or not (reason and limit):
            return None
        if self.restartcnt != "0":  # only the JSON says why it was requeued
            return None
        days, hours, minutes = (int(each or 0) for each in limit.groups())
        task = _count(self.arraytaskid)
        return JobRecord(
            job_id=int(self.jobid),
            job_state=self.state,
            name=self.name,
            user_name=self.username,
            user_id=_count(self.userid),
            group_name="" if self.groupname == self.groupid else self.groupname,
            group_id=_count(self.groupid),
            account="" if self.account == "(null)" else self.account,
            partition=self.partition,
            qos="" if self.qos == "(null)" else self.qos,
            state_reason=reason[1] or reason[2] or "Resources",
            dependency=self.dependency,
            restart_cnt=_count(self.restartcnt),
            array_job_id=None if task is None else _count(self.arrayjobid),
            array_task_id=task,
            het_job_id=_count(self.hetjobid),
            het_job_offset=_count(self.hetjoboffset),
            submit_time=_count(self.submittime),
            eligible_time=_count(self.eligibletime),
            time_limit=(days * 24 + hours) * 60 + minutes,
            nodes=self.nodelist,
            cpus=_count(self.numcpus),
            node_count=_count(self.numnodes),
            tasks=_count(self.numtasks),
            sockets_per_node=_count(self.sockets),
            tres_req_str=self.tres_alloc,
            tres_per_job=self.tres_per_job,
            tres_per_node=self.tres_per_node,
            tres_per_task=self.tres_per_task,
            tres_per_socket=self.tres_per_socket,
        )


def with_forecast(job: Job, forecast: bytes) -> Job:
    """Keep the same object if it has that priority and expected start already."""
    priority, _, start = forecast.partition(b"/")
    new = (
        int(priority) or None if priority.isdigit() and len(priority) < _MOST_DIGITS else None,
        float(start) if start.isdigit() and len(start) < _MOST_DIGITS else None,
    )
    same = new == (job.priority, job.expected_start)
    return job if same else replace(job, priority=new[0], expected_start=new[1])


def _count(text: str) -> int | None:
    """Of a range, the least. `N/A` and `*` are None."""
    return int(match[0]) if (match := _COUNT.match(text)) else None


class LineFormat:
    """Tells squeue how to print a job, and splits its lines.

    Each field ends in a random mark, which no job's name can hold as no user can learn it.
    """

    def __init__(self) -> None:
        self._mark = f"|{secrets.token_urlsafe(9)}"
        self._end = f"|{secrets.token_urlsafe(9)}"
        """A name may start with a newline, so the last field has a mark of its own."""

    @property
    def env(self) -> dict[str, str]:
        """Not arguments, which every user of the host can read."""
        fields = f":{self._mark},".join(name.replace("_", "-") for name in Line._fields)
        fields += f":{self._mark},prioritylong:/,starttime:{self._end}"
        return {"SQUEUE_FORMAT2": fields, "SLURM_TIME_FORMAT": "%s"}

    def split(self, blocks: Iterable[bytes]) -> Iterator[tuple[bytes, bytes]]:
        """Give each line, and apart from it its forecast, which keeps changing."""
        mark = self._mark.encode()
        ending, rest = f"{self._end}\n".encode(), bytearray()
        for block in blocks:
            rest += block
            if rest.find(ending, -len(block) - len(ending)) >= 0:
                *whole, rest[:] = bytes(rest).split(ending)
                yield from (it.rpartition(mark)[::2] if mark in it else (it, b"") for it in whole)
            if len(rest) > _MAX_LINE_BYTES:
                raise PluginError(f"a line is over the limit of {_MAX_LINE_BYTES >> 20} MiB")
        if rest:
            raise self._misfit(bytes(rest))

    def parse(self, raw: bytes) -> Line:
        fields = raw.decode(errors="replace").split(self._mark)
        if len(fields) != len(Line._fields) or not _COUNT.fullmatch(fields[1]):
            raise self._misfit(raw)
        return Line(*fields)

    def _misfit(self, raw: bytes) -> PluginError:
        start = raw[:60].decode(errors="replace").partition("|")[0]  # the marks are secret
        return PluginError(
            f"the listing is cut short, or not as asked ({start!r}...); try `format: json`"
        )
