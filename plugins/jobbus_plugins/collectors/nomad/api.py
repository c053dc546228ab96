"""Nomad's HTTP API: whole lists, or an error that says what to do."""

from collections.abc import Iterable
from typing import TypeVar

from jobbus.plugin import (
    CallTimer,
    CollectorContext,
    HttpClient,
    HttpError,
    PluginError,
    read_token,
)
from jobbus_plugins.collectors.nomad.schema import (
    Agent,
    Allocation,
    Evaluation,
    JobRecord,
    Namespace,
    NodeRecord,
    Paged,
)
from jobbus_plugins.collectors.nomad.settings import ALL_NAMESPACES, NomadSettings

DecodedT = TypeVar("DecodedT")
PagedT = TypeVar("PagedT", bound=Paged)
Query = dict[str, str | int]

_MADE_UP_NAMESPACE = "jobbus-rights-check"
_RIGHTS = {
    "agent/self": 'the rule `agent { policy = "read" }`, for `leader_only`',
    "jobs": "the capability `list-jobs`",
    "namespaces": "the capability `list-jobs`",
    "allocations": "the capability `read-job`",
    "evaluations": "the capability `read-job`",
    "nodes": 'the rule `node { policy = "read" }`, unless you set `collect: [jobs]`',
}


class RefusedError(PluginError):
    """The token lacks a right."""


class Api:
    """Makes requests of Nomad, and joins the pages of a list."""

    def __init__(self, settings: NomadSettings, context: CollectorContext, timer: CallTimer):
        assert settings.address
        self._settings = settings
        self._context = context
        self._timer = timer
        self._client = HttpClient(settings.address, settings.tls)
        self._everywhere: Query = {"namespace": ALL_NAMESPACES}
        if settings.region:
            self._everywhere["region"] = settings.region

    def close(self) -> None:
        self._client.close()

    def leading_term(self) -> str | None:
        """Return the Raft term if the agent leads. It answers this itself, even with no quorum."""
        with self._timer.timing("agent"):
            stats = self._get("agent/self", {}, Agent)[0].stats
        if "leader" not in stats.nomad or "term" not in stats.raft:
            raise PluginError(f"`leader_only` needs a server, and {self._client.url} is not one")
        return stats.raft["term"] if stats.nomad["leader"] == "true" else None

    def jobs(self, namespaces: Iterable[str]) -> dict[str, JobRecord]:
        return {job.key: job for job in self._list("jobs", list[JobRecord], namespaces)}

    def allocations(self, namespaces: Iterable[str]) -> list[Allocation]:
        listed = self._list("allocations", list[Allocation], namespaces, resources="true")
        return list({each.id: each for each in listed}.values())

    def sees_every_namespace(self) -> bool:
        """Whether the token may read all namespaces. Only a rule for `*` covers a made-up name."""
        query: Query = {**self._everywhere, "namespace": _MADE_UP_NAMESPACE, "per_page": 1}
        try:
            self._get("allocations", query, list[Allocation])
        except RefusedError:
            return False
        return True

    def blocked_evaluations(self, namespaces: Iterable[str]) -> list[Evaluation]:
        return self._list("evaluations", list[Evaluation], namespaces, status="blocked")

    def nodes(self) -> list[NodeRecord]:
        listed = self._list("nodes", list[NodeRecord], resources="true")
        return list({each.id: each for each in listed}.values())

    def namespaces(self) -> list[str]:
        with self._timer.timing("namespaces"):
            listed, _ = self._get("namespaces", self._everywhere, list[Namespace])
        return [each.name for each in listed]

    def _list(
        self, what: str, page: type[list[PagedT]], namespaces: Iterable[str] = (), **options: str
    ) -> list[PagedT]:
        common: Query = {**self._everywhere, "per_page": self._settings.page_size, **options}
        records: list[PagedT] = []
        with self._timer.timing(what):
            for namespace in tuple(namespaces) or (ALL_NAMESPACES,):
                records += self._pages(what, common | {"namespace": namespace}, page)
        return records

    def _pages(self, what: str, query: Query, page: type[list[PagedT]]) -> list[PagedT]:
        """A page starts at the first record whose token is not below the one that we give.

        Tokens do not sort as the records do: `ml` is listed before `ml-2`, but its tokens come
        after. So a page that starts at any other record may have gone back, or skipped some.
        """
        records, token = self._get(what, query, page)
        followed = set()
        while token and token not in followed:
            followed.add(token)
            more, following = self._get(what, query | {"next_token": token}, page)
            if not (more and more[0].is_named_by(token)):
                break
            records += more
            token = following
        if token:
            records, token = self._get(what, query | {"per_page": 0}, page)
        if token:
            raise PluginError(f"the pages of {self._client.url}/v1/{what} go round in a circle")
        return records

    def _get(self, what: str, query: Query, expected: type[DecodedT]) -> tuple[DecodedT, str]:
        token = read_token(self._settings.token, self._settings.token_file)
        headers = {"X-Nomad-Token": token} if token else {}
        try:
            with self._client.request(
                f"/v1/{what}", self._context.deadline, query=query, headers=headers
            ) as reply:
                # It holds a job's id in UTF-8, and headers are read as Latin-1.
                next_token = reply.headers.get("X-Nomad-NextToken", "").encode("latin-1")
                return reply.json(expected), next_token.decode(errors="replace")
        except HttpError as error:
            kind = RefusedError if _is_a_refusal(error) else PluginError
            raise kind(f"{error}{_advice(error, what, query, bool(token))}") from None


def _is_a_refusal(error: HttpError) -> bool:
    return error.status == 403 or b"Permission denied" in error.body


def _advice(error: HttpError, what: str, query: Query, has_token: bool) -> str:
    if _is_a_refusal(error):
        namespace = query.get("namespace", ALL_NAMESPACES)
        rights = _RIGHTS[what] + (f" in `{namespace}`" if namespace != ALL_NAMESPACES else "")
        if has_token:
            return f". The ACL token must be valid, and have {rights}"
        return f". Set `token_file` or NOMAD_TOKEN to an ACL token that has {rights}"
    if b"No cluster leader" in error.body:
        return ". Nomad's servers have no quorum: see `nomad server members`"
    return ""
