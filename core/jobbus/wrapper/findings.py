"""What the observer sends back: lines of JSON, each of which adds to those before it."""

import socket
from contextlib import suppress

import msgspec
from msgspec import Struct

from jobbus.model import JobSummary, Meter


class Findings(Struct, frozen=True, kw_only=True, omit_defaults=True):
    summary: JobSummary | None = None
    progress: Meter | None = None
    blind_spots: tuple[str, ...] = ()
    request_flags: dict[str, str] = {}
    warnings: tuple[str, ...] = ()


def send_findings(link: socket.socket, findings: Findings) -> None:
    with suppress(OSError):  # with the supervisor gone, the sinks are still owed the ending
        link.sendall(msgspec.json.encode(findings) + b"\n")


def receive_findings(link: socket.socket) -> Findings:
    """Read to the end, and return the last whole message."""
    findings = Findings()
    with suppress(OSError), link.makefile("rb") as lines:
        for line in lines:
            with suppress(msgspec.DecodeError):
                findings = msgspec.json.decode(line, type=Findings)
    return findings
