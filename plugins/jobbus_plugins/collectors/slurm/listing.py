"""Reading the queue as text, which Slurm prints some thirty times faster than JSON."""

from collections import defaultdict
from collections.abc import Collection, Iterable

from jobbus.model import Job
from jobbus_plugins.collectors.slurm.commands import Commands
from jobbus_plugins.collectors.slurm.jobs import ArrayQuota, JobReader, OnMalformedJob, job_of
from jobbus_plugins.collectors.slurm.lines import Line, LineFormat, with_forecast

_MAX_IDS = 500
"""squeue compares each job with each id that it is given."""


class TextReader:
    """Reads the queue as text, and as JSON only for the jobs that need it.

    A line tells all about a job that simply waits. Others' JSON is read when their lines change.

    The JSON comes a moment after the text, so a job may have moved on, or gone, in between.
    """

    def __init__(self, commands: Commands) -> None:
        self._commands = commands
        self._format = LineFormat()
        self._last: dict[int, Job] = {}
        """By the hash of its line."""

    def read(self, on_malformed: OnMalformedJob) -> tuple[list[Job], list[str]]:
        """Also return the raw ids, of jobs and arrays, that were listed and then not found."""
        known: dict[int, Job] = {}
        wanted: dict[int, Line] = {}
        no_groups = ArrayQuota()  # a line that tells all is never a group of tasks

        def sort_out(blocks: Iterable[bytes]) -> None:
            for raw, forecast in self._format.split(blocks):
                if not (job := self._last.get(fingerprint := hash(raw))):
                    if record := (line := self._format.parse(raw)).record():
                        job = job_of(record, on_malformed, no_groups)
                    else:
                        wanted[fingerprint] = line
                if job:
                    is_waiting = job.state == "pending"
                    known[fingerprint] = with_forecast(job, forecast) if is_waiting else job

        self._commands.list_jobs(sort_out, self._format.env)
        self._last = known
        found = self._details(wanted.values(), on_malformed) if wanted else {}
        listed = {job.native_id for job in known.values()} if found else set()
        listed.update(line.jobid for line in wanted.values())
        unlisted_tasks: defaultdict[str, list[Job]] = defaultdict(list)
        for job in found.values():
            if job.array and job.native_id not in listed:
                unlisted_tasks[job.array.id].append(job)

        unsettled, missing = [], []
        for fingerprint, line in wanted.items():
            tasks = unlisted_tasks.pop(line.jobid, []) if line.may_be_group else []
            unsettled += tasks
            if line.jobid not in found:
                missing += [line.jobid, line.arrayjobid]
            elif not _agree(line, job := found[line.jobid]) or tasks:
                unsettled.append(job)
            else:
                known[fingerprint] = job
        return [*known.values(), *unsettled], missing

    def _details(self, lines: Collection[Line], on_malformed: OnMalformedJob) -> dict[str, Job]:
        found: dict[str, Job] = {}
        quota = ArrayQuota(self._last.values())

        def ask(*filters: str) -> None:
            jobs = self._commands.jobs(
                lambda it: JobReader().read(it, on_malformed, quota), *filters
            )
            found.update((job.native_id, job) for job in jobs)

        if len(lines) > _MAX_IDS and (states := {it.state for it in lines} - {"PENDING"}):
            ask(",".join(sorted(states)))
        ids = [line.jobid for line in lines if line.jobid not in found or line.may_be_group]
        if len(ids) > _MAX_IDS:
            ask("all")
        elif ids:  # with a single id, squeue fails if that job has gone
            ask("all", f"--jobs={','.join([*ids, ids[0]])}")
        return found


def _agree(line: Line, job: Job) -> bool:
    """Whether the job is still as its line has it, and so stands for as long as the line does."""
    if line.state not in job.native_state.split("+") or line.restartcnt != str(job.attempt):
        return False
    is_group = job.array and job.array.grouped and line.may_be_group
    return not is_group or job.id.endswith(f"_[{line.arraytaskid}]")
