"""A small HTTP server with deadlines, bounds, TLS and authentication, for plugins that listen.

A listener's settings take `tls: TlsSetting = None` and `auth: AuthSetting = None`, and it passes
both to `HttpServer`.
"""

from jobbus_plugins.http_server.auth import Auth, AuthSetting
from jobbus_plugins.http_server.messages import Peer, Request, RequestError, Response, Route
from jobbus_plugins.http_server.server import HttpServer, Limits
from jobbus_plugins.http_server.tls import ServerTls, TlsSetting

__all__ = [
    "Auth",
    "AuthSetting",
    "HttpServer",
    "Limits",
    "Peer",
    "Request",
    "RequestError",
    "Response",
    "Route",
    "ServerTls",
    "TlsSetting",
]
