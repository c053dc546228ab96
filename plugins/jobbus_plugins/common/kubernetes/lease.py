"""Leader election, by a Kubernetes Lease."""

import contextlib
import math
import secrets
import time
from datetime import UTC, datetime
from typing import Any

from msgspec import field
from msgspec.structs import replace

from jobbus.plugin import Deadline, PluginError
from jobbus_plugins.common.kubernetes.api import Api, ApiError, Endpoint
from jobbus_plugins.common.kubernetes.schema import Record

_RELEASE_SECONDS = 1.5


class _Spec(Record, frozen=True):
    holder_identity: str = ""
    lease_duration_seconds: int = 1
    lease_transitions: int = 0
    acquire_time: str | None = None
    renew_time: str | None = None


class _Lease(Record, frozen=True):
    metadata: dict[str, Any]
    spec: _Spec = field(default_factory=_Spec)


class Lease:
    """Leader election among daemons.

    Another's lease has lapsed once we have seen it unchanged for its duration.

    So hosts' clocks need not agree.
    """

    def __init__(self, endpoint: Endpoint, key: str, node: str, seconds: float) -> None:
        namespace, self._name = key.split("/")
        self._api = Api(endpoint)
        self._leases = f"/apis/coordination.k8s.io/v1/namespaces/{namespace}/leases"
        self._needs = f"get, create and update on leases in `{namespace}`"
        self._identity = f"{node}_{secrets.token_hex(4)}"
        self._seconds = math.ceil(seconds)
        self._held: _Lease | None = None
        self._seen: tuple[_Spec | None, float] = (None, 0.0)

    def close(self) -> None:
        """Give it up, so that another daemon need not wait for it to lapse."""
        if held := self._held:
            with contextlib.suppress(PluginError):
                free = replace(held, spec=replace(held.spec, holder_identity=""))
                self._call("PUT", Deadline(_RELEASE_SECONDS), free)
        self._api.close()

    def hold(self, deadline: Deadline) -> str | None:
        """Take or renew it, and return the name of our turn. None if it is another's."""
        try:
            found, method = self._call("GET", deadline), "PUT"
        except ApiError as error:
            if error.status != 404:
                raise
            found, method = _Lease({"name": self._name}), "POST"
        self._held = None
        if not self._is_available(found.spec):
            return None
        try:
            self._held = self._call(method, deadline, replace(found, spec=self._claim(found.spec)))
        except ApiError as error:
            if error.status == 409:  # another daemon was quicker
                return None
            raise
        return f"{self._held.metadata.get('uid')}/{self._held.spec.lease_transitions}"

    def holder(self, deadline: Deadline) -> str:
        """Only look."""
        try:
            return self._call("GET", deadline).spec.holder_identity
        except ApiError as error:
            if error.status != 404:
                raise
            return ""

    def _is_available(self, spec: _Spec) -> bool:
        if spec != self._seen[0]:
            self._seen = spec, time.monotonic()
        lapsed = time.monotonic() - self._seen[1] > spec.lease_duration_seconds
        return lapsed or spec.holder_identity in ("", self._identity)

    def _claim(self, spec: _Spec) -> _Spec:
        now = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")  # exactly six decimals, or 400
        if spec.holder_identity == self._identity:
            return replace(spec, renew_time=now)
        return _Spec(self._identity, self._seconds, spec.lease_transitions + 1, now, now)

    def _call(self, method: str, deadline: Deadline, body: _Lease | None = None) -> _Lease:
        path = self._leases if method == "POST" else f"{self._leases}/{self._name}"
        with self._api.request(
            path, deadline, needs=self._needs, method=method, body=body
        ) as reply:
            return reply.json(_Lease)
