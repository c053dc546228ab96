"""The client of the `web` sink's JSON API."""

import shutil
from collections.abc import Mapping, Sequence
from http import HTTPStatus
from math import isfinite
from pathlib import Path
from typing import Annotated, TypeVar
from urllib.parse import quote, urlsplit

from jobbus.jobs import (
    EventPage,
    Filters,
    HealthView,
    HistoryPage,
    JobDetail,
    JobList,
    JobQuery,
    NodeList,
    NodeQuery,
    Report,
    ReportKey,
)
from jobbus.plugin import (
    ClientTls,
    Deadline,
    HttpClient,
    HttpError,
    Secret,
    Settings,
    Url,
    doc,
    read_token,
)
from jobbus.plugin.munge import MUNGE, OFFER_HEADER, credential_for

ShapeT = TypeVar("ShapeT")

_TIMEOUT_SECONDS = 10.0
_HISTORY_SECONDS = 130.0
_NO_LIMIT = 10**9


class ClientSettings(Settings, frozen=True, kw_only=True):
    url: Annotated[Url, doc("The daemon's `web` sink.")]
    token: Annotated[Secret | None, doc("Sent as a bearer token.")] = None
    token_file: Annotated[Path | None, doc("Holds the token. Read at each call.")] = None
    tls: Annotated[ClientTls, doc("For an `https` URL.")] = ClientTls()

    def __post_init__(self) -> None:
        if self.token and self.token_file:
            raise ValueError("give `token` or `token_file`, not both")
        if self.tls != ClientTls() and not self.url.lower().startswith("https:"):
            raise ValueError("`tls` needs a `url` that starts with https://")


class Api:
    """Asks a daemon what `LiveJobs` would answer. It raises PluginError when it cannot."""

    def __init__(self, settings: ClientSettings) -> None:
        self._settings = settings
        self._client = HttpClient(settings.url, settings.tls)
        self._uses_munge = self._offers_munge = False

    def greet(self, may_use_munge: bool) -> JobList:
        """Make the first call, which lists no jobs. It also tells whether munge is taken."""
        has_token = self._settings.token or self._settings.token_file
        may_use_munge = may_use_munge and not has_token and bool(shutil.which("munge"))
        try:
            answer = self.jobs(JobQuery(limit=0))
            if not (may_use_munge and self._offers_munge):
                return answer
        except HttpError:
            if not (may_use_munge and self._offers_munge):
                raise
        self._uses_munge = True
        return self.jobs(JobQuery(limit=0))

    def close(self) -> None:
        self._client.close()

    def jobs(self, query: JobQuery) -> JobList:
        fields = {
            "user": ",".join(query.users),
            "queue": ",".join(query.queues),
            "state": ",".join(query.states),
            "flag": ",".join(query.flags),
            "reason": ",".join(query.reasons),
            "array": query.array,
            "q": query.text,
            "cluster": query.cluster,
            "sort": query.sort,
            "order": "desc" if query.descending else "",
            "limit": str(min(_NO_LIMIT if query.limit is None else query.limit, _NO_LIMIT)),
        }
        return self._get("jobs", fields, JobList)

    def job(self, job_id: str, cluster: str, scheduler: str) -> JobDetail | None:
        path = f"jobs/{quote(job_id, safe='', errors='replace')}"
        try:
            return self._get(path, {"cluster": cluster, "scheduler": scheduler}, JobDetail)
        except HttpError as error:
            if error.status != HTTPStatus.NOT_FOUND:
                raise
        return None

    def history(self, filters: Filters, limit: int, offset: int = 0) -> HistoryPage:
        fields = _fields_of(filters) | {"limit": str(limit), "offset": str(offset)}
        return self._get("history", fields, HistoryPage, _HISTORY_SECONDS)

    def report(self, by: Sequence[ReportKey], filters: Filters) -> Report:
        fields = _fields_of(filters) | {"by": ",".join(by)}
        return self._get("report", fields, Report, _HISTORY_SECONDS)

    def nodes(self, query: NodeQuery) -> NodeList:
        lists = {"node": query.names, "state": query.states, "queue": query.queues}
        fields = {name: ",".join(it) for name, it in lists.items()}
        return self._get("nodes", fields | {"cluster": query.cluster}, NodeList)

    def events(self, after: int) -> EventPage:
        return self._get("events", {"after": str(after)}, EventPage)

    def health(self) -> HealthView:
        return self._get("health", {}, HealthView)

    def _get(
        self,
        path: str,
        fields: Mapping[str, str],
        shape: type[ShapeT],
        seconds: float = _TIMEOUT_SECONDS,
    ) -> ShapeT:
        token = read_token(self._settings.token, self._settings.token_file)
        headers = {"Authorization": f"Bearer {token}"} if token else {}
        if self._uses_munge:
            host = urlsplit(self._settings.url).netloc
            headers = {"Host": host, "Authorization": f"{MUNGE} {credential_for(host)}"}
        query = {name: value for name, value in fields.items() if value}
        try:
            with self._client.request(
                f"/api/v1/{path}", Deadline(seconds), query=query, headers=headers
            ) as reply:
                self._offers_munge = reply.headers.get(OFFER_HEADER) == MUNGE
                return reply.json(shape)
        except HttpError as error:
            self._offers_munge = error.headers.get(OFFER_HEADER) == MUNGE
            raise


def _fields_of(filters: Filters) -> dict[str, str]:
    lists = ("user", "account", "queue", "name", "node", "outcome")
    period = {"since": filters.since, "until": filters.until}
    return {
        **{it: ",".join(getattr(filters, f"{it}s")) for it in lists},
        **{name: f"{it:014.3f}" for name, it in period.items() if isfinite(it)},
        "cluster": filters.cluster,
    }
