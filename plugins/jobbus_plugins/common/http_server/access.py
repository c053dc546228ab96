"""Who may ask a listener, and how much they may see: one rule for all of them."""

import logging
import re
import socket
from contextlib import suppress
from email.message import Message
from functools import cache
from http import HTTPStatus
from ipaddress import ip_address
from typing import Annotated, Self
from urllib.parse import urlsplit

from jobbus.model.privacy import Viewer
from jobbus.plugin import PluginError, doc, matches_any
from jobbus.plugin.accounts import account_name, is_trusted
from jobbus_plugins.common.http_server.messages import RequestError

_HOST_HEADER = re.compile(r"(?:\[([0-9a-f:.]+)(?:%[\w.%-]*)?\]|([\w.-]{1,254}?)\.?)(?::\d*)?")
_MOST_LOGGED = 200


class HostName(str):
    """A name, or a pattern of names, by which clients reach a listener."""

    @classmethod
    def parse(cls, text: str) -> Self:
        if not re.fullmatch(r"[\w.*?-]+", text):
            raise ValueError(f"expected a name such as jobs.example.org, with no port: {text!r}")
        return cls(text.lower().rstrip("."))


HostsSetting = Annotated[
    tuple[HostName, ...], doc("[Other names](security.md#host-names) that it answers to.")
]


class Access:
    """Decides who made a request, and whether to answer it."""

    def __init__(
        self, hosts: tuple[str, ...], admins: tuple[str, ...], log: logging.Logger
    ) -> None:
        self._hosts = ("localhost", *hosts)
        self._admins = admins
        self._log = log
        self._logged: set[str] = set()

    def check_host(self, headers: Message) -> None:
        """Or a web site could point its own name at us, and read through a visitor's browser."""
        for given in (str(it).strip().lower() for it in headers.get_all("Host", [])):
            match = _HOST_HEADER.fullmatch(given)
            if not (name := match and (match[1] or match[2])) or not self._answers_to(name):
                problem = f"this listener does not answer to {given[:100]!r}: add it to `hosts`"
                self.log_once(problem)
                raise RequestError(HTTPStatus.FORBIDDEN, problem, "unknown_host")

    def viewer(self, uid: int | None, authenticated: bool) -> Viewer:
        return Viewer(
            sees_all=authenticated or is_trusted(uid, self._admins),
            name="" if uid is None else account_name(uid),
            uid=uid,
        )

    def withheld(self, viewer: Viewer, what: str) -> str:
        """Explain to a viewer, and once to the log, that they are not shown `what`."""
        remedy = (
            f"add {viewer.name} to `admins`" if viewer.name else "set `auth`, and send its secret"
        )
        who = viewer.name or "a client on another host"
        explanation = f"Withheld from {who}: {what}. To grant that, {remedy}."
        self.log_once(explanation, key=who)
        return explanation

    def _answers_to(self, name: str) -> bool:
        with suppress(ValueError):
            return bool(ip_address(name))
        own = socket.gethostname().lower()
        if matches_any(name, (*self._hosts, own, own.partition(".")[0])):
            return True
        with suppress(OSError):
            return name in _resolved_names(own)
        return False

    def log_once(self, message: str, key: str = "") -> None:
        # A client chooses its host names, so those must not use up the room for accounts.
        if (key or message) not in self._logged and (key or len(self._logged) < _MOST_LOGGED):
            self._logged.add(key or message)
            self._log.warning("%s", message)


def check_is_ours(host: str, own_address: str) -> None:
    """Refuse a `Host` that `check_host` lets through, and that could be another listener's."""
    name = urlsplit(f"//{host}").hostname or "localhost"
    with suppress(ValueError):
        given = ip_address("127.0.0.1" if name == "localhost" else name)
        if given != ip_address(own_address.removeprefix("::ffff:")):
            raise PluginError(f"{name} is not this listener's own address: use its name")


@cache
def _resolved_names(host: str) -> list[str]:
    name, aliases, _ = socket.gethostbyname_ex(host)
    return [it.lower() for it in (name, *aliases)]
