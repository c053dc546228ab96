"""The closing lines and the JSON report of `jobbus exec`."""

import os
import signal
import socket
import time
from pathlib import Path
from typing import Any

import click
import msgspec
from msgspec.structs import asdict, replace

from jobbus.jobs import summary as wording
from jobbus.model import Job, JobSummary, Meter, job_fact_fields
from jobbus.model.commands import CommandExit
from jobbus.wording import duration, printable
from jobbus.wrapper.findings import Findings, receive_findings
from jobbus.wrapper.identity import Identity

_UNOBSERVED = "The telemetry did not finish, so these are only the kernel's totals for the command."
_NOT_REPORTED = ("id", "time", "submit_time", "tasks", "run_seconds")


def conclude(
    identity: Identity,
    command: tuple[str, ...],
    report_path: Path | None,
    exit_fields: dict[str, Any],
    link: socket.socket,
) -> None:
    ending = CommandExit(**exit_fields)
    findings = receive_findings(link)
    if findings.summary is None:
        findings = replace(findings, blind_spots=(_UNOBSERVED,))
    summary = findings.summary or _from_the_kernel_alone(identity, ending)
    # Every rank on a node sees the same job, and one of them is enough to give advice.
    advice = [] if findings.blind_spots or identity.rank else wording.advise(summary)
    problems = list(findings.warnings)
    if report_path:
        try:
            report_path.write_bytes(_report(identity, command, ending, summary, findings, advice))
        except OSError as error:
            problems.append(f"cannot write {report_path}: {error.strerror}")
    rows = [
        *wording.describe_progress(findings.progress),
        *wording.describe(summary, seconds=ending.wall_seconds),
        *(("Note", spot) for spot in findings.blind_spots),
        *(("Warning", problem) for problem in problems),
        *(("Next time", line) for line in advice),
    ]
    lines = [_headline(identity, command, ending), *wording.lay_out(rows)]
    click.echo("".join(f"{printable(line)}\n" for line in lines), err=True, nl=False)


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


def _headline(identity: Identity, command: tuple[str, ...], ending: CommandExit) -> str:
    what = Path(command[0]).name
    if identity.scheduler != "exec":
        rank = f", rank {identity.rank}" if identity.rank else ""
        what += f" (job {identity.job_id}{rank})"
    took = duration(ending.wall_seconds)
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
    identity: Identity,
    command: tuple[str, ...],
    ending: CommandExit,
    summary: JobSummary,
    findings: Findings,
    advice: list[str],
) -> bytes:
    figures = {name: value for name, value in asdict(summary).items() if name not in _NOT_REPORTED}
    if findings.summary is None:
        figures |= {"nodes": None, "sampled_nodes": None, "attempt": None}
    report = {
        "command": [os.fsencode(word).decode(errors="replace") for word in command],
        "rank": identity.rank,
        "exit_code": ending.exit_code,
        "signal": ending.signal,
        "wall_seconds": ending.wall_seconds,
        **{name: None if value == "" else value for name, value in figures.items()},
        "progress": _progress(findings.progress),
        "notes": findings.blind_spots,
        "warnings": findings.warnings,
        "advice": advice,
    }
    return msgspec.json.format(msgspec.json.encode(report)) + b"\n"
