"""The settings that every sink which listens has."""

from collections.abc import Mapping
from typing import Annotated

from jobbus.plugin import Address, Context, SinkSettings, doc
from jobbus_plugins.common.http_server.access import HostsSetting
from jobbus_plugins.common.http_server.auth import Auth
from jobbus_plugins.common.http_server.messages import Route
from jobbus_plugins.common.http_server.server import HttpServer
from jobbus_plugins.common.http_server.tls import TlsSetting


class ListenerSettings(SinkSettings, frozen=True, kw_only=True):
    listen: Address
    tls: TlsSetting = None
    auth: Annotated[Auth | None, doc("[Ask for a token or a password](security.md).")] = None
    admins: Annotated[
        tuple[str, ...], doc("Accounts that [see everything](security.md#who-sees-what).")
    ] = ()
    hosts: HostsSetting = ()

    def serve(
        self,
        routes: Mapping[str, Route],
        context: Context,
        munge: bool = False,
        anonymous: bool = True,
    ) -> HttpServer:
        return HttpServer(
            self.listen,
            routes,
            context,
            tls=self.tls,
            auth=self.auth,
            hosts=self.hosts,
            admins=self.admins,
            munge=munge,
            anonymous=anonymous,
        )
