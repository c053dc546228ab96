"""Who may connect to a hub, and how much each may send."""

import resource
from dataclasses import dataclass

from jobbus.plugin import Context, PluginError
from jobbus.plugin.accounts import account_name, is_trusted, peer_uid_of_descriptor
from jobbus.transport.keys import KeyRole, PublicKey, read_allowed
from jobbus.transport.settings import BusSettings
from jobbus.transport.wire import Refusal

_SPARE_DESCRIPTORS = 64
_BURST_SECONDS = 10
_MESSAGES_PER_SECOND = 20


@dataclass(slots=True)
class RateLimiter:
    """A rate limit for one connection. Each message adds its cost to `paid_until`."""

    paid_until: float = 0.0

    def check(self, now: float) -> None:
        if self.paid_until > now + _BURST_SECONDS:
            raise Refusal("rate_limited", "a peer is sending faster than the hub's limit allows")

    def spend(self, size: int, max_bytes: int, now: float) -> None:
        cost = max(1 / _MESSAGES_PER_SECOND, _BURST_SECONDS * size / max_bytes)
        self.paid_until = max(self.paid_until, now) + cost


@dataclass(frozen=True, slots=True)
class _Connection:
    number: int
    """How many connections had come, with this one."""
    refusal: str


class Authenticator:
    """Answers ZeroMQ's authentication requests (ZAP), and knows peers by key or by account."""

    def __init__(self, settings: BusSettings, context: Context) -> None:
        self._allow_file = settings.allow_file
        self._context = context
        self._roles: dict[str, KeyRole] = {}
        self._file_state: object = None
        self._admins = settings.admins if settings.checks_accounts else None
        self._accepted = self._open = 0
        self._connections: dict[int, _Connection] = {}
        """The latest to have each descriptor. Its messages may be read after it has closed."""
        _, self._descriptors = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (self._descriptors, self._descriptors))
        if problems := self._read_if_changed():
            raise PluginError(problems[0])

    @property
    def short_of_descriptors(self) -> str:
        return (
            f"too few file descriptors: the hub may open {self._descriptors}, and each agent takes "
            "one. Raise `ulimit -n`, or LimitNOFILE in its systemd unit"
        )

    def connected(self, descriptor: int) -> None:
        refusal = ""
        if self._admins is not None:
            uid = peer_uid_of_descriptor(descriptor)
            if not is_trusted(uid, self._admins):
                name = "an unknown account" if uid is None else account_name(uid)
                refusal = f"{name} may not publish: add it to the hub's `bus.admins`, or use keys"
        self._accepted += 1
        self._open += 1
        self._connections[descriptor] = _Connection(self._accepted, refusal)

    def disconnected(self) -> None:
        self._open -= 1

    def role_of(self, key: str, descriptor: int) -> KeyRole:
        """Look each message's key up, so that taking one out of the file ends its use at once."""
        if not self._allow_file:
            self._check_account(int(key or 0), descriptor)
            return "poller"
        if key not in self._roles:
            raise Refusal("revoked", f"the key {key} is no longer in the hub's `allow_file`")
        return self._roles[key]

    def _check_account(self, accepted_by_then: int, descriptor: int) -> None:
        connection = self._connections.get(descriptor)
        if not connection or connection.number > accepted_by_then:
            raise Refusal("disconnected", "a peer left before its account could be checked")
        if connection.refusal:
            raise Refusal("untrusted_account", connection.refusal)

    def refresh(self) -> None:
        """A bad line costs only itself, so that it cannot hold up a revocation."""
        try:
            problems = self._read_if_changed()
        except PluginError as error:
            problems = [f"{error}; the keys that it last held still count"]
        for problem in problems:
            self._context.log.error("%s", problem)

    def answer(self, frames: list[bytes]) -> list[bytes]:
        """Call this once `connected` has heard of every connection so far.

        The answer gives all of a connection's messages a user id. With no keys, that is the count
        of connections, which tells whether a descriptor has since passed to another.
        """
        version, request, _, address, _, _, *credentials = frames
        key = str(PublicKey(credentials[0])) if credentials else str(self._accepted)
        status = b"200"
        if self._allow_file and key not in self._roles:
            status = b"400"
            self._context.dropped("unknown_key")
            self._context.log.warning(
                "refused %s: its key %s is not in %s", address.decode(), key, self._allow_file
            )
        elif self._open > self._descriptors - _SPARE_DESCRIPTORS:
            # With none left, ZeroMQ would spin, and the journal and the sinks would fail.
            status = b"500"
            self._context.dropped("too_few_descriptors")
            self._context.log.error("refused an agent: %s", self.short_of_descriptors)
        return [version, request, status, b"", key.encode(), b""]

    def _read_if_changed(self) -> list[str]:
        if not self._allow_file:
            return []
        try:
            status = self._allow_file.stat()
        except OSError as error:
            raise PluginError(f"cannot read {self._allow_file}: {error.strerror}") from None
        state = (status.st_ino, status.st_ctime_ns, status.st_size)
        if state == self._file_state:
            return []
        allowed, problems = read_allowed(self._allow_file)
        self._roles, self._file_state = {str(key): role for key, role in allowed.items()}, state
        self._context.log.info("%s allows %d keys", self._allow_file, len(allowed))
        return problems
