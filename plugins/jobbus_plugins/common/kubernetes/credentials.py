"""Who we are to a server: a token, a client certificate, or what a command hands out."""

import json
import os
import shlex
import threading
import time
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from typing import Protocol

import msgspec

from jobbus.plugin import CommandError, Deadline, PluginError, read_token, run_command
from jobbus_plugins.common.kubernetes.schema import Record, seconds

_RENEW_EARLY_SECONDS = 10


@dataclass(frozen=True, repr=False)
class Credentials:
    token: str | None = None
    certificate: bytes = b""
    """PEM, with its key."""


class Login(Protocol):
    def credentials(self, deadline: Deadline) -> Credentials: ...

    def refused(self) -> None:
        """Hear that the server did not accept the last ones."""


def read_pem(source: Path | bytes) -> bytes:
    try:
        return source.read_bytes() if isinstance(source, Path) else source
    except OSError as error:
        raise PluginError(f"cannot read {error.filename}: {error.strerror}") from None


@dataclass(frozen=True, repr=False)
class StoredLogin:
    """Files are read at each use, since Kubernetes rotates them."""

    token: str | None = None
    token_file: Path | None = None
    certificate: Path | bytes = b""
    key: Path | bytes = b""

    def credentials(self, deadline: Deadline) -> Credentials:
        pem = read_pem(self.certificate) + b"\n" + read_pem(self.key)
        return Credentials(read_token(self.token, self.token_file), pem.strip())

    def refused(self) -> None:
        pass


class _Issued(Record, frozen=True):
    token: str = ""
    client_certificate_data: str = ""
    client_key_data: str = ""
    expiration_timestamp: datetime | None = None


class _ExecCredential(Record, frozen=True):
    status: _Issued


@dataclass(repr=False)
class CommandLogin:
    """A kubeconfig's exec plugin. Its answer serves until it expires or is refused."""

    command: list[str]
    variables: dict[str, str]
    api_version: str
    cluster: dict[str, object] | None
    _issued: _Issued | None = None
    _lock: threading.Lock = field(default_factory=threading.Lock)

    def credentials(self, deadline: Deadline) -> Credentials:
        if not self._lock.acquire(timeout=deadline.remaining()):
            raise PluginError(f"{self.command[0]} has not given credentials yet")
        try:
            issued = self._issued
            expiry = seconds(issued.expiration_timestamp) if issued else None
            if not issued or (expiry and expiry - time.time() < _RENEW_EARLY_SECONDS):
                issued = self._issued = self._run(deadline)
        finally:
            self._lock.release()
        certificate, key = issued.client_certificate_data.encode(), issued.client_key_data.encode()
        return StoredLogin(issued.token, None, certificate, key).credentials(deadline)

    def refused(self) -> None:
        self._issued = None

    def _run(self, deadline: Deadline) -> _Issued:
        spec = {"interactive": False} | ({"cluster": self.cluster} if self.cluster else {})
        request = {"apiVersion": self.api_version, "kind": "ExecCredential", "spec": spec}
        environment = {**os.environ, **self.variables, "KUBERNETES_EXEC_INFO": json.dumps(request)}
        try:
            output = run_command(self.command, deadline, environment)
        except CommandError as error:  # its arguments may hold a client's secret
            raise PluginError(
                str(error).replace(shlex.join(self.command), self.command[0])
            ) from None
        try:
            issued = msgspec.json.decode(output, type=_ExecCredential).status
        except msgspec.DecodeError as error:
            raise PluginError(f"{self.command[0]} printed no ExecCredential: {error}") from None
        if not (issued.token or issued.client_certificate_data):
            raise PluginError(f"{self.command[0]} gave neither a token nor a certificate")
        return issued
