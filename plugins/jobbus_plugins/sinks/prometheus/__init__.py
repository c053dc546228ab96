"""The `prometheus` sink."""

import re
import time
from functools import partial
from http import HTTPStatus
from itertools import chain
from typing import Annotated

from msgspec import Meta

from jobbus.exposition import DEFAULT_MAX_LABEL_LENGTH, Page
from jobbus.model import NODE_LABELS, Family, JobProgress, Row, Table, TableKey
from jobbus.model.metrics import Subject
from jobbus.model.privacy import Privacy, Viewer
from jobbus.plugin import Address, Batch, Register, Sink, SinkSettings, doc, hookimpl
from jobbus_plugins.common.http_server import ListenerSettings, Request, Response
from jobbus_plugins.sinks.prometheus.body import Body
from jobbus_plugins.sinks.prometheus.withholding import narrow

_CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"
_ACCEPTS_GZIP = re.compile(r"\bgzip\b(?!\s*;\s*q=0(\.0*)?\s*(,|$))", re.IGNORECASE)
_SILENT_PIPELINE_SECONDS = 120
_RENDERING_SHARE = 0.05
_LONGEST_LAG_SECONDS = 5.0
_SUBJECTS: dict[Subject, str] = {
    "jobs": "other users' jobs, in a queue that is private or not yet heard from",
    "output": "figures from the output of other users' jobs",
    "progress": "the progress of other users' jobs",
    "fair_share": "other users' fair share",
    "nodes": "the scheduler's nodes",
}

WITHHELD = Family(
    "jobbus_series_withheld",
    "Rows that this scraper may not see until `admins` or `auth` grants them; absent at zero.",
    (*NODE_LABELS, "subject"),
    summable=True,
    scope="node",
)


class PrometheusSettings(ListenerSettings, frozen=True, kw_only=True):
    listen: Annotated[Address, doc("`0.0.0.0:9780` serves other hosts too.")] = Address(
        "127.0.0.1", 9780
    )
    max_label_length: Annotated[
        int, Meta(ge=32), doc("In bytes. A longer value is cut, and ends in a hash of the whole.")
    ] = DEFAULT_MAX_LABEL_LENGTH


class PrometheusSink(Sink):
    """Serves /metrics, /healthz and /readyz."""

    listens = True
    families = (WITHHELD,)
    settings: PrometheusSettings

    @classmethod
    def detect(cls) -> str:
        return "on loopback"

    @classmethod
    def inputs(cls, settings: SinkSettings) -> tuple[type[Table | JobProgress], ...]:
        return Table, JobProgress

    def open(self) -> None:
        # Imported here, since it costs 8 MB on agents that have no use for it.
        from prometheus_client import CollectorRegistry, ProcessCollector, generate_latest

        registry = CollectorRegistry(auto_describe=True)
        ProcessCollector(registry=registry)
        own_names = [sample.name for family in registry.collect() for sample in family.samples]
        taken = [name for name in own_names if self.settings.takes(name, self.context.cluster)]
        self._process_metrics = partial(generate_latest, registry.restricted_registry(taken))
        self._page = Page(self.settings.max_label_length, reserved=own_names)
        self._rendered: tuple[Body, dict[str, list[Table]], set[Row]] = Body({}), {}, set()
        self._public_progress: set[Row] = set()
        """Jobs whose progress comes from their queue alone."""
        self._privacy = Privacy()
        self._waiting: dict[TableKey, Table] = {}
        self._next_render = 0.0
        self._ready = False
        self._last_write = time.monotonic()
        routes = {
            "GET /metrics": self._metrics,
            "GET /healthz": self._health,
            "GET /readyz": self._readiness,
        }
        self._server = self.settings.serve(routes, self.context)
        self.context.log.info("serving %s/metrics", self._server.url)

    def close(self) -> None:
        self._server.close()

    def write(self, batch: Batch) -> None:
        self._last_write = time.monotonic()
        self._privacy = batch.privacy
        self._waiting |= {table.key: table for table in batch.tables}
        for result in batch.results:
            if isinstance(result, JobProgress) and not (result.private or result.empty):
                self._public_progress.add(result.job)
            elif isinstance(result, JobProgress):
                self._public_progress.discard(result.job)
        if self._last_write >= self._next_render:
            self._render()
            self._ready = batch.ready

    def _render(self) -> None:
        """A hub's page changes every second, and takes too long to compress that often."""
        began = time.thread_time()
        if self._waiting:
            tables, self._waiting = self._waiting, {}
            for family, count in self._page.update(tables.values()).items():
                self.context.log.warning("two plugins give the same series of %s", family)
                self.context.dropped("duplicate_series", count)
            body = Body(self._page.blocks(), self._rendered[0])
            self._rendered = body, self._page.tables(), self._public_progress.copy()
        pause = min(_LONGEST_LAG_SECONDS, (time.thread_time() - began) / _RENDERING_SHARE)
        self._next_render = self._last_write + pause if pause >= 1 else 0.0

    def _metrics(self, request: Request) -> Response:
        body, ending = self._body_for(request.viewer), self._process_metrics()
        reply = partial(Response, content_type=_CONTENT_TYPE)
        if _ACCEPTS_GZIP.search(request.headers.get("Accept-Encoding", "")):
            encoding = {"Content-Encoding": "gzip", "Vary": "Accept-Encoding"}
            return reply(body.gzipped(ending), headers=encoding)
        return reply(body.plain(ending), headers={"Vary": "Accept-Encoding"})

    def _body_for(self, viewer: Viewer) -> Body:
        body, tables, public_progress = self._rendered
        if viewer.sees_all:
            return body
        narrowed, withheld = narrow(tables, viewer, self._privacy, public_progress)
        if not withheld:
            return body
        here = self.context.cluster, self.context.node
        counts = WITHHELD.table({(*here, subject): count for subject, count in withheld.items()})
        page = Page(self.settings.max_label_length)
        page.update(chain([counts], *narrowed.values()))
        notice = self._server.access.withheld(
            viewer, "; ".join(map(_SUBJECTS.__getitem__, withheld))
        )
        whole = {name: text for name, text in body.texts.items() if name not in narrowed}
        return Body({"": f"# {notice}\n".encode()} | whole | page.blocks(), body)

    def _health(self, request: Request) -> Response:
        ticking = time.monotonic() - self._last_write < _SILENT_PIPELINE_SECONDS
        return _verdict(ticking, "the pipeline has stopped")

    def _readiness(self, request: Request) -> Response:
        return _verdict(self._ready, "waiting for the first polls")


def _verdict(good: bool, problem: str) -> Response:
    if good:
        return Response([b"ok\n"])
    return Response([f"{problem}\n".encode()], HTTPStatus.SERVICE_UNAVAILABLE)


@hookimpl
def register_plugins(register: Register) -> None:
    register("prometheus", PrometheusSink)
