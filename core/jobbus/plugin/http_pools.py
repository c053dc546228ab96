"""The connection pools behind `HttpClient`."""

import socket
from typing import Any

import urllib3
from urllib3.connection import HTTPConnection


class TlsPool(urllib3.HTTPSConnectionPool):
    def _validate_conn(self, conn: Any) -> None:
        """Connect, without urllib3's warning at each request about `skip_verify`."""
        if conn.is_closed:
            conn.connect()


class _UnixConnection(HTTPConnection):
    def __init__(self, *arguments: Any, socket_path: str, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self._socket_path = socket_path

    def _new_conn(self) -> socket.socket:
        sock = socket.socket(socket.AF_UNIX)
        try:
            sock.settimeout(self.timeout)
            sock.connect(self._socket_path)
        except OSError:
            sock.close()
            raise
        return sock


class UnixPool(urllib3.HTTPConnectionPool):
    ConnectionCls = _UnixConnection
