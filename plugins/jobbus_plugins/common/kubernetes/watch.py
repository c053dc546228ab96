"""Keeping up with one kind of object in the Kubernetes API: list it, then watch it."""

import math
import threading
import time
from dataclasses import dataclass, field
from typing import Protocol

import msgspec
from msgspec import Raw

from jobbus.plugin import CallTimer, Deadline, PluginError
from jobbus_plugins.common.kubernetes.api import (
    TOO_MANY_REQUESTS,
    Api,
    ApiError,
    Endpoint,
    Query,
    lines,
)
from jobbus_plugins.common.kubernetes.schema import Identified, Page, Record
from jobbus_plugins.common.kubernetes.settings import KubernetesSettings

_FORBIDDEN, _GONE = 403, 410
_SHORTEST_WATCH, _LONGEST_WATCH = 3, 60
_CATCH_UP_SECONDS = 1
_FIRST_PAUSE = 0.25
_LONGEST_RETRY_AFTER = 60
"""Kubernetes itself asks for 32 seconds at most."""


@dataclass(frozen=True)
class Resource:
    group: str
    name: str
    selectors: Query = field(default_factory=dict)

    def path(self, namespace: str) -> str:
        return f"{self.group}{f'/namespaces/{namespace}' if namespace else ''}/{self.name}"


class Store(Protocol):
    def put(self, raw: Raw, deleted: bool = False) -> str:
        """Take an object, and return its key."""

    def keep_only(self, namespace: str, keys: set[str]) -> None:
        """Hear that a list has no others in `namespace`, or in any if that is empty."""


class _Change(Record, frozen=True):
    type: str
    object: Raw


class _Details(Record, frozen=True):
    retry_after_seconds: int | None = None


class _Status(Record, frozen=True):
    code: int = 0
    message: str = ""
    details: _Details = _Details()


def watch_seconds(settings: KubernetesSettings) -> int:
    return min(max(math.ceil(settings.interval), _SHORTEST_WATCH), _LONGEST_WATCH)


class Watch:
    """Feeds a store from a thread of its own.

    The server is asked to end each watch after about an interval. One that it does not end has
    lost its connection, which silence alone would never show.
    """

    def __init__(
        self,
        endpoint: Endpoint,
        resource: Resource,
        namespace: str,
        store: Store,
        settings: KubernetesSettings,
        timer: CallTimer,
    ) -> None:
        self._api = Api(endpoint)
        self._resource = resource
        self._namespace = namespace
        self._store = store
        self._settings = settings
        self._timer = timer
        self._where = f"in `{namespace}`" if namespace else "in every namespace"
        self._needs = f"list and watch on {resource.name} {self._where}"
        self._version = ""
        self._problem = ""
        self.is_forbidden = False
        self._settled = threading.Event()
        """Clear while a list is under way."""
        self._stopping = threading.Event()
        threading.Thread(target=self._run, name=f"watch {resource.name}", daemon=True).start()

    def close(self) -> None:
        self._stopping.set()

    def check(self, deadline: Deadline) -> None:
        """Raise unless the store is up to date."""
        while not self._settled.wait(min(deadline.remaining(), _FIRST_PAUSE)):
            if not deadline.remaining():
                raise PluginError(f"still listing {self._resource.name} {self._where}")
        if problem := self._problem:
            raise PluginError(problem)

    def _run(self) -> None:
        pause = _FIRST_PAUSE
        while not self._stopping.is_set():
            started = time.monotonic()
            try:
                self._follow()
                pause = _FIRST_PAUSE
            except Exception as error:  # whatever it is, the polls must hear of it
                self.is_forbidden = isinstance(error, ApiError) and error.status == _FORBIDDEN
                expired = isinstance(error, ApiError) and error.status == _GONE
                if expired:
                    self._version = ""
                if expired and pause == _FIRST_PAUSE:
                    self._settled.clear()
                else:
                    self._problem = str(error) if isinstance(error, PluginError) else repr(error)
                    self._settled.set()
                pause = min(2 * pause, max(2 * _FIRST_PAUSE, self._settings.interval))
                if isinstance(error, ApiError) and error.retry_after:
                    self._stopping.wait(min(error.retry_after, _LONGEST_RETRY_AFTER))
            self._stopping.wait(started + pause - time.monotonic())
        self._api.close()

    def _follow(self) -> None:
        if not self._version or (self._problem and self._server_went_back()):
            self._version = ""
            with self._timer.timing(self._resource.name):
                self._version = self._list()
        elif self._problem:
            self._watch(_CATCH_UP_SECONDS, current=False)
        self._watch(watch_seconds(self._settings), current=True)

    def _server_went_back(self) -> bool:
        """As after etcd is restored. A watch from a version yet to come is silent, not refused."""
        latest, ours = self._page({"limit": 1}).metadata.resource_version, self._version
        return latest.isdecimal() and ours.isdecimal() and int(latest) < int(ours)

    def _page(self, query: Query) -> Page:
        path = self._resource.path(self._namespace)
        deadline = Deadline(self._settings.timeout, self._stopping)
        with self._api.request(path, deadline, query, needs=self._needs) as reply:
            return reply.json(Page)

    def _list(self) -> str:
        query = {**self._resource.selectors, "limit": self._settings.page_size}
        keys, token = set[str](), ""
        while True:
            page = self._page(query | {"continue": token})
            keys.update(self._store.put(raw) for raw in page.items or ())
            if not (token := page.metadata.continue_token):
                self._store.keep_only(self._namespace, keys)
                return page.metadata.resource_version

    def _watch(self, seconds: int, current: bool) -> None:
        """`current` says that the store has missed nothing up to now."""
        query = {
            **self._resource.selectors,
            "watch": "true",
            "allowWatchBookmarks": "true",
            "resourceVersion": self._version,
            "timeoutSeconds": seconds,
        }
        path = self._resource.path(self._namespace)
        deadline = Deadline(seconds + self._settings.timeout, self._stopping)
        start_by = Deadline(self._settings.timeout, self._stopping)
        with self._api.request(
            path, deadline, query, needs=self._needs, retry_until=start_by
        ) as reply:
            if current:
                self._problem = ""
                self._settled.set()
            try:
                for line in filter(bytes.strip, lines(reply)):
                    self._apply(msgspec.json.decode(line, type=_Change), reply.request)
            except msgspec.DecodeError as error:
                self._version = ""
                raise PluginError(f"{reply.request} gave no watch event: {error}") from None

    def _apply(self, change: _Change, request: str) -> None:
        if change.type == "ERROR":
            status = msgspec.json.decode(change.object, type=_Status)
            if status.code != TOO_MANY_REQUESTS:
                self._version = ""
            message = f"{request} ended with {status.code}: {status.message}"
            raise ApiError(message, status.code, status.details.retry_after_seconds)
        if change.type != "BOOKMARK":
            self._store.put(change.object, deleted=change.type == "DELETED")
        identity = msgspec.json.decode(change.object, type=Identified).metadata
        self._version = identity.resource_version
