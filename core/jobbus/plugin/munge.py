"""Proving one's uid to a daemon on another host, through the cluster's munge.

A credential's payload names the listener. So that listener can pass it on neither to another nor to
Slurm, and one that was made for Slurm counts for nothing here. munge itself refuses a replay.
"""

import re
import subprocess

from jobbus.plugin.errors import PluginError

MUNGE = "Munge"
"""The scheme of the `Authorization` header."""
OFFER_HEADER = "Jobbus-Identify"
_SECONDS = 5
_TTL_SECONDS = 120


def credential_for(host: str) -> str:
    """`host` is the request's `Host` header."""
    return _run(["munge", f"--ttl={_TTL_SECONDS}"], _payload(host)).strip()


def munge_uid(credential: str, host: str) -> int:
    about, _, payload = _run(["unmunge", "--keys=UID"], credential).partition("\n\n")
    uid = re.fullmatch(r"UID: .*\((\d+)\)", about)
    if not uid or payload != _payload(host):
        raise PluginError(f"the munge credential was not made for jobbus at {host[:100]}")
    return int(uid[1])


def _payload(host: str) -> str:
    return f"jobbus {host.lower()}"


def _run(command: list[str], given: str) -> str:
    try:
        done = subprocess.run(
            command, input=given, capture_output=True, errors="replace", timeout=_SECONDS
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise PluginError(f"cannot run {command[0]}: {error}") from None
    if done.returncode:
        raise PluginError(" ".join(done.stderr.split()) or f"{command[0]} failed")
    return done.stdout
