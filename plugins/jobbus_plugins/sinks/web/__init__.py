"""The `web` sink."""

from collections.abc import Callable
from dataclasses import replace
from importlib.resources import files
from pathlib import PurePath

from jobbus.jobs import LiveJobsSink
from jobbus.model.privacy import Viewer
from jobbus.plugin import Register, hookimpl
from jobbus_plugins.common.http_server import Request, RequestError, Response, Route
from jobbus_plugins.sinks.web.api import Api
from jobbus_plugins.sinks.web.settings import WebSettings

_View = Callable[[Request, Viewer], Response]

_CONTENT_TYPES = {
    ".html": "text/html; charset=utf-8",
    ".css": "text/css; charset=utf-8",
    ".js": "text/javascript; charset=utf-8",
    ".svg": "image/svg+xml",
}
_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
        "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'self'; "
        "require-trusted-types-for 'script'"
    ),
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-store",
}


class WebSink(LiveJobsSink):
    """Serves a live page of jobs, events and health, and the JSON API behind it."""

    listens = True
    settings: WebSettings

    @classmethod
    def detect(cls) -> str:
        return "on loopback"

    def open(self) -> None:
        api = Api(self.live, self._withheld)
        views: dict[str, _View] = {
            "/api/v1/jobs": api.jobs,
            "/api/v1/jobs/{id...}": api.job,
            "/api/v1/history": api.history,
            "/api/v1/report": api.report,
            "/api/v1/nodes": api.nodes,
            "/api/v1/events": api.events,
            "/api/v1/health": api.health,
        }
        routes = {f"GET {path}": self._guarded(it) for path, it in (_page() | views).items()}
        munge = self.settings.identify == "munge"
        self._server = self.settings.serve(routes, self.context, munge, self.settings.anonymous)
        self.context.log.info("the page is at %s/", self.url)

    @property
    def url(self) -> str:
        return self._server.url

    def close(self) -> None:
        self._server.close()

    def _withheld(self, viewer: Viewer, what: str) -> str:
        return self._server.access.withheld(viewer, what)

    def _guarded(self, view: _View) -> Route:
        def route(request: Request) -> Response:
            try:
                response = view(request, self.settings.viewer(request))
            except RequestError as error:
                if error.reason == "untrusted_proxy":
                    self._server.access.log_once(f"refused {request.viewer.name}: {error}")
                error.response.headers.update(_HEADERS)
                raise
            return replace(response, headers={**response.headers, **_HEADERS})

        return route


def _page() -> dict[str, _View]:
    def fixed(response: Response) -> _View:
        return lambda request, viewer: response

    return {
        f"/{file.name}".removesuffix("index.html"): fixed(
            Response([file.read_bytes()], content_type=content_type)
        )
        for file in files(__name__).joinpath("page").iterdir()
        if (content_type := _CONTENT_TYPES.get(PurePath(file.name).suffix))
    }


@hookimpl
def register_plugins(register: Register) -> None:
    register("web", WebSink)
