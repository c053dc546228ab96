"""A bearer token and basic authentication."""

import base64
import hmac
import logging
import time
from http import HTTPStatus
from pathlib import Path
from typing import Annotated

from jobbus.plugin import PluginError, Secret, Settings, doc, read_token
from jobbus_plugins.common.http_server.messages import RequestError

_DELAY_PER_GUESS, _LONGEST_DELAY = 0.01, 1.0


class Auth(Settings, frozen=True, kw_only=True):
    token: Annotated[Secret | None, doc("A bearer token, such as `${TOKEN}`.")] = None
    token_file: Annotated[Path | None, doc("A file that holds it, read at each use.")] = None
    user: Annotated[str | None, doc("The name for basic authentication, as browsers use.")] = None
    password: Annotated[Secret | None, doc("Its password, such as `${PASSWORD}`.")] = None
    password_file: Annotated[Path | None, doc("A file that holds it, read at each use.")] = None

    def __post_init__(self) -> None:
        for name in ("token", "password"):
            value = getattr(self, name)
            if value is not None and getattr(self, f"{name}_file"):
                raise ValueError(f"set `{name}` or `{name}_file`, not both")
            if value is not None and not value.strip():
                raise ValueError(f"`{name}` is empty")
        if bool(self.user) != bool(self.password or self.password_file):
            raise ValueError("`user` goes with `password_file` or `password`: set both, or neither")
        if ":" in (self.user or ""):
            raise ValueError("`user` cannot hold a colon")
        if not (self.token or self.token_file or self.user):
            raise ValueError("set a token, or a user and a password. Is a variable empty?")


class Credentials:
    """Checks a request's token or password.

    Reads its files at each request, so that a new secret needs no restart.
    """

    def __init__(self, auth: Auth, log: logging.Logger) -> None:
        self._auth = auth
        self._log = log
        self._wrong_guesses = 0
        self._accepted()

    def check(self, authorization: str) -> None:
        try:
            accepted = self._accepted()
        except PluginError as error:
            self._log.error("%s", error)
            problem = "the daemon cannot read its credentials"
            raise RequestError(HTTPStatus.SERVICE_UNAVAILABLE, problem, "no_token") from None
        scheme, _, given = authorization.partition(" ")
        expected = accepted.get(scheme.lower())
        if expected and hmac.compare_digest(given.strip().encode(), expected):
            return
        if authorization:  # the wait holds one of the client's connections, which are few
            self._wrong_guesses += 1
            time.sleep(min(_LONGEST_DELAY, self._wrong_guesses * _DELAY_PER_GUESS))
        wanted = {"bearer": "`Authorization: Bearer TOKEN`", "basic": "a user and a password"}
        raise RequestError(
            HTTPStatus.UNAUTHORIZED,
            f"send {', or '.join(wanted[each] for each in accepted)}",
            "bad_token" if authorization else "",  # a browser always asks without, at first
            {"WWW-Authenticate": f'{"Basic" if self._auth.user else "Bearer"} realm="jobbus"'},
        )

    def _accepted(self) -> dict[str, bytes]:
        """By scheme, what must follow it in the header."""
        auth, accepted = self._auth, {}
        if token := read_token(auth.token, auth.token_file):
            accepted["bearer"] = token.encode()
        if password := read_token(auth.password, auth.password_file, "password"):
            accepted["basic"] = base64.b64encode(f"{auth.user}:{password}".encode())
        return accepted
