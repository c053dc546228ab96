"""Polling Argo Server, whose lists mix in its whole archive."""

import time
from urllib.parse import quote

import msgspec
from msgspec import Raw

from jobbus.model import Job
from jobbus.plugin import CallTimer, ClientTls, Deadline, PluginError
from jobbus_plugins.collectors.argo.runs import KEEP_DELETED_SECONDS, Runs
from jobbus_plugins.collectors.argo.schema import ARGO, Workflow
from jobbus_plugins.collectors.argo.settings import ArgoSettings
from jobbus_plugins.common.kubernetes.api import Api, ApiError, Endpoint, Query
from jobbus_plugins.common.kubernetes.credentials import StoredLogin
from jobbus_plugins.common.kubernetes.schema import Identified, Page, seconds

_NEEDS = "get and list on workflows"
_OF_ENDED = (
    "metadata",
    "spec.activeDeadlineSeconds",
    "spec.shutdown",
    "spec.workflowTemplateRef",
    "status.phase",
    "status.message",
    "status.startedAt",
    "status.finishedAt",
)
_OF_UNFINISHED = (
    *_OF_ENDED,
    "spec.suspend",
    "status.progress",
    "status.estimatedDuration",
    "status.nodes",
    "status.compressedNodes",
    "status.offloadNodeStatusVersion",
    "status.storedWorkflowTemplateSpec.activeDeadlineSeconds",
)


def server_endpoint(settings: ArgoSettings) -> Endpoint:
    assert settings.server
    login = StoredLogin(settings.token, settings.token_file)
    return Endpoint(settings.server, login, settings.tls or ClientTls())


def workflow_path(key: str) -> str:
    return f"/api/v1/workflows/{quote(key)}"


def _is_earlier_run(raw: Raw, job: Job) -> bool:
    """The archive answers for a deleted workflow by name, which an earlier run may have had."""
    try:
        finished = seconds(msgspec.json.decode(raw, type=Workflow).status.finished_at)
    except msgspec.ValidationError:
        return False
    return finished is not None and finished < (job.start_time or job.submit_time or 0)


class ArgoServer:
    """Lists workflows through Argo Server."""

    def __init__(self, settings: ArgoSettings, runs: Runs, timer: CallTimer) -> None:
        self._settings = settings
        self._runs = runs
        self._timer = timer
        self._api = Api(server_endpoint(settings))
        self._last_poll: float | None = None

    def close(self) -> None:
        self._api.close()

    def check(self, deadline: Deadline) -> None:
        """Bring the runs up to date, or raise."""
        started = time.time()
        with self._timer.timing("workflows"):
            for namespace in self._settings.scopes:
                self._poll(namespace, deadline)
        self._last_poll = started

    def _poll(self, namespace: str, deadline: Deadline) -> None:
        known = self._runs.jobs()
        latest = {"listOptions.limit": self._settings.page_size}
        ended = self._list(namespace, "=true", _OF_ENDED, latest, deadline)
        # With no limit: pages shift, and some releases cut a list short without saying so.
        unfinished = self._list(namespace, "!=true", _OF_UNFINISHED, {}, deadline)
        listed = set(unfinished)
        for raw in unfinished.values():
            self._runs.put(raw)
        for key, job in known.items():
            left = job.state != "ended" and namespace in ("", job.queue) and key not in listed
            if left and (last := self._get(key, deadline) or ended.get(key)):
                listed.add(key)
                if _is_earlier_run(last, job):
                    self._runs.end_unseen(key)
                else:
                    self._runs.put(last)
        for key in ended.keys() - listed:
            if self._is_news(ended[key], known.get(key)):
                self._runs.put(ended[key])
        self._runs.keep_only(namespace, listed | ended.keys())

    def _is_news(self, raw: Raw, known: Job | None) -> bool:
        """An old run comes back into the list when newer ones are deleted. It has been counted."""
        try:
            finished = seconds(msgspec.json.decode(raw, type=Workflow).status.finished_at) or 0
        except msgspec.ValidationError:
            return not known
        if known:
            return finished > (known.end_time or known.start_time or known.submit_time or 0)
        return not self._last_poll or finished > self._last_poll - KEEP_DELETED_SECONDS / 2

    def _list(
        self,
        namespace: str,
        completed: str,
        fields: tuple[str, ...],
        more: Query,
        deadline: Deadline,
    ) -> dict[str, Raw]:
        query = {
            "listOptions.labelSelector": f"{ARGO}completed{completed}",
            "fields": ",".join(["metadata", *(f"items.{each}" for each in fields)]),
            **more,
        }
        path = f"/api/v1/workflows/{namespace}"
        with self._api.request(path, deadline, query, needs=_NEEDS) as reply:
            items = reply.json(Page).items or []
        try:
            # The newest is first, and a name may have been used before.
            return {msgspec.json.decode(it, type=Identified).metadata.key: it for it in items[::-1]}
        except msgspec.ValidationError as error:
            raise PluginError(f"{reply.request} listed what is no workflow: {error}") from None

    def _get(self, key: str, deadline: Deadline) -> Raw | None:
        try:
            with self._api.request(workflow_path(key), deadline, needs=_NEEDS) as reply:
                return reply.json(Raw)
        except ApiError as error:
            if error.status == 404:
                return None
            raise
