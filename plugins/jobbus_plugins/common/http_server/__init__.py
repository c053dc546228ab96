"""A small HTTP server with deadlines, bounds, TLS and authentication, for plugins that listen.

A sink's settings extend `ListenerSettings`, whose `serve` starts one.
"""

from jobbus_plugins.common.http_server.access import HostsSetting
from jobbus_plugins.common.http_server.auth import Auth
from jobbus_plugins.common.http_server.messages import Peer, Request, RequestError, Response, Route
from jobbus_plugins.common.http_server.server import HttpServer, Limits
from jobbus_plugins.common.http_server.settings import ListenerSettings
from jobbus_plugins.common.http_server.tls import ServerTls, TlsSetting

__all__ = [
    "Auth",
    "HostsSetting",
    "HttpServer",
    "Limits",
    "ListenerSettings",
    "Peer",
    "Request",
    "RequestError",
    "Response",
    "Route",
    "ServerTls",
    "TlsSetting",
]
