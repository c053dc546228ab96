"""Who may report over TCP."""

import hashlib
import hmac
from http import HTTPStatus

from jobbus.plugin import PluginError, read_token
from jobbus_plugins.collectors.reports.settings import ReportsSettings
from jobbus_plugins.common.http_server import RequestError

# Whoever holds a job's token can try guesses at the site's without asking us.
_SHORTEST_SITE_TOKEN = 16


def read_site_token(settings: ReportsSettings) -> str:
    token = read_token(settings.token, settings.token_file) or ""
    if len(token) < _SHORTEST_SITE_TOKEN:
        raise PluginError(
            f"the token needs at least {_SHORTEST_SITE_TOKEN} characters: "
            "make one with `openssl rand -hex 32`"
        )
    return token


def job_token(site_token: str, scheduler: str, job_id: str) -> str:
    """SHA-3 with the key in front is a sound MAC. openssl's HMAC would show the key in `ps`."""
    return hashlib.sha3_256(f"{site_token} {scheduler}/{job_id}".encode()).hexdigest()


def check_bearer(authorization: str, site_token: str, scheduler: str, job_id: str) -> None:
    scheme, _, given = authorization.partition(" ")
    good = (site_token, job_token(site_token, scheduler, job_id))
    fits = any(hmac.compare_digest(given.strip().encode(), each.encode()) for each in good)
    if scheme.lower() != "bearer" or not fits:
        raise RequestError(
            HTTPStatus.UNAUTHORIZED,
            f"send `Authorization: Bearer TOKEN`, with the token of {scheduler}/{job_id}",
            "bad_token",
            {"WWW-Authenticate": "Bearer"},
        )
