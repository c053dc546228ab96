"""Where a batch job's standard output and error go."""

import posixpath
import re
from sys import intern

from jobbus.model import Job
from jobbus.plugin import LogReader, LogStream
from jobbus_plugins.collectors.slurm.schema import JobRecord, number

_SYMBOL = re.compile(r"%([0-9]{0,9})(.)")
_WIDEST_PADDING = 10
_LONGEST_PATH = 4096
_NO_ARRAY_INDEX = 0xFFFFFFFE


def output_patterns(record: JobRecord) -> tuple[str, ...]:
    """Only a batch script has files, and of a heterogeneous job only the first component."""
    if not record.batch_flag or number(record.het_job_offset):
        return ()
    output, error = record.standard_output or "", record.standard_error or ""
    if record.stdout_expanded and record.stdout_expanded.startswith("/"):
        output = _escaped(record.stdout_expanded, record)
        error = _escaped(record.stderr_expanded or "", record)
    elif record.priority_by_partition is not None and record.stdout_expanded is None:
        # 24.11 has filled in all but a step's symbols, so any other % is part of the name.
        output, error = (_escaped(each, record) for each in (output, error))
    default = "slurm-%A_%a.out" if number(record.array_job_id) else "slurm-%j.out"
    named = dict.fromkeys([output or default, error])
    return tuple(intern(each) for each in named if each and each != "/dev/null")


def _escaped(path: str, record: JobRecord) -> str:
    own_part = path.removeprefix(f"{record.current_working_directory}/")
    return re.sub("%(?![0-9]*[JNnrSst])", "%%", own_part) if "%" in own_part else path


class OutputFiles(LogReader):
    """Names a job's output files for the `logs` collector."""

    def __init__(self) -> None:
        self.hosts: dict[str, str] = {}
        """Host names by node name."""

    def streams(self, job: Job) -> list[LogStream]:
        patterns = (it for it in job.output_paths if len(it) <= _LONGEST_PATH)
        paths = dict.fromkeys(self._path(pattern, job) for pattern in patterns)
        return [LogStream(it, path=it) for it in paths if it.startswith("/") and "\0" not in it]

    def _path(self, pattern: str, job: Job) -> str:
        pattern = pattern.removeprefix(f"{job.work_dir}/") if job.work_dir else pattern
        if "\\" in pattern:  # which switches every symbol off
            return posixpath.join(job.work_dir, re.sub(r"\\(.?)", r"\1", pattern))
        return posixpath.join(job.work_dir, _SYMBOL.sub(lambda it: self._fill(it, job), pattern))

    def _fill(self, symbol: re.Match[str], job: Job) -> str:
        index = job.array.indexes[0][0] if job.array and job.array.indexes else _NO_ARRAY_INDEX
        numbers = {
            "j": job.native_id,
            "J": job.native_id,
            "A": job.array.id if job.array else job.native_id,
            "a": str(index),
            "b": str(index % 10),
            "r": str(job.attempt),
            "n": "0",
            "t": "0",
        }
        if symbol[2] in numbers:
            return numbers[symbol[2]].zfill(min(int(symbol[1] or 0), _WIDEST_PADDING))
        node = job.placements[0].node if job.placements else ""
        host = self.hosts.get(node, node).partition(".")[0]
        texts = {"%": "%", "u": job.user, "x": job.name, "N": host, "s": "batch"}
        if job.placements and len(job.placements[0].keys) > 1:
            texts["S"] = job.placements[0].keys[1]  # the SLUID
        return texts.get(symbol[2], symbol[0])[:_LONGEST_PATH]
