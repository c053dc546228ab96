"""The JSON API."""

import re
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from http import HTTPStatus
from math import inf
from typing import Any, NoReturn, TypeVar, get_args

import msgspec
from msgspec.structs import replace

from jobbus.jobs import (
    AmbiguousJobError,
    EventFilter,
    EventPage,
    Filters,
    HealthView,
    HistoryError,
    HistoryPage,
    JobDetail,
    JobList,
    JobQuery,
    LiveJobs,
    NodeList,
    NodeQuery,
    Report,
    ReportKey,
    Sort,
    UnknownFlagError,
    parse_moment,
)
from jobbus.jobs.csv_text import history_csv, report_csv
from jobbus.jobs.query import STATES_AND_OUTCOMES
from jobbus.model import NodeState, Outcome
from jobbus.model.privacy import Viewer
from jobbus_plugins.common.http_server import Request, RequestError, Response

AnswerT = TypeVar(
    "AnswerT", JobList, JobDetail, EventPage, HealthView, HistoryPage, Report, NodeList
)

_DEFAULT_LIMIT = 1000
_MAX_VALUE_LENGTH = 2000
_MAX_HISTORY_LIMIT = 10_000
_FILTERS = "user account queue name node outcome cluster since until"


class Api:
    """The routes of the JSON API."""

    def __init__(self, live: LiveJobs, explain: Callable[[Viewer, str], str]) -> None:
        self._live = live
        self._explain = explain

    def jobs(self, request: Request, viewer: Viewer) -> Response:
        given = _Parameters(
            request, "user queue state reason flag cluster array q sort order limit offset"
        )
        query = JobQuery(
            users=given.several("user"),
            queues=given.several("queue"),
            states=given.several("state", STATES_AND_OUTCOMES),
            reasons=given.several("reason"),
            array=given.text("array"),
            flags=given.several("flag"),
            cluster=given.text("cluster"),
            text=given.text("q"),
            sort=given.choice("sort", get_args(Sort)),
            descending=given.choice("order", ("asc", "desc")) == "desc",
            limit=given.number("limit", _DEFAULT_LIMIT),
            offset=given.number("offset", 0),
        )
        try:
            return self._json(self._live.jobs(query, viewer), viewer)
        except UnknownFlagError as error:
            _refuse(str(error))

    def job(self, request: Request, viewer: Viewer) -> Response:
        given, job_id = _Parameters(request, "cluster scheduler at"), request.params["id"]
        try:
            with _history_failures(viewer):
                detail = self._live.job(
                    job_id,
                    given.text("cluster"),
                    given.text("scheduler"),
                    viewer,
                    given.moment("at", inf),
                )
        except AmbiguousJobError as error:
            raise RequestError(HTTPStatus.CONFLICT, str(error)) from None
        if not detail:
            problem = f"no job {job_id} is known"
            if hidden := self._live.hidden_jobs(viewer):
                problem += f". {self._explain(viewer, hidden)}"
            raise RequestError(HTTPStatus.NOT_FOUND, problem)
        return self._json(detail, viewer)

    def history(self, request: Request, viewer: Viewer) -> Response:
        given = _Parameters(request, f"{_FILTERS} limit offset format")
        limit = min(given.number("limit", _DEFAULT_LIMIT), _MAX_HISTORY_LIMIT)
        with _history_failures(viewer):
            page = self._live.history(given.filters(), limit, given.number("offset", 0), viewer)
        return (
            _csv("history", history_csv(page.jobs))
            if given.wants_csv()
            else self._json(page, viewer)
        )

    def report(self, request: Request, viewer: Viewer) -> Response:
        given = _Parameters(request, f"{_FILTERS} by format")
        by = tuple(dict.fromkeys(given.several("by", get_args(ReportKey)))) or ("user",)
        with _history_failures(viewer):
            report = self._live.report(by, given.filters(), viewer)
        return (
            _csv("report", report_csv(by, report))
            if given.wants_csv()
            else self._json(report, viewer)
        )

    def nodes(self, request: Request, viewer: Viewer) -> Response:
        given = _Parameters(request, "node state queue cluster")
        query = NodeQuery(
            names=given.several("node"),
            states=given.several("state", get_args(NodeState)),
            queues=given.several("queue"),
            cluster=given.text("cluster"),
        )
        return self._json(self._live.nodes(query, viewer), viewer)

    def events(self, request: Request, viewer: Viewer) -> Response:
        given = _Parameters(request, "after offset limit user queue job type cluster")
        after, limit = given.number("after", 0, signed=True), given.number("limit", _DEFAULT_LIMIT)
        lists = {f"{it}s": given.several(it) for it in ("user", "queue", "job", "type")}
        wanted = EventFilter(**lists, cluster=given.text("cluster"))
        offset = given.number("offset", 0) if given.text("offset") else None
        if after and offset is not None:
            _refuse("give `after` or `offset`, not both")
        return self._json(self._live.events(after, limit, viewer, wanted, offset), viewer)

    def health(self, request: Request, viewer: Viewer) -> Response:
        _Parameters(request, "")
        return self._json(self._live.health(viewer), viewer)

    def _json(self, answer: AnswerT, viewer: Viewer) -> Response:
        if answer.withheld:
            answer = replace(answer, withheld=self._explain(viewer, answer.withheld))
        return Response([msgspec.json.encode(answer), b"\n"], content_type="application/json")


def _csv(name: str, text: str) -> Response:
    saved_as = {"Content-Disposition": f'attachment; filename="jobbus-{name}.csv"'}
    return Response([text.encode()], content_type="text/csv; charset=utf-8", headers=saved_as)


@contextmanager
def _history_failures(viewer: Viewer) -> Iterator[None]:
    """The text of an error names the database, and so is for admins."""
    try:
        yield
    except HistoryError as error:
        problem = str(error) if viewer.sees_all else "the history cannot be read now"
        raise RequestError(HTTPStatus.SERVICE_UNAVAILABLE, problem) from None


class _Parameters:
    """A request's query. An empty value, as a form sends for an empty field, is none."""

    def __init__(self, request: Request, known: str) -> None:
        self._values = request.query
        for name, value in request.query.items():
            if name not in known.split():
                takes = ", ".join(known.split()) or "none"
                _refuse(f"unknown parameter {name!r}; this path takes {takes}")
            if "\0" in value:
                _refuse(f"`{name}` has a NUL")
            if len(value) > _MAX_VALUE_LENGTH:
                _refuse(f"`{name}` may have at most {_MAX_VALUE_LENGTH:,} characters")

    def text(self, name: str) -> str:
        return self._values.get(name, "").strip()

    def choice(self, name: str, allowed: Sequence[str]) -> Any:
        """The first that is allowed is the default."""
        return _one_of(name, self.text(name) or allowed[0], allowed)

    def several(self, name: str, allowed: Sequence[str] = ()) -> tuple[Any, ...]:
        values = filter(None, map(str.strip, self.text(name).split(",")))
        return tuple(_one_of(name, it, allowed) if allowed else it for it in values)

    def number(self, name: str, default: int, signed: bool = False) -> int:
        text = self.text(name) or str(default)
        if not re.fullmatch(r"-?[0-9]{1,18}" if signed else r"[0-9]{1,18}", text):
            _refuse(f"`{name}` must be a whole number{'' if signed else ' from 0'}, not {text!r}")
        return int(text)

    def wants_csv(self) -> bool:
        return str(self.choice("format", ("json", "csv"))) == "csv"

    def filters(self) -> Filters:
        return Filters(
            **{f"{it}s": self.several(it) for it in ("user", "account", "queue", "node")},
            names=tuple(filter(None, [self.text("name")])),
            outcomes=self.several("outcome", get_args(Outcome)),
            cluster=self.text("cluster"),
            since=self.moment("since", -inf),
            until=self.moment("until", inf),
        )

    def moment(self, name: str, default: float) -> float:
        try:
            return parse_moment(self.text(name), time.time()) if self.text(name) else default
        except ValueError as error:
            _refuse(f"`{name}`: {error}")


def _one_of(name: str, value: str, allowed: Sequence[str]) -> str:
    if value.lower() not in allowed:
        _refuse(f"`{name}` must be one of {', '.join(allowed)}, not {value!r}")
    return value.lower()


def _refuse(problem: str) -> NoReturn:
    raise RequestError(HTTPStatus.BAD_REQUEST, problem)
