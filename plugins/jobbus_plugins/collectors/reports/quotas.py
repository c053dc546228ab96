"""What users share, so that none can use it up for the others."""

import hashlib
import threading
import time
from collections import OrderedDict
from collections.abc import Collection
from http import HTTPStatus

from jobbus.plugin import Context
from jobbus_plugins.common.http_server import RequestError

MAX_KEYS = 100_000
_MAX_USERS = 20_000
_BURST_SECONDS = 10


class RequestRates:
    def __init__(self, per_second: int) -> None:
        self._per_second = per_second
        self._paid_up_at: OrderedDict[str, float] = OrderedDict()
        self._lock = threading.Lock()

    def admit(self, user: str) -> None:
        with self._lock:
            now = time.monotonic()
            owed = max(0.0, self._paid_up_at.get(user, now) - now) + 1 / self._per_second
            if owed > _BURST_SECONDS:
                problem = f"a user may send {self._per_second} reports a second"
                status = HTTPStatus.TOO_MANY_REQUESTS
                raise RequestError(status, problem, "too_many_requests", {"Retry-After": "1"})
            self._paid_up_at[user] = now + owed
            self._paid_up_at.move_to_end(user)
            if len(self._paid_up_at) > _MAX_USERS:
                self._paid_up_at.popitem(last=False)


class SeenKeys:
    """Idempotency keys. When there are too many, the user who has most loses their oldest."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self._of_user: dict[str, OrderedDict[bytes, None]] = {}
        self._count = 0

    @staticmethod
    def digest(*parts: object) -> bytes:
        return hashlib.blake2b(ascii(parts).encode(), digest_size=12).digest()

    def holds(self, user: str, digest: bytes) -> bool:
        return digest in self._of_user.get(user, ())

    def add(self, user: str, digest: bytes) -> None:
        self._of_user.setdefault(user, OrderedDict())[digest] = None
        if self._count < MAX_KEYS:
            self._count += 1
        else:
            max(self._of_user.values(), key=len).popitem(last=False)
            self._context.dropped("old_idempotency_key")

    def keep_only(self, users: Collection[str]) -> None:
        self._of_user = {user: keys for user, keys in self._of_user.items() if user in users}
        self._count = sum(map(len, self._of_user.values()))
