"""The JSON API. In each route, `user` is the one whose jobs alone may be shown, if there is one."""

import re
from collections.abc import Sequence
from http import HTTPStatus
from typing import Any, NoReturn, get_args

import msgspec
from msgspec.structs import replace

from jobbus.model import JobState
from jobbus.views import AmbiguousJobError, Board, DaemonHealth, Flag, JobList, JobQuery, Sort
from jobbus_plugins.http_server import Request, RequestError, Response

_DEFAULT_LIMIT = 1000
_MAX_VALUE_LENGTH = 2000


class Api:
    def __init__(self, board: Board) -> None:
        self._board = board

    def jobs(self, request: Request, user: str) -> Response:
        given = _Parameters(request, "user queue state flag cluster q sort order limit offset")
        query = JobQuery(
            users=given.several("user"),
            queues=given.several("queue"),
            states=given.several("state", get_args(JobState)),
            flags=given.several("flag", get_args(Flag)),
            cluster=given.text("cluster"),
            text=given.text("q"),
            sort=given.choice("sort", get_args(Sort)),
            descending=given.choice("order", ("asc", "desc")) == "desc",
            limit=given.number("limit", _DEFAULT_LIMIT),
            offset=given.number("offset", 0),
        )
        if not user:
            return _json(self._board.jobs(query))
        found = self._board.jobs(replace(query, users=(user,)))
        if query.users and user not in query.users:
            found = JobList(now=found.now, total=0, note=found.note, ready=found.ready)
        return _json(replace(found, only_user=user))

    def job(self, request: Request, user: str) -> Response:
        given, job_id = _Parameters(request, "cluster scheduler"), request.params["id"]
        try:
            detail = self._board.job(job_id, given.text("cluster"), given.text("scheduler"), user)
        except AmbiguousJobError as error:
            raise RequestError(HTTPStatus.CONFLICT, str(error)) from None
        if not detail:
            raise RequestError(HTTPStatus.NOT_FOUND, f"no job {job_id} is known")
        return _json(detail)

    def events(self, request: Request, user: str) -> Response:
        given = _Parameters(request, "after limit")
        after, limit = given.number("after", 0, signed=True), given.number("limit", _DEFAULT_LIMIT)
        return _json(self._board.events(after, limit, user))

    def health(self, request: Request, user: str) -> Response:
        _Parameters(request, "")
        health = self._board.health()
        return _json(replace(health, nodes=tuple(map(_bare, health.nodes))) if user else health)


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


def _bare(node: DaemonHealth) -> DaemonHealth:
    """Errors can quote other users' jobs and paths, and drops count them."""
    plugins = tuple(replace(it, error=it.error and "failing") for it in node.plugins)
    return replace(node, plugins=plugins, drops=())


def _json(shape: msgspec.Struct) -> Response:
    return Response([msgspec.json.encode(shape), b"\n"], content_type="application/json")
