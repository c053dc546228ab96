"""The closing lines and the JSON report of `jobbus exec`."""

import os
import signal
import socket
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

import click
import msgspec
from msgspec.structs import asdict, replace

from jobbus.jobs import summary as wording
from jobbus.jobs.advice import advise
from jobbus.model import Job, JobSummary, Meter, job_fact_fields
from jobbus.model.commands import CommandExit
from jobbus.wording import duration, printable
from jobbus.wrapper.findings import Findings, receive_findings
from jobbus.wrapper.identity import Identity, Wrapped

_UNOBSERVED = "The telemetry did not finish, so these are only the kernel's totals for the command."
_NOT_REPORTED = (
    *("id", "time", "submit_time", "tasks", "run_seconds", "start_time", "requeued", "by_node"),
)


def conclude(wrapped: Wrapped, exit_fields: dict[str, Any], link: socket.socket) -> None:
    ending = CommandExit(**exit_fields)
    findings = receive_findings(link)
    if findings.summary is None:
        findings = replace(findings, blind_spots=(_UNOBSERVED,))
    summary = findings.summary or _from_the_kernel_alone(wrapped.identity, ending)
    headline = _headline(_name(wrapped), ending, summary)
    click.echo(_closing_lines(wrapped, headline, ending, summary, findings), err=True, nl=False)


def warn_of_limit(wrapped: Wrapped, findings: Findings) -> None:
    """Conclude ahead of time. Once a script has been stopped, all that it started is killed."""
    if (summary := findings.summary) and not wrapped.is_whole_script:
        headline = f"jobbus: {_name(wrapped)} is still running at the job's time limit"
        with suppress(OSError):  # the observer's standard output is the command's standard error
            os.write(1, f"\n{_closing_lines(wrapped, headline, None, summary, findings)}".encode())


def _closing_lines(
    wrapped: Wrapped,
    headline: str,
    ending: CommandExit | None,
    summary: JobSummary,
    findings: Findings,
) -> str:
    """Also write the report."""
    advice, notes = _advice(wrapped, summary, findings), list(findings.blind_spots)
    problems = list(findings.warnings)
    if path := wrapped.report_path:
        try:
            path.write_bytes(_report(wrapped, ending, summary, findings, advice))
        except OSError as error:
            problems.append(f"cannot write {path}: {error.strerror}")
    if (
        advice
        and findings.request_flags
        and summary.outcome == "completed"
        and not wrapped.is_whole_script
    ):
        notes.append("The advice is for the job so far. Allow for what its script does next.")
    rows = [
        *wording.describe_progress(findings.progress),
        *wording.describe(summary, seconds=ending.wall_seconds if ending else None),
        *(("Note", note) for note in notes),
        *(("Warning", problem) for problem in problems),
        *(("Next time", line) for line in advice),
    ]
    return "".join(f"{printable(line)}\n" for line in [headline, *wording.lay_out(rows)])


def _advice(wrapped: Wrapped, summary: JobSummary, findings: Findings) -> list[str]:
    """Every rank on a node sees the same job, so one is enough. To ask for more is always safe."""
    ran_out = summary.outcome in ("oom", "timeout") or summary.oom_kills
    if wrapped.identity.rank or (findings.blind_spots and not ran_out):
        return []
    meter = findings.progress
    done = meter.done / meter.total if meter and meter.total else None
    whole = replace(summary, sampled_nodes=summary.nodes) if ran_out else summary
    return advise(whole, findings.request_flags, done)


def _from_the_kernel_alone(identity: Identity, ending: CommandExit) -> JobSummary:
    return JobSummary(
        **job_fact_fields("", identity.scheduler, Job(id=identity.job_id, state="ended")),
        time=time.time(),
        outcome="failed" if ending.exit_code else "completed",
        nodes=1,
        sampled_nodes=1,
        cpu_seconds=ending.cpu_seconds,
        peak_memory_bytes=ending.peak_resident_bytes,
    )


def _name(wrapped: Wrapped) -> str:
    identity, name = wrapped.identity, Path(wrapped.command[0]).name
    rank = f", rank {identity.rank}" if identity.rank else ""
    return name if identity.scheduler == "exec" else f"{name} (job {identity.job_id}{rank})"


def _headline(what: str, ending: CommandExit, summary: JobSummary) -> str:
    took = duration(ending.wall_seconds)
    if summary.outcome == "oom":
        return f"jobbus: {what} ran out of memory after {took}"
    if summary.outcome == "timeout":
        return f"jobbus: {what} was stopped at the job's time limit after {took}"
    if ending.signal:
        cause = f"signal {ending.signal} ({signal.strsignal(ending.signal)})"
        return f"jobbus: {what} was ended by {cause} after {took}"
    if ending.exit_code:
        return f"jobbus: {what} failed with status {ending.exit_code} after {took}"
    return f"jobbus: {what} finished in {took}"


def _progress(meter: Meter | None) -> dict[str, float] | None:
    if not (meter and meter.total):
        return None
    counts = {"done": meter.done, "total": meter.total}
    return {name: int(count) if count.is_integer() else count for name, count in counts.items()}


def _report(
    wrapped: Wrapped,
    ending: CommandExit | None,
    summary: JobSummary,
    findings: Findings,
    advice: list[str],
) -> bytes:
    figures = {name: value for name, value in asdict(summary).items() if name not in _NOT_REPORTED}
    if findings.summary is None:
        figures |= {"nodes": None, "sampled_nodes": None, "attempt": None}
    report = {
        "command": [os.fsencode(word).decode(errors="replace") for word in wrapped.command],
        "rank": wrapped.identity.rank,
        "exit_code": ending and ending.exit_code,
        "signal": ending and ending.signal,
        "wall_seconds": ending and ending.wall_seconds,
        **{name: None if value == "" else value for name, value in figures.items()},
        "progress": _progress(findings.progress),
        "notes": findings.blind_spots,
        "warnings": findings.warnings,
        "advice": advice,
    }
    return msgspec.json.format(msgspec.json.encode(report)) + b"\n"
