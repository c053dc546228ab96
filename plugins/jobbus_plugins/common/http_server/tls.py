"""The server's side of TLS."""

import socket
import ssl
import threading
from http import HTTPStatus
from pathlib import Path
from typing import Annotated, NoReturn

from jobbus.plugin import Context, Deadline, PluginError, Settings, doc
from jobbus_plugins.common.http_server.messages import RequestError

_USE_HTTPS = b"HTTP/1.0 400 Bad Request\r\n\r\nthis port takes https://, not http://\n"


class ServerTls(Settings, frozen=True, kw_only=True):
    cert_file: Annotated[Path, doc("The certificate, then any intermediate ones, as PEM.")]
    key_file: Annotated[Path | None, doc("Its key, unless `cert_file` holds that too.")] = None
    client_ca_file: Annotated[
        Path | None, doc("Ask clients for a certificate that one of these has signed.")
    ] = None

    @property
    def files(self) -> list[Path]:
        return [each for each in (self.cert_file, self.key_file, self.client_ca_file) if each]


TlsSetting = Annotated[ServerTls | None, doc("[Serve HTTPS](security.md).")]


class TlsAcceptor:
    """Wraps connections in TLS.

    Looks at its files for each connection, so that a renewed certificate needs no restart.
    """

    def __init__(self, tls: ServerTls, context: Context) -> None:
        self._tls = tls
        self._context = context
        self._lock = threading.Lock()
        self._version = _version_of(tls.files)
        self._loaded = _load(tls)

    def accept(self, connection: socket.socket, deadline: Deadline) -> ssl.SSLSocket:
        """Shake hands. Call it on the connection's own thread, since a client may dawdle."""
        connection.settimeout(deadline.seconds)
        first = connection.recv(1, socket.MSG_PEEK)
        if not first:
            raise ConnectionAbortedError("the client sent nothing")
        if first.isalpha():
            self._context.dropped("not_tls")
            connection.recv(1 << 16)  # closing on unread bytes would reset the connection
            connection.sendall(_USE_HTTPS)
            raise ConnectionAbortedError("the client does not speak TLS")
        connection.settimeout(deadline.remaining())
        try:
            return self._current().wrap_socket(connection, server_side=True)
        except ssl.SSLError as error:
            self._context.dropped("tls_failed")
            self._context.log.warning("a TLS handshake failed: %s", _in_words(error))
            raise

    def check_client(self, connection: socket.socket) -> bool:
        """Return whether it has a certificate. The handshake needs none, since probes have none."""
        assert isinstance(connection, ssl.SSLSocket)
        if self._tls.client_ca_file and not connection.getpeercert():
            raise RequestError(HTTPStatus.FORBIDDEN, "send a client certificate", "no_certificate")
        return bool(self._tls.client_ca_file)

    def _current(self) -> ssl.SSLContext:
        with self._lock:
            if (version := _version_of(self._tls.files)) != self._version:
                self._version = version
                try:
                    self._loaded = _load(self._tls)
                    self._context.log.info("loaded %s again", self._tls.cert_file)
                except PluginError as error:
                    self._context.log.warning("keeping the old certificate: %s", error)
            return self._loaded


def _version_of(files: list[Path]) -> list[tuple[int, ...]]:
    try:
        return [(it.st_ino, it.st_size, it.st_ctime_ns) for it in map(Path.stat, files)]
    except OSError:
        return []


def _load(tls: ServerTls) -> ssl.SSLContext:
    key_file = tls.key_file or tls.cert_file
    _expect(b"CERTIFICATE", tls.cert_file)
    _expect(b"PRIVATE KEY", key_file, "" if tls.key_file else "; set `key_file`")

    def refuse_to_ask() -> NoReturn:
        raise PluginError(f"the key in {key_file} is encrypted: decrypt it with `openssl pkey`")

    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    try:
        context.load_cert_chain(tls.cert_file, key_file, refuse_to_ask)
    except OSError as error:
        if getattr(error, "reason", "") in ("KEY_VALUES_MISMATCH", "NO_CERTIFICATE_ASSIGNED"):
            raise PluginError(f"the key in {key_file} is not that of {tls.cert_file}") from None
        files = f"{tls.cert_file} with the key in {key_file}"
        raise PluginError(f"cannot load {files}: {_in_words(error)}") from None
    if tls.client_ca_file:
        _expect(b"CERTIFICATE", tls.client_ca_file)
        context.verify_mode = ssl.CERT_OPTIONAL
        try:
            context.load_verify_locations(tls.client_ca_file)
        except OSError as error:
            raise PluginError(f"cannot load {tls.client_ca_file}: {_in_words(error)}") from None
    return context


def _expect(block: bytes, path: Path, hint: str = "") -> None:
    """OpenSSL's errors do not say which file is at fault."""
    try:
        content = path.read_bytes()
    except OSError as error:
        raise PluginError(f"cannot read {path}: {error.strerror}") from None
    if block + b"-----" not in content:
        raise PluginError(f"{path} holds no {block.decode().lower()} in PEM format{hint}")


def _in_words(error: OSError) -> str:
    if not isinstance(error, ssl.SSLError):
        return str(error.strerror)
    reason = getattr(error, "verify_message", None) or getattr(error, "reason", None)
    return (reason or "malformed data").lower().replace("_", " ")
