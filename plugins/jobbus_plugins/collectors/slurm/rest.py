"""Asking Slurm through slurmrestd."""

import os
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import UTC, datetime
from http import HTTPStatus
from typing import TypeVar

from msgspec import Raw, Struct

from jobbus.model import FairShare, SchedulerStats
from jobbus.plugin import (
    CollectorContext,
    Deadline,
    HttpClient,
    HttpError,
    PluginError,
    Reply,
    Secret,
    Url,
    read_token,
)
from jobbus_plugins.collectors.slurm.accounting.rows import ENDED_STATES
from jobbus_plugins.collectors.slurm.accounting.slurmdb import FIRST_VERSION, JobsReply
from jobbus_plugins.collectors.slurm.reply import Reader, reported_error
from jobbus_plugins.collectors.slurm.settings import SlurmSettings
from jobbus_plugins.collectors.slurm.shares import OnMalformed, read_shares
from jobbus_plugins.collectors.slurm.statistics import read_diag
from jobbus_plugins.collectors.slurm.tokens import read_claims

ResultT = TypeVar("ResultT")

_OLDEST_VERSION, _NEWEST_VERSION = 37, 45
_JOBS_PATH = re.compile(r"/slurm/v0\.0\.(\d{1,4})/jobs/?")
_SPECIFICATION = "/openapi/v3"
_VARIABLE = "SLURM_JWT"
_CHECK_TOKEN = "that the token is this cluster's, and that `user` is its user"


class _NotServedError(PluginError):
    """slurmrestd knows no such path."""


class _Specification(Struct):
    paths: dict[str, Raw]


class Rest:
    """Reads Slurm through slurmrestd."""

    def __init__(self, context: CollectorContext, url: Url, settings: SlurmSettings) -> None:
        self._context = context
        self._settings = settings
        self._client = HttpClient(url, settings.tls)
        self._version = settings.api_version
        self._lacks_slurmdb = False

    def close(self) -> None:
        self._client.close()

    def jobs(self, read: Reader[ResultT]) -> ResultT:
        return self._ask("jobs", lambda reply: read(reply.blocks))

    def nodes(self, read: Reader[ResultT]) -> ResultT:
        return self._ask("nodes", lambda reply: read(reply.blocks))

    def statistics(self) -> SchedulerStats:
        return self._ask("diag", lambda reply: read_diag(reply.read()))

    def shares(self, on_malformed: OnMalformed) -> FairShare:
        try:
            return self._ask("shares", lambda reply: read_shares(reply.blocks, on_malformed))
        except _NotServedError as error:
            raise PluginError(
                f"{error}. Shares need v0.0.40 (Slurm 23.11); before that, collect `fairshare` "
                "with a second `slurm` collector that has no `url`"
            ) from None

    def has_accounting(self) -> bool:
        self._version = self._version or self._find_version()
        return int(self._version.rpartition(".")[2]) >= FIRST_VERSION and not self._lacks_slurmdb

    def ended_runs(self, since: int, until: int, deadline: Deadline) -> Iterator[list[str]]:
        switches = ("show_duplicates", "skip_steps", "disable_truncate_usage_time")
        query = {"start_time": str(since), "end_time": str(until), "state": ENDED_STATES}
        query |= dict.fromkeys(switches, "true")
        try:
            with self._get(f"/slurmdb/{self._version}/jobs", query, deadline) as reply:
                return reply.json(JobsReply).rows()
        except _NotServedError:
            self._lacks_slurmdb = True
            raise

    def _ask(self, resource: str, read: Callable[[Reply], ResultT]) -> ResultT:
        version = self._version = self._version or self._find_version()
        try:
            with self._get(f"/slurm/{version}/{resource}") as reply:
                return read(reply)
        except _NotServedError as error:
            best = self._find_version()  # an upgrade may have retired the one in use
            if best == version:
                raise
            if self._settings.api_version:
                raise _NotServedError(f"{error}; remove `api_version`, or set {best}") from None
        self._context.log.info("slurmrestd's API is now %s, and was %s", best, version)
        self._version = best
        with self._get(f"/slurm/{best}/{resource}") as reply:
            return read(reply)

    def _find_version(self) -> str:
        """Take the newest version that we know, or else the nearest to it."""
        try:
            with self._get(_SPECIFICATION) as reply:
                paths = reply.json(_Specification).paths
        except _NotServedError as error:
            raise PluginError(
                f"{error}; check that `url` is slurmrestd's, with no /slurm/... at its end. "
                "Behind a proxy that hides this path, set `api_version` to one that is served"
            ) from None
        self._lacks_slurmdb = not any(it.startswith("/slurmdb/") for it in paths)
        served = {int(match[1]) for match in map(_JOBS_PATH.fullmatch, paths) if match}
        usable = {each for each in served if each >= _OLDEST_VERSION}
        if not usable:
            raise PluginError(
                f"{self._client.url} serves no jobs in API v0.0.{_OLDEST_VERSION} or later; "
                "start slurmrestd with `-s slurmctld`, or on 22.05 with `-s v0.0.38`"
            )
        known = {each for each in usable if each <= _NEWEST_VERSION}
        return f"v0.0.{max(known) if known else min(usable)}"

    @contextmanager
    def _get(
        self, path: str, query: Mapping[str, Sequence[str]] = {}, deadline: Deadline | None = None
    ) -> Iterator[Reply]:
        token = self._token()
        claims = read_claims(token)
        # Up to 22.05, a token is refused unless its user is named too.
        user = self._settings.user or claims.sun or claims.username or ""
        if not (user.isascii() and user.isprintable()):
            raise PluginError(f"the user name {user!r} is not one line of ASCII")
        given = {"X-SLURM-USER-TOKEN": token, "X-SLURM-USER-NAME": user}
        headers = {"Accept": "application/json"} | {k: v for k, v in given.items() if v}
        reply = None
        try:
            deadline = deadline or self._context.deadline
            with self._client.request(path, deadline, query=query, headers=headers) as reply:
                yield reply
        except HttpError as error:
            raise _explain(error, self._client.url, path, token) from None
        except PluginError as error:
            if reply is None:
                raise PluginError(f"{error}; check `url` and `tls`, and slurmrestd") from None
            said = str(error).removeprefix(reply.request).strip()
            raise PluginError(f"{reply.request}: {said}") from None

    def _token(self) -> str:
        given = self._settings.token or os.environ.get(_VARIABLE)
        token = read_token(given, self._settings.token_file) or ""
        return Secret(token.removeprefix(f"{_VARIABLE}="))


def _explain(error: HttpError, url: Url, path: str, token: str) -> PluginError:
    if error.status == HTTPStatus.NOT_FOUND:
        return _NotServedError(f"{url} does not serve {path}")
    said = reported_error(error.body)
    failure = f"{url} gave {error.status} for {path} ({said})" if said else str(error)
    expiry = read_claims(token).expiry
    if expiry and expiry <= datetime.now(UTC):
        advice = (
            f"the token expired at {expiry:%F %T} UTC: make another with `scontrol token`. "
            "One in `token_file` is taken up at the next poll"
        )
    elif error.status in (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN):
        advice = (
            f"check that slurmrestd has `-a rest_auth/jwt`, {_CHECK_TOKEN}"
            if token
            else f"give a token in `token_file`, `token` or {_VARIABLE}. With none, slurmrestd "
            "needs `-a rest_auth/local`, a Unix socket, and the same user as jobbus"
        )
    elif "authentication" in said.lower():
        advice = f"slurmctld refuses the request: check AuthAltTypes=auth/jwt, {_CHECK_TOKEN}"
    elif not said:
        advice = "see the log of slurmrestd, or of the proxy before it"
    elif token and "Unspecified error" in said:  # all that 22.05 says, whatever the cause
        advice = f"is slurmctld running? If so, check {_CHECK_TOKEN}"
    else:
        advice = "is slurmctld running?"
    return PluginError(f"{failure}; {advice}")
