"""The JSON API."""

import re
from collections.abc import Callable, Sequence
from http import HTTPStatus
from typing import Any, NoReturn, TypeVar, get_args

import msgspec
from msgspec.structs import replace

from jobbus.jobs import (
    AmbiguousJobError,
    EventPage,
    HealthView,
    JobDetail,
    JobList,
    JobQuery,
    LiveJobs,
    Sort,
    UnknownFlagError,
)
from jobbus.model import JobState
from jobbus.model.privacy import Viewer
from jobbus_plugins.common.http_server import Request, RequestError, Response

AnswerT = TypeVar("AnswerT", JobList, JobDetail, EventPage, HealthView)

_DEFAULT_LIMIT = 1000
_MAX_VALUE_LENGTH = 2000


class Api:
    """The routes of the JSON API."""

    def __init__(self, live: LiveJobs, explain: Callable[[Viewer, str], str]) -> None:
        self._live = live
        self._explain = explain

    def jobs(self, request: Request, viewer: Viewer) -> Response:
        given = _Parameters(request, "user queue state flag cluster q sort order limit offset")
        query = JobQuery(
            users=given.several("user"),
            queues=given.several("queue"),
            states=given.several("state", get_args(JobState)),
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
        given, job_id = _Parameters(request, "cluster scheduler"), request.params["id"]
        try:
            detail = self._live.job(job_id, given.text("cluster"), given.text("scheduler"), viewer)
        except AmbiguousJobError as error:
            raise RequestError(HTTPStatus.CONFLICT, str(error)) from None
        if not detail:
            problem = f"no job {job_id} is known"
            if hidden := self._live.hidden_jobs(viewer):
                problem += f". {self._explain(viewer, hidden)}"
            raise RequestError(HTTPStatus.NOT_FOUND, problem)
        return self._json(detail, viewer)

    def events(self, request: Request, viewer: Viewer) -> Response:
        given = _Parameters(request, "after limit")
        after, limit = given.number("after", 0, signed=True), given.number("limit", _DEFAULT_LIMIT)
        return self._json(self._live.events(after, limit, viewer), viewer)

    def health(self, request: Request, viewer: Viewer) -> Response:
        _Parameters(request, "")
        return self._json(self._live.health(viewer), viewer)

    def _json(self, answer: AnswerT, viewer: Viewer) -> Response:
        if answer.withheld:
            answer = replace(answer, withheld=self._explain(viewer, answer.withheld))
        return Response([msgspec.json.encode(answer), b"\n"], content_type="application/json")


class _Parameters:
    """A request's query. An empty value, as a form sends for an empty field, is none."""

    def __init__(self, request: Request, known: str) -> None:
        self._values = request.query
        for name, value in request.query.items():
            if name not in known.split():
                takes = ", ".join(known.split()) or "none"
                _refuse(f"unknown parameter {name!r}; this path takes {takes}")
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


def _one_of(name: str, value: str, allowed: Sequence[str]) -> str:
    if value.lower() not in allowed:
        _refuse(f"`{name}` must be one of {', '.join(allowed)}, not {value!r}")
    return value.lower()


def _refuse(problem: str) -> NoReturn:
    raise RequestError(HTTPStatus.BAD_REQUEST, problem)
