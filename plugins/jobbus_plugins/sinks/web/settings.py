"""The `web` sink's settings, and who may see what by them."""

import re
from http import HTTPStatus
from typing import Annotated

from jobbus.plugin import Address, NameKind, SinkSettings, doc
from jobbus_plugins.http_server import AuthSetting, Request, RequestError, TlsSetting


class WebSettings(SinkSettings, frozen=True, kw_only=True):
    listen: Annotated[Address, doc("`0.0.0.0:9782` serves other hosts too.")] = Address(
        "127.0.0.1", 9782
    )
    tls: TlsSetting = None
    auth: AuthSetting = None
    user_header: Annotated[
        str | None,
        doc("Show [only their own jobs](web.md#ones-own-jobs-only) to the user that it names."),
    ] = None
    admins: Annotated[tuple[str, ...], doc("With `user_header`: users who see every job.")] = ()

    def __post_init__(self) -> None:
        if self.user_header is None:
            if self.admins:
                raise ValueError("`admins` needs `user_header`: without it, everyone sees all jobs")
            return
        if not re.fullmatch(r"[A-Za-z0-9_-]+", self.user_header):
            raise ValueError("`user_header` must be a header's name, such as X-Forwarded-User")
        if not (self.auth or (self.tls and self.tls.client_ca_file) or self.listen.on_loopback):
            raise ValueError(
                f"anyone who reaches {self.listen} could send `{self.user_header}`: listen on "
                "127.0.0.1, or set `auth` or `tls.client_ca_file` for the proxy"
            )

    def names_needed(self) -> dict[str, NameKind]:
        return {"user_header": "users"} if self.user_header else {}

    def only_user(self, request: Request) -> str:
        """Name the user whose jobs alone the caller may see. Empty means that it may see all."""
        if not self.user_header:
            return ""
        # A proxy that adds its header to the client's own would leave two.
        given = request.headers.get_all(self.user_header, [])
        # HTTP's headers are read as Latin-1, and proxies send names as UTF-8.
        names = [str(it).encode("latin-1").decode(errors="replace").strip() for it in given]
        if len(names) != 1 or not names[0]:
            problem = f"come through the site's proxy, which must send one `{self.user_header}`"
            raise RequestError(HTTPStatus.FORBIDDEN, problem, "no_user")
        return "" if names[0] in self.admins else names[0]
