"""The `web` sink's settings, and who may see what by them."""

import re
from http import HTTPStatus
from typing import Annotated, Literal

from jobbus.model.privacy import Viewer
from jobbus.plugin import Address, NameKind, doc
from jobbus_plugins.common.http_server import ListenerSettings, Request, RequestError


class WebSettings(ListenerSettings, frozen=True, kw_only=True):
    listen: Annotated[Address, doc("`0.0.0.0:9782` serves other hosts too.")] = Address(
        "127.0.0.1", 9782
    )
    user_header: Annotated[
        str | None,
        doc("Show [only their own jobs](web.md#ones-own-jobs-only) to the user that it names."),
    ] = None
    identify: Annotated[
        Literal["munge"] | None,
        doc("Tell [who is asking from another host](security.md#from-a-login-node)."),
    ] = None

    anonymous: Annotated[
        bool, doc("Answer a caller whose account is unknown, as on another host without munge.")
    ] = True

    def __post_init__(self) -> None:
        if self.user_header is None:
            return
        if not re.fullmatch(r"[A-Za-z0-9_-]+", self.user_header):
            raise ValueError("`user_header` must be a header's name, such as X-Forwarded-User")
        if not (self.auth or (self.tls and self.tls.client_ca_file) or self.listen.on_loopback):
            raise ValueError(
                f"a proxy that reaches {self.listen} from another host could not be told from "
                "anyone else: listen on 127.0.0.1, or set `auth` or `tls.client_ca_file` for it"
            )

    def names_needed(self) -> dict[str, NameKind]:
        return {it: "users" for it in ("user_header", "identify") if getattr(self, it)}

    def viewer(self, request: Request) -> Viewer:
        """Say who is asking: the caller, or the user whom a trusted proxy names."""
        if not (self.anonymous or request.viewer.sees_all or request.viewer.uid is not None):
            problem = (
                "only accounts of the cluster may look: use a host that has munge, "
                "or `ssh -L` to this one"
            )
            raise RequestError(HTTPStatus.FORBIDDEN, problem, "anonymous")
        if not self.user_header:
            return request.viewer
        if not request.viewer.sees_all:
            problem = (
                f"`{self.user_header}` is believed only from the site's proxy, "
                "which needs `auth`, or its account in `admins`"
            )
            raise RequestError(HTTPStatus.FORBIDDEN, problem, "untrusted_proxy")
        # A proxy that adds its header to the client's own would leave two.
        given = request.headers.get_all(self.user_header, [])
        # HTTP's headers are read as Latin-1, and proxies send names as UTF-8.
        names = [str(it).encode("latin-1").decode(errors="replace").strip() for it in given]
        if len(names) != 1 or not names[0]:
            problem = f"come through the site's proxy, which must send one `{self.user_header}`"
            raise RequestError(HTTPStatus.FORBIDDEN, problem, "no_user")
        is_admin = names[0] in self.admins
        return Viewer(sees_all=is_admin, name=names[0], only_own=not is_admin)
