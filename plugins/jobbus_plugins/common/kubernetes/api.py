"""Calling the Kubernetes API or Argo Server, with errors that say what to do."""

import os
import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

import msgspec
from msgspec.structs import replace

from jobbus.plugin import ClientTls, Deadline, HttpClient, HttpError, PluginError, Reply, Url
from jobbus_plugins.common.kubernetes.credentials import Login, StoredLogin

Query = Mapping[str, str | int]

MAX_LINE_BYTES = 16 << 20
"""Kubernetes stores no object over 1.5 MiB unless it is told to."""
TOO_MANY_REQUESTS = 429
_PAUSE_SECONDS = 0.1


@dataclass(frozen=True)
class Endpoint:
    url: Url
    login: Login
    tls: ClientTls
    authority: bytes = b""
    """PEM, in place of `tls.ca_file`."""

    @property
    def has_credentials(self) -> bool:
        """The right to open a Unix socket is one too."""
        anonymous = self.login == StoredLogin() and not self.tls.cert_file
        return not anonymous or self.url.startswith("unix:")


class ApiError(PluginError):
    def __init__(self, message: str, status: int, retry_after: int | None = None) -> None:
        super().__init__(message)
        self.status = status
        self.retry_after = retry_after


class Api:
    """Makes requests of the Kubernetes API or of Argo Server."""

    def __init__(self, endpoint: Endpoint) -> None:
        self._endpoint = endpoint
        self._lock = threading.Lock()
        self._client: HttpClient | None = None
        self._certificate = b""

    def close(self) -> None:
        if self._client:
            self._client.close()

    @contextmanager
    def request(
        self,
        path: str,
        deadline: Deadline,
        query: Query | None = None,
        *,
        needs: str,
        method: str = "GET",
        body: object = None,
        retry_until: Deadline | None = None,
    ) -> Iterator[Reply]:
        """`needs` names the rights that it takes. `retry_until` is `deadline` unless given."""
        credentials = self._endpoint.login.credentials(deadline)
        headers = {"Authorization": f"Bearer {credentials.token}"} if credentials.token else {}
        encoded = None if body is None else msgspec.json.encode(body)
        if encoded:
            headers["Content-Type"] = "application/json"
        try:
            while True:
                try:
                    with self._client_with(credentials.certificate).request(
                        path, deadline, method=method, query=query, headers=headers, body=encoded
                    ) as reply:
                        yield reply
                    return
                except HttpError as error:
                    if not _waited(_retry_after(error), retry_until or deadline):
                        raise
        except HttpError as error:
            advice = ""
            if error.status == 401:
                self._endpoint.login.refused()
                advice = ". The credentials are missing, wrong or expired"
            elif error.status == 403:
                advice = f". It needs a role that allows {needs}"
            elif error.status == 404 and path.endswith("/workflows"):
                advice = ". Is Argo Workflows installed there?"
            raise ApiError(f"{error}{advice}", error.status, _retry_after(error)) from None

    def _client_with(self, certificate: bytes) -> HttpClient:
        with self._lock:
            if not self._client or certificate != self._certificate:
                client = _connect(self._endpoint, certificate)
                self.close()
                self._client, self._certificate = client, certificate
            return self._client


def _retry_after(error: HttpError) -> int | None:
    """A server that is busy, starting or still filling its cache says when to ask again."""
    asked = error.headers.get("Retry-After", "")
    passing = error.status == TOO_MANY_REQUESTS or error.status >= 500
    return int(asked) if passing and asked.isdecimal() and len(asked) < 6 else None


def _waited(seconds: int | None, deadline: Deadline) -> bool:
    if seconds is None:
        return False
    pause = Deadline(max(seconds, _PAUSE_SECONDS))
    while 0 < pause.remaining() < deadline.remaining():
        time.sleep(_PAUSE_SECONDS)
    return not pause.remaining()


def _connect(endpoint: Endpoint, certificate: bytes) -> HttpClient:
    """OpenSSL loads keys only from files. These are in memory, so that none reaches a disk."""
    with ExitStack() as stack:

        def as_file(pem: bytes) -> Path:
            descriptor = os.memfd_create("pem")
            stack.callback(os.close, descriptor)
            os.write(descriptor, pem + b"\n")
            return Path(f"/proc/self/fd/{descriptor}")

        tls = endpoint.tls
        if endpoint.authority:
            tls = replace(tls, ca_file=as_file(endpoint.authority))
        if certificate:
            tls = replace(tls, cert_file=as_file(certificate))
        try:
            return HttpClient(endpoint.url, tls)
        except PluginError as error:
            raise PluginError(f"the certificates for {endpoint.url}: {error}") from None


def lines(reply: Reply) -> Iterator[bytes]:
    """Yield each line of a body, with its newline, as soon as it is whole."""
    pending = bytearray()
    for block in reply.blocks:
        *ended, rest = block.split(b"\n")
        for piece in ended:
            yield bytes(pending) + piece + b"\n"
            pending.clear()
        pending += rest
        if len(pending) > MAX_LINE_BYTES:
            raise PluginError(f"{reply.request} gave a line of over {MAX_LINE_BYTES:,} bytes")
    if pending:
        yield bytes(pending)
