"""Calling an HTTP API under a deadline.

urllib3 is imported where it is used: most agents call no API, and it would cost each 2 MB.
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Self, TypeVar
from urllib.parse import urlencode, urlsplit

import msgspec

from jobbus.plugin.context import Deadline
from jobbus.plugin.errors import PluginError
from jobbus.plugin.latency import CALL_LOG
from jobbus.plugin.tls import ClientTls, load_context

if TYPE_CHECKING:
    from urllib3 import BaseHTTPResponse

DecodedT = TypeVar("DecodedT")

MAX_REPLY_BYTES = 256 << 20
_BLOCK_BYTES = 1 << 16
_MAX_ERROR_BYTES = 1 << 16
_QUOTED_CHARACTERS = 200


class Url(str):
    """`http://host:port/prefix`, `https://...` or `unix:///path/of/socket`."""

    @classmethod
    def parse(cls, text: str) -> Self:
        parts = urlsplit(text)
        if "@" in text and parts.scheme != "unix":
            raise ValueError("a URL must not hold a user or a password; use the token settings")
        if "?" in text or "#" in text:
            raise ValueError("a URL must not hold a `?` or a `#`; a token has settings of its own")
        on_socket = parts.scheme == "unix" and parts.path.strip("/") and not parts.netloc
        on_host = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
        if not (on_socket or on_host):
            raise ValueError(
                f"expected http://host:port, https://... or unix:///path, got {text!r}"
            )
        return cls(text.rstrip("/"))


class HttpError(PluginError):
    """The server answered, with a status other than 2xx."""

    def __init__(self, request: str, status: int, body: bytes, headers: Mapping[str, str]) -> None:
        said = " ".join(body.decode(errors="replace").split())[:_QUOTED_CHARACTERS]
        super().__init__(f"{request} gave {status}" + (f": {said}" if said else ""))
        self.status = status
        self.body = body
        self.headers = headers


@dataclass(frozen=True)
class Reply:
    """A server's answer, with a status of 2xx."""

    request: str
    """Method and URL, for messages."""
    status: int
    headers: Mapping[str, str]
    """Their names match in any case."""
    blocks: Iterator[bytes]
    """The body as it comes. It raises PluginError if the body is cut short, or late."""

    def read(self, max_bytes: int = MAX_REPLY_BYTES) -> bytes:
        body = bytearray()
        for block in self.blocks:
            body += block
            if len(body) > max_bytes:
                raise PluginError(f"{self.request} gave more than {max_bytes:,} bytes")
        return bytes(body)

    def json(self, expected: type[DecodedT]) -> DecodedT:
        text = self.read().decode(errors="replace")
        try:
            return msgspec.json.decode(text, type=expected)
        except (msgspec.DecodeError, RecursionError) as error:
            raise PluginError(f"{self.request} did not give the expected JSON: {error}") from None


class HttpClient:
    """Calls one HTTP server, from any thread.

    It uses no proxy and follows no redirect, since either could take a token elsewhere.
    """

    def __init__(self, url: Url, tls: ClientTls | None = None) -> None:
        import urllib3

        from jobbus.plugin.http_pools import TlsPool, UnixPool

        self.url = url
        parts = urlsplit(url)
        self._prefix = "" if parts.scheme == "unix" else parts.path
        self._pool: urllib3.HTTPConnectionPool
        if parts.scheme == "unix":
            self._pool = UnixPool("localhost", maxsize=4, socket_path=parts.path)
        elif parts.scheme == "http":
            self._pool = urllib3.HTTPConnectionPool(parts.hostname or "", parts.port, maxsize=4)
        else:
            tls = tls or ClientTls()
            context = load_context(tls)
            self._pool = TlsPool(
                parts.hostname or "",
                parts.port,
                maxsize=4,
                ssl_context=context,
                cert_reqs=context.verify_mode,
                server_hostname=tls.server_name,
            )

    def close(self) -> None:
        self._pool.close()

    @contextmanager
    def request(
        self,
        path: str,
        deadline: Deadline,
        *,
        method: str = "GET",
        query: Mapping[str, str | int | Sequence[str]] | None = None,
        headers: Mapping[str, str] | None = None,
        body: bytes | None = None,
    ) -> Iterator[Reply]:
        """Raise HttpError for a status other than 2xx, and PluginError for any other failure."""
        shown = f"{method} {self.url}{' ' if self.url.startswith('unix:') else ''}{path}"
        CALL_LOG.debug("%s %s", method, path)
        with _explained(shown, deadline):
            response = self._pool.urlopen(
                method,
                self._prefix + path + (f"?{urlencode(query, doseq=True)}" if query else ""),
                body=body,
                headers={"User-Agent": "jobbus", "Accept-Encoding": "gzip", **(headers or {})},
                timeout=_time_left(deadline),
                retries=False,
                redirect=False,
                preload_content=False,
            )
        try:
            blocks = _blocks(response, shown, deadline)
            if response.status // 100 != 2:
                said = _without_tokens(_start_of(blocks), headers)
                raise HttpError(shown, response.status, said, response.headers)
            yield Reply(shown, response.status, response.headers, blocks)
        finally:
            response.close()  # a body that was read to its end has freed the connection already
            response.release_conn()


def _blocks(response: "BaseHTTPResponse", shown: str, deadline: Deadline) -> Iterator[bytes]:
    while True:
        with _explained(shown, deadline):
            seconds = _time_left(deadline)
            if sock := getattr(response.connection, "sock", None):
                sock.settimeout(seconds)
            block = response.read1(_BLOCK_BYTES, decode_content=True)
        if not block:
            return
        yield block


def _start_of(blocks: Iterator[bytes]) -> bytes:
    body = b""
    while len(body) < _MAX_ERROR_BYTES and (block := next(blocks, b"")):
        body += block
    return body


def _without_tokens(body: bytes, headers: Mapping[str, str] | None) -> bytes:
    """A proxy may quote the token that it refuses, and the body goes into the log."""
    for name, value in (headers or {}).items():
        if re.search("token|authorization", name, re.IGNORECASE) and value.strip():
            body = body.replace(value.split()[-1].encode(), b"<secret>")
    return body


def _time_left(deadline: Deadline) -> float:
    if seconds := deadline.remaining():
        return seconds
    raise TimeoutError


@contextmanager
def _explained(shown: str, deadline: Deadline) -> Iterator[None]:
    """Name the root cause: urllib3's messages hold addresses of objects, and so never repeat."""
    import urllib3

    try:
        yield
    except (urllib3.exceptions.HTTPError, OSError) as error:
        cause: BaseException = error
        while deeper := cause.__cause__ or _wrapped(cause):
            cause = deeper
        if isinstance(cause, TimeoutError):
            raise PluginError(f"{shown} timed out after {deadline.seconds:g}s") from None
        if isinstance(error, urllib3.exceptions.ProtocolError) and not isinstance(cause, OSError):
            raise PluginError(f"{shown} failed: the answer was cut short, or is not HTTP") from None
        raise PluginError(f"{shown} failed: {getattr(cause, 'strerror', None) or cause}") from None


def _wrapped(error: BaseException) -> BaseException | None:
    return next((each for each in error.args if isinstance(each, BaseException)), None)
